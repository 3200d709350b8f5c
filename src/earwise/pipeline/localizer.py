"""Streaming pipeline from array audio in blocks of any size to one `Frame` of sources per 80 ms."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from earwise.arrays.active_channels import ActiveChannels
from earwise.arrays.channel_monitor import ChannelMonitor
from earwise.arrays.loading import load_array
from earwise.arrays.order_monitor import OrderMonitor
from earwise.audio.pcm import check_rate
from earwise.dsp.angles import compute_azimuth_delta_deg
from earwise.dsp.block_buffer import BlockBuffer
from earwise.dsp.phase_randomizer import PhaseRandomizer
from earwise.dsp.stft import FRAME_PERIOD_S, FRAME_SAMPLES, HOPS_PER_FRAME
from earwise.echo_cancellation.streaming import StreamingEchoCanceller, convert_reference
from earwise.errors import InputError
from earwise.localization.front_back import FrontBackResolver
from earwise.localization.peak_picking import find_peaks
from earwise.localization.spectral_input import SpectralInput
from earwise.pipeline.estimator_factory import create_estimator, create_speech_classifier
from earwise.pipeline.robot_state import RobotStateHistory
from earwise.pipeline.warmup import create_warmup_audio, warm_up_copy
from earwise.results import SPEECH_THRESHOLD, Frame, Peak, Source, TrackedPeak
from earwise.speaker_id.online_identifier import NO_IDENTITY, OnlineSpeakerIdentifier
from earwise.speaker_id.voiceprints import Voiceprints
from earwise.speech_detection.speech_curve import compute_speech_curve
from earwise.tracking.config import TrackerConfig
from earwise.tracking.identity_verifier import IdentityVerifier
from earwise.tracking.tracker import Tracker

IGNORE_RADIUS_DEG = 15.0
_BATCH_FRAME_COUNT = 32  # a batch of this size fits the CPU cache


class Localizer:
    """Estimates the direction, track id and speech probability of each sound source.

    Example::

        localizer = earwise.Localizer("respeaker-usb", sample_rate=16_000)
        for frame in localizer.process(block):
            print(frame.time_s, [source.azimuth_deg for source in frame.sources])

    Args:
        array: A preset's name, an array file, a `MicArray`, or (mics, 3) positions in metres.
        sample_rate: The sample rate of the blocks in hertz, an integer.
        model: A file from `earwise adapt` or `earwise train localizer`; by default the shipped any-array model.
        method: "network", or the baseline "srp-phat" or "music".
        threshold: The minimum confidence of a new track, in (0, 1]. Lower values trade precision for recall.
        speech_only: Drop the sources that are probably not speech.
        curves: Include the likelihood and speech curves over 360 degrees.
        ignore_deg: Azimuths on the robot, such as that of a fan. Sources within 15 degrees of one are dropped.
        noise: (samples, channels) audio of the robot alone, at the same rate and gain. That noise is not reported.
        voiceprints: A file from `earwise enroll`, or `Voiceprints`. Each source then has a `voice` and a `talker`.
        talkers: Diarize speakers without enrollment. Each source then has a `talker`.
        check_order: Raise `InputError` if another channel order clearly fits the measured delays better.
        cancel_echo: Subtract the echo of the array's playback channels, or of the `reference` given to `process`.

    Attributes:
        correction: The `ArrayCalibration` of an adapted model, for a `Separator`; otherwise None.
        muted: Set it while the robot speaks. Muted blocks, and the next 0.25 s, have no sources.
        heading_deg: Set it to the robot's heading before each block, to report azimuths in the world frame.
        processed_audio: None, or a list to which the (samples, mics) 16 kHz audio of the returned frames is appended
            after echo cancellation. Whoever sets it empties it.
    """

    def __init__(
        self,
        array: Any,
        sample_rate: float = 16_000,
        *,
        model: str | Path | None = None,
        method: str = "network",
        threshold: float | None = None,
        speech_only: bool = False,
        curves: bool = False,
        ignore_deg: Iterable[float] = (),
        noise: np.ndarray | None = None,
        voiceprints: Voiceprints | str | Path | None = None,
        talkers: bool = False,
        check_order: bool = True,
        cancel_echo: bool = True,
    ) -> None:
        self._estimator = create_estimator(replace(load_array(array), resolves_front_back=False), method, model)
        self.array, self.correction = self._estimator.array, self._estimator.calibration
        check_rate(sample_rate, "the audio")
        self.sample_rate = int(sample_rate)
        self.muted = False
        self.heading_deg = 0.0
        self.processed_audio: list[np.ndarray] | None = None
        self._echo_canceller = StreamingEchoCanceller(self.array.mic_count, self.sample_rate) if cancel_echo else None
        self._phase_randomizer = PhaseRandomizer(self.array.mic_count)
        self._input = self._estimator.create_input(self.sample_rate, noise)
        self._speech_classifier = create_speech_classifier(self._estimator)
        if speech_only and not self._speech_classifier:
            raise InputError(
                f"{model or method} cannot tell speech from other sounds; speech_only requires the shipped model"
            )
        self._identity_fields = ("talker", "voice") if voiceprints is not None else ("talker",) * talkers
        self.voiceprints: Voiceprints | None = None
        self._speaker_identifier: OnlineSpeakerIdentifier | None = None
        self._identity_verifier: IdentityVerifier | None = None
        if self._identity_fields:
            if not self.supports_speaker_id:
                raise InputError(
                    f"{model or method} cannot tell voices apart; voiceprints and talkers require the shipped model"
                )
            enrolled = Voiceprints.load(voiceprints) if isinstance(voiceprints, str | Path) else voiceprints
            self.set_voiceprints(enrolled or Voiceprints())
        self.threshold = self._estimator.default_threshold if threshold is None else threshold
        if not 0 < self.threshold <= 1:
            raise InputError(f"threshold is {self.threshold}; expected above 0 and at most 1")
        self._ignored_deg = self.array.fold_azimuth_deg(np.array([*ignore_deg], float)).tolist()
        if not np.isfinite(self._ignored_deg).all():
            raise InputError("an element of ignore_deg is not a number; expected finite azimuths in degrees")
        self._speech_only, self._include_curves = speech_only, curves
        self._channel_monitor = ChannelMonitor(self.array)
        # An adapted model includes device-specific delays, which the geometry does not predict.
        self._order_monitor = OrderMonitor(self.array) if check_order and not self.correction else None
        self._active_channels = ActiveChannels.select_all(self.array)
        self._front_back_resolver = None
        if self.correction and self.array.resolves_front_back:
            self._front_back_resolver = FrontBackResolver(self.array, self.correction)
        self._tracker = Tracker(self.threshold)
        self._buffer = BlockBuffer(FRAME_SAMPLES)
        self._frame_count = 0
        self._robot_states = RobotStateHistory(self.sample_rate)
        warm_up_copy(
            self,
            (method, type(self._estimator), self.sample_rate, self._front_back_resolver is None),
            lambda localizer: localizer.process(create_warmup_audio(self.array, self.sample_rate)),
        )

    @property
    def supports_speaker_id(self) -> bool:
        return self._estimator.supports_speaker_id

    @property
    def channel_faults(self) -> dict[int, str]:
        """A description of each microphone that is currently excluded, by its index."""
        return self._channel_monitor.current_faults

    def set_voiceprints(self, voiceprints: Voiceprints) -> None:
        """Identify these speakers from the next block on. They must have the encoder of any previous ones."""
        if not self.supports_speaker_id:
            raise InputError("this localizer cannot tell voices apart; voiceprints require the shipped model")
        if self._speaker_identifier:
            self._speaker_identifier.set_voiceprints(voiceprints)
        else:
            self._speaker_identifier = OnlineSpeakerIdentifier(voiceprints)
            self._identity_verifier = IdentityVerifier(voiceprints.encoder.compute_log_odds, TrackerConfig())
        self.voiceprints = voiceprints

    def process(self, block: np.ndarray, reference: np.ndarray | None = None) -> list[Frame]:
        """Return the frames that (samples, channels) `block` completes. They do not depend on the block size.

        `reference` is the (samples,) or (samples, channels) audio sent to the loudspeaker during the block, and
        replaces the playback channels. Raises `InputError` once the measured delays show a wrong channel order.
        """
        if reference is not None:
            reference = convert_reference(reference, len(np.atleast_1d(block)))
        audio = self._input.push(block)
        if self._echo_canceller:
            reference = self._input.extract_playback(block) if reference is None else reference
            self._echo_canceller.push_reference(reference, len(block))
        self._robot_states.record_state(len(block), self.muted, self.heading_deg)
        return self._process_audio(audio)

    def skip(self, samples: float) -> list[Frame]:
        """Advance the clock by a number of dropped `samples`, and return empty frames for them."""
        if not (samples >= 0 and float(samples).is_integer()):
            raise InputError(f"cannot skip {samples} samples; expected 0 or more, as a whole number")
        frames = []
        for start in range(0, int(samples), self.sample_rate):
            sample_count = min(int(samples) - start, self.sample_rate)
            self._robot_states.record_state(sample_count, self.muted, self.heading_deg)
            if self._echo_canceller:
                self._echo_canceller.push_reference(None, sample_count)
            frames += self._process_audio(self._input.skip(sample_count))
        return frames

    def flush(self) -> list[Frame]:
        """Return the remaining frames at the end of the stream."""
        frames = self._process_audio(self._input.flush())
        if (pending := self._buffer.flush()) is not None:
            # Zero padding would turn a DC offset into a click.
            frames += self._process_audio(np.pad(pending, ((0, FRAME_SAMPLES - len(pending)), (0, 0)), "edge"))
        self._channel_monitor.finish()
        if self._order_monitor:
            self._order_monitor.finish()
        return frames

    def _process_audio(self, audio: np.ndarray) -> list[Frame]:
        if not len(audio_frames := self._buffer.push(audio)):
            return []
        channel_masks = self._channel_monitor.update(audio_frames)
        frames = []
        for start in range(0, len(audio_frames), _BATCH_FRAME_COUNT):
            batch = slice(start, start + _BATCH_FRAME_COUNT)
            frames += self._process_batch(audio_frames[batch], channel_masks[batch])
        return frames

    def _process_batch(self, audio_frames: np.ndarray, channel_masks: np.ndarray) -> list[Frame]:
        """Process (frames, samples, mics) audio in runs of equal mute state, heading and channel mask."""
        residual_mask = None
        if self._echo_canceller:
            audio_frames, residual_mask = self._echo_canceller.cancel_frames(audio_frames)
        audio = audio_frames.reshape(-1, audio_frames.shape[2])
        if self.processed_audio is not None:
            self.processed_audio.append(audio)
        inputs = masked_inputs = self._input.compute_frames(audio)
        if residual_mask is not None and isinstance(self._input, SpectralInput):
            masked_inputs = self._phase_randomizer.randomize_bins(
                inputs, residual_mask, self._frame_count * HOPS_PER_FRAME
            )
        conditions, times_s = [], []
        for index, mask in enumerate(channel_masks.tolist()):
            start_s = (self._frame_count + index) * FRAME_PERIOD_S
            is_muted, heading_deg = self._robot_states.get_frame_state(start_s)
            conditions.append((sum(mask) < 2 or is_muted, heading_deg, mask))
            times_s.append(round(start_s, 2))
        if self._order_monitor:
            is_excluded = [is_disabled for is_disabled, _, _ in conditions]
            if residual_mask is not None:  # a loudspeaker is too close for the plane-wave model
                is_excluded = np.logical_or(residual_mask.any(axis=(1, 2)), is_excluded).tolist()
            self._order_monitor.update(audio_frames, channel_masks, is_excluded)
        frames: list[Frame] = []
        for (is_disabled, heading_deg, _), group in groupby(conditions):
            run = slice(len(frames), len(frames) + len(list(group)))
            if is_disabled:  # bypassing the estimator preserves its hidden state
                frames += [
                    self._build_frame(time_s, [], np.zeros(360, np.float32), heading_deg) for time_s in times_s[run]
                ]
            else:
                self._select_channels(channel_masks[run.start])
                frames += self._run_stages(inputs[run], masked_inputs[run], times_s[run], heading_deg)
        self._frame_count += len(audio_frames)
        return frames

    def _select_channels(self, mask: np.ndarray) -> None:
        if mask.tobytes() != self._active_channels.mask.tobytes():
            array = self.array if mask.all() else self.array.select_mics(mask)
            self._active_channels = ActiveChannels(mask.copy(), array)

    def _run_stages(
        self, inputs: np.ndarray, masked_inputs: np.ndarray, times_s: list[float], heading_deg: float
    ) -> list[Frame]:
        """`masked_inputs` has no direction information in the bins that hold only residual echo."""
        likelihood, peaks = self._detect_peaks(masked_inputs, heading_deg)
        tracked_peaks, world_peaks = self._track_peaks(peaks, times_s, heading_deg)
        speech = self._classify_speech(masked_inputs, tracked_peaks)
        identities = self._identify_speakers(inputs, tracked_peaks, speech, heading_deg)
        sources: list[list[Source]] = [[] for _ in times_s]
        for index, (tracked, peak) in enumerate(zip(tracked_peaks, world_peaks, strict=True)):
            sources[tracked.frame_index].append(
                Source(
                    tracked.track,
                    round(peak.azimuth_deg % 360, 1) % 360,
                    None if peak.elevation_deg is None else round(peak.elevation_deg, 1),
                    round(peak.confidence, 3),
                    round(speech[index], 3) if speech else None,
                    self._active_channels.array.is_ambiguous,
                    *identities[index],
                )
            )
        if self._identity_verifier:
            sources = list(map(self._identity_verifier.correct_tracks, sources, times_s))
        return [self._build_frame(*fields, heading_deg) for fields in zip(times_s, sources, likelihood, strict=True)]

    def _detect_peaks(self, inputs: np.ndarray, heading_deg: float) -> tuple[np.ndarray, list[list[Peak]]]:
        """Return the (frames, 360) likelihood and the peaks of each frame, in array coordinates."""
        array = self._active_channels.array
        spectrum = self._estimator.estimate(inputs, self._active_channels, heading_deg)
        resolver = self._front_back_resolver if array.resolves_front_back else None
        min_confidence = self._tracker.config.sustain_threshold_fraction * self.threshold
        peaks = find_peaks(spectrum, resolver.folded_array if resolver else array, min_confidence)
        if resolver:
            resolver.resolve_peaks(inputs, peaks, spectrum.likelihood)
        return spectrum.likelihood, peaks

    def _track_peaks(
        self, peaks_by_frame: list[list[Peak]], times_s: list[float], heading_deg: float
    ) -> tuple[list[TrackedPeak], list[Peak]]:
        """Return the tracked peaks in array coordinates, and the same peaks in world coordinates."""
        tracked_peaks, world_peaks = [], []
        for index, (peaks, time_s) in enumerate(zip(peaks_by_frame, times_s, strict=True)):
            if self._ignored_deg:
                peaks = [peak for peak in peaks if not self._is_ignored(peak.azimuth_deg)]
            if heading_deg:
                peaks = [peak._replace(azimuth_deg=peak.azimuth_deg + heading_deg) for peak in peaks]
            for track, peak in self._tracker.update(peaks, time_s):
                world_peaks.append(peak)
                direction_deg = peak.azimuth_deg - heading_deg, peak.elevation_deg or 0.0
                tracked_peaks.append(TrackedPeak(index, time_s, track, *direction_deg, peak.confidence))
        return tracked_peaks, world_peaks

    def _classify_speech(self, inputs: np.ndarray, peaks: list[TrackedPeak]) -> list[float]:
        """Return each peak's speech probability, or an empty list if the model has no classifier."""
        if not self._speech_classifier:
            return []
        return self._speech_classifier.classify_peaks(inputs, self._active_channels, peaks)

    def _identify_speakers(
        self, spectra: np.ndarray, peaks: list[TrackedPeak], speech: list[float], heading_deg: float
    ) -> Sequence[tuple[Any, ...]]:
        """Return the identity fields of each peak's `Source`."""
        if not self._speaker_identifier:
            return [NO_IDENTITY] * len(peaks)
        spectra, array = self._active_channels.select_spectra(spectra), self._active_channels.array
        return self._speaker_identifier.identify_speakers(spectra, array, peaks, speech, heading_deg)

    def _is_ignored(self, azimuth_deg: float) -> bool:
        return any(
            abs(compute_azimuth_delta_deg(azimuth_deg, ignored)) <= IGNORE_RADIUS_DEG for ignored in self._ignored_deg
        )

    def _build_frame(self, time_s: float, sources: list[Source], likelihood: np.ndarray, heading_deg: float) -> Frame:
        selected = (
            [source for source in sources if (source.speech or 0) > SPEECH_THRESHOLD] if self._speech_only else sources
        )
        if not self._include_curves:
            return Frame(time_s, tuple(selected), identities=self._identity_fields, heading_deg=heading_deg)
        speech = None
        if self._speech_classifier:
            grid_deg = self._active_channels.array.fold_azimuth_deg(np.arange(360) - heading_deg) + heading_deg
            speech = compute_speech_curve(sources, grid_deg)
        likelihood = np.roll(likelihood, round(heading_deg))
        return Frame(time_s, tuple(selected), likelihood, speech, self._identity_fields, heading_deg)
