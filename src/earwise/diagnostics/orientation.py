"""Estimation of an array's channel order, rotation and mirroring from speech at the front and then on the left."""

from dataclasses import dataclass, replace
from itertools import product
from operator import attrgetter

import numpy as np
from scipy.optimize import linear_sum_assignment

from earwise.arrays.coherence import (
    COHERENCE_WINDOW_SAMPLES,
    compute_plane_waves,
    compute_steered_power,
    compute_window_spectra,
)
from earwise.arrays.geometry import MicArray
from earwise.arrays.order_search import FREQUENCY_WEIGHTS, PathDifferenceEstimator, find_candidate_orders
from earwise.dsp.angles import compute_angular_distance_deg, compute_direction_vectors, wrap_angle_deg

TOLERANCE_DEG = 12  # the accuracy with which people position themselves
_AZIMUTHS_DEG = np.arange(0, 360, 2)
_ELEVATIONS_DEG = np.arange(-45, 76, 15)
_SKEWS_DEG = np.arange(-14, 15, 2)  # half of the deviation of the two directions from a right angle
_FRAMES_PER_SEGMENT = 16  # 128 ms
_MIN_SEGMENTS = 4
_MAX_CANDIDATE_ORDERS = 10
_MIN_FIT = 0.6
_MIN_CHANGE_RATIO = 4.0  # about 1 for one stationary speaker, and 5 or more for a move of 90 degrees
_MIRROR = np.array([1, -1, 1])


class InconclusiveRecordingError(ValueError):
    """The recording is not of one speaker in two successive directions 90 degrees apart."""


@dataclass(frozen=True)
class Orientation:
    problem: str | None  # None if the array is correct
    array: MicArray  # corrected


@dataclass(frozen=True)
class _Hypothesis:
    score: float
    fit: float
    skew_deg: int
    order: tuple[int, ...]  # for each channel, the index of its true position in the array file
    mirrored: bool
    yaw_deg: int


def check_orientation(audio: np.ndarray, array: MicArray) -> Orientation:
    """Check `array` against (samples, mics) audio at 16 kHz of speech from the front and then from the left."""
    front, left = _split_at_change_point(audio)
    listed_order = tuple(range(array.mic_count))
    orders = dict.fromkeys([listed_order, *_propose_orders(front, left, array)])
    steering_vectors = compute_plane_waves(
        array.centered_positions_m, compute_direction_vectors(_AZIMUTHS_DEG[:, None], _ELEVATIONS_DEG).reshape(-1, 3)
    )
    best = max(
        (hypothesis for order in orders for hypothesis in _fit_hypotheses(front, left, steering_vectors, order)),
        key=attrgetter("score"),
    )
    if best.fit < _MIN_FIT or abs(best.skew_deg) == _SKEWS_DEG[-1]:
        raise InconclusiveRecordingError(
            "no order or rotation of this array puts the two source directions 90 degrees apart; "
            "stand closer to those directions, and check the positions in the array file"
        )
    yaw_deg = round(wrap_angle_deg(best.yaw_deg))
    if (best.order, best.mirrored) == (listed_order, False) and abs(yaw_deg) <= TOLERANCE_DEG:
        return Orientation(None, array)
    if compute_angular_distance_deg(yaw_deg, right_angle_deg := 90 * round(yaw_deg / 90)) <= TOLERANCE_DEG / 2:
        yaw_deg = right_angle_deg
    positions_m = array.centered_positions_m[list(best.order)] * (_MIRROR if best.mirrored else 1)
    return _describe_orientation(MicArray(positions_m).apply_mounting(yaw_deg).positions_m, array, best, yaw_deg)


def _split_at_change_point(audio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (bins, mics, mics) sums of the PHAT cross-spectra before and after their largest change."""
    segments = _compute_segment_cross_spectra(audio)
    if len(segments) < 2 * _MIN_SEGMENTS:
        raise InconclusiveRecordingError("too little of the recording exceeds the noise floor; speak louder or longer")
    change, split_index = _find_change_point(segments, _MIN_SEGMENTS)
    parts = segments[:split_index], segments[split_index:]
    front, left = (part.sum(axis=0) for part in parts)
    # A few outlying segments may be footsteps or a word while walking, but a tenth of a part is a third direction.
    within_change = max(_find_change_point(part, max(2, len(part) // 10))[0] for part in parts)
    if change < _MIN_CHANGE_RATIO * within_change:
        raise InconclusiveRecordingError("the sound does not come from exactly two directions in sequence")
    weights = FREQUENCY_WEIGHTS[:, None, None] * (1 - np.eye(audio.shape[1]))
    return front * weights, left * weights


def _find_change_point(segments: np.ndarray, min_segments: int) -> tuple[float, int]:
    """Return the largest change and the number of segments before it. Each side has at least `min_segments`."""
    sums = np.cumsum(segments, axis=0)
    return max(
        (_compute_change(sums[split_index - 1], sums[-1] - sums[split_index - 1]), split_index)
        for split_index in range(min_segments, len(segments) - min_segments + 1)
    )


def _compute_change(first: np.ndarray, second: np.ndarray) -> float:
    """Return the squared distance between the means of two sums, weighted by their time-frequency bin counts."""
    first_counts, second_counts = (sums[:, :1, :1].real.clip(0) + 1e-3 for sums in (first, second))
    distances = np.square(np.abs(first / first_counts - second / second_counts))
    return float((distances * first_counts * second_counts / (first_counts + second_counts)).sum())


def _compute_segment_cross_spectra(audio: np.ndarray) -> np.ndarray:
    """Return (segments, bins, mics, mics) sums of PHAT cross-spectra, over the onsets that exceed the noise floor.

    The diagonal counts the time-frequency bins in each sum.
    """
    frames = np.lib.stride_tricks.sliding_window_view(audio, COHERENCE_WINDOW_SAMPLES, axis=0)[
        :: COHERENCE_WINDOW_SAMPLES // 2
    ]
    spectra = compute_window_spectra(frames)
    power = np.square(np.abs(spectra)).mean(axis=1)
    floor = np.quantile(power, 0.15, axis=1, keepdims=True)
    is_direct = (
        (power > 12 * floor) & (power > np.roll(power, 2, axis=1)) & (power > 1e-4 * power.mean(1, keepdims=True))
    )
    phases = spectra / (np.abs(spectra) + 1e-30) * is_direct[:, None]
    bins, mics, count = phases.shape
    segments = (
        phases[..., : count - count % _FRAMES_PER_SEGMENT]
        .reshape(bins, mics, -1, _FRAMES_PER_SEGMENT)
        .transpose(2, 0, 1, 3)
    )
    segments = segments[(segments[:, :, 0] != 0).mean(axis=(1, 2)) > 0.04]
    return segments @ segments.conj().swapaxes(2, 3)


def _propose_orders(front: np.ndarray, left: np.ndarray, array: MicArray) -> list[tuple[int, ...]]:
    """Match the two sets of path differences, which approximate the true x and y, with the listed positions."""
    estimator = PathDifferenceEstimator(array.mic_count, 1.2 * array.aperture_m)
    measured_m = np.stack(
        [estimator.estimate_path_differences(cross_spectra)[0] for cross_spectra in (front, left)], axis=1
    )
    hypotheses_m = [
        array.centered_positions_m
        @ compute_direction_vectors(np.array([azimuth_deg, azimuth_deg + delta_deg]), elevation_deg).T
        for azimuth_deg, delta_deg, elevation_deg in product(range(0, 360, 6), (75, 105, -75, -105), (-30, 0, 30, 55))
    ]
    return find_candidate_orders(measured_m, np.array(hypotheses_m), _MAX_CANDIDATE_ORDERS)


def _fit_hypotheses(
    front: np.ndarray, left: np.ndarray, steering_vectors: np.ndarray, order: tuple[int, ...]
) -> list[_Hypothesis]:
    """Return the best yaw for `order`, unmirrored and mirrored. The prior favors the simpler explanation."""
    fits = [
        compute_steered_power(cross_spectra, steering_vectors[:, order]).reshape(len(_AZIMUTHS_DEG), -1)
        for cross_spectra in (front, left)
    ]
    penalty = 0.02 * (_SKEWS_DEG[:, None, None] / 14) ** 2
    penalty = penalty + 0.02 * ((_ELEVATIONS_DEG[:, None] - _ELEVATIONS_DEG) / 45) ** 2
    is_listed, hypotheses = order == tuple(sorted(order)), []
    for sign in (1, -1):
        # On an array that is rotated by a yaw, the front is at minus that yaw.
        first, second = (
            fit[sign * (position_deg - _AZIMUTHS_DEG[:, None]) % 360 // 2]
            for fit, position_deg in zip(fits, (-_SKEWS_DEG, 90 + _SKEWS_DEG), strict=True)
        )
        scores = (first[..., :, None] + second[..., None, :]) / 2 - penalty
        is_aligned = compute_angular_distance_deg(_AZIMUTHS_DEG, 0) <= TOLERANCE_DEG
        if scores[is_aligned].max() > scores.max() - 0.002:  # a linear array fits many yaws almost equally
            scores[~is_aligned] = -np.inf
        yaw, skew, first_elevation, second_elevation = np.unravel_index(scores.argmax(), scores.shape)
        alignment = max(0.0, 1 - float(compute_angular_distance_deg(_AZIMUTHS_DEG[yaw], 0)) / (1.5 * TOLERANCE_DEG))
        prior = 0.02 * alignment + 0.01 * is_listed + 0.005 * (sign == 1)
        prior += 0.04 * (bool(is_aligned[yaw]) and is_listed and sign == 1)
        fit = min(first[yaw, skew, first_elevation], second[yaw, skew, second_elevation])
        yaw_deg, skew_deg = int(_AZIMUTHS_DEG[yaw]), int(_SKEWS_DEG[skew])
        hypotheses.append(_Hypothesis(scores.max() + prior, fit, skew_deg, order, sign == -1, yaw_deg))
    return hypotheses


def _describe_orientation(true_m: np.ndarray, array: MicArray, hypothesis: _Hypothesis, yaw_deg: int) -> Orientation:
    """Describe the true, centered positions. On a symmetric array, a wrong order is also a rotation or a mirroring."""
    descriptions = []
    order = linear_sum_assignment(np.square(true_m[:, None] - array.centered_positions_m).sum(axis=2))[1]
    tolerance_m = 0.06 * array.aperture_m
    if np.linalg.norm(true_m - array.centered_positions_m[order], axis=1).max() < tolerance_m:
        true_m = array.centered_positions_m[order]
        descriptions.append(f"the channel order is wrong: the channels hold microphones {', '.join(map(str, order))}")
    for mirrored in (False, True):
        listed_m = array.centered_positions_m * (_MIRROR if mirrored else 1)
        rotation_deg = np.degrees(np.angle(np.vdot(listed_m[:, :2] @ [1, 1j], true_m[:, :2] @ [1, 1j])))
        if (
            np.linalg.norm(true_m - MicArray(listed_m).apply_mounting(rotation_deg).positions_m, axis=1).max()
            < tolerance_m / 2
        ):
            descriptions.append(_describe_transform(mirrored, round(rotation_deg)))
            break
    if not descriptions:
        order_text = ", ".join(map(str, hypothesis.order))
        transform = _describe_transform(hypothesis.mirrored, yaw_deg)
        descriptions = [f"the channel order is wrong (they hold microphones {order_text}), and {transform}"]
    corrected = replace(array, positions_m=true_m + array.positions_m.mean(axis=0))
    return Orientation("; or, equivalently, ".join(descriptions), corrected)


def _describe_transform(mirrored: bool, yaw_deg: int) -> str:
    side = "" if abs(yaw_deg) == 180 else " to the left" if yaw_deg > 0 else " to the right"
    changes = ["mirrored left to right (or upside down)"] * mirrored
    changes += [f"rotated by {abs(yaw_deg)} degrees{side}"] * (yaw_deg != 0)
    return f"the array is {' and then '.join(changes) or 'straight'}"
