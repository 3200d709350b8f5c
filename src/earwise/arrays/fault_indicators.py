"""Inexpensive indicators of microphone faults, counted in every frame."""

from enum import IntEnum

import numpy as np

from earwise.dsp.kernels import kernel, subkernel


class FaultIndicator(IntEnum):
    DEAD = 0
    CLIPPED = 1
    DUPLICATE = 2
    UNCORRELATED = 3
    ACTIVE = 4  # not a fault; must be last


class FrameState(IntEnum):
    SILENT = 0
    IDENTICAL = 1  # all active channels are equal
    DIFFERENT = 2


# Below two 16-bit quantization steps, a working microphone can deliver a constant.
_MIN_SIGNAL_POWER = (2 / 32768) ** 2
_DEAD_POWER_RATIO = 1e-5
_CLIPPED_FRACTION = 0.25  # a sinusoid has 0.18 of its samples this near its peaks
_FULL_SCALE_FRACTION = 0.1
_MIN_CORRELATION = 0.3


@kernel
def count_fault_indicators(
    frames: np.ndarray,
    neighbors: np.ndarray,
    window: np.ndarray,
    counts: np.ndarray,
    frame_states: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Add the indicators of (n, samples, mics) `frames` to (FaultIndicator, mics) `counts`.

    Writes the mean-removed frames to (n, mics, samples) `window`, and each `FrameState` to (n,) `frame_states`.
    Clears the element of (n, mics) `masks` for each constant frame.
    """
    _, sample_count, mic_count = frames.shape
    power, signal_power = np.empty(mic_count, np.float32), np.empty(mic_count, np.float32)
    for frame in range(len(frames)):
        audio = window[frame]
        for mic in range(mic_count):
            row = audio[mic]
            for sample in range(sample_count):
                row[sample] = frames[frame, sample, mic]
            masks[frame, mic] &= not _are_equal(row[1:], row[:-1])
            power[mic], has_signal, clipped = _center_and_measure(row)
            signal_power[mic] = power[mic] if has_signal else 0
            counts[FaultIndicator.CLIPPED.value, mic] += clipped
            counts[FaultIndicator.ACTIVE.value, mic] += power[mic] > 0
        active_count = max_copy_count = signal_count = 0
        for mic in range(mic_count):
            active_count += power[mic] > 0
            signal_count += signal_power[mic] > 0
        for mic in range(mic_count):
            louder_count = copy_count = 0
            for other in range(mic_count):
                louder_count += _DEAD_POWER_RATIO * signal_power[other] > power[mic]
                copy_count += other != mic and power[mic] == power[other] > 0 and _are_equal(audio[mic], audio[other])
            counts[FaultIndicator.DEAD.value, mic] += (
                2 * louder_count > signal_count and 2 * signal_count >= active_count
            )
            counts[FaultIndicator.DUPLICATE.value, mic] += copy_count > 0 and signal_power[mic] > 0
            max_copy_count = max(max_copy_count, copy_count)
            counts[FaultIndicator.UNCORRELATED.value, mic] += power[mic] > 0 and _is_uncorrelated(
                audio, power, mic, neighbors[mic]
            )
        state = FrameState.IDENTICAL.value if 0 < max_copy_count == active_count - 1 else FrameState.DIFFERENT.value
        frame_states[frame] = state if active_count else FrameState.SILENT.value


@subkernel
def _center_and_measure(row: np.ndarray) -> tuple[float, bool, bool]:
    """Remove the mean in place. Return the power, whether it exceeds quantization noise, and whether it is clipped."""
    first, total, full_scale = row[0], np.float32(0), np.float32(0)
    for sample in range(len(row)):
        total += row[sample] - first  # so that a constant gives exact zeros
        full_scale += np.float32(abs(row[sample]) >= np.float32(0.98))
    mean = first + total / np.float32(len(row))
    energy = np.float32(0)
    for sample in range(len(row)):
        row[sample] -= mean
        energy += row[sample] * row[sample]
    power = energy / np.float32(len(row))
    if power <= 1e-12 * mean * mean:  # a resampled constant
        return 0.0, False, False
    # A clipped signal has no outliers. Quantization noise mostly repeats the previous sample.
    rms = np.sqrt(power)
    outlier_count = large_count = change_count = np.float32(0)
    for sample in range(1, len(row)):
        magnitude = abs(row[sample])
        large_count += np.float32(magnitude > np.float32(0.5) * rms)
        outlier_count += np.float32(magnitude > np.float32(2) * rms)
        change_count += np.float32(row[sample] != row[sample - 1])
    has_signal = power > _MIN_SIGNAL_POWER and large_count > 0.25 * len(row) and change_count > 0.6 * len(row)
    clipped = bool(_FULL_SCALE_FRACTION * len(row) < full_scale < len(row))
    if outlier_count == 0 and power > 100 * _MIN_SIGNAL_POWER and not clipped:
        clipped = _has_flat_peaks(row)
    return float(power), bool(has_signal or clipped), clipped


@subkernel
def _has_flat_peaks(row: np.ndarray) -> bool:
    low = high = row[0]
    for value in row:
        low, high = min(low, value), max(high, value)
    margin = 0.02 * (high - low)
    peak_count = intermediate_count = 0
    for value in row:
        peak_count += value > high - margin or value < low + margin
        intermediate_count += low + margin < value < low + 15 * margin
    return peak_count > _CLIPPED_FRACTION * len(row) and intermediate_count > 0  # two or three levels are quantization


@subkernel
def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    for sample in range(len(first)):  # noqa: SIM110  Numba compiles no generators
        if first[sample] != second[sample]:
            return False
    return True


@subkernel
def _is_uncorrelated(audio: np.ndarray, power: np.ndarray, mic: int, neighbors: np.ndarray) -> bool:
    for other in neighbors:
        row, other_row, product = audio[mic], audio[other], np.float32(0)
        for sample in range(len(row)):
            product += row[sample] * other_row[sample]
        if abs(product) > _MIN_CORRELATION * len(row) * np.sqrt(power[mic]) * np.sqrt(power[other]) > 0:
            return False
    return True
