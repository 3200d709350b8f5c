"""Streaming separation of array audio into one mono signal per track."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from earwise.arrays.calibration import ArrayCalibration
from earwise.arrays.geometry import MicArray
from earwise.arrays.input_converter import InputConverter
from earwise.arrays.loading import load_array
from earwise.dsp.block_buffer import BlockBuffer
from earwise.dsp.stft import FRAME_PERIOD_S, FRAME_SAMPLES, SAMPLE_RATE_HZ
from earwise.echo_cancellation.streaming import StreamingEchoCanceller, convert_reference
from earwise.errors import InputError
from earwise.results import Frame
from earwise.separation.beamformer import GuidedBeamformer
from earwise.separation.config import SeparationConfig
from earwise.separation.hermitian import multiply_matrices
from earwise.separation.spatial_model import SpatialModel
from earwise.separation.stft import (
    CHUNK_FRAMES,
    CHUNK_HOPS,
    CHUNK_SAMPLES,
    FREQUENCIES_HZ,
    OVERLAP_SAMPLES,
    compute_chunk_spectra,
    synthesize_chunk,
)

_MAX_BACKLOG_S = 1.0  # between the audio and the frames


@dataclass(frozen=True, eq=False)
class AudioChunk:
    """A segment of one track's signal. A track's chunks are contiguous until 1.5 s after its last detection."""

    track: int
    start_s: float
    audio: np.ndarray  # (samples,) float32 at 16 kHz

    @property
    def start_sample(self) -> int:
        return round(self.start_s * SAMPLE_RATE_HZ)


class Separator:
    """Separates the audio given to a `Localizer` into one dereverberated signal per track, at most 0.22 s later.

    Example::

        for chunk in separator.process(block, localizer.process(block)):
            recognizers[chunk.track].feed(chunk.audio)

    Args:
        array: The localizer's array.
        sample_rate: The sample rate of the blocks in hertz.
        correction: The localizer's `correction`, if it has an adapted model.
        cancel_echo: Subtract the echo of the array's playback channels, or of `reference`.
    """

    def __init__(
        self,
        array: str | Path | MicArray | np.ndarray,
        sample_rate: float = SAMPLE_RATE_HZ,
        correction: ArrayCalibration | None = None,
        *,
        cancel_echo: bool = True,
        config: SeparationConfig | None = None,
    ) -> None:
        self.array, self._config = load_array(array), config or SeparationConfig()
        self._steering_table = correction.steering_table if correction else None
        mic_count = self.array.mic_count
        self._input = InputConverter(self.array, sample_rate)
        self._echo_canceller = StreamingEchoCanceller(mic_count, int(sample_rate)) if cancel_echo else None
        self._gains = correction.interpolate_gains(FREQUENCIES_HZ)[:, None] if correction else None
        self._beamformers: dict[bytes, GuidedBeamformer] = {}  # by channel mask
        self._mask_key = b""
        # This loads the compiled kernels before live audio has to wait for them.
        silence = np.zeros((mic_count, CHUNK_HOPS, len(FREQUENCIES_HZ)), np.complex64)
        self._select_beamformer(np.ones(mic_count, bool)).separate_chunk(silence, [Frame(0, ())])
        multiply_matrices(*np.zeros((2, 1, 1, 1), np.float32))
        self._buffer = BlockBuffer(CHUNK_SAMPLES)
        self._chunks: deque[np.ndarray] = deque()
        self._frames: deque[Frame] = deque()
        self._heading_deg = 0.0
        self._overlap = np.zeros((OVERLAP_SAMPLES, mic_count), np.float32)
        self._tails: dict[int, np.ndarray] = {}
        self._output_position = -OVERLAP_SAMPLES  # the next sample of the output
        self.samples = 0  # of input so far, at 16 kHz

    def process(
        self, block: np.ndarray, frames: Sequence[Frame], reference: np.ndarray | None = None
    ) -> list[AudioChunk]:
        """Add a (samples, channels) block, the frames that the localizer returned for it, and the same `reference`."""
        if reference is not None:
            reference = convert_reference(reference, len(np.atleast_1d(block)))
        audio = self._input.push(block)
        if self._echo_canceller:
            reference = self._input.extract_playback(block) if reference is None else reference
            self._echo_canceller.push_reference(reference, len(block))
        self._append_input(audio, frames)
        return self._separate_chunks()

    def flush(self, frames: Sequence[Frame] = ()) -> list[AudioChunk]:
        """End the stream, with the frames from the localizer's `flush`, and return the remaining chunks."""
        self._append_input(self._input.flush(), frames)
        sample_count = self.samples
        padding = np.zeros(
            (OVERLAP_SAMPLES + -(sample_count + OVERLAP_SAMPLES) % CHUNK_SAMPLES, self.array.mic_count), np.float32
        )
        self._chunks.extend(self._buffer.push(padding))
        end_s = sample_count / SAMPLE_RATE_HZ
        while len(self._frames) < len(self._chunks) * CHUNK_FRAMES:
            self._frames.append(Frame(end_s, (), heading_deg=self._heading_deg))
        chunks = [chunk for chunk in self._separate_chunks() if chunk.start_sample < sample_count]
        return [replace(chunk, audio=chunk.audio[: sample_count - chunk.start_sample]) for chunk in chunks]

    def _append_input(self, audio: np.ndarray, frames: Sequence[Frame]) -> None:
        self._chunks.extend(self._buffer.push(audio))
        self._frames.extend(frames)
        self._heading_deg = frames[-1].heading_deg if frames else self._heading_deg
        self.samples += len(audio)
        audio_s = (len(self._chunks) * CHUNK_SAMPLES + self._buffer.pending_samples) / SAMPLE_RATE_HZ
        frames_s = len(self._frames) * FRAME_PERIOD_S
        if abs(audio_s - frames_s) > _MAX_BACKLOG_S:
            raise InputError(
                f"the separator has {audio_s:.1f} s of audio and {frames_s:.1f} s of frames; "
                "pass every block and every frame, and zeros for a gap"
            )

    def _separate_chunks(self) -> list[AudioChunk]:
        results = []
        while self._chunks and len(self._frames) >= CHUNK_FRAMES:
            audio, frames = self._chunks.popleft(), [self._frames.popleft() for _ in range(CHUNK_FRAMES)]
            if self._echo_canceller:
                audio_frames, _ = self._echo_canceller.cancel_frames(audio.reshape(CHUNK_FRAMES, FRAME_SAMPLES, -1))
                audio = audio_frames.reshape(audio.shape)
            audio = np.concatenate([self._overlap, audio])
            self._overlap = audio[CHUNK_SAMPLES:]
            self._output_position += CHUNK_SAMPLES
            tails, self._tails = self._tails, {}
            for track, signal in self._separate_audio(audio, frames).items():
                signal[:OVERLAP_SAMPLES] += tails.get(track, 0)
                self._tails[track] = signal[-OVERLAP_SAMPLES:]
                complete = signal[:-OVERLAP_SAMPLES][-self._output_position :]
                results.append(AudioChunk(track, (self._output_position - len(complete)) / SAMPLE_RATE_HZ, complete))
        return results

    def _separate_audio(self, audio: np.ndarray, frames: list[Frame]) -> dict[int, np.ndarray]:
        spectra = compute_chunk_spectra(audio)
        if self._gains is not None:
            spectra *= self._gains
        # A dead or overloaded microphone is left out.
        rows = spectra.reshape(len(spectra), -1).view(np.float32)
        powers, ratio = np.vecdot(rows, rows), self._config.max_power_ratio
        median = np.sort(powers)[len(powers) // 2]
        mask = (powers >= median / ratio) & (powers <= median * ratio)
        outputs = self._select_beamformer(mask).separate_chunk(spectra if mask.all() else spectra[mask], frames)
        return {track: synthesize_chunk(output) for track, output in outputs.items()}

    def _select_beamformer(self, mask: np.ndarray) -> GuidedBeamformer:
        """Return the beamformer of the microphones in `mask`. Those of all microphones and of one subset are cached."""
        if (key := mask.tobytes()) not in self._beamformers:
            model = SpatialModel(self.array, mask, self._steering_table, self._config)
            self._beamformers = dict(list(self._beamformers.items())[:1]) | {key: GuidedBeamformer(model, self._config)}
        if key != self._mask_key:
            self._mask_key = key
            self._beamformers[key].clear_history()
        return self._beamformers[key]
