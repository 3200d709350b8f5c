"""Streaming inference with an Idiap network."""

import base64
import logging
from pathlib import Path

import numpy as np

from earwise.arrays.active_channels import ActiveChannels
from earwise.arrays.calibration import ArrayCalibration
from earwise.arrays.geometry import MicArray
from earwise.errors import InputError
from earwise.localization.idiap.config import IdiapConfig
from earwise.localization.idiap.framing import WindowInput
from earwise.localization.neural_estimator import SpatialSpectrum, open_localizer
from earwise.results import TrackedPeak
from earwise.utils.model_file import Model, open_session

logger = logging.getLogger(__name__)

_MIN_RMS = 0.02  # the released weights work from 0.03 to 0.1, and fail at 0.01
_LEVEL_CHECK_FRAME_COUNT = 24


class IdiapEstimator:
    """An estimator for time-domain windows. It runs one frame at a time, which fits the CPU cache."""

    supports_speaker_id = False

    def __init__(self, array: MicArray, path: str | Path, model_file: Model | None = None) -> None:
        model = model_file or open_localizer(array, path)
        self.array, self._path = array, path
        self.calibration = ArrayCalibration.from_settings(model.settings, path)
        self.config = IdiapConfig.from_settings(model.settings)
        self.default_threshold: float = model.settings["threshold"]
        self.supports_speech_classification = self.config.supports_speech_classification
        self._session = model.session
        graph = model.settings.get("classifier")
        self._classifier = open_session(base64.b64decode(graph), path) if graph else None
        self._last_outputs = np.zeros((0, self.config.task_count, 360), np.float32)
        self._max_rms, self._frame_count, self._has_warned = 0.0, 0, False

    def create_input(self, sample_rate: int, noise: np.ndarray | None) -> WindowInput:
        if noise is not None:
            raise InputError(f"{self._path} cannot use a recording of noise; omit noise, or use the shipped model")
        return WindowInput(self.array, sample_rate, self.config, self.calibration)

    def compute_outputs(self, window: np.ndarray) -> np.ndarray:
        """Return the (tasks, 360) network outputs for (window_samples, mics) audio at 48 kHz."""
        return self._session.run(None, {"inputs": self.config.compute_inputs(window)[None]})[0][0]

    def classify_directions(
        self, window: np.ndarray, azimuths_deg: np.ndarray, outputs: np.ndarray | None = None
    ) -> list[float]:
        """Return the speech probability at each azimuth. Pass the window's `outputs` to avoid recomputing them."""
        if self._classifier is None:
            outputs = self.compute_outputs(window) if outputs is None else outputs
            return outputs[1, np.rint(azimuths_deg).astype(int) % 360].tolist()
        beams = self.config.compute_beams(window, azimuths_deg)
        return [float(self._classifier.run(None, {"beam": beam[None]})[0][0, 1]) for beam in beams]

    def estimate(self, windows: np.ndarray, channels: ActiveChannels, heading_deg: float) -> SpatialSpectrum:
        if not channels.mask.all():
            if not self._has_warned:
                logger.warning("this model needs every microphone, so it reports nothing while one is disabled")
            self._has_warned = True
            return SpatialSpectrum(np.zeros((len(windows), 360), np.float32))
        if self.config.released:
            self._check_input_level(windows)
        self._last_outputs = np.stack([self.compute_outputs(window) for window in windows])
        return SpatialSpectrum(self._last_outputs[:, 0])

    def classify_peaks(self, windows: np.ndarray, channels: ActiveChannels, peaks: list[TrackedPeak]) -> list[float]:
        """Return the speech probabilities of `peaks` in the `windows` of the last call of `estimate`."""
        speech = []
        for frame_index in dict.fromkeys(peak.frame_index for peak in peaks):
            azimuths_deg = np.array([peak.azimuth_deg for peak in peaks if peak.frame_index == frame_index])
            speech += self.classify_directions(windows[frame_index], azimuths_deg, self._last_outputs[frame_index])
        return speech

    def _check_input_level(self, windows: np.ndarray) -> None:
        for window in windows[: _LEVEL_CHECK_FRAME_COUNT - self._frame_count]:
            self._max_rms, self._frame_count = max(self._max_rms, window.std()), self._frame_count + 1
            if self._frame_count == _LEVEL_CHECK_FRAME_COUNT and self._max_rms < _MIN_RMS:
                logger.warning(
                    "the audio so far reaches only %.2g RMS, and the released weights need sources at 0.03 to 0.1; "
                    "raise the gain if sources are missed",
                    self._max_rms,
                )
