"""Speaker encoder inference. A sum of frame embeddings identifies the speaker, and its norm measures the evidence."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from earwise.assets import ASSETS
from earwise.errors import InputError
from earwise.speaker_id.beam_network import BeamNetwork
from earwise.speaker_id.features import SpeakerFeatures, extract_mono_features
from earwise.speaker_id.scoring import Cohort, Scorer, V1Scorer
from earwise.utils.model_file import open_model

# These identify the input features and the calibration terms.
ARCHITECTURE_ID = "beams-3"
_V1_ARCHITECTURE_ID = "beams-2"
DEFAULT_MODEL_PATH = ASSETS / "voices.onnx"


class SpeakerEncoder(ABC):
    embedding_size: int
    checksum: str  # the key of cached embeddings
    scorer: Scorer

    @abstractmethod
    def create_state(self) -> Any:
        """Return the initial state of one speech segment, for `embed_frames`."""

    @abstractmethod
    def embed_frames(self, features: SpeakerFeatures, states: Sequence[Any]) -> np.ndarray:
        """Return (n, embedding_size) for n chronological frames, and update the state of each one's segment."""

    @abstractmethod
    def embed_speech(self, speech: np.ndarray) -> np.ndarray:
        """Return the summed embedding of (samples,) int16 `speech`."""

    def compute_log_odds(self, embeddings: np.ndarray, references: np.ndarray) -> np.ndarray:
        """Return the (..., n) same-speaker log-likelihood ratios of (..., size) and (n, size) summed embeddings."""
        return self.scorer.compute_log_odds(embeddings, references)


class BeamEncoder(SpeakerEncoder):
    """A model from `earwise train voices`."""

    def __init__(self, path: str | Path) -> None:
        model = open_model(path, "voices")
        settings, self.checksum = model.settings, model.sha256
        if (architecture_id := settings.get("design")) not in (ARCHITECTURE_ID, _V1_ARCHITECTURE_ID):
            raise InputError(f"{path} has the architecture {architecture_id!r}; expected {ARCHITECTURE_ID!r}")
        self.network = BeamNetwork(model.session)
        self.embedding_size = self.network.embedding_size
        weights = np.array(settings["calibration"], np.float32)
        cohort = Cohort(*(np.array(moment, np.float32) for moment in settings["cohort"]))
        self.scorer = (Scorer if architecture_id == ARCHITECTURE_ID else V1Scorer)(weights, cohort)

    def create_state(self) -> np.ndarray:
        return self.network.create_history()

    def embed_frames(self, features: SpeakerFeatures, states: Sequence[np.ndarray]) -> np.ndarray:
        return self.network.embed_frames(features.powers, states)

    def embed_speech(self, speech: np.ndarray) -> np.ndarray:
        return self.network.embed_segment(extract_mono_features(speech).powers).sum(axis=0)

    def compute_speech_logits(self, audio: np.ndarray) -> np.ndarray:
        """Return a logit for each frame of (samples,) `audio`. They are reliable only when smoothed."""
        return self.network.compute_speech_logits(extract_mono_features(audio).powers)


@cache
def open_default_encoder() -> BeamEncoder:
    """Return the shipped encoder, which is shared because callers own all state."""
    return BeamEncoder(DEFAULT_MODEL_PATH)
