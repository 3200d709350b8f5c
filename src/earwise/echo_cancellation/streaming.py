"""Echo cancellation on a stream: conversion of the reference, and its alignment with the frames of audio."""

import numpy as np

from earwise.audio.pcm import convert_to_float, is_finite
from earwise.dsp.stft import BIN_COUNT, FRAME_SAMPLES, HOPS_PER_FRAME, SAMPLE_RATE_HZ
from earwise.echo_cancellation.canceller import EchoCanceller
from earwise.errors import InputError


def convert_reference(reference: np.ndarray, sample_count: int) -> np.ndarray:
    """Validate (samples,) or (samples, channels) playback audio, and return its (samples,) float32 downmix."""
    reference = np.asarray(reference)
    if reference.dtype.kind not in "fiu" or reference.ndim not in (1, 2) or len(reference) != sample_count:
        raise InputError(
            f"reference has shape {reference.shape} and dtype {reference.dtype.name}; expected floats or integer PCM "
            f"of shape ({sample_count},) or ({sample_count}, channels), at the rate and length of the block"
        )
    reference = convert_to_float(reference)
    if not is_finite(reference):
        raise InputError("reference has a NaN or infinite sample; expected finite numbers")
    return reference if reference.ndim == 1 else reference.sum(axis=1) / max(reference.shape[1], 1)


class StreamingEchoCanceller:
    """Buffers the reference of each input block until the frames of that block are complete."""

    def __init__(self, mic_count: int, sample_rate: int) -> None:
        self._canceller = EchoCanceller(mic_count)
        self._pending = [np.zeros(0, np.float32)]
        self._has_reference = False
        self._resampler = None
        if sample_rate != SAMPLE_RATE_HZ:
            from earwise.dsp.resampling import Resampler

            self._resampler = Resampler(sample_rate, SAMPLE_RATE_HZ, 1)

    def push_reference(self, reference: np.ndarray | None, sample_count: int) -> None:
        """Append the (samples,) float32 reference of the next `sample_count` input samples. None is silence."""
        self._has_reference |= reference is not None
        reference = np.zeros(sample_count, np.float32) if reference is None else reference
        self._pending.append(self._resampler.push(reference[:, None])[:, 0] if self._resampler else reference)

    def cancel_frames(self, audio_frames: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the next (frames, samples, mics) 16 kHz audio without its echo, and the mask of the residual echo.

        The mask is (frames, hops, bins), or None if there is no echo.
        """
        sample_count = len(audio_frames) * FRAME_SAMPLES
        reference = np.concatenate(self._pending) if len(self._pending) > 1 else self._pending[0]
        if len(reference) < sample_count:  # the padding of the stream's last frame
            reference = np.pad(reference, (0, sample_count - len(reference)))
        self._pending = [reference[sample_count:]]
        if not self._has_reference:
            return audio_frames, None
        results = list(
            map(self._canceller.cancel_frame, audio_frames, reference[:sample_count].reshape(-1, FRAME_SAMPLES))
        )
        if all(result.residual_mask is None for result in results):
            return audio_frames, None
        empty = np.zeros((HOPS_PER_FRAME, BIN_COUNT), bool)
        masks = [empty if result.residual_mask is None else result.residual_mask for result in results]
        return np.array([result.audio for result in results]), np.array(masks)
