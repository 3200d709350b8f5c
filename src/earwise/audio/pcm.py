"""Decoding of interleaved PCM bytes, and the limits that apply to every audio input."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from earwise.errors import InputError

logger = logging.getLogger(__name__)

BLOCK_VALUES = 1 << 18  # samples times channels in one decoded block
MAX_CHANNELS = 256
MIN_RATE_HZ = 4_000
MAX_RATE_HZ = 768_000
# Bytes per sample, by FFmpeg's format name.
PCM_WIDTHS = {"u8": 1, "s8": 1, "s16le": 2, "s24le": 3, "s32le": 4, "f32le": 4, "f64le": 8}
_PCM_ALIASES = {"8": "u8", "16": "s16", "24": "s24", "32": "s32", "s243": "s24", "float": "f32", "float64": "f64"}


def parse_pcm_name(name: str) -> str:
    """Return the `PCM_WIDTHS` key for an FFmpeg, arecord or NumPy format name, or for a bit depth."""
    stem = name.strip().lower()
    if stem == "s24_le":
        raise InputError("S24_LE is ALSA's 24 bits in 4 bytes; record as S32_LE or S24_3LE, or use s24le for 3 bytes")
    stem = stem.replace("_", "").removesuffix("le").replace("float32", "f32").replace("int", "s")
    stem = _PCM_ALIASES.get(stem, stem)
    for candidate in (stem, f"{stem}le"):
        if candidate in PCM_WIDTHS:
            return candidate
    raise InputError(f"unknown sample format {name!r}; expected one of {', '.join(PCM_WIDTHS)}")


def check_rate(rate_hz: float, name: str) -> None:
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ or rate_hz % 1:
        raise InputError(
            f"{name} has a sample rate of {rate_hz} Hz; "
            f"expected an integer from {MIN_RATE_HZ} to {MAX_RATE_HZ}, such as 16000 or 48000"
        )


def check_channels(channel_count: int, name: str) -> None:
    if not 1 <= channel_count <= MAX_CHANNELS:
        raise InputError(f"{name} has {channel_count} channels; expected 1 to {MAX_CHANNELS}")


def is_finite(audio: np.ndarray) -> bool:
    return np.count_nonzero(np.isfinite(audio)) == audio.size  # avoids the call overhead of `all` on each block


def check_finite(audio: np.ndarray, name: str) -> None:
    if not is_finite(audio):
        raise InputError(f"{name} contains NaN or infinite samples; check the program that wrote it")


def warn_truncated(name: str, duration_s: float) -> None:
    logger.warning("%s is truncated; only its first %.2f s could be read", name, duration_s)


def convert_to_float(samples: np.ndarray) -> np.ndarray:
    """Return a float32 copy, with the full scale of an integer type mapped to 1."""
    if samples.dtype == np.float32:
        return samples.copy()
    if samples.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            return samples.astype(np.float32, order="C")
    # No device delivers 64-bit integers; they come from Python lists of 16-bit samples.
    full_scale = 2.0 ** (15 if samples.itemsize == 8 else 8 * samples.itemsize - 1)
    scaled = samples.astype(np.float32, order="C")
    scaled *= 1 / full_scale
    return scaled - 1 if samples.dtype.kind == "u" else scaled


@dataclass(frozen=True)
class PcmLayout:
    rate_hz: int
    channels: int
    pcm: str

    def __str__(self) -> str:
        return f"{self.channels} channels of {self.pcm} at {self.rate_hz} Hz"

    @property
    def frame_bytes(self) -> int:
        return self.channels * PCM_WIDTHS[self.pcm]

    def decode(self, data: bytes | memoryview) -> np.ndarray:
        """Decode complete frames to (samples, channels) float32."""
        if self.pcm == "s24le":
            # Read each sample as the upper 3 bytes of an int32, and clear the low byte.
            samples = np.ndarray(len(data) // 3, "<i4", b"\0" + data, strides=(3,)) & -256
        else:
            samples = np.frombuffer(data, f"<{self.pcm[0].replace('s', 'i')}{PCM_WIDTHS[self.pcm]}")
        return convert_to_float(samples).reshape(-1, self.channels)

    def decode_blocks(self, chunks: Iterable[bytes]) -> Iterator[np.ndarray]:
        """Decode chunks of any length. An incomplete final frame is discarded."""
        remainder = b""
        for chunk in chunks:
            data = remainder + chunk
            complete_bytes = len(data) - len(data) % self.frame_bytes
            remainder = data[complete_bytes:]
            if complete_bytes:
                yield self.decode(memoryview(data)[:complete_bytes])
