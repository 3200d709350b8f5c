"""Streaming inference with the DOA network."""

import base64
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earwise.arrays.active_channels import ActiveChannels
from earwise.arrays.calibration import ArrayCalibration
from earwise.arrays.geometry import MicArray
from earwise.arrays.steering_grid import AZIMUTH_COUNT
from earwise.assets import ASSETS
from earwise.errors import InputError
from earwise.localization.spectral_input import SpectralInput
from earwise.localization.srp_features import ONNX_INPUT_NAMES, SrpFeatureExtractor
from earwise.localization.tone_detector import ToneDetector
from earwise.utils.model_file import Model, open_model, open_session

ARCHITECTURE_ID = "votes-1"  # identifies the features on which a model was trained
SHIPPED_MODEL = ASSETS / "localizer.onnx"


class SpatialSpectrum(NamedTuple):
    """Estimates of shape (frames, azimuths). The baselines provide only the likelihood."""

    likelihood: np.ndarray  # 360 azimuths
    offset_deg: np.ndarray | None = None  # this and the next field describe the nearest source, on the steering grid
    elevation_deg: np.ndarray | None = None


def create_spatial_spectrum(
    array: MicArray, likelihood: np.ndarray, offset_deg: np.ndarray, elevation_deg: np.ndarray
) -> SpatialSpectrum:
    """Limit the network's elevations to those that `array` resolves."""
    if array.shape == "line":
        return SpatialSpectrum(likelihood, offset_deg)
    elevation_deg = np.minimum(np.maximum(elevation_deg, 0 if array.is_horizontal else -90), 90)
    return SpatialSpectrum(likelihood, offset_deg, elevation_deg)


def open_localizer(array: MicArray, path: str | Path) -> Model:
    model_file = open_model(path, "localizer")
    if (positions_m := model_file.settings.get("mics")) is not None and not array.matches_positions(
        np.array(positions_m)
    ):
        raise InputError(f"{path} was trained for another array; specify that array, or use the any-array model")
    return model_file


class NeuralEstimator:
    supports_speaker_id = True

    def __init__(self, array: MicArray, path: str | Path = SHIPPED_MODEL, model_file: Model | None = None) -> None:
        model_file = model_file or open_localizer(array, path)
        if model_file.settings.get("design") != ARCHITECTURE_ID:
            raise InputError(
                f"{path} has the architecture {model_file.settings.get('design')!r}; expected {ARCHITECTURE_ID!r}"
            )
        self.default_threshold: float = model_file.settings["threshold"]
        speech_graph = base64.b64decode(model_file.settings["speech_network"])
        self.speech_session = open_session(speech_graph, path)
        self.calibration = ArrayCalibration.from_settings(model_file.settings, path)
        self.array = replace(array, resolves_front_back=bool(self.calibration and self.calibration.resolves_front_back))
        self._session = model_file.session
        self._hidden_states = {
            state.name: np.zeros(state.shape, np.float32)
            for state in self._session.get_inputs()
            if state.name not in ONNX_INPUT_NAMES
        }
        self._channels: ActiveChannels | None = None
        self._heading_index = 0

    def create_input(self, sample_rate: int, noise: np.ndarray | None) -> SpectralInput:
        return SpectralInput(self.array, sample_rate, noise, self.calibration)

    def estimate(self, spectra: np.ndarray, channels: ActiveChannels, heading_deg: float) -> SpatialSpectrum:
        array = channels.array
        if channels is not self._channels:
            table = self.calibration.select_steering_table(self.array, channels.mask) if self.calibration else None
            self._channels, self._extractor = channels, SrpFeatureExtractor(array, table)
            self._tone_detector = ToneDetector(array, table, self.default_threshold)
        self._rotate_states(round(heading_deg * AZIMUTH_COUNT / 360))
        spectra = channels.select_spectra(spectra)
        phases, bin_features = self._extractor.extract_onsets(spectra)
        features = self._extractor.compute_srp(phases, bin_features)
        tonal_bins = self._tone_detector.find_tonal_bins(spectra, phases, features)
        outputs = self._session.run(None, dict(zip(ONNX_INPUT_NAMES, features, strict=True)) | self._hidden_states)
        self._hidden_states = dict(zip(self._hidden_states, outputs[len(SpatialSpectrum._fields) :], strict=True))
        likelihood, offset_deg, elevation_deg = outputs[: len(SpatialSpectrum._fields)]
        self._tone_detector.add_tones(tonal_bins, phases, bin_features, likelihood, offset_deg)
        return create_spatial_spectrum(array, likelihood, offset_deg, elevation_deg)

    def _rotate_states(self, heading_index: int) -> None:
        """Shift the per-azimuth states to compensate for a change of heading."""
        if heading_index == self._heading_index:
            return
        self._tone_detector.rotate_state(self._heading_index - heading_index)
        for name, state in self._hidden_states.items():
            if state.shape[1] == AZIMUTH_COUNT:
                self._hidden_states[name] = np.roll(state, self._heading_index - heading_index, axis=1)
        self._heading_index = heading_index
