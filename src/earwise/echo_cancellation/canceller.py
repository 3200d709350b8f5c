"""Multichannel acoustic echo cancellation."""

from typing import NamedTuple

import numpy as np

from earwise.dsp.stft import FRAME_PERIOD_S, FRAME_SAMPLES, SAMPLE_RATE_HZ
from earwise.echo_cancellation.config import EchoConfig
from earwise.echo_cancellation.delay import DelayEstimator
from earwise.echo_cancellation.kalman_filter import BLOCK_SAMPLES, EPSILON, LOOKAHEAD_SAMPLES, EchoPathFilter
from earwise.echo_cancellation.residual import ResidualEchoDetector

_MIN_REFERENCE_SWING = 1e-4  # peak to peak; a silent 16-bit loopback channel stays below it


class EchoFreeFrame(NamedTuple):
    audio: np.ndarray  # (FRAME_SAMPLES, mics) float32
    residual_mask: (
        np.ndarray | None
    )  # (hops, BIN_COUNT), true where only residual echo remains; None if there is no echo


class EchoCanceller:
    """Subtracts an estimate of the playback's echo from each microphone, with no added latency.

    The near-end signal is not filtered, so its phases between microphones are unchanged. Audio passes through
    unchanged until it correlates with the reference, and whenever the reference is silent.
    """

    def __init__(self, mic_count: int, config: EchoConfig | None = None) -> None:
        self._config = config or EchoConfig()
        max_lag_samples = round(self._config.max_delay_s * SAMPLE_RATE_HZ)
        self._delay_estimator = DelayEstimator(2, max_lag_samples, self._config.correlation_decay)
        filter_samples = round(self._config.filter_length_s * SAMPLE_RATE_HZ)
        self._reference = np.zeros(max_lag_samples + filter_samples + 2 * FRAME_SAMPLES, np.float32)
        self._filter: EchoPathFilter | None = None
        self._residual_detector = ResidualEchoDetector(mic_count, self._config)
        self._harmful_s = 0.0
        self._offsets = np.zeros(mic_count + 1, np.float32)  # of each microphone, and of the reference
        self._offset_count = 0

    def cancel_frame(self, audio: np.ndarray, reference: np.ndarray) -> EchoFreeFrame:
        """Process (FRAME_SAMPLES, mics) audio and the (FRAME_SAMPLES,) reference that was played at the same time."""
        self._reference = np.concatenate([self._reference[FRAME_SAMPLES:], reference], dtype=np.float32)
        if np.ptp(self._reference) < _MIN_REFERENCE_SWING or not audio.any():
            if self._filter:
                self._filter.advance_clock(FRAME_SAMPLES // BLOCK_SAMPLES)
            return EchoFreeFrame(audio, None)
        config, mics = self._config, np.ascontiguousarray(audio.T)
        if not self._offset_count:
            self._update_offsets(mics)
        mics = mics - self._offsets[:-1, None]
        self._delay_estimator.push_reference(self._reference)
        output, misalignment = self._run_filter(mics)
        energies = _compute_energies(mics)
        loudest = energies.argmax()
        gain, has_echo = _compute_energies(output[loudest]) / energies[loudest], True
        if gain <= config.min_reset_gain:  # the filter has converged, so delay estimation is skipped
            self._delay_estimator.clear_signal(0)
        else:
            echo_peak, residual_peak = self._delay_estimator.estimate_delays(np.array([mics[loudest], output[loudest]]))
            has_echo = echo_peak.z_score > config.min_z_score
            if residual_peak.z_score > (config.reset_z_score if self._filter else config.min_z_score):
                self._delay_estimator.clear_signal(1)
                has_diverged = residual_peak.z_score > config.divergence_z_score and gain > config.min_divergence_gain
                delay_samples = echo_peak.lag_samples - config.precursor_s * SAMPLE_RATE_HZ
                if has_echo and (has_diverged or not self._is_aligned(delay_samples)):
                    played = self._reference[: len(self._reference) - echo_peak.lag_samples][-FRAME_SAMPLES:]
                    path_gain = _compute_energies(np.diff(mics[loudest])) / _compute_energies(np.diff(played))
                    self._filter = EchoPathFilter(
                        len(mics), delay_samples, min(float(path_gain), config.max_path_gain), config
                    )
                    output, misalignment = self._run_filter(mics)
                elif self._filter:  # the echo path has changed, so the filter's own variances are too small
                    self._filter.is_misaligned = True
                    misalignment = np.maximum(misalignment, self._filter.error_power)
        result = output.T + self._offsets[:-1]
        self._update_offsets(output)
        if self._filter is None:
            return EchoFreeFrame(audio, None)
        mask = self._residual_detector.compute_mask(output, mics - output, misalignment)
        self._harmful_s = 0.0 if has_echo else self._harmful_s + FRAME_PERIOD_S * (gain > config.min_harmful_gain)
        if self._harmful_s > config.max_harmful_s:
            self._filter = None
        # Subtraction adds an echo of its own when the loudspeaker was just muted or moved.
        return EchoFreeFrame(audio if gain > config.max_gain else result, mask)

    def _update_offsets(self, output: np.ndarray) -> None:
        """Average the DC offsets, which would leak into the filter's other bins, over the frames with playback."""
        self._offset_count = min(self._offset_count + 1, self._config.offset_frames)
        sums = np.append(output.sum(axis=1), (self._reference[-FRAME_SAMPLES:] - self._offsets[-1]).sum())
        self._offsets += sums / (FRAME_SAMPLES * self._offset_count)

    def _run_filter(self, mics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (mics, FRAME_SAMPLES) output, and the largest misalignment spectrum of its blocks."""
        output, misalignment = mics.copy(), np.zeros(BLOCK_SAMPLES + 1, np.float32)
        if self._filter is None:
            return output, misalignment
        padded = np.concatenate([self._reference - self._offsets[-1], np.zeros(LOOKAHEAD_SAMPLES, np.float32)])
        for start in range(0, FRAME_SAMPLES, BLOCK_SAMPLES):
            block = slice(start, start + BLOCK_SAMPLES)
            history = padded[: len(padded) - FRAME_SAMPLES + block.stop]
            output[:, block], power = self._filter.cancel_block(mics[:, block], history)
            np.maximum(misalignment, power, out=misalignment)
        return output, misalignment

    def _is_aligned(self, delay_samples: float) -> bool:
        tolerance_samples = self._config.delay_tolerance_s * SAMPLE_RATE_HZ
        return self._filter is not None and abs(delay_samples - self._filter.delay_samples) <= tolerance_samples


def _compute_energies(signals: np.ndarray) -> np.ndarray:
    """Return the energy along the last axis, without the DC offset."""
    centered = signals - signals.sum(axis=-1, keepdims=True) / signals.shape[-1]
    return np.vecdot(centered, centered) + EPSILON
