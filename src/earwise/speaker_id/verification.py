"""Checks that enrollment speech is one person's."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from earwise.speaker_id.encoder import open_default_encoder
from earwise.speaker_id.features import extract_mono_features
from earwise.speaker_id.scoring import normalize_vectors


@dataclass(frozen=True)
class VerificationConfig:
    """The values apply to the shipped encoder."""

    min_similarity: float = 0.3
    noise_frames: int = 12  # the cosine of this many frames with all of the speaker's speech is about sqrt(1/2)
    min_group_frames: int = 15  # a second speaker with less speech is not detected
    smoothing_frames: int = 13  # averages out phonemes, which differ more than speakers do


_CONFIG = VerificationConfig()


def is_same_speaker(first_speech: np.ndarray, second_speech: np.ndarray) -> bool:
    return _are_frames_similar(*(extract_mono_features(speech).powers for speech in (first_speech, second_speech)))


def is_single_speaker(speech: np.ndarray) -> bool:
    """Return False if `speech` splits into two dissimilar groups, at a change point or along its principal axis."""
    powers = extract_mono_features(speech).powers
    if len(powers) < 2 * _CONFIG.min_group_frames:
        return True
    embeddings = _embed_frames(powers)
    smoothed = normalize_vectors(uniform_filter1d(embeddings, _CONFIG.smoothing_frames, axis=0))
    projections = np.linalg.svd(smoothed - smoothed.mean(axis=0), full_matrices=False).U[:, 0]
    sizes = np.arange(_CONFIG.min_group_frames, len(embeddings) - _CONFIG.min_group_frames + 1)[:, None]
    masks = np.concatenate([ranks < sizes for ranks in (np.arange(len(embeddings)), projections.argsort().argsort())])
    groups = np.array([masks, ~masks], np.float32)
    mask = masks[_compute_similarities(groups @ embeddings, groups.sum(axis=2)).argmin()]
    # A frame's embedding corrects those before it, so each group is embedded again on its own.
    return _are_frames_similar(powers[mask], powers[~mask])


def _embed_frames(powers: np.ndarray) -> np.ndarray:
    return open_default_encoder().network.embed_segment(powers)


def _are_frames_similar(*groups: np.ndarray) -> bool:
    sums = np.array([_embed_frames(powers).sum(axis=0) for powers in groups])
    return bool(_compute_similarities(sums, np.array([len(powers) for powers in groups])) >= _CONFIG.min_similarity)


def _compute_similarities(sums: np.ndarray, frame_counts: np.ndarray) -> np.ndarray:
    """Return the cosines of (2, ..., size) summed embeddings, corrected for their (2, ...) `frame_counts`."""
    attenuations = np.sqrt(frame_counts / (frame_counts + _CONFIG.noise_frames)).prod(axis=0)
    return np.vecdot(*normalize_vectors(sums)) / attenuations
