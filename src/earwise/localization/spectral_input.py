"""The input stage of the STFT-based estimators."""

import numpy as np

from earwise.arrays.calibration import ArrayCalibration
from earwise.arrays.geometry import MicArray
from earwise.arrays.input_converter import InputConverter
from earwise.dsp.stft import StreamingStft
from earwise.localization.ego_noise import MAX_NOISE_DURATION_S, EgoNoiseMask


class SpectralInput(InputConverter):
    """An `InputConverter` followed by the STFT, ego-noise masking and the calibration gains."""

    def __init__(
        self, array: MicArray, sample_rate: int, noise: np.ndarray | None, calibration: ArrayCalibration | None = None
    ) -> None:
        super().__init__(array, sample_rate)
        self._stft = StreamingStft(array.mic_count, sample_rate / 2)
        self._gains = calibration.interpolate_gains() if calibration else None
        self._ego_noise_mask = None
        if noise is not None:
            converter = InputConverter(array, sample_rate)
            noise = np.atleast_1d(noise)[: int(MAX_NOISE_DURATION_S * sample_rate)]
            self._ego_noise_mask = EgoNoiseMask(np.concatenate([converter.push(noise), converter.flush()]))

    def compute_frames(self, audio: np.ndarray) -> np.ndarray:
        """Return (frames, hops, mics, bins) spectra for the next complete frames of the output of `push`."""
        spectra = self._stft.push(audio)
        if self._ego_noise_mask:
            spectra = self._ego_noise_mask.apply_mask(spectra)
        return spectra if self._gains is None else spectra * self._gains
