"""Detection of the time-frequency bins in which the canceller's output is only residual echo."""

import numpy as np

from earwise.dsp.stft import BIN_COUNT, HANN_WINDOW, HOP_SAMPLES, HOPS_PER_FRAME, WINDOW_SAMPLES, compute_stft
from earwise.echo_cancellation.config import EchoConfig
from earwise.echo_cancellation.kalman_filter import BLOCK_SAMPLES

# Converts the power spectrum of the filter's rectangular window to that of the STFT's window.
EPSILON = np.float32(1e-15)
_POWER_SCALE = np.float32(HANN_WINDOW @ HANN_WINDOW / (2 * BLOCK_SAMPLES))
_NEAREST_FILTER_BINS = np.rint(np.linspace(0, BLOCK_SAMPLES, BIN_COUNT)).astype(int)


class ResidualEchoDetector:
    """Models the residual as the filter's misalignment plus a leakage that is proportional to the echo estimate.

    The leakage covers what the filter cannot model, such as a loudspeaker that rattles. It is a low quantile of the
    output-to-echo ratio in each bin, so double-talk barely raises it.
    """

    def __init__(self, mic_count: int, config: EchoConfig) -> None:
        self._config = config
        self._overlap = np.zeros((2 * mic_count, WINDOW_SAMPLES - HOP_SAMPLES), np.float32)
        self._steering = np.zeros((mic_count, BIN_COUNT), np.complex64)  # the loudspeaker's relative transfer function
        self._unit_steering = np.ones_like(self._steering)
        self._envelope = np.zeros(BIN_COUNT, np.float32)
        self._mean_envelope = np.zeros(BIN_COUNT, np.float32)
        self._misalignment = np.zeros(BIN_COUNT, np.float32)
        self._leakage = np.full(BIN_COUNT, config.initial_leakage, np.float32)

    def compute_mask(self, output: np.ndarray, echo: np.ndarray, misalignment: np.ndarray) -> np.ndarray:
        """Return the (hops, bins) residual-only mask for one frame of (mics, samples) output and echo estimate."""
        config = self._config
        signals = np.concatenate([self._overlap, np.concatenate([output, echo])], axis=1)
        self._overlap = signals[:, HOP_SAMPLES - WINDOW_SAMPLES :]
        output_spectra, echo_spectra = compute_stft(signals).reshape(HOPS_PER_FRAME, 2, -1, BIN_COUNT).swapaxes(0, 1)
        envelopes = np.square(np.abs(echo_spectra)).mean(axis=1)
        output_power = np.square(np.abs(output_spectra)).mean(axis=1)
        # One step of a power iteration toward the principal eigenvector of the echo's spatial covariance.
        projections = (self._unit_steering.conj() * echo_spectra).sum(axis=1, keepdims=True)
        self._steering += ((echo_spectra * projections.conj()).sum(axis=0) - self._steering) / config.envelope_frames
        self._unit_steering = (self._steering + EPSILON) / np.linalg.norm(self._steering + EPSILON, axis=0)
        parallel_power = np.square(np.abs((self._unit_steering.conj() * output_spectra).sum(axis=1))) / len(output)
        envelopes += config.distortion_spread * envelopes.mean(axis=1, keepdims=True)
        for envelope in envelopes:
            self._envelope = np.maximum(envelope, config.reverberation_decay * self._envelope, out=envelope)
        decayed = self._misalignment * config.reverberation_decay**HOPS_PER_FRAME
        self._misalignment = np.maximum(_POWER_SCALE * misalignment[_NEAREST_FILTER_BINS], decayed)
        leaked = self._leakage * envelopes
        mask = (
            output_power - config.parallel_discount * parallel_power
            < config.leakage_margin * leaked + config.misalignment_margin * self._misalignment
        )

        # Stochastic quantile tracking, in the bins where the echo is strong enough for its residual to show.
        self._mean_envelope += (envelopes.mean(axis=0) - self._mean_envelope) / config.envelope_frames
        steps = (config.leakage_quantile - (output_power < leaked)) * (envelopes > self._mean_envelope)
        self._leakage *= np.exp(config.leakage_step * steps.sum(axis=0))
        self._leakage.clip(config.min_leakage, config.max_leakage, out=self._leakage)
        return mask
