"""Calibration of embedding similarities to log-likelihood ratios, on speakers that the encoder was not trained on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.stft import FRAME_SAMPLES
from earwise.speaker_id.features import extract_mono_features
from earwise.speaker_id.scoring import Cohort, Scorer, compute_norms, normalize_vectors
from earwise.training.speaker_id.data import SpeakerExampleGenerator

type EmbedSegment = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class CalibrationConfig:
    max_clips_per_speaker: int = 40
    max_cohort_size: int = 600  # of the speakers with the most speech
    whitening_loading: float = 2.0  # relative to the mean eigenvalue
    norm_per_frame: float = 0.38  # of clean speech; the thresholds that depend on evidence assume it
    covariance_loading: float = 0.02  # the covariance of a few speakers is singular
    enrollment_frames: tuple[int, ...] = (15, 50, 50)  # 50 is about the speech in a clip of 5 s
    test_frames: tuple[int, ...] = (1, 2, 3, 5, 8, 12, 20, 32)
    max_rooms: int = 50  # per corpus, and at most one per speaker
    slots_per_room: int = 5
    active_probability: float = 0.25  # a little over half of the segments have no interferer
    gallery_sizes: tuple[int, ...] = (1, 1, 2, 5, 5, 5, 10)
    target_prior: float = 0.05  # concentrates the fit near the threshold for naming


_CONFIG = CalibrationConfig()


class _Trials(NamedTuple):
    terms: np.ndarray  # (trials, terms)
    is_target: np.ndarray  # (trials,)


def embed_cohort(embed_segment: EmbedSegment, corpus: SourceCorpus) -> np.ndarray:
    """Return the (speakers, size) mean frame embeddings of an enrollment clip of each cohort speaker."""
    speakers, sample_count = list(corpus.voices.values()), max(_CONFIG.enrollment_frames) * FRAME_SAMPLES
    indices = np.argsort(-corpus.voice_durations_s, kind="stable")[: _CONFIG.max_cohort_size]
    clips = (_join_clips(speakers[index])[:sample_count] for index in indices)
    return np.array([embed_segment(extract_mono_features(clip).powers).mean(axis=0) for clip in clips])


def fit_whitening(embeddings: np.ndarray, part_count: int) -> np.ndarray:
    """Return the matrix that equalizes the `part_count` concatenated parts of the cohort's `embeddings`, and whitens.

    A few directions, such as sex and corpus, dominate the raw embeddings, and make similar speakers score alike.
    """
    part_norms = compute_norms(embeddings.reshape(len(embeddings), part_count, -1)).mean(axis=0)
    gains = np.repeat(1 / part_norms, embeddings.shape[1] // part_count)
    unit_vectors = normalize_vectors(embeddings * gains)
    variances, axes = np.linalg.eigh(unit_vectors.T @ unit_vectors)
    matrix = gains[:, None] * (axes / np.sqrt(variances + _CONFIG.whitening_loading * variances.mean()) @ axes.T)
    return matrix * _CONFIG.norm_per_frame / compute_norms(embeddings @ matrix).mean()


def fit_cohort(embeddings: np.ndarray) -> Cohort:
    unit_vectors, size = normalize_vectors(embeddings), embeddings.shape[1]
    return Cohort(unit_vectors.mean(axis=0), np.cov(unit_vectors.T) + np.eye(size) * _CONFIG.covariance_loading / size)


def fit_calibration(embed_segment: EmbedSegment, cohort: Cohort, corpora: list[SourceCorpus], seed: int) -> list[float]:
    """Return the weights of `Scorer.compute_terms`.

    A trial compares speakers of one corpus only, because the people around one robot share recording conditions.
    """
    rng, scorer = np.random.default_rng([seed, 2]), Scorer(np.empty(0), cohort)
    trials = [trial for corpus in corpora for trial in _sample_trials(rng, embed_segment, scorer, corpus)]
    terms, is_target = map(np.concatenate, zip(*trials, strict=True))
    return fit_logistic_regression(terms, is_target, _CONFIG.target_prior).tolist()


def _sample_trials(
    rng: np.random.Generator, embed_segment: EmbedSegment, scorer: Scorer, corpus: SourceCorpus
) -> Iterator[_Trials]:
    """Score segments in rooms against random galleries, with and without their speaker, enrolled from other audio."""
    references, test_clips = [], {}
    for name, clips in corpus.voices.items():
        speech = _join_clips(clips)
        enrollment = speech[: min(max(_CONFIG.enrollment_frames) * FRAME_SAMPLES, len(speech) // 2)]
        embeddings = embed_segment(extract_mono_features(enrollment).powers)
        references.append([embeddings[:frame_count].sum(axis=0) for frame_count in _CONFIG.enrollment_frames])
        test_clips[name] = [speech[len(enrollment) :]]
    galleries, speaker_count = np.array(references).swapaxes(0, 1), len(references)
    generator = SpeakerExampleGenerator(
        SourceCorpus(test_clips, corpus.sounds),
        max(_CONFIG.test_frames),
        speeds=(1.0,),
        active_probability=_CONFIG.active_probability,
        crowd_probability=0,
    )
    for _ in range(min(speaker_count, _CONFIG.max_rooms)):
        for features, label in zip(*generator.sample_room_segments(rng, _CONFIG.slots_per_room), strict=True):
            sums = embed_segment(features).cumsum(axis=0)[np.subtract(_CONFIG.test_frames, 1)]
            for size in _CONFIG.gallery_sizes:
                impostors = rng.permutation(np.delete(np.arange(speaker_count), label))[:size]
                for members in (impostors, np.append(impostors[1:], label)):
                    terms = scorer.compute_terms(sums, rng.choice(galleries)[members], is_gallery=True)
                    yield _Trials(terms.reshape(-1, terms.shape[-1]), np.tile(members == label, len(sums)))


def _join_clips(clips: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([*islice(clips, _CONFIG.max_clips_per_speaker)])


def fit_logistic_regression(terms: np.ndarray, is_target: np.ndarray, target_prior: float) -> np.ndarray:
    """Return weights for which `terms @ weights` is a log-likelihood ratio, whatever the share of target trials."""
    signs, terms = np.where(is_target, 1, -1), terms.astype(float)
    trial_weights = np.where(
        is_target, target_prior / max(is_target.sum(), 1), (1 - target_prior) / max((~is_target).sum(), 1)
    )
    penalty = 1e-7  # keeps the weights finite if the classes are separable

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (terms @ weights + logit(target_prior))
        loss = penalty * weights @ weights / 2 - trial_weights @ log_expit(margins)
        return loss, penalty * weights - (signs * trial_weights * expit(-margins)) @ terms

    return minimize(compute_loss_and_gradient, np.zeros(terms.shape[1]), jac=True, tol=1e-7).x
