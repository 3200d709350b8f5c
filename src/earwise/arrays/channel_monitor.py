"""Online detection of microphone faults."""

import logging
from dataclasses import dataclass

import numpy as np

from earwise.arrays.channels import FIRMWARE_ADVICE, get_silence_advice
from earwise.arrays.coherence import (
    COHERENCE_WINDOW_SAMPLES,
    compute_coherence,
    compute_window_spectra,
    find_duplicate_mics,
    find_incoherent_mics,
)
from earwise.arrays.fault_indicators import FaultIndicator, FrameState, count_fault_indicators
from earwise.arrays.geometry import MicArray
from earwise.dsp.block_buffer import BlockBuffer
from earwise.dsp.stft import FRAME_PERIOD_S, FRAME_SAMPLES
from earwise.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChannelMonitorConfig:
    window_frames: int = 8  # one diagnosis per 0.64 s
    min_fault_frames: int = 4  # of a window, with the same indicator
    max_identical_frames: int = 12
    silence_warning_frame: int = 64
    recovery_windows: int = 4
    cooldown_windows: int = 3  # after a spectral test that found no fault
    neighbor_count: int = 3


DEFAULT_CONFIG = ChannelMonitorConfig()


class ChannelMonitor:
    """Computes the mask of working microphones. A faulty one is dropped with one warning, and restored on recovery.

    `faults` describes the fault of each microphone that was ever dropped. `report=False` only records faults there.
    """

    def __init__(self, array: MicArray, config: ChannelMonitorConfig = DEFAULT_CONFIG, *, report: bool = True) -> None:
        self._array, self._config, self._report = array, config, report
        self._buffer = BlockBuffer(FRAME_SAMPLES)
        self._neighbors = np.ascontiguousarray(array.spacings_m.argsort(axis=1)[:, 1 : 1 + config.neighbor_count])
        self._window = np.zeros((config.window_frames, array.mic_count, FRAME_SAMPLES), np.float32)
        self._counts = np.zeros((len(FaultIndicator), array.mic_count), np.int64)
        self._frame_states = np.zeros(self._config.window_frames, np.int64)
        self._channel_mask = np.ones(array.mic_count, bool)
        self._dropped: dict[int, int] = {}  # microphone index: count of healthy windows since its fault
        self._suspects: set[int] = set()
        self._frame_count = self._identical_frame_count = self._failed_window_count = self._cooldown_windows = 0
        self._has_differed = False
        self.faults: dict[int, str] = {}

    @property
    def current_faults(self) -> dict[int, str]:
        """The entries of `faults` whose microphones have not recovered."""
        return {mic: self.faults[mic] for mic in self._dropped}

    def update(self, frames: np.ndarray) -> np.ndarray:
        """Return the (n, mics) channel masks for (n, FRAME_SAMPLES, mics) float32 audio at 16 kHz.

        A microphone is masked immediately in any frame in which it is constant. Frames with identical channels are
        masked entirely until the channels have differed once.
        """
        frames = np.ascontiguousarray(frames, np.float32)
        if frames.shape[1:] != (FRAME_SAMPLES, self._array.mic_count):
            raise ValueError(f"frames has shape {frames.shape}; expected (n, {FRAME_SAMPLES}, {self._array.mic_count})")
        masks = np.empty((len(frames), self._array.mic_count), bool)
        start = 0
        while start < len(frames):
            filled = self._frame_count % self._config.window_frames
            end = min(len(frames), start + self._config.window_frames - filled)
            states = self._frame_states[filled : filled + end - start]
            masks[start:end] = self._channel_mask
            count_fault_indicators(
                frames[start:end], self._neighbors, self._window[filled:], self._counts, states, masks[start:end]
            )
            if not self._has_differed:
                self._check_initial_frames(states, masks[start:end])
            self._frame_count += end - start
            if self._frame_count % self._config.window_frames == 0:
                has_fault = self._counts[: FaultIndicator.ACTIVE].max() >= self._config.min_fault_frames
                if self._has_differed and (self._dropped or self._suspects or has_fault):
                    self._diagnose_window()
                self._counts.fill(0)
            start = end
        return masks

    def process_audio(self, audio: np.ndarray) -> None:
        """Monitor (samples, mics) audio of any length, discarding the masks."""
        self.update(self._buffer.push(audio))

    def finish(self) -> None:
        """At the end of the stream, raise `InputError` if the channels were always identical or silent."""
        if self._has_differed or not self._frame_count:
            return
        if self._identical_frame_count:
            raise self._create_identical_error()
        raise InputError(f"every microphone delivers only zeros (digital silence); {get_silence_advice(self._array)}")

    def _create_identical_error(self) -> InputError:
        return InputError(
            f"the microphone channels are identical, so they contain no direction information; {FIRMWARE_ADVICE}"
        )

    def _check_initial_frames(self, states: np.ndarray, masks: np.ndarray) -> None:
        for index, state in enumerate(states):
            if state == FrameState.DIFFERENT:
                self._has_differed = True
                return
            if state == FrameState.IDENTICAL:
                masks[index] = False
                self._identical_frame_count += 1
                if self._identical_frame_count >= self._config.max_identical_frames:
                    raise self._create_identical_error()
            elif self._frame_count + index == self._config.silence_warning_frame and not self._identical_frame_count:
                logger.warning("the microphones have delivered only zeros so far; %s", get_silence_advice(self._array))

    def _diagnose_window(self) -> None:
        counts, is_faulty = self._counts, self._counts[: FaultIndicator.ACTIVE] >= self._config.min_fault_frames
        faults = dict.fromkeys(np.flatnonzero(is_faulty[FaultIndicator.DEAD]).tolist(), "is dead or all zeros")
        clipped = np.flatnonzero(is_faulty[FaultIndicator.CLIPPED]).tolist()
        # Clipping preserves most timing information, so a clipped microphone is dropped only if enough others remain.
        if np.count_nonzero((counts[FaultIndicator.CLIPPED] == 0) & ~is_faulty[FaultIndicator.DEAD]) >= max(
            3, len(clipped) + 1
        ):
            faults |= dict.fromkeys(clipped, "is clipping")
        faults = self._find_spectral_faults(faults) | faults
        for mic in list(self._dropped):
            is_always_active = counts[FaultIndicator.ACTIVE, mic] == self._config.window_frames
            self._dropped[mic] += is_always_active and not is_faulty[:, mic].any()
            if self._dropped[mic] >= self._config.recovery_windows and mic not in faults:
                del self._dropped[mic]
        self._drop_mics(faults)

    def _find_spectral_faults(self, known_faults: dict[int, str]) -> dict[int, str]:
        """Run the expensive coherence tests for noise and duplicates, on suspect microphones only."""
        remaining = [mic for mic in range(self._array.mic_count) if mic not in known_faults]
        new_mics = [mic for mic in remaining if mic not in self._dropped]
        uncorrelated, duplicated = (
            [mic for mic in new_mics if self._counts[indicator, mic] >= self._config.min_fault_frames]
            for indicator in (FaultIndicator.UNCORRELATED, FaultIndicator.DUPLICATE)
        )
        duplicated = [mic for mic in duplicated if not any(self._are_identical(mic, other) for other in self._dropped)]
        suspects, self._suspects = self._suspects, set()
        self._cooldown_windows -= 1
        if len(remaining) < 3 or not (uncorrelated or duplicated) or self._cooldown_windows > 0:
            return {}
        segments = self._window.reshape(
            self._config.window_frames, self._array.mic_count, -1, COHERENCE_WINDOW_SAMPLES
        ).swapaxes(1, 2)
        coherence = compute_coherence(
            compute_window_spectra(segments.reshape(-1, self._array.mic_count, COHERENCE_WINDOW_SAMPLES))
        )
        faults = {}
        if uncorrelated:
            incoherent = find_incoherent_mics(coherence, self._array.spacings_m)
            self._suspects = {mic for mic in uncorrelated if incoherent[mic]}
            faults = dict.fromkeys(self._suspects & suspects, "carries only noise")
        while duplicated:
            duplicates = [mic for mic in duplicated if self._are_identical(mic, duplicated[0])]
            duplicated = [mic for mic in duplicated if mic not in duplicates]
            others = [mic for mic in new_mics if mic not in duplicates]
            if len(duplicates) > 1 and others:
                for mic in find_duplicate_mics(coherence, self._array.positions_m, duplicates, others):
                    faults[mic] = f"is a duplicate of {self._array.describe_mic(duplicates[duplicates.index(mic) - 1])}"
        if not faults and not self._suspects:
            self._cooldown_windows = self._config.cooldown_windows
        return faults

    def _are_identical(self, first: int, second: int) -> bool:
        return np.array_equal(self._window[:, first], self._window[:, second])

    def _drop_mics(self, faults: dict[int, str]) -> None:
        self._dropped |= dict.fromkeys(faults, 0)
        self._channel_mask[:] = True
        self._channel_mask[list(self._dropped)] = False
        new_mics = [mic for mic in sorted(faults) if mic not in self.faults]
        self.faults |= {mic: f"{faults[mic]} (at {self._frame_count * FRAME_PERIOD_S:.1f} s)" for mic in new_mics}
        if not self._report:
            return
        # A stream that worked earlier gets a recovery timeout.
        self._failed_window_count = self._failed_window_count + 1 if self._channel_mask.sum() < 2 else 0
        if self._failed_window_count >= min(
            2 * self._config.recovery_windows, self._frame_count // self._config.window_frames
        ):
            summary = "; ".join(f"{self._array.describe_mic(mic)} {self.faults[mic]}" for mic in sorted(self._dropped))
            raise InputError(
                f"fewer than two microphones work, so there is no direction: {summary}. "
                f"Record from the hardware device itself, and {get_silence_advice(self._array)}"
            )
        for mic in new_mics:
            logger.warning("%s %s; continuing without it", self._array.describe_mic(mic), self.faults[mic])
