"""Onset features: one spatial vector per frequency bin and frame, with features that indicate its reliability.

Reverberation dominates most of a spectrogram, but the direct path dominates just after an onset. Each bin therefore
takes the phases of the hop with the largest rise in power. All features are ratios, so they are gain-invariant.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from earwise.dsp.kernels import kernel, subkernel
from earwise.dsp.stft import BAND_BIN_COUNT, BAND_FIRST_BIN, HOPS_PER_FRAME
from earwise.localization.level_history import PEAK_LEVEL_INDEX, HistoryRow, update_levels


class OnsetFeature(IntEnum):
    """Feature rows. The logarithmic power ratios come first. UP and DOWN compare bins at the given distance."""

    RISE = 0
    SMOOTHED_RISE = 1
    SNR = 2
    HOP_RISE = 3
    RELATIVE_LEVEL = 4
    MEAN_TO_ONSET = 5
    LAST_TO_ONSET = 6
    HOP_COHERENCE = 7
    LEVEL_BALANCE = 8
    SIMILARITY_PREVIOUS = 9
    SIMILARITY_UP_1 = 10
    SIMILARITY_DOWN_1 = 11
    SIMILARITY_UP_3 = 12
    SIMILARITY_DOWN_3 = 13


ONSET_FEATURE_COUNT = len(OnsetFeature)
_POWER_RATIO_COUNT = OnsetFeature.HOP_COHERENCE.value
_SIMILARITY_ROWS_AND_SHIFTS = (
    (OnsetFeature.SIMILARITY_PREVIOUS.value, 0),
    (OnsetFeature.SIMILARITY_UP_1.value, 1),
    (OnsetFeature.SIMILARITY_UP_3.value, 3),
)
_EPSILON = np.float32(1e-24)
_REVERB_DECAY = np.float32(0.75)  # per hop, as in a room with RT60 0.8 s
_MIN_RATIO, _MAX_RATIO = np.float32(1e-7), np.float32(1e5)
_ZERO, _ONE = np.float32(0), np.float32(1)
_RELIABLE_RISE = 4.0
_LOG_RATIO_SCALE = 0.3


class OnsetBins(NamedTuple):
    """Onset vectors with heuristic weights, for use without a network."""

    vectors: np.ndarray  # (frames, mics, bins) complex64, of unit length over the microphones
    reliability_weights: np.ndarray  # (frames, bins) from 0 to 1; high at an onset


def compute_rise(features: np.ndarray) -> np.ndarray:
    """Return the (..., bins) power ratio that the `RISE` row of (..., rows, bins) `features` encodes."""
    return np.exp(features[..., OnsetFeature.RISE, :] / _LOG_RATIO_SCALE)


def exclude_from_peak_level(features: np.ndarray, is_excluded: np.ndarray) -> None:
    """Rescale `RELATIVE_LEVEL` in one frame's (rows, bins) `features` as if the bins in `is_excluded` were silent."""
    levels = features[OnsetFeature.RELATIVE_LEVEL]
    fractions = np.exp((levels + features[OnsetFeature.MEAN_TO_ONSET]) / _LOG_RATIO_SCALE) / BAND_BIN_COUNT
    levels -= _LOG_RATIO_SCALE * np.log(max(1 - fractions[is_excluded].sum(), fractions[~is_excluded].sum()))
    levels[is_excluded] = levels.min()


class OnsetFeatureExtractor:
    """Streaming extraction of onset vectors and features from spectra."""

    def __init__(self, mic_count: int) -> None:
        self._history = np.zeros((len(HistoryRow), BAND_BIN_COUNT), np.float32)
        self._last_vectors = np.zeros((mic_count, 2, BAND_BIN_COUNT), np.float32)
        self._buffers = (
            np.empty((HOPS_PER_FRAME + 1, mic_count, 2, BAND_BIN_COUNT), np.float32),
            np.empty((3, HOPS_PER_FRAME, BAND_BIN_COUNT), np.float32),
            np.empty(HOPS_PER_FRAME, np.float32),
        )

    def compute_phases(self, spectra: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (frames, mics, 2, bins) real and imaginary parts of the unit phasors, and of the onset vectors.

        The vectors have the level differences of (frames, hops, mics, bins) `spectra`, normalized over the microphones.
        Also writes the `OnsetFeature` rows of (frames, rows, bins) `features`.
        """
        phases, vectors = np.empty((2, len(spectra), *self._last_vectors.shape), np.float32)
        interleaved = np.ascontiguousarray(spectra, np.complex64).view(np.float32)
        _extract_onsets(interleaved, self._history, self._last_vectors, *self._buffers, phases, vectors, features)
        levels = features[:, :_POWER_RATIO_COUNT]
        np.multiply(np.log(levels), _LOG_RATIO_SCALE, out=levels)
        return phases, vectors

    def extract_bins(self, spectra: np.ndarray) -> OnsetBins:
        features = np.empty((len(spectra), ONSET_FEATURE_COUNT, BAND_BIN_COUNT), np.float32)
        _, vectors = self.compute_phases(spectra, features)
        rise_squared = compute_rise(features) ** 2
        return OnsetBins(vectors[:, :, 0] + 1j * vectors[:, :, 1], rise_squared / (rise_squared + _RELIABLE_RISE**2))


@kernel
def _extract_onsets(
    interleaved: np.ndarray,
    history: np.ndarray,
    last_vectors: np.ndarray,
    unit_vectors: np.ndarray,
    hop_rows: np.ndarray,
    hop_powers: np.ndarray,
    phases: np.ndarray,
    vectors: np.ndarray,
    features: np.ndarray,
) -> None:
    """`unit_vectors` holds each hop's vectors, followed by those of each bin's onset hop."""
    power, rise, scratch = hop_rows[0], hop_rows[1], hop_rows[2]
    mean_power, smoothed_power = scratch[0], scratch[1]
    for frame in range(len(interleaved)):
        _normalize_hops(interleaved[frame], unit_vectors, power, hop_powers, mean_power, scratch[1])
        _smooth_bins(mean_power, smoothed_power)
        min_power, is_start_up_transient = update_levels(smoothed_power, hop_powers, history)
        for hop in range(len(power)):
            _compare_hop(hop, power[hop], history, rise[hop], scratch, unit_vectors, features[frame])
            if hop_powers[hop] >= min_power:  # otherwise the end of a gap would be an onset in every bin
                _update_reverb(power[hop], history)
        _merge_hops(unit_vectors, rise, scratch, vectors[frame], features[frame])
        _finish_power_ratios(mean_power, history, features[frame])
        _normalize_vectors(vectors[frame], not is_start_up_transient, scratch, phases[frame], features[frame])
        _compute_similarities(vectors[frame], last_vectors, scratch, features[frame])


@subkernel
def _normalize_hops(
    interleaved: np.ndarray,
    unit_vectors: np.ndarray,
    power: np.ndarray,
    hop_powers: np.ndarray,
    mean_power: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Split each hop into its power and a vector of unit length for each frequency."""
    hop_count, mic_count, bins = len(power), interleaved.shape[1], range(len(mean_power))
    for hop in range(hop_count):
        for mic in range(mic_count):
            for index in bins:
                real = interleaved[hop, mic, 2 * (index + BAND_FIRST_BIN)]
                imag = interleaved[hop, mic, 2 * (index + BAND_FIRST_BIN) + 1]
                unit_vectors[hop, mic, 0, index], unit_vectors[hop, mic, 1, index] = real, imag
                power[hop, index] = (power[hop, index] if mic else _EPSILON) + (real * real + imag * imag)
        total = _ZERO
        for index in bins:
            scales[index] = _ONE / np.sqrt(power[hop, index])
            total += power[hop, index]
            mean_power[index] = (mean_power[index] if hop else _ZERO) + power[hop, index] / np.float32(hop_count)
        hop_powers[hop] = total
        for row in range(2 * mic_count):
            for index in bins:
                unit_vectors[hop, row // 2, row % 2, index] *= scales[index]


@subkernel
def _smooth_bins(values: np.ndarray, smoothed: np.ndarray) -> None:
    last = len(values) - 1
    smoothed[0], smoothed[last] = values[0], values[last]
    for index in range(last - 1):
        smoothed[index + 1] = (values[index] + values[index + 1] + values[index + 2]) * np.float32(1 / 3)


@subkernel
def _compare_hop(
    hop: int,
    power: np.ndarray,
    history: np.ndarray,
    rise: np.ndarray,
    scratch: np.ndarray,
    unit_vectors: np.ndarray,
    features: np.ndarray,
) -> None:
    """Write the hop's `rise`, and make it the onset of each bin in which it has risen most. SNR gets its power."""
    buffer, wide_rise, is_best, bins = scratch[1], scratch[2], scratch[3], range(len(power))
    max_rise, smoothed_rise = features[OnsetFeature.RISE.value], features[OnsetFeature.SMOOTHED_RISE.value]
    onset_power, hop_rise = features[OnsetFeature.SNR.value], features[OnsetFeature.HOP_RISE.value]
    _smooth_bins(history[HistoryRow.REVERB.value], buffer)
    for index in bins:
        floor = history[HistoryRow.NOISE_FLOOR.value, index]
        rise[index] = power[index] / (buffer[index] + np.float32(2) * floor)
        is_best[index] = _ONE if (hop == 0) | (rise[index] > max_rise[index]) else _ZERO
    _smooth_bins(rise, wide_rise)
    _smooth_bins(wide_rise, buffer)
    _smooth_bins(buffer, wide_rise)
    for index in bins:
        buffer[index] = power[index] / history[HistoryRow.LAST_POWER.value, index]
    _copy_where(is_best, rise, max_rise)
    _copy_where(is_best, wide_rise, smoothed_rise)
    _copy_where(is_best, power, onset_power)
    _copy_where(is_best, buffer, hop_rise)
    for row in range(2 * unit_vectors.shape[1]):
        _copy_where(is_best, unit_vectors[hop, row // 2, row % 2], unit_vectors[HOPS_PER_FRAME, row // 2, row % 2])


@subkernel
def _copy_where(mask: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(mask)):
        new, old = source[index], target[index]
        target[index] = new if mask[index] > 0 else old


@subkernel
def _update_reverb(power: np.ndarray, history: np.ndarray) -> None:
    reverb, last_power = history[HistoryRow.REVERB.value], history[HistoryRow.LAST_POWER.value]
    for index in range(len(power)):
        reverb[index], last_power[index] = max(reverb[index] * _REVERB_DECAY, power[index]), power[index]


@subkernel
def _finish_power_ratios(mean_power: np.ndarray, history: np.ndarray, features: np.ndarray) -> None:
    peak_level, bins = history[HistoryRow.SCALARS.value, PEAK_LEVEL_INDEX], range(len(mean_power))
    for index in bins:
        onset = features[OnsetFeature.SNR.value, index]
        features[OnsetFeature.SNR.value, index] = onset / history[HistoryRow.NOISE_FLOOR.value, index]
        features[OnsetFeature.RELATIVE_LEVEL.value, index] = onset / peak_level
        features[OnsetFeature.MEAN_TO_ONSET.value, index] = mean_power[index] / onset
        features[OnsetFeature.LAST_TO_ONSET.value, index] = history[HistoryRow.LAST_POWER.value, index] / onset
    for row in range(_POWER_RATIO_COUNT):
        for index in bins:
            features[row, index] = min(max(features[row, index], _MIN_RATIO), _MAX_RATIO)


@subkernel
def _compute_inner_products(
    first: np.ndarray, second: np.ndarray, shift: int | np.int64, real_sums: np.ndarray, imag_sums: np.ndarray
) -> None:
    """Write the inner products over microphones of `first[k]` and `second[k + shift]`, for each bin k."""
    for index in range(len(real_sums)):
        real_sums[index] = imag_sums[index] = 0
    for mic in range(len(first)):
        for index in range(len(real_sums) - shift):
            shifted = np.uint64(index + shift)
            real, imag = second[mic, 0, shifted], second[mic, 1, shifted]
            real_sums[index] += first[mic, 0, index] * real + first[mic, 1, index] * imag
            imag_sums[index] += first[mic, 0, index] * imag - first[mic, 1, index] * real


@subkernel
def _merge_hops(
    unit_vectors: np.ndarray, rise: np.ndarray, scratch: np.ndarray, vectors: np.ndarray, features: np.ndarray
) -> None:
    """Average the hops that are similar to the onset hop: one power iteration on their covariance."""
    real_weights, imag_weights, bins = scratch[1], scratch[2], range(rise.shape[1])
    max_rise, coherence = features[OnsetFeature.RISE.value], features[OnsetFeature.HOP_COHERENCE.value]
    for hop in range(len(rise)):
        _compute_inner_products(
            unit_vectors[hop], unit_vectors[HOPS_PER_FRAME], np.int64(0), real_weights, imag_weights
        )
        for index in bins:
            similarity = real_weights[index] * real_weights[index] + imag_weights[index] * imag_weights[index]
            coherence[index] = (coherence[index] if hop else np.float32(-1.5)) + np.float32(0.5) * similarity
            weight = similarity * rise[hop, index] / (max_rise[index] + _EPSILON)
            real_weights[index] *= weight
            imag_weights[index] *= weight
        for mic in range(len(vectors)):
            for index in bins:
                real, imag = unit_vectors[hop, mic, 0, index], unit_vectors[hop, mic, 1, index]
                real_sum, imag_sum = (vectors[mic, 0, index], vectors[mic, 1, index]) if hop else (_ZERO, _ZERO)
                vectors[mic, 0, index] = real_sum + real * real_weights[index] - imag * imag_weights[index]
                vectors[mic, 1, index] = imag_sum + real * imag_weights[index] + imag * real_weights[index]


@subkernel
def _expand_similarity(similarity: np.float32) -> np.float32:
    """Map a squared cosine to [-1, 1], with the highest resolution near 1."""
    return _ONE - np.float32(2) * np.sqrt(max(_ONE - similarity, _ZERO))


@subkernel
def _normalize_vectors(
    vectors: np.ndarray, has_phases: bool, scratch: np.ndarray, phases: np.ndarray, features: np.ndarray
) -> None:
    """Scale `vectors` to unit length, and write their phasors and level balance."""
    totals, magnitude_sums, bins = scratch[1], scratch[2], range(scratch.shape[1])
    for mic in range(len(vectors)):
        for index in bins:
            real, imag = vectors[mic, 0, index], vectors[mic, 1, index]
            magnitude = np.sqrt(real * real + imag * imag + _EPSILON)
            totals[index] = (totals[index] if mic else _EPSILON) + (real * real + imag * imag)
            magnitude_sums[index] = (magnitude_sums[index] if mic else _ZERO) + magnitude
            scale = np.float32(has_phases) / magnitude
            phases[mic, 0, index], phases[mic, 1, index] = real * scale, imag * scale
    for index in bins:
        balance = magnitude_sums[index] * magnitude_sums[index] / (np.float32(len(vectors)) * totals[index])
        features[OnsetFeature.LEVEL_BALANCE.value, index] = _expand_similarity(balance)
        totals[index] = _ONE / np.sqrt(totals[index])
    for row in range(2 * len(vectors)):
        for index in bins:
            vectors[row // 2, row % 2, index] *= totals[index]


@subkernel
def _compute_similarities(
    vectors: np.ndarray, last_vectors: np.ndarray, scratch: np.ndarray, features: np.ndarray
) -> None:
    """Write the similarities to the previous frame and to neighbouring bins, and update `last_vectors`."""
    real, imag, bins = scratch[1], scratch[2], range(scratch.shape[1])
    for row, shift in _SIMILARITY_ROWS_AND_SHIFTS:
        _compute_inner_products(vectors, vectors if shift else last_vectors, shift, real, imag)
        for index in bins:
            features[row, index] = _expand_similarity(real[index] * real[index] + imag[index] * imag[index])
        # The similarity is symmetric, so the next row is a rotated copy. The bins without a neighbour hold -1.
        for index in range(len(real) if shift else 0):
            features[row + 1, index] = features[row, index - shift]
    for row in range(2 * len(vectors)):
        for index in bins:
            last_vectors[row // 2, row % 2, index] = vectors[row // 2, row % 2, index]
