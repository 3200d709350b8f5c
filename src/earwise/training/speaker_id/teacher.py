"""Distillation of a pretrained speaker model through the class centers of the classification loss."""

import numpy as np

from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.stft import SAMPLE_RATE_HZ
from earwise.speaker_id.encoder import SpeakerEncoder
from earwise.speaker_id.scoring import normalize_vectors
from earwise.training.speaker_id.data import SPEEDS, SpeakerExampleGenerator

_MIN_SPEECH_S, _MAX_SPEECH_S = 3.0, 8.0  # per class; half of the speaker's audio between these limits


def embed_classes(rng: np.random.Generator, teacher: SpeakerEncoder, corpus: SourceCorpus) -> np.ndarray:
    """Return the teacher's (classes, size) unit embeddings of clean speech, with their mean removed."""
    generator = SpeakerExampleGenerator(corpus, 0, eq_probability=0)
    durations_s = np.tile(np.clip(corpus.voice_durations_s / 2, _MIN_SPEECH_S, _MAX_SPEECH_S), len(SPEEDS))
    embeddings = []
    for label, duration_s in enumerate(durations_s):
        speech = generator.sample_speech(rng, label, int(duration_s * SAMPLE_RATE_HZ))
        embeddings.append(
            teacher.embed_speech((speech / np.abs(speech).max() * np.iinfo(np.int16).max).astype(np.int16))
        )
    unit_embeddings = normalize_vectors(np.array(embeddings))
    return normalize_vectors(unit_embeddings - unit_embeddings.mean(axis=0))


def align_embeddings(embeddings: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Rotate the teacher's `embeddings` onto the student's `centers`, by orthogonal Procrustes analysis."""
    left, _, right = np.linalg.svd(embeddings.T @ centers, full_matrices=False)
    return normalize_vectors(embeddings @ left @ right)
