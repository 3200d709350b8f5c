"""The follower without its audio front end: detections, odometry and scans in, and a command out."""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from earwise.navigation.following.command import Belief, Command, FollowState
from earwise.navigation.following.controller import BearingController, FollowPolicy
from earwise.navigation.following.laser_scan import LaserScan, ProjectedScan
from earwise.navigation.following.particle_filter import (
    DETECTION,
    FREE_PARTICLE_COUNT,
    SAMPLE_COUNT,
    WEIGHT,
    ParticleFilterConfig,
    SpeakerParticleFilter,
)
from earwise.navigation.following.robot_model import (
    ACTION_SPEED_MPS,
    ACTION_YAW_RATE_DPS,
    CONTROL_PERIOD_S,
    RobotLimits,
    RobotState,
)
from earwise.navigation.following.safety import KeepOutDiscs, SafetyConfig, UncertainDiscs, limit_velocity
from earwise.navigation.following.scan_navigation import ScanMap, steer_to_goal
from earwise.navigation.following.target_selection import TargetSelectionConfig, TargetSelector
from earwise.navigation.following.voice_gate import VoiceGate

# Log-likelihood ratios, (n, m), that each of n sums of embeddings has the voice of each of m others.
type VoiceComparator = Callable[[np.ndarray, np.ndarray], np.ndarray]
_ARRIVED = Command(arrived=True, state=FollowState.ARRIVED)
_ALL_ENVS = np.ones(1, bool)
_AVOIDANCE_OFFSETS_DEG = np.arange(-90, 91, 10)
# A scan rules out wrong ranges at once, so the prior can reach farther, and it tells neighbours apart.
_SCAN_FILTER = ParticleFilterConfig(
    mid_range_m=4.0,
    far_range_m=4.5,
    merge_spread_m=0.2,
    merge_distance_m=0.4,
    stationary_weight=0.05,
    unrest_weight=1.0,
)


class PerceptionStep(NamedTuple):
    """The observations of one control period."""

    robot: RobotState  # at its end
    detections: np.ndarray  # (n,) of `DETECTION`
    embeddings: np.ndarray  # (n, embedding_size) of each detection alone
    recent_embeddings: np.ndarray  # (n, embedding_size) summed over the latest frames of each detection's track


@dataclass(frozen=True)
class BehaviorConfig:
    safety: SafetyConfig = field(default_factory=SafetyConfig)
    selection: TargetSelectionConfig = field(default_factory=TargetSelectionConfig)
    audio_only_filter: ParticleFilterConfig = field(default_factory=ParticleFilterConfig)
    scan_filter: ParticleFilterConfig = _SCAN_FILTER
    mode_radius_m: float = 0.6  # the goal is the densest cluster of this radius among the target's samples
    # With a scanner
    arrival_probability: float = 0.93  # that the target is within the arrival distance
    arrival_release_probability: float = 0.7
    arrival_margin_m: float = 0.1
    unanchored_margin_m: float = 0.2  # additional, for a range from bearings alone
    stop_tolerance_m: float = 0.15
    lead_time_s: float = 0.6  # the robot aims this far ahead of a walking target
    blocked_speed_mps: float = 0.02
    blocked_timeout_s: float = 1.0
    # Speech from close by is the best evidence, so arrival waits a little for some
    verification_margin_m: float = 1.2  # beyond the stopping distance
    verification_speech_s: float = 0.9
    verification_timeout_s: float = 5.0
    # At the end of the path, with no person there
    search_delay_s: float = 1.0
    search_distance_m: float = 1.2
    search_timeout_s: float = 4.0
    # Without a scanner
    avoidance_distance_m: float = 0.5
    avoidance_cost_deg: float = 115.0  # of a certain collision, against deviation from the requested heading
    # A target given by its direction
    designation_gate_deg: float = 15.0
    designation_silence_s: float = 2.0
    designation_confidence: float = 0.85


class FollowBehavior:
    """Estimation, target selection, navigation and the safety layer of one robot.

    Attributes:
        reference: The (embedding_size,) sum of the target's voice; None while there is no target.
        scan_map: None until the first scan.
        goal_m: The estimated position of the most probable speaker, in the odometry frame.
    """

    def __init__(
        self,
        embedding_size: int,
        compare_voices: VoiceComparator,
        policy: FollowPolicy | None,
        limits: RobotLimits,
        config: BehaviorConfig = BehaviorConfig(),
    ) -> None:
        self.limits, self.config = limits, config
        self._compare_voices, self.policy = compare_voices, policy
        self.particle_filter = SpeakerParticleFilter(1, embedding_size, config.audio_only_filter)
        self.selector, self._controller = (
            TargetSelector(1, config.selection),
            BearingController(1, limits.stop_distance_m),
        )
        self.scan_map: ScanMap | None = None
        self.robot, self.goal_m, self._has_new_scan = RobotState(), 0j, False
        self.set_reference(None)

    @property
    def belief(self) -> Belief | None:
        if (slot := self.selector.slots[0]) < 0:
            return None
        range_m, bearing_rad = cmath.polar(self.goal_m - self.robot.position_m)
        azimuth_deg = (math.degrees(bearing_rad) - self.robot.heading_deg) % 360
        return Belief(azimuth_deg, range_m, float(self.selector.probabilities[0, slot]))

    def set_reference(self, reference: np.ndarray | None) -> None:
        """Change the target. The speakers that are already tracked are scored against it in the next step."""
        self.reference, self.command = reference, Command()
        self._was_confirmed, self._stuck_s = False, 0.0
        self._viewpoint_m: complex | None = None
        self._search_side, self._search_end_s = 1j, 0.0
        self._verification = 0.0  # complete at 1
        self._voice_gate = VoiceGate()
        self.particle_filter.speakers["is_designated"] = False
        self.selector.reset(_ALL_ENVS)
        self._controller.states["arrived"] = False

    def designate_speaker(self, observer: RobotState, azimuth_deg: float, reference: np.ndarray | None) -> None:
        """Make the speaker who was at `azimuth_deg` from the past pose `observer` the target.

        If `reference` is None, the target's voice is what has been summed for that speaker.
        """
        config, particle_filter = self.config, self.particle_filter
        speakers, bearing_rad = particle_filter.speakers[0], math.radians(observer.heading_deg + azimuth_deg)
        offsets_m = (particle_filter.samples_m[0] - observer.position_m) * cmath.rect(1, -bearing_rad)
        errors_deg = np.quantile(np.abs(np.angle(offsets_m, deg=True)), 0.25, axis=1)
        max_silence_s = self.robot.time_s - observer.time_s + config.designation_silence_s
        scores = speakers["score"] * (speakers["silent_s"] < max_silence_s)
        scores *= np.maximum(1 - errors_deg / config.designation_gate_deg, 0)
        slot = int(scores.argmax())
        if not scores[slot]:
            detection = (0, observer.position_m, bearing_rad, math.nan, config.designation_confidence, 1, bearing_rad)
            slot = particle_filter.add_speaker(np.array([detection], DETECTION)[0])
            self._update_from_scan()
        self.set_reference(particle_filter.embeddings[0, slot].copy() if reference is None else reference)
        speakers["is_designated"][slot] = speakers["is_retained"][slot] = True

    def add_scan(self, scan: LaserScan, robot: RobotState) -> None:
        """From the first scan on, the robot moves only while scans are current."""
        if self.scan_map is None:
            self.scan_map = ScanMap(self.limits, self.config.safety)
            self.particle_filter.configure(self.config.scan_filter)
        self._has_new_scan |= self.scan_map.update(ProjectedScan(scan, robot, self.limits.radius_m))

    def step(self, perception: PerceptionStep) -> Command:
        self.robot = perception.robot
        self._update_estimates(perception)
        self._was_confirmed |= bool(self.selector.has_target[0])
        self.command = self._navigate_by_scan(self.scan_map) if self.scan_map else self._navigate_by_bearings()
        return self.command

    def _update_estimates(self, perception: PerceptionStep) -> None:
        particle_filter, (_, detections, embeddings, recent_embeddings) = self.particle_filter, perception
        sums = particle_filter.embeddings[0]
        log_ratios = self._compare_voices(recent_embeddings, sums)
        particle_filter.update(detections[None], embeddings[None], log_ratios[None], np.array([len(detections)]))
        self._update_from_scan()
        particle_filter.resample()
        if self.reference is None:
            return
        anchored_weights = self._get_anchor_weights().sum(axis=1)[None] if self.scan_map else None
        self.selector.update(
            particle_filter.speakers, self._score_speakers(sums, self.reference)[None], anchored_weights
        )
        if (slot := self.selector.slots[0]) >= 0:
            self.goal_m = _find_mode(particle_filter.samples_m[0, slot], self.goal_m, self.config.mode_radius_m)
            if not self.scan_map:
                log_ratios = self._score_detections(recent_embeddings, self.reference)
                self._voice_gate.update(
                    self.robot, detections["bearing_rad"], log_ratios, particle_filter.samples_m[0, slot]
                )

    def _score_speakers(self, sums: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return self._compare_voices(sums, reference[None])[:, 0]

    def _score_detections(self, recent_embeddings: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return self._score_speakers(recent_embeddings, reference)

    def _update_from_scan(self) -> None:
        if self.scan_map:
            self.scan_map.update_speakers(self.particle_filter, self._has_new_scan)
            self._has_new_scan = False

    def _get_anchor_weights(self) -> np.ndarray:
        return self.particle_filter.particles[0, :, WEIGHT, FREE_PARTICLE_COUNT:]

    def _create_idle_command(self) -> Command:
        return Command(state=FollowState.LOST if self._was_confirmed else FollowState.WAITING)

    def _navigate_by_scan(self, scan_map: ScanMap) -> Command:
        config, limits, robot = self.config, self.limits, self.robot
        if not scan_map.is_current(robot.time_s):
            return Command(state=FollowState.BLOCKED)
        if not self.selector.has_target[0]:
            return self._create_idle_command()
        anchor_weights = self._get_anchor_weights()[self.selector.slots[0]].tolist()
        tracks = scan_map.tracker.tracks.items()
        velocity_mps = sum(
            (anchor_weights[slot] * track.velocity_mps for slot, track in tracks if track.was_moving), 0j
        )
        rest_m = robot.position_m + cmath.rect(
            limits.compute_stopping_distance(robot.speed_mps), math.radians(robot.heading_deg)
        )
        in_range = self._compute_in_range_probability(rest_m, velocity_mps)
        may_arrive = in_range > (
            config.arrival_release_probability if self.command.arrived else config.arrival_probability
        )
        is_close = abs(self.goal_m - rest_m) < limits.stop_distance_m + config.stop_tolerance_m
        is_close &= abs(self.goal_m - robot.position_m) < limits.arrival_distance_m  # also before braking
        is_talking = self.particle_filter.speakers["silent_s"][0, self.selector.slots[0]] < CONTROL_PERIOD_S
        if abs(self.goal_m - robot.position_m) < limits.stop_distance_m + config.verification_margin_m:
            duration_s = config.verification_speech_s if is_talking else config.verification_timeout_s
            self._verification += CONTROL_PERIOD_S / duration_s
        else:
            self._verification = 0.0
        if may_arrive and (is_close or self.command.arrived) and self._verification >= 1:
            self._viewpoint_m = None
            return _ARRIVED
        discs = scan_map.compute_keep_out_discs(robot.time_s)
        goal_m = self.goal_m + config.lead_time_s * velocity_mps
        steering = self._steer_to_viewpoint(scan_map, discs) or steer_to_goal(
            scan_map.grid, discs, robot, goal_m, limits.stop_distance_m, limits
        )
        if steering:
            return self._create_safe_command(*steering, discs)
        if may_arrive:
            return _ARRIVED if self._verification >= 1 else Command(state=FollowState.APPROACHING)
        self._stuck_s += CONTROL_PERIOD_S
        if is_talking and self._stuck_s > config.search_delay_s and max(anchor_weights) < config.arrival_probability:
            self._search_side, self._search_end_s = -self._search_side, robot.time_s + config.search_timeout_s
            self._viewpoint_m = robot.position_m + cmath.rect(
                config.search_distance_m, cmath.phase(self._search_side * (self.goal_m - robot.position_m))
            )
        is_at_goal = abs(self.goal_m - robot.position_m) < limits.arrival_distance_m
        return Command(state=FollowState.LOST if is_at_goal else FollowState.BLOCKED)

    def _steer_to_viewpoint(self, scan_map: ScanMap, discs: KeepOutDiscs) -> tuple[float, float] | None:
        """Move across the line of sight to a target whose range is in doubt, which triangulates the bearings."""
        if self._viewpoint_m is None:
            return None
        steering = steer_to_goal(scan_map.grid, discs, self.robot, self._viewpoint_m, self.limits.radius_m, self.limits)
        if steering is None or self.robot.time_s > self._search_end_s:
            self._viewpoint_m = None
        return steering

    def _compute_in_range_probability(self, rest_m: complex, velocity_mps: complex) -> float:
        """Return the probability that the target will be within the arrival distance if the robot brakes now."""
        config, limits = self.config, self.limits
        braking_s = limits.reaction_time_s + abs(self.robot.speed_mps) / limits.acceleration_mps2
        unanchored = 1 - self._get_anchor_weights().sum(axis=1, keepdims=True)
        radii_m = limits.arrival_distance_m - config.arrival_margin_m - config.unanchored_margin_m * unanchored
        distances_m = np.abs(self.particle_filter.samples_m[0] + velocity_mps * braking_s - rest_m)
        return float(self.selector.probabilities[0] @ (distances_m < radii_m).mean(axis=1))

    def _navigate_by_bearings(self) -> Command:
        config, robot, controller = self.config, self.robot, self._controller
        velocity = np.array([[robot.speed_mps, robot.yaw_rate_dps]])
        pose = np.array([robot.position_m]), np.array([robot.heading_deg])
        features = controller.compute_features(self.particle_filter, self.selector, *pose, velocity)
        outputs = self.policy(features) if self.policy else ()
        actions = controller.compute_actions(*outputs, may_arrive=self._voice_gate.allows_arrival)
        speed, yaw_rate, arrived = actions[0].tolist()
        if arrived:
            return _ARRIVED
        if not controller.states["is_tracking"][0]:
            return self._create_idle_command()
        speakers = self._compute_speaker_discs()
        speed_mps = min(speed * ACTION_SPEED_MPS, self._compute_audio_only_max_speed())
        error_deg = yaw_rate * ACTION_YAW_RATE_DPS * controller.config.turn_time_s
        if speed_mps > config.blocked_speed_mps:
            angles_rad = np.radians(robot.heading_deg + error_deg + _AVOIDANCE_OFFSETS_DEG)
            risks = speakers.compute_collision_probabilities(robot.position_m, angles_rad, config.avoidance_distance_m)
            costs_deg = np.abs(_AVOIDANCE_OFFSETS_DEG) + config.avoidance_cost_deg * risks
            error_deg += float(_AVOIDANCE_OFFSETS_DEG[costs_deg.argmin()])
        return self._create_safe_command(speed_mps, error_deg / controller.config.turn_time_s, speakers)

    def _compute_audio_only_max_speed(self) -> float:
        safety = self.config.safety
        source_count = self.selector.compute_existence_probabilities(self.particle_filter.speakers["score"][0]).sum()
        fraction = safety.audio_only_speed_fraction / max(float(source_count) / safety.crowd_source_count, 1)
        max_speed_mps = max(fraction, safety.min_crowd_speed_fraction) * self.limits.max_speed_mps
        return min(max_speed_mps, self._voice_gate.compute_max_speed(self.limits))

    def _compute_speaker_discs(self) -> UncertainDiscs:
        safety, limits, samples_m = self.config.safety, self.limits, self.particle_filter.samples_m[0]
        existence = self.selector.compute_existence_probabilities(self.particle_filter.speakers["score"][0])
        radius_m = limits.person_distance_m + safety.speaker_margin_m
        reach_m = max(limits.compute_stopping_distance(limits.max_speed_mps), self.config.avoidance_distance_m)
        slots, indices = np.nonzero(
            (np.abs(samples_m - self.robot.position_m) < radius_m + reach_m) & (existence[:, None] > 0)
        )
        discs = KeepOutDiscs(samples_m[slots, indices].astype(complex), np.full(len(slots), radius_m))
        return UncertainDiscs(discs, existence[slots] / SAMPLE_COUNT, safety.max_collision_probability)

    def _create_safe_command(
        self, speed_mps: float, yaw_rate_dps: float, keep_out: KeepOutDiscs | UncertainDiscs
    ) -> Command:
        """Every command that moves the robot is created here."""
        velocity = limit_velocity(speed_mps, yaw_rate_dps, self.command, self.robot, keep_out, self.limits)
        is_held = velocity[0] < self.config.blocked_speed_mps < speed_mps
        self._stuck_s = self._stuck_s + CONTROL_PERIOD_S if is_held else 0.0
        is_blocked = self._stuck_s > self.config.blocked_timeout_s
        return Command(*velocity, state=FollowState.BLOCKED if is_blocked else FollowState.APPROACHING)


def _find_mode(samples_m: np.ndarray, previous_m: complex, radius_m: float) -> complex:
    """Return the mean of the densest cluster. One near `previous_m` counts twice, so that the goal does not flicker."""
    is_neighbour = np.abs(samples_m - samples_m[:, None]) < radius_m
    support = is_neighbour.sum(axis=1) * (1 + (np.abs(samples_m - previous_m) < radius_m))
    return complex(samples_m[is_neighbour[support.argmax()]].mean())
