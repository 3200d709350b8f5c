"""`Follower`: audio, odometry and laser scans in, and velocities out. It is the same in simulation and on a robot."""

import math
from collections import deque
from contextlib import suppress
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from earwise.datasets.corpus import summarize_names
from earwise.errors import InputError
from earwise.navigation.following.behavior import BehaviorConfig, FollowBehavior, PerceptionStep
from earwise.navigation.following.command import Belief, Command, FollowState
from earwise.navigation.following.controller import FollowPolicy
from earwise.navigation.following.laser_scan import LaserScan, validate_forward_coverage
from earwise.navigation.following.odometry_fusion import OdometryFusion
from earwise.navigation.following.robot_model import RobotLimits, RobotState
from earwise.navigation.following.target_selection import TargetSelectionConfig
from earwise.pipeline.localizer import Localizer
from earwise.pipeline.warmup import create_warmup_audio, warm_up_copy
from earwise.results import Frame, Utterance
from earwise.speaker_id.enrollment import Clip
from earwise.speaker_id.voiceprint_file import fold_name
from earwise.speaker_id.voiceprints import Voiceprints

HEURISTIC_POLICY = "rule"
STALL_S = 0.3  # a caller that receives no audio for this long should pass an empty block
_STALLED = Command(state=FollowState.BLOCKED)
_TIME_TOLERANCE_S = 1e-6
_MAX_PENDING_SCANS = 64  # they accumulate while the audio stalls
_WARMUP_REPEAT_COUNT, _WARMUP_WALL_RANGE_M = 3, 4.0


type Target = Clip | list[Clip] | Utterance


class Follower:
    """Finds one voice among others, and drives a wheeled robot to that person.

    Example::

        follower = earwise.Follower("respeaker-usb", sample_rate=16_000, voice="ana.wav")
        command = follower.step(block, speed_mps=0.4, turn_dps=0.0, scan=scan)

    Without scans it cannot detect furniture, walls or silent people, and needs the robot's own collision stop.

    Args:
        array: A preset's name, an array file, a `MicArray`, or (mics, 3) positions in metres.
        sample_rate: Of the blocks, in hertz.
        voice: The initial target, as for `set_target`.
        voiceprints: A file from `earwise enroll`, or `Voiceprints`, whose names can be targets.
        robot: The robot's size, speed limits and stopping distance.
        min_log_odds: The log-likelihood ratio of a voice at which it is accepted as the target. A lower value finds
            the target more often, and drives to a stranger more often when the target is absent.
        policy: For driving without scans: a file from `earwise train follower`, or "rule" for the heuristic
            controller. By default the shipped file.
        **localizer: Further arguments of `Localizer`, such as `model`, `noise` and `ignore_deg`.

    Attributes:
        localizer: Set its `muted` while the robot speaks.
    """

    def __init__(
        self,
        array: Any,
        sample_rate: int = 16_000,
        *,
        voice: Target | None = None,
        voiceprints: Voiceprints | str | Path | None = None,
        robot: RobotLimits | None = None,
        min_log_odds: float = TargetSelectionConfig.confirmation_evidence,
        policy: str | Path | None = None,
        **localizer: Any,
    ) -> None:
        if not isinstance(robot, RobotLimits | None):
            raise InputError(f"robot is {robot!r}; expected an earwise.RobotLimits")
        if not isinstance(min_log_odds, Real) or not math.isfinite(min_log_odds):
            raise InputError(f"min_log_odds is {min_log_odds!r}; expected a finite number")
        config = BehaviorConfig(selection=TargetSelectionConfig(confirmation_evidence=min_log_odds))
        known = Voiceprints.load(voiceprints) if isinstance(voiceprints, str | Path) else voiceprints
        encoder = (known or Voiceprints()).encoder
        learned_policy = None if policy == HEURISTIC_POLICY else FollowPolicy(policy)
        self.behavior: FollowBehavior = FollowBehavior(
            encoder.embedding_size, encoder.compute_log_odds, learned_policy, robot or RobotLimits(), config
        )
        self.localizer: Localizer = Localizer(array, sample_rate, voiceprints=known, talkers=True, **localizer)
        self._fusion: OdometryFusion = OdometryFusion(self.localizer, encoder.embedding_size)
        self._pending_scans: deque[tuple[LaserScan, RobotState]] = deque(maxlen=_MAX_PENDING_SCANS)
        self._last_scan: LaserScan | None = None
        self._last_audio: np.ndarray = np.zeros(0)
        self.set_target(voice)
        for has_scanner in (False, True):
            warm_up_copy(self, (Follower, has_scanner), partial(Follower._run_warmup_steps, has_scanner=has_scanner))

    @property
    def _voiceprints(self) -> Voiceprints:
        """The localizer's, which include the speakers who were enrolled while it runs."""
        return self.localizer.voiceprints or Voiceprints()

    @property
    def belief(self) -> Belief | None:
        """The most probable speaker. None without a target, and until somebody is detected."""
        return self.behavior.belief

    @property
    def state(self) -> FollowState:
        """The state of the latest command."""
        return self.behavior.command.state

    @property
    def frames(self) -> list[Frame]:
        """The localizer's frames that the latest `step` completed. Their azimuths are in the odometry frame."""
        return self._fusion.frames

    def find_state(self, time_s: float) -> RobotState:
        """Return the robot's pose in the odometry frame at `time_s`, within the last 32 s of audio."""
        return self._fusion.find_state(time_s)

    def set_target(self, target: Target | None) -> None:
        """Change the target, at any time. After an `InputError` the target is unchanged.

        Args:
            target: An enrolled name; about five seconds of the person, as a file, (samples,) at 16 kHz or a list of
                either; an `Utterance`; or None, to stand still.
        """
        if target is None:
            self.behavior.set_reference(None)
        elif isinstance(target, Utterance):
            self._designate_utterance(target)
        elif (reference := self._find_enrolled_voice(target)) is not None:
            self.behavior.set_reference(reference)
        elif isinstance(target, str) and self._voiceprints.names and not Path(target).exists():
            names = summarize_names(list(self._voiceprints.names))
            raise InputError(f"the target {target!r} is neither a file nor an enrolled name; the names are {names}")
        elif isinstance(target, str | Path | np.ndarray | list | tuple):
            self.behavior.set_reference(self._voiceprints.embed_clips(target))
        else:
            raise InputError(f"the target is {target!r}; expected an enrolled name, a clip or an Utterance")

    def step(
        self,
        block: np.ndarray,
        speed_mps: float = 0.0,
        turn_dps: float = 0.0,
        scan: LaserScan | None = None,
        reference: np.ndarray | None = None,
    ) -> Command:
        """Return the command after (samples, channels) of further audio, during which the robot moved as given.

        `scan` is a scan taken at about the end of the block, if there is a new one. Passing the same object again
        does not count as a new scan. The command changes every 160 ms of audio, whatever the block size. It is a stop
        while the audio is constant or repeats, and after an empty block, which reports a stall. `reference` is the
        audio sent to the loudspeaker, as for `Localizer.process`.
        """
        if not (math.isfinite(speed_mps) and math.isfinite(turn_dps)):
            raise InputError(f"speed_mps is {speed_mps} and turn_dps is {turn_dps}; expected finite numbers")
        if not isinstance(scan, LaserScan | None):
            raise InputError(f"scan is a {type(scan).__name__}; expected an earwise.LaserScan or None")
        if scan is not None and np.isfinite(scan.ranges_m).any():
            validate_forward_coverage(scan)
        if not np.size(block):
            self.behavior.command = _STALLED
        steps = list(self._fusion.push(block, float(speed_mps), float(turn_dps), reference))
        if scan is not None and scan is not self._last_scan:
            self._last_scan = scan
            self._pending_scans.append((scan, self._fusion.compute_current_state()))
        for perception, audio in steps:
            self._process_step(perception, audio)
        return self.behavior.command

    def _run_warmup_steps(self, has_scanner: bool) -> None:
        audio = create_warmup_audio(self.localizer.array, self.localizer.sample_rate)
        for _ in range(_WARMUP_REPEAT_COUNT):
            for block in np.array_split(audio, _WARMUP_REPEAT_COUNT):
                self.step(block, scan=LaserScan(np.full(360, _WARMUP_WALL_RANGE_M)) if has_scanner else None)
            # A direction confirms a target at once, so the next steps run the planner and the safety layer.
            self.set_target(Utterance(0, 0.0, 0.0, 180.0, None, None, np.zeros(0, np.float32)))

    def _process_step(self, perception: PerceptionStep, audio: np.ndarray) -> None:
        due_scans = []
        while self._pending_scans and self._pending_scans[0][1].time_s <= perception.robot.time_s + _TIME_TOLERANCE_S:
            due_scans.append(self._pending_scans.popleft())
        if due_scans:  # only the latest is used, which bounds the cost of a fast scanner
            self.behavior.add_scan(*due_scans[-1])
        self.behavior.step(perception)
        is_constant = (audio[len(audio) // 2 :] == audio[-1]).all()
        if is_constant or np.array_equal(audio, self._last_audio):
            self.behavior.command = _STALLED
        self._last_audio = audio

    def _find_enrolled_voice(self, name: object) -> np.ndarray | None:
        for enrolled_name, embedding in zip(self._voiceprints.names, self._voiceprints.embeddings, strict=True):
            if isinstance(name, str) and fold_name(name.strip()) == fold_name(enrolled_name):
                return embedding
        return None

    def _designate_utterance(self, utterance: Utterance) -> None:
        if not math.isfinite(utterance.azimuth_deg):
            raise InputError(f"the utterance's azimuth_deg is {utterance.azimuth_deg}; expected a finite number")
        reference = self._find_enrolled_voice(utterance.voice)
        if reference is None:
            with suppress(InputError):  # too short to enroll; the voice then comes from the speaker in that direction
                reference = self._voiceprints.embed_clips(utterance.audio)
        observer = self._fusion.find_state(utterance.end_s)
        self.behavior.designate_speaker(observer, utterance.azimuth_deg - utterance.heading_deg, reference)
