"""The separator's STFT. Its window is twice the localizer's, so that one filter spans a room's early reflections."""

import numpy as np
from scipy import fft

from earwise.dsp.stft import FRAME_SAMPLES, HOP_SAMPLES, SAMPLE_RATE_HZ, compute_stft

WINDOW_SAMPLES = 4 * HOP_SAMPLES
OVERLAP_SAMPLES = WINDOW_SAMPLES - HOP_SAMPLES
CHUNK_FRAMES = 2
CHUNK_SAMPLES = CHUNK_FRAMES * FRAME_SAMPLES
CHUNK_HOPS = CHUNK_SAMPLES // HOP_SAMPLES
CHUNK_PERIOD_S = CHUNK_SAMPLES / SAMPLE_RATE_HZ
FREQUENCIES_HZ = np.fft.rfftfreq(WINDOW_SAMPLES, 1 / SAMPLE_RATE_HZ)
_ANALYSIS_WINDOW = np.hanning(WINDOW_SAMPLES + 1)[:-1].astype(np.float32)
_SYNTHESIS_WINDOW = _ANALYSIS_WINDOW * (HOP_SAMPLES / (_ANALYSIS_WINDOW @ _ANALYSIS_WINDOW))


def compute_chunk_spectra(audio: np.ndarray) -> np.ndarray:
    """Return (mics, CHUNK_HOPS, bins) for (OVERLAP_SAMPLES + CHUNK_SAMPLES, mics) audio."""
    spectra = np.ascontiguousarray(compute_stft(audio.T, _ANALYSIS_WINDOW).swapaxes(0, 1))
    spectra[..., :2] = 0  # a DC offset
    return spectra


def synthesize_chunk(spectra: np.ndarray) -> np.ndarray:
    """Overlap-add (hops, bins) spectra. The last OVERLAP_SAMPLES of the result overlap the next chunk."""
    segments = (fft.irfft(spectra) * _SYNTHESIS_WINDOW).reshape(len(spectra), -1, HOP_SAMPLES)
    audio = np.zeros((len(spectra) + OVERLAP_SAMPLES // HOP_SAMPLES, HOP_SAMPLES), np.float32)
    for offset in range(segments.shape[1]):
        audio[offset : offset + len(spectra)] += segments[:, offset]
    return audio.ravel()
