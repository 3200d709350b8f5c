"""Conversion of input blocks to float32 microphone samples at the processing rate."""

import numpy as np

from earwise.arrays.channels import ChannelSelector
from earwise.arrays.geometry import MicArray
from earwise.audio.pcm import MAX_CHANNELS, check_rate, convert_to_float, is_finite
from earwise.dsp.stft import SAMPLE_RATE_HZ
from earwise.errors import InputError


class InputConverter:
    """Validates blocks, selects the microphones and resamples. The output does not depend on the block sizes."""

    def __init__(self, array: MicArray, sample_rate: float, output_rate_hz: int = SAMPLE_RATE_HZ) -> None:
        check_rate(sample_rate, "the audio")
        self._array, self._rate_hz = array, int(sample_rate)
        self._selector: ChannelSelector | None = None
        self._channel_count = self._sample_count = 0
        self._resampler = None
        if self._rate_hz != output_rate_hz:
            from earwise.dsp.resampling import Resampler

            self._resampler = Resampler(self._rate_hz, int(output_rate_hz), array.mic_count)

    def push(self, block: np.ndarray) -> np.ndarray:
        """Convert (samples, channels) floats or integer PCM to a new (samples, mics) float32 array."""
        block = self._validate_block(block)
        if not len(block):
            return np.zeros((0, self._array.mic_count), np.float32)
        has_mics_only = block.shape[1] == self._array.mic_count
        if not has_mics_only and block.shape[1] != self._channel_count:
            selector = ChannelSelector(self._array, block.shape[1], self._rate_hz)
            if self._channel_count:
                raise InputError(
                    f"this block has {block.shape[1]} channels, but earlier ones had {self._channel_count}"
                )
            self._selector, self._channel_count = selector, block.shape[1]
        audio = convert_to_float(block)
        if block.dtype.kind == "f" and not is_finite(audio):
            sample, channel = np.argwhere(~np.isfinite(audio))[0]
            time_s = (self._sample_count + sample) / self._rate_hz
            raise InputError(
                f"channel {channel} has a NaN or infinite sample at {time_s:.3f} s; "
                "expected finite numbers, so check the program that made the audio, and the sample format"
            )
        self._sample_count += len(audio)
        if self._selector is not None:
            audio = np.concatenate([self._selector.flush(), audio]) if has_mics_only else self._selector.push(audio)
        return audio if self._resampler is None else self._resampler.push(audio)

    def extract_playback(self, block: np.ndarray) -> np.ndarray | None:
        """Return the (samples,) float32 mean of the playback channels of the block that was last pushed, if any."""
        if self._selector is None or not (block := np.asarray(block)).size or block.shape[1] == self._array.mic_count:
            return None
        channels = self._selector.playback_channels
        if len(channels) == 1:  # most devices, and much faster
            return convert_to_float(block[:, channels[0]])
        return convert_to_float(block[:, channels]).mean(axis=1) if len(channels) else None

    def skip(self, sample_count: int) -> np.ndarray:
        """Push zeros for `sample_count` dropped samples."""
        return self.push(np.zeros((sample_count, self._array.mic_count), np.float32))

    def flush(self) -> np.ndarray:
        """Return the buffered samples at the end of the stream."""
        pending = np.zeros((0, self._array.mic_count), np.float32) if self._selector is None else self._selector.flush()
        if self._resampler is None:
            return pending
        return np.concatenate([self._resampler.push(pending), self._resampler.flush()])

    def _validate_block(self, block: np.ndarray) -> np.ndarray:
        block = np.asarray(block)
        if block.dtype.kind not in "fiu":
            raise InputError(
                f"the block has dtype {block.dtype.name}; expected floats or integer PCM. "
                "For bytes, use numpy.frombuffer(data, 'int16').reshape(-1, channels)"
            )
        if block.ndim != 2 and block.size:
            raise InputError(
                f"the block has shape {block.shape}; expected (samples, channels). "
                "Mono audio contains no direction information; if it is interleaved, use block.reshape(-1, channels)"
            )
        if not block.size:
            return block.reshape(0, 1)
        expected_counts = (self._array.mic_count, self._array.stream_channels)
        if block.shape[1] not in expected_counts and (len(block) in expected_counts or block.shape[1] > MAX_CHANNELS):
            raise InputError(f"the block has shape {block.shape}; expected (samples, channels), so try block.T")
        return block
