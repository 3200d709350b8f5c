"""Blind calibration of each microphone's gain and phase per frequency, from sources in unknown directions.

Directions and phases are estimated alternately: given the phases, each block has a dominant direction, and given the
directions, the phases are the principal eigenvector of the aligned covariances. A large mismatch hides the directions,
so a second initialization starts from the diffuse field at low frequencies and raises the cutoff.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from earwise.arrays.geometry import MicArray
from earwise.arrays.steering_grid import AZIMUTH_COUNT, AZIMUTHS_DEG
from earwise.dsp.angles import compute_angular_distance_deg, compute_direction_vectors
from earwise.dsp.steering import SPEED_OF_SOUND_MPS, compute_diffuse_coherence, compute_phasors, compute_wavenumbers
from earwise.dsp.stft import BAND_BIN_COUNT, BAND_FREQUENCIES_HZ, FREQUENCIES_HZ
from earwise.localization.onset_features import OnsetFeatureExtractor
from earwise.training.adaptation.clips import FRAME_COUNT, Clip

_BINS_PER_BAND = 3
_BAND_HZ = BAND_FREQUENCIES_HZ.reshape(-1, _BINS_PER_BAND).mean(axis=1)
_WAVENUMBERS = compute_wavenumbers(_BAND_HZ)
_DELAY_SCALES = np.linspace(0.6, 1.4, 11)  # shorter delays mean an elevated source, longer ones an enclosure or a head


@dataclass(frozen=True)
class CalibrationConfig:
    block_frames: int = 10
    max_blocks: int = 600
    smoothing_bands: float = 1.3
    pairs_per_mic: int = 4
    delay_scales_3d: tuple[float, ...] = (0.9, 1.0, 1.12, 1.25)
    elevations_3d_deg: tuple[float, ...] = (-12, 0, 14, 30, 48)
    logit_scale: float = 60.0  # a direction whose power is 1/60 below the maximum is e times less likely
    prior_sectors: float = 0.3  # the weight of the zero-correction prior, in sectors of evidence
    delay_scale_std: float = 0.06  # of one direction's delays around the common scale
    max_gain_nepers: float = 2.3


_CONFIG = CalibrationConfig()


class _Blocks(NamedTuple):
    """Statistics of audio segments of under a second."""

    covariances: np.ndarray  # (blocks, bands, pairs) of unit phases, weighted by onsets
    weights: np.ndarray  # (blocks,) highest with one source
    azimuth_masks: np.ndarray  # (blocks, azimuths) permitted by the labels
    log_levels: np.ndarray  # (mics, bins) mean over all audio, in nepers


def estimate_log_gains(clips: Sequence[Clip], array: MicArray, gains: np.ndarray | float = 1.0) -> np.ndarray:
    """Return (mics, bins) log gains that correct the mismatch left by `gains`. Labeled azimuths are used, if any."""
    estimator = _PhaseEstimator(array, clips, gains)
    zero_phases = np.zeros((len(_BAND_HZ), array.mic_count))
    lowest_hz = np.clip(SPEED_OF_SOUND_MPS / (4 * array.aperture_m), 300, 1000)
    cutoffs_hz = np.geomspace(lowest_hz, _BAND_HZ[-1], 9)
    initial_phases = [zero_phases, estimator.refine_phases(estimator.estimate_diffuse_phases(), cutoffs_hz)]
    solutions = [estimator.refine_phases(start, [np.inf] * 4) for start in initial_phases]
    phases = max(solutions, key=estimator.compute_score)
    if not estimator.is_anchored:
        phases = estimator.restore_linear_delay(phases)
    log_levels = gaussian_filter1d(estimator.blocks.log_levels, 4, mode="nearest")
    log_levels = (log_levels - log_levels.mean(axis=0)).clip(-_CONFIG.max_gain_nepers, _CONFIG.max_gain_nepers)
    return -np.array(
        [
            np.interp(FREQUENCIES_HZ, BAND_FREQUENCIES_HZ, nepers) + 1j * np.interp(FREQUENCIES_HZ, _BAND_HZ, radians)
            for nepers, radians in zip(log_levels, phases.T, strict=True)
        ],
        np.complex64,
    )


class _PhaseEstimator:
    """`phases` are the device's phase errors, as (bands, mics) radians."""

    def __init__(self, array: MicArray, clips: Sequence[Clip], gains: np.ndarray | float) -> None:
        first, second = np.triu_indices(array.mic_count, 1)
        is_near = np.minimum(second - first, array.mic_count - second + first) <= _CONFIG.pairs_per_mic
        self._array, self._first, self._second = array, first[is_near], second[is_near]
        self.blocks = _measure_blocks(clips, gains, self._first, self._second)
        labeled_weight = self.blocks.weights[~self.blocks.azimuth_masks.all(axis=1)].sum()
        self.is_anchored = labeled_weight > 0.2 * self.blocks.weights.sum()
        self._grid = _build_search_grid(array)
        baselines_m = array.centered_positions_m[self._first] - array.centered_positions_m[self._second]
        path_differences_m = baselines_m @ self._grid.reshape(-1, 3).T
        steering = compute_phasors(path_differences_m, _BAND_HZ).transpose(1, 2, 0).astype(np.complex64, order="C")
        self._steering = steering.view(np.float32).reshape(len(steering), -1)

    def estimate_diffuse_phases(self) -> np.ndarray:
        """A diffuse field has a real covariance, so the phases of the long-term covariance are the device's."""
        spacings_m = self._array.spacings_m[self._first, self._second]
        expected = compute_diffuse_coherence(spacings_m, _BAND_HZ).T
        return self._compute_principal_phases(self.blocks.covariances.mean(axis=0) * expected)

    def refine_phases(self, phases: np.ndarray, cutoffs_hz: Sequence[float] | np.ndarray) -> np.ndarray:
        """Run one iteration per cutoff, in which only the frequencies below it determine the directions."""
        for cutoff_hz in cutoffs_hz:
            posteriors, weights = self._compute_posteriors(self._compute_powers(phases, cutoff_hz))
            expected = (posteriors @ self._steering).view(np.complex64).reshape(self.blocks.covariances.shape)
            aligned_covariances = np.einsum("b,bfp->fp", weights, self.blocks.covariances * expected.conj())
            prior = _CONFIG.prior_sectors * np.abs(aligned_covariances).mean() / weights.sum()
            phases = self._compute_principal_phases(aligned_covariances + prior)
            if not self.is_anchored:
                phases = self._remove_linear_delay(phases)
        return phases

    def compute_score(self, phases: np.ndarray) -> float:
        return float(self.blocks.weights @ self._compute_powers(phases).max(axis=(1, 2)))

    def restore_linear_delay(self, phases: np.ndarray) -> np.ndarray:
        """Restore the linear delay, estimated from how far the sources' delay vectors lie off a centered circle.

        A linear array cannot observe it. Its prior standard deviation follows from the size of the other phase errors.
        """
        if self._array.mirror_axis_deg is not None:
            return phases
        posteriors, weights = self._compute_posteriors(self._compute_powers(phases))
        mean_directions = posteriors @ self._grid.reshape(-1, 3)
        radii = np.linalg.norm(mean_directions, axis=1) + 1e-9
        design_matrix = np.column_stack([mean_directions[:, :2] / radii[:, None], np.ones(len(mean_directions))])
        shift_std = 2 * phases.std() / (_WAVENUMBERS.mean() * self._array.aperture_m)
        prior = np.diag([1, 1, 0]) * (_CONFIG.delay_scale_std / (shift_std + 1e-9)) ** 2 + 1e-9 * np.eye(3)
        robust_weights = weights = weights / 3  # the errors of neighboring directions are correlated
        for _ in range(5):
            weighted = design_matrix.T * robust_weights
            circle = np.linalg.solve(weighted @ design_matrix + prior, weighted @ radii)
            robust_weights = weights / (1 + ((radii - design_matrix @ circle) / (2 * _CONFIG.delay_scale_std)) ** 2)
        return phases + np.outer(_WAVENUMBERS, self._array.centered_positions_m[:, :2] @ circle[:2])

    def _remove_linear_delay(self, phases: np.ndarray) -> np.ndarray:
        """Remove delays that are linear in position: they displace all sources, so the power cannot identify them."""
        delays_m = _WAVENUMBERS @ phases / (_WAVENUMBERS @ _WAVENUMBERS)
        positions_m = self._array.centered_positions_m
        return phases - np.outer(_WAVENUMBERS, positions_m @ np.linalg.lstsq(positions_m, delays_m, rcond=0.05)[0])

    def _compute_powers(self, phases: np.ndarray, cutoff_hz: float = np.inf) -> np.ndarray:
        """Return the (blocks, rings, azimuths) steered power, -inf where the labels exclude a source."""
        correction = np.exp(1j * (phases[:, self._second] - phases[:, self._first])) * (cutoff_hz >= _BAND_HZ)[:, None]
        corrected = (self.blocks.covariances * correction.astype(np.complex64)).view(np.float32)
        powers = corrected.reshape(len(corrected), -1) @ self._steering.T
        return np.where(self.blocks.azimuth_masks[:, None], powers.reshape(len(powers), -1, AZIMUTH_COUNT), -np.inf)

    def _compute_posteriors(self, powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each block's (points,) posterior and its weight. Weights in a 10-degree sector sum to at most 1."""
        powers = powers.reshape(len(powers), -1)
        max_powers = powers.max(axis=1, keepdims=True)
        posteriors = np.exp(np.maximum(_CONFIG.logit_scale * (powers - max_powers) / (np.abs(max_powers) + 1e-12), -30))
        folded_deg = self._array.fold_azimuth_deg(AZIMUTHS_DEG[powers.argmax(axis=1) % AZIMUTH_COUNT])
        sectors = (folded_deg // 10).astype(int)
        weights = self.blocks.weights / np.maximum(np.bincount(sectors, self.blocks.weights), 1)[sectors]
        return posteriors / posteriors.sum(axis=1, keepdims=True), weights.astype(np.float32)

    def _compute_principal_phases(self, aligned_covariances: np.ndarray) -> np.ndarray:
        matrices = np.zeros((len(_BAND_HZ), self._array.mic_count, self._array.mic_count), complex)
        smoothed = gaussian_filter1d(aligned_covariances, _CONFIG.smoothing_bands, axis=0, mode="nearest")
        matrices[:, self._first, self._second] = smoothed
        vectors = np.linalg.eigh(matrices, "U")[1][..., -1]
        phases = np.unwrap(np.angle(vectors * vectors[:, :1].conj()), axis=0)
        return phases - phases.mean(axis=1, keepdims=True)


def _build_search_grid(array: MicArray) -> np.ndarray:
    """Return (rings, azimuths, 3) direction vectors, scaled by the ratio of their delays to free-field delays."""
    if array.is_horizontal:
        scales = _DELAY_SCALES if array.mirror_axis_deg is None else _DELAY_SCALES[_DELAY_SCALES > 0.95]
        return scales[:, None, None] * compute_direction_vectors(AZIMUTHS_DEG, 0)
    directions = compute_direction_vectors(AZIMUTHS_DEG, np.array(_CONFIG.elevations_3d_deg)[:, None])
    return np.multiply.outer(_CONFIG.delay_scales_3d, directions).reshape(-1, AZIMUTH_COUNT, 3)


def _measure_blocks(clips: Sequence[Clip], gains: np.ndarray | float, first: np.ndarray, second: np.ndarray) -> _Blocks:
    covariances, weights, azimuth_masks, log_levels = [], [], [], []
    for clip in clips:
        vectors, reliability = OnsetFeatureExtractor(clip.audio.shape[1]).extract_bins(clip.compute_spectra() * gains)
        magnitudes = np.abs(vectors) + np.float32(1e-6)
        log_levels.append(np.log(magnitudes).mean(axis=0))
        phases = vectors / magnitudes
        for start in range(0, FRAME_COUNT, _CONFIG.block_frames):
            block = slice(start, start + _CONFIG.block_frames)
            if not clip.is_active[block].any():
                continue
            products = (phases[block, first] * phases[block, second].conj() * reliability[block, None]).sum(axis=0)
            covariances.append(products.T.reshape(BAND_BIN_COUNT // _BINS_PER_BAND, _BINS_PER_BAND, -1).sum(axis=1))
            labels = [label for frame in clip.frame_labels[block] for label in frame or []]
            weights.append(clip.is_active[block].mean() / (len({label.source for label in labels}) or 1.5) ** 2)
            azimuth_masks.append(_compute_azimuth_mask([label.azimuth_deg for label in labels]))
    indices = np.argsort(-np.array(weights), kind="stable")[: _CONFIG.max_blocks]
    selected = (np.array(values)[indices] for values in (covariances, weights, azimuth_masks))
    return _Blocks(*selected, np.mean(log_levels, axis=0))  # type: ignore[call-arg]


def _compute_azimuth_mask(azimuths_deg: list[float | None]) -> np.ndarray:
    if not azimuths_deg or None in azimuths_deg:
        return np.ones(AZIMUTH_COUNT, bool)
    distances_deg = compute_angular_distance_deg(AZIMUTHS_DEG[:, None], np.array(azimuths_deg))
    return distances_deg.min(axis=1) <= 180 / AZIMUTH_COUNT
