"""Random dry signals that recorded corpora lack: tones, narrowband clicks, motors, breaths and isolated words."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from earwise.acoustics.augmentation import sample_excerpt
from earwise.dsp.stft import SAMPLE_RATE_HZ

_MAX_PARTIAL_HZ = 7600.0


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def synthesize_harmonics(rng: np.random.Generator, frequencies_hz: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Sum the harmonics of a fundamental with (samples,) `frequencies_hz`, with random phases and without aliasing."""
    phases_rad = (2 * np.pi * (np.cumsum(frequencies_hz) / SAMPLE_RATE_HZ % 1)).astype(np.float32)
    signal = np.zeros(len(phases_rad), np.float32)
    for number, gain in enumerate(gains[: max(1, int(_MAX_PARTIAL_HZ / frequencies_hz.max()))].tolist(), 1):
        signal += gain * np.sin(number * phases_rad + rng.uniform(0, 2 * np.pi))
    return signal


def sample_tone(rng: np.random.Generator, sample_count: int) -> np.ndarray:
    """Return a steady, pulsed or swept tone, as from an alarm, an appliance or a siren."""
    times_s = np.arange(sample_count) / SAMPLE_RATE_HZ
    frequencies_hz = np.full(sample_count, sample_log_uniform(rng, *((350, 5000), (2000, 4200))[rng.integers(2)]))
    if rng.random() < 0.15:
        frequencies_hz *= 1 + rng.uniform(0.02, 0.3) * np.sin(2 * np.pi * sample_log_uniform(rng, 0.3, 5) * times_s)
    gains = np.ones(1) if rng.random() < 0.6 else np.append(1, rng.random(5) * sample_log_uniform(rng, 0.02, 0.7))
    gate = times_s >= rng.uniform(-0.1, 0.5) * times_s[-1]
    if rng.random() < 0.6:
        gate &= (times_s / sample_log_uniform(rng, 0.2, 1.6) + rng.random()) % 1 < rng.uniform(0.35, 0.75)
    ramp = np.hanning(round(sample_log_uniform(rng, 4, 200)))
    return synthesize_harmonics(rng, frequencies_hz, gains) * np.convolve(gate, ramp / ramp.sum(), "same").astype("f4")


def sample_clicks(rng: np.random.Generator, sample_count: int) -> np.ndarray:
    """Return decaying bursts of white noise."""
    clicks = np.zeros(sample_count, np.float32)
    decay = np.exp(-np.linspace(0, 4, round(sample_log_uniform(rng, 0.003, 0.12) * SAMPLE_RATE_HZ)))
    start = int(rng.uniform(0.05, 0.3) * sample_count)
    while start < sample_count:
        burst = clicks[start : start + len(decay)]
        burst += rng.uniform(0.5, 1) * rng.standard_normal(len(burst)) * decay[: len(burst)]
        start += int(rng.uniform(0.4, 1.2) * SAMPLE_RATE_HZ)
    return clicks


def sample_narrowband_clicks(rng: np.random.Generator, sample_count: int) -> np.ndarray:
    """Return clicks in one band, as from a clicker or a small loudspeaker."""
    return apply_band_pass(sample_clicks(rng, sample_count), sample_log_uniform(rng, 900, 6000), rng.uniform(0.1, 0.5))


def apply_band_pass(audio: np.ndarray, center_hz: float, relative_width: float) -> np.ndarray:
    """Filter the last axis of `audio` with zero phase. `relative_width` is the half bandwidth over `center_hz`."""
    detuning = (fft.rfftfreq(audio.shape[-1], 1 / SAMPLE_RATE_HZ) / center_hz - 1) / relative_width
    return fft.irfft(fft.rfft(audio) / (1 + detuning**6).astype(np.float32), audio.shape[-1])


def sample_motor(rng: np.random.Generator, sample_count: int) -> np.ndarray:
    """Return the harmonics and friction noise of a motor whose speed varies."""
    log_speeds = np.interp(np.arange(sample_count), np.linspace(0, sample_count, 6), rng.normal(0, 0.3, 6))
    speeds = np.exp(log_speeds * rng.choice([0.01, 1]))
    hum = synthesize_harmonics(rng, sample_log_uniform(rng, 70, 900) * speeds, rng.random(14) ** 3)
    friction = apply_band_pass(rng.standard_normal(sample_count, np.float32), sample_log_uniform(rng, 500, 4000), 0.9)
    return ((hum / hum.std() + sample_log_uniform(rng, 0.1, 2) * friction) * speeds).astype(np.float32)


def sample_breath(rng: np.random.Generator, sample_count: int) -> np.ndarray:
    """Return noise with three resonances of the vocal tract and a smooth envelope."""
    frequencies_hz = fft.rfftfreq(sample_count, 1 / SAMPLE_RATE_HZ)[:, None]
    formants_hz, widths_hz = rng.uniform([500, 1300, 2400], [1000, 2000, 4500]), rng.uniform(100, 600, 3)
    gains = (1 / (1 + ((frequencies_hz - formants_hz) / widths_hz) ** 2)) @ rng.uniform(0.1, 1, 3)
    noise = fft.irfft(fft.rfft(rng.standard_normal(sample_count)) * gains, sample_count)
    return (noise * np.hanning(sample_count) ** rng.uniform(0.5, 1.5)).astype(np.float32)


def sample_isolated_words(
    rng: np.random.Generator, clips: Sequence[np.ndarray], sample_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return word-length excerpts of `clips` with pauses and breaths, and the (samples,) mask of the breaths."""
    dry, is_breath = np.zeros((2, sample_count + 2 * SAMPLE_RATE_HZ), np.float32)
    start = int(rng.uniform(0, 0.5) * SAMPLE_RATE_HZ)
    while start < sample_count:
        if rng.random() < 0.7:
            breath = sample_breath(rng, 64 * int(rng.integers(40, 140)))
            dry[start : start + len(breath)] = breath * 10 ** (rng.uniform(-24, -4) / 20) / breath.std()
            is_breath[start : start + len(breath)] = 1
            start += len(breath) + int(rng.uniform(0, 0.25) * SAMPLE_RATE_HZ)
        word_samples, speed = (
            int(sample_log_uniform(rng, 0.18, 0.8) * SAMPLE_RATE_HZ),
            sample_log_uniform(rng, 0.8, 1.2),
        )
        word = max((sample_excerpt(rng, clips, word_samples, speed) for _ in range(3)), key=np.std)
        position = np.linspace(0, 1, len(word))
        word = word * np.minimum(12 * np.sin(np.pi * position), 1)
        if rng.random() < 0.4:  # a call stresses its last syllable
            word *= 10 ** (rng.uniform(4, 16) / 20 * ((position - rng.uniform(0.3, 0.7)) * 15).clip(0, 1))
        dry[start : start + len(word)] = word / (word.std() + 1e-9)
        start += len(word) + int(rng.uniform(0.2, 1.0) * SAMPLE_RATE_HZ)
    return dry[:sample_count], is_breath[:sample_count] > 0
