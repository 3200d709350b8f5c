"""Suppression of ego noise, estimated from a recording of the robot alone."""

from dataclasses import dataclass

import numpy as np

from earwise.dsp.phase_randomizer import PhaseRandomizer
from earwise.dsp.stft import SAMPLE_RATE_HZ, compute_stft
from earwise.errors import InputError

MIN_NOISE_DURATION_S = 1.0
MAX_NOISE_DURATION_S = 60.0  # the rest of a longer recording is ignored


@dataclass(frozen=True)
class EgoNoiseConfig:
    threshold_quantile: float = 0.98  # of the whitened power of the noise recording
    threshold_scale: float = 1.25
    diagonal_loading: float = 0.02


DEFAULT_CONFIG = EgoNoiseConfig()


class EgoNoiseMask:
    """Randomizes the phases of the bins that the ego noise explains, which removes their direction.

    The noise is modelled by its spatial covariance, so a source in another direction is detected even at frequencies
    where the noise is louder.
    """

    def __init__(self, audio: np.ndarray, config: EgoNoiseConfig = DEFAULT_CONFIG) -> None:
        """`audio` is (samples, mics) at 16 kHz, recorded at the gain that will be used."""
        if len(audio) < MIN_NOISE_DURATION_S * SAMPLE_RATE_HZ:
            raise InputError(
                f"the noise recording lasts {len(audio) / SAMPLE_RATE_HZ:.2f} s; "
                f"expected at least {MIN_NOISE_DURATION_S:g} s, and 5 s is better"
            )
        audio = audio[: int(MAX_NOISE_DURATION_S * SAMPLE_RATE_HZ)]
        if not np.ptp(audio, axis=0).any():
            raise InputError("the noise recording is digital silence; record it with the robot's motors running")
        spectra = compute_stft(audio.T)
        by_bin = spectra.transpose(2, 1, 0).astype(complex)
        covariance = by_bin @ by_bin.conj().transpose(0, 2, 1) / len(spectra)
        # Diagonal loading tolerates small changes in the noise's transfer functions.
        power = np.einsum("fmm->f", covariance).real / audio.shape[1]
        covariance += (config.diagonal_loading * power + 1e-12 * power.max())[:, None, None] * np.eye(audio.shape[1])
        self._whitener = np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(covariance)).T, np.complex64)
        self._noise_threshold = config.threshold_scale * np.quantile(
            self._compute_whitened_power(spectra), config.threshold_quantile, axis=0
        )
        self._randomizer = PhaseRandomizer(audio.shape[1])
        self._hop_count = 0

    def apply_mask(self, spectra: np.ndarray) -> np.ndarray:
        """Return (frames, hops, mics, bins) `spectra` with random phases in the noise-only bins."""
        hops = spectra.reshape(-1, *spectra.shape[2:])
        self._hop_count += len(hops)
        is_noise = self._compute_whitened_power(hops) < self._noise_threshold
        return self._randomizer.randomize_bins(spectra, is_noise, self._hop_count - len(hops))

    def _compute_whitened_power(self, hops: np.ndarray) -> np.ndarray:
        """Return the (hops, bins) power after noise whitening."""
        whitened = sum(self._whitener[mic] * hops[:, mic, None] for mic in range(len(self._whitener)))
        return np.sum(np.abs(whitened) ** 2, axis=1)
