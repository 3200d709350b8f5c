"""The interfaces between the pipeline and a localization method."""

from typing import Protocol

import numpy as np

from earwise.arrays.active_channels import ActiveChannels
from earwise.arrays.calibration import ArrayCalibration
from earwise.arrays.geometry import MicArray
from earwise.localization.idiap.framing import WindowInput
from earwise.localization.neural_estimator import SpatialSpectrum
from earwise.localization.spectral_input import SpectralInput
from earwise.results import TrackedPeak


class Estimator(Protocol):
    array: MicArray  # `resolves_front_back` is set if the calibration supports it
    calibration: ArrayCalibration | None
    default_threshold: float
    supports_speaker_id: bool  # implies that the inputs are spectra

    def create_input(self, sample_rate: int, noise: np.ndarray | None) -> SpectralInput | WindowInput:
        """Return the input stage for one stream. `noise` is a recording of the ego noise to suppress."""

    def estimate(self, inputs: np.ndarray, channels: ActiveChannels, heading_deg: float, /) -> SpatialSpectrum:
        """Return the spatial spectrum in array coordinates.

        `inputs` is the result of the input stage's `compute_frames`: (frames, hops, mics, bins) spectra from a
        `SpectralInput`, or (frames, samples, mics) audio from a `WindowInput`.
        """


class PeakClassifier(Protocol):
    def classify_peaks(self, inputs: np.ndarray, channels: ActiveChannels, peaks: list[TrackedPeak], /) -> list[float]:
        """Return each peak's speech probability. Call it after every `Estimator.estimate`, with the same `inputs`."""
