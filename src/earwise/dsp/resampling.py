"""A streaming polyphase resampler with 2 ms of look-ahead.

soxr buffers 20 to 40 ms, which exceeds the latency budget.
"""

from math import ceil, gcd

import numpy as np

from earwise.dsp.kernels import kernel

_PASSBAND = 0.875  # of the lower Nyquist frequency; the stopband starts at that frequency
_STOPBAND_DB = 70
# Rate ratios that require more phases use the nearest fractional delay, which is equal on every channel.
_MAX_PHASE_COUNT = 640


class Resampler:
    """Output sample n is at time n / to_hz exactly, and does not depend on the input block sizes."""

    def __init__(self, from_hz: int, to_hz: int, channels: int) -> None:
        divisor = gcd(from_hz, to_hz)
        self._up, self._down = to_hz // divisor, from_hz // divisor
        self._filters = _design_filters(from_hz, to_hz, min(self._up, _MAX_PHASE_COUNT))
        self._half_length = self._filters.shape[1] // 2
        self._buffer = np.zeros((channels, self._half_length - 1), np.float32)
        self._started = False
        self._position = 0  # of the next output's first tap within `_buffer`, in 1 / up samples

    def push(self, block: np.ndarray) -> np.ndarray:
        """Resample (samples, channels) float32 audio."""
        if len(block) and not self._started:
            self._buffer[:] = block[0, :, None]  # prevents a click from a DC offset
            self._started = True
        buffer = np.empty((block.shape[1], self._buffer.shape[1] + len(block)), np.float32)
        buffer[:, : self._buffer.shape[1]], buffer[:, self._buffer.shape[1] :] = self._buffer, block.T
        start_count = buffer.shape[1] - 2 * self._half_length + 1
        count = max(0, -((self._position - start_count * self._up) // self._down))
        out = np.empty((count, len(buffer)), np.float32)
        _apply_filters(buffer, self._filters, self._position, self._up, self._down, out)
        consumed, self._position = divmod(self._position + count * self._down, self._up)
        self._buffer = buffer[:, consumed:].copy()
        return out

    def flush(self) -> np.ndarray:
        """Return the remaining output at the end of the stream."""
        return self.push(np.repeat(self._buffer[:, -1:], self._half_length * self._started, axis=1).T)


def _design_filters(from_hz: int, to_hz: int, phases: int) -> np.ndarray:
    """Return (phases, taps) Kaiser-windowed sinc filters, each with unit gain at 0 Hz."""
    nyquist = min(from_hz, to_hz) / 2 / from_hz  # in cycles per input sample
    transition = (1 - _PASSBAND) * nyquist
    half_length = 16 * ceil((_STOPBAND_DB - 8) / (2.285 * 2 * np.pi * transition) / 32)
    offsets = np.arange(1 - half_length, half_length + 1) - np.arange(phases)[:, None] / phases
    window = np.i0(0.1102 * (_STOPBAND_DB - 8.7) * np.sqrt(1 - (offsets / half_length) ** 2))
    filters = np.sinc((2 * nyquist - transition) * offsets) * window
    return (filters / filters.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel
def _apply_filters(buffer: np.ndarray, filters: np.ndarray, position: int, up: int, down: int, out: np.ndarray) -> None:
    (phases, taps), last = filters.shape, len(buffer) - 1
    for sample in range(len(out)):
        start, fraction = divmod(position + sample * down, up)
        weights = filters[fraction * phases // up]
        # Four channels at a time share each load of the weights. Past the last channel, that one is repeated.
        for first in range(0, len(buffer), 4):
            second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
            row_1, row_2 = buffer[first, start : start + taps], buffer[second, start : start + taps]
            row_3, row_4 = buffer[third, start : start + taps], buffer[fourth, start : start + taps]
            sum_1 = sum_2 = sum_3 = sum_4 = np.float32(0)
            for tap in range(taps):
                sum_1 += weights[tap] * row_1[tap]
                sum_2 += weights[tap] * row_2[tap]
                sum_3 += weights[tap] * row_3[tap]
                sum_4 += weights[tap] * row_4[tap]
            out[sample, first], out[sample, second] = sum_1, sum_2
            out[sample, third], out[sample, fourth] = sum_3, sum_4
