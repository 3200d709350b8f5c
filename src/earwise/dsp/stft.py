"""The short-time Fourier transform (STFT), and the frame timing that all stages share."""

import numpy as np
from scipy import fft

SAMPLE_RATE_HZ = 16_000
WINDOW_SAMPLES = 512
HOP_SAMPLES = 256
BIN_COUNT = WINDOW_SAMPLES // 2 + 1
HOPS_PER_FRAME = 5
FRAME_SAMPLES = HOP_SAMPLES * HOPS_PER_FRAME  # the period of the results: 80 ms
# Frame k has the timestamp k * FRAME_PERIOD_S, and uses the first (k + 1) * FRAME_SAMPLES samples.
FRAME_PERIOD_S = FRAME_SAMPLES / SAMPLE_RATE_HZ
FREQUENCIES_HZ = np.fft.rfftfreq(WINDOW_SAMPLES, 1 / SAMPLE_RATE_HZ)
# Periodic Hann: a DC offset stays within the first two bins, and windows at this hop sum to one.
HANN_WINDOW = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(WINDOW_SAMPLES) / WINDOW_SAMPLES)).astype(np.float32)
BAND_FIRST_BIN = 3
BAND_BIN_COUNT = 240  # 94 Hz to 7.6 kHz
BAND_BINS = slice(BAND_FIRST_BIN, BAND_FIRST_BIN + BAND_BIN_COUNT)
BAND_FREQUENCIES_HZ = FREQUENCIES_HZ[BAND_BINS]


def compute_stft(rows: np.ndarray, window: np.ndarray = HANN_WINDOW) -> np.ndarray:
    """Return the (hops, channels, bins) complex64 STFT of (channels, samples) float32 audio, without padding."""
    rows = np.ascontiguousarray(rows)
    shape = (rows.shape[1] - len(window)) // HOP_SAMPLES + 1, len(rows), len(window)
    # The constructor avoids the call overhead of `sliding_window_view` on each frame.
    segments = np.ndarray(shape, rows.dtype, rows, 0, (HOP_SAMPLES * rows.itemsize, *rows.strides))
    return fft.rfft(np.multiply(segments, window, order="C"))


class StreamingStft:
    """Computes the STFT of complete frames. The last window of a frame ends at the end of that frame."""

    def __init__(self, channels: int, max_frequency_hz: float = SAMPLE_RATE_HZ / 2) -> None:
        """Bins above `max_frequency_hz` contain only leakage with misleading phases, which are randomized."""
        self._valid_bin_count = int(np.searchsorted(FREQUENCIES_HZ, max_frequency_hz, "right"))
        cycles = np.random.default_rng(0).random((channels, BIN_COUNT - self._valid_bin_count))
        self._random_phasors = np.exp(2j * np.pi * cycles).astype(np.complex64)
        self._overlap = np.zeros((channels, 0), np.float32)

    def push(self, audio: np.ndarray) -> np.ndarray:
        """Convert (frames * FRAME_SAMPLES, channels) float32 to (frames, hops, channels, bins) complex64."""
        if not self._overlap.size:  # zero padding would turn a DC offset into a click
            self._overlap = np.repeat(audio[:1].T, WINDOW_SAMPLES - HOP_SAMPLES, axis=1)
        rows = np.empty((audio.shape[1], WINDOW_SAMPLES - HOP_SAMPLES + len(audio)), np.float32)
        np.concatenate([self._overlap, audio.T], axis=1, out=rows)
        self._overlap = rows[:, HOP_SAMPLES - WINDOW_SAMPLES :].copy()
        spectra = compute_stft(rows).reshape(-1, HOPS_PER_FRAME, len(rows), BIN_COUNT)
        if self._valid_bin_count < BIN_COUNT:
            spectra[..., self._valid_bin_count :] *= self._random_phasors
        return spectra
