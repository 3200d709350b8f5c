"""Construction of the estimator for a localization method and a model file."""

from pathlib import Path

import numpy as np

from earwise.arrays.active_channels import ActiveChannels
from earwise.arrays.calibration import ArrayCalibration
from earwise.arrays.geometry import MicArray
from earwise.errors import InputError
from earwise.localization.baselines import Music, SrpPhat
from earwise.localization.estimator import Estimator, PeakClassifier
from earwise.localization.idiap.config import ARCHITECTURE_ID as IDIAP_ARCHITECTURE_ID
from earwise.localization.idiap.estimator import IdiapEstimator
from earwise.localization.neural_estimator import SHIPPED_MODEL, NeuralEstimator, SpatialSpectrum, open_localizer
from earwise.localization.spectral_input import SpectralInput
from earwise.speech_detection.classifier import SpeechClassifier

_BASELINES: dict[str, type[SrpPhat | Music]] = {"srp-phat": SrpPhat, "music": Music}
METHODS = ("network", *_BASELINES)


class _BaselineEstimator:
    calibration: ArrayCalibration | None = None
    supports_speaker_id = False

    def __init__(self, array: MicArray, method: str) -> None:
        self.array, self._method = array, _BASELINES[method](array)
        self.default_threshold = self._method.default_threshold

    def create_input(self, sample_rate: int, noise: np.ndarray | None) -> SpectralInput:
        return SpectralInput(self.array, sample_rate, noise)

    def estimate(self, spectra: np.ndarray, channels: ActiveChannels, heading_deg: float) -> SpatialSpectrum:
        return SpatialSpectrum(self._method.estimate(spectra, channels.mask))


def create_estimator(array: MicArray, method: str, model: str | Path | None) -> Estimator:
    if method not in METHODS:
        raise InputError(f"no method {method!r} exists; expected one of {', '.join(METHODS)}")
    if method == "network":
        path = model or SHIPPED_MODEL
        model_file = open_localizer(array, path)
        estimator_class = (
            IdiapEstimator if model_file.settings.get("design") == IDIAP_ARCHITECTURE_ID else NeuralEstimator
        )
        return estimator_class(array, path, model_file)
    if model is not None:
        raise InputError(f"{method} uses no model, but model is {str(model)!r}; omit model or method")
    return _BaselineEstimator(array, method)


def create_speech_classifier(estimator: Estimator) -> PeakClassifier | None:
    """Return the speech classifier of the estimator's model, or None if it has none."""
    if isinstance(estimator, NeuralEstimator):
        return SpeechClassifier(estimator.speech_session, estimator.array, estimator.calibration)
    # An Idiap network computes the speech probabilities in the same forward pass as the likelihood.
    return (
        estimator if isinstance(estimator, IdiapEstimator) and estimator.config.supports_speech_classification else None
    )
