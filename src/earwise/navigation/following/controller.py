"""Approaching the target without a laser scanner, on a curve that makes its range observable.

A heuristic controller computes a heading, a speed and the arrival decision. A learned policy reads the same features,
corrects the heading and the speed, and replaces the arrival decision.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np

from earwise.assets import ASSETS
from earwise.dsp.angles import wrap_angle_deg
from earwise.errors import InputError
from earwise.navigation.following.particle_filter import SAMPLE_COUNT, SpeakerParticleFilter
from earwise.navigation.following.policy_features import (
    ARCHITECTURE_ID,
    CANDIDATE_ANGLES_RAD,
    HULL_NORMALS,
    POLICY_FEATURE_COUNT,
    SCALAR_FEATURE_COUNT,
    CandidateConfig,
    CandidateFeature,
    Feature,
    evaluate_candidates,
)
from earwise.navigation.following.robot_model import (
    ACTION_SPEED_MPS,
    ACTION_YAW_RATE_DPS,
    CONTROL_PERIOD_S,
    compute_braking_time,
)
from earwise.navigation.following.target_selection import TargetSelector
from earwise.utils.model_file import open_model
from earwise.utils.records import Record, convert_to_record

SHIPPED_POLICY = ASSETS / "follower.onnx"
_CONTROLLER_STATE = np.dtype(
    [
        ("slot", "i8"),  # of the selected speaker, or -1
        ("target_probability", "f8"),
        ("mean_target_probability", "f8"),  # a moving average: the probability jumps when an interferer pauses
        ("selected_s", "f8"),  # since the selection changed
        ("peak_log_ratio", "f8"),  # of any recent selection
        ("range_m", "f8"),
        ("bearing_rad", "f8"),
        ("heading_error_rad", "f8"),  # of the heuristic controller
        ("side", "f8"),  # 1 if that heading passes to the left of the target, otherwise -1
        ("speed_mps", "f8"),  # of the heuristic controller
        ("is_tracking", "?"),  # the target is confirmed, and was detected recently
        ("is_in_range", "?"),
        ("arrived", "?"),
        ("elapsed_s", "f8"),
        ("stationary_s", "f8"),
    ],
    align=True,
)


@dataclass(frozen=True)
class ControllerConfig:
    target_timeout_s: float = 4.0  # without a scanner, the position of a silent target is not safe to drive to
    max_waiting_s: float = 3.0
    stationary_speed_mps: float = 0.1
    # Heading: passing beside the target changes its bearing, which gives its range.
    lateral_offset_m: float = 0.6
    uncertain_range_ratio: float = 0.35  # the whole offset is used at this ratio of the range's spread to its median
    risk_cost: float = 2.0
    obstacle_cost: float = 0.45
    turn_cost: float = 0.09
    turn_time_s: float = 0.45
    max_heading_error_deg: float = 50.0
    # Speed
    base_speed_mps: float = 0.2
    speed_per_m: float = 0.12
    max_speed_mps: float = 0.7
    min_risk_factor: float = 0.2
    silence_mps: float = 3.0  # the speed halves when this times the silence equals the minimum range
    # Arrival
    stop_distance_m: float = 1.0  # to which the other ranges and a policy's training refer
    arrival_range_m: float = 1.42
    in_range_probability: float = 0.93
    min_range_m: float = 0.9
    arrival_target_probability: float = 0.65
    departure_range_m: float = 2.4  # after arrival, the robot follows a target who walks this far away
    # Policy
    heading_correction_deg: float = 30.0
    speed_correction_mps: float = 0.25
    max_correction: float = 3.0
    classifier_range_m: float = 2.2  # the arrival classifier applies within this estimated range
    # Standing still gives no range information, so the classifier's threshold decays. That of the identity does not.
    arrival_logit: float = 2.5
    arrival_logit_decay_per_s: float = 0.15
    min_arrival_logit: float = 0.6


class FollowPolicy:
    """A model from `earwise train follower`. Its outputs are the arguments of `BearingController.compute_actions`."""

    def __init__(self, path: str | Path | None = None) -> None:
        path = path or SHIPPED_POLICY
        model = open_model(path, "follower")
        self._session, architecture_id = model.session, model.settings.get("design")
        if architecture_id != ARCHITECTURE_ID or self._session.get_inputs()[0].shape[1:] != [POLICY_FEATURE_COUNT]:
            raise InputError(f"{path} has the design {architecture_id!r}; expected {ARCHITECTURE_ID!r}, so retrain it")

    def __call__(self, features: np.ndarray) -> list[np.ndarray]:
        return self._session.run(["actor", "judge"], {"actor_input": features, "judge_input": features})


class BearingController:
    """Controls a batch of robots. In each control period, call `compute_features` and then `compute_actions`."""

    def __init__(
        self, num_envs: int, stop_distance_m: float = 1.0, config: ControllerConfig = ControllerConfig()
    ) -> None:
        self._range_offset_m = stop_distance_m - config.stop_distance_m
        self.config, self._records = config, (convert_to_record(config), convert_to_record(CandidateConfig()))
        self.states = np.zeros(num_envs, _CONTROLLER_STATE)
        self._path_hulls_m = np.zeros((num_envs, len(HULL_NORMALS)))
        self.reset(np.ones(num_envs, bool))

    def reset(self, env_mask: np.ndarray) -> None:
        self.states[env_mask] = np.zeros((), _CONTROLLER_STATE)
        self.states["slot"][env_mask], self._path_hulls_m[env_mask] = -1, -np.inf

    def compute_features(
        self,
        particle_filter: SpeakerParticleFilter,
        selector: TargetSelector,
        positions_m: np.ndarray,
        headings_deg: np.ndarray,
        velocities: np.ndarray,
    ) -> np.ndarray:
        """Run the heuristic controller, and return the (num_envs, POLICY_FEATURE_COUNT) input of a policy."""
        features = np.zeros((len(self.states), POLICY_FEATURE_COUNT), np.float32)
        speakers, samples_m = particle_filter.speakers, particle_filter.samples_m
        # For a policy, the episode starts when the target is confirmed: waiting for that is no sign of arrival.
        is_waiting, elapsed_s = ~selector.has_target, self.states["elapsed_s"]
        self.states["stationary_s"][is_waiting] = 0
        elapsed_s[is_waiting] = np.minimum(elapsed_s[is_waiting], self.config.max_waiting_s)
        np.maximum(self._path_hulls_m, (positions_m[:, None] * HULL_NORMALS.conj()).real, out=self._path_hulls_m)
        env_indices = np.arange(len(features))
        offsets_m = samples_m[env_indices, selector.slots] - positions_m[:, None]
        if self._range_offset_m:  # for another stopping distance, the target is moved along the line of sight
            ranges_m = np.maximum(np.abs(offsets_m) - self._range_offset_m, self.config.min_range_m / 2)
            offsets_m, samples_m = ranges_m * np.exp(1j * np.angle(offsets_m)), samples_m.copy()
            samples_m[env_indices, selector.slots] = positions_m[:, None] + offsets_m
        _run_heuristic(
            *self._records,
            self.states,
            speakers,
            selector.compute_existence_probabilities(speakers["score"]),
            samples_m,
            np.sort(np.abs(offsets_m)),
            selector.slots,
            selector.has_target,
            selector.probabilities,
            selector.voice_log_ratios.astype(float),
            self._path_hulls_m,
            positions_m,
            np.radians(headings_deg),
            velocities,
            features,
        )
        return features

    def compute_actions(
        self,
        corrections: np.ndarray | None = None,
        arrival_logits: np.ndarray | None = None,
        *,
        may_arrive: bool = True,
    ) -> np.ndarray:
        """Return (num_envs, 3) actions, from a policy's (num_envs, 2) and (num_envs, 1) outputs if they are given."""
        config, states = self.config, self.states
        arrives = states["is_in_range"]
        if arrival_logits is not None:
            thresholds = config.arrival_logit - config.arrival_logit_decay_per_s * states["stationary_s"]
            arrives = arrival_logits[:, 0] > np.maximum(thresholds, config.min_arrival_logit)
            arrives &= states["range_m"] < config.classifier_range_m
        arrives = arrives & states["is_tracking"] & (states["target_probability"] > config.arrival_target_probability)
        states["arrived"] = (arrives & may_arrive) | (
            states["arrived"] & (states["range_m"] < config.departure_range_m)
        )
        errors_deg, speeds_mps = np.degrees(states["heading_error_rad"]), states["speed_mps"]
        if corrections is not None:
            offsets = corrections[:, 0].clip(-config.max_correction, config.max_correction)
            errors_deg = errors_deg + states["side"] * config.heading_correction_deg * offsets
            speeds_mps = speeds_mps + config.speed_correction_mps * corrections[:, 1]
        errors_deg = wrap_angle_deg(errors_deg)
        alignments = np.maximum(1 - (errors_deg / config.max_heading_error_deg) ** 2, 0)
        is_moving = states["is_tracking"] & ~states["arrived"] & ~arrives
        speeds = is_moving * alignments * (speeds_mps / ACTION_SPEED_MPS).clip(0, 1)
        yaw_rates = is_moving * (errors_deg / config.turn_time_s / ACTION_YAW_RATE_DPS).clip(-1, 1)
        return np.stack([speeds, yaw_rates, states["arrived"]], axis=1)


@numba.njit(cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _run_heuristic(
    config: Record,
    candidate_config: Record,
    states: np.ndarray,
    speakers: np.ndarray,
    existence: np.ndarray,
    samples_m: np.ndarray,
    sorted_ranges_m: np.ndarray,
    slots: np.ndarray,
    has_target: np.ndarray,
    probabilities: np.ndarray,
    log_ratios: np.ndarray,
    path_hulls_m: np.ndarray,
    positions_m: np.ndarray,
    headings_rad: np.ndarray,
    velocities: np.ndarray,
    features: np.ndarray,
) -> None:
    """The literals in this function scale the features. They are part of the policy file format."""
    for env, state in enumerate(states):
        slot, robot_m, heading, speed_mps = slots[env], positions_m[env], headings_rad[env], velocities[env, 0]
        is_stationary = abs(speed_mps) < config.stationary_speed_mps
        state.elapsed_s += CONTROL_PERIOD_S
        state.stationary_s = max(state.stationary_s + CONTROL_PERIOD_S * (1 if is_stationary else -4), 0)
        state.selected_s = state.selected_s + CONTROL_PERIOD_S if slot == state.slot else 0
        state.slot, state.is_tracking = slot, False
        state.arrived &= has_target[env]
        if slot < 0:
            continue
        target, probability, log_ratio = speakers[env, slot], probabilities[env, slot], log_ratios[env, slot]
        state.is_tracking = has_target[env] and target.silent_s < config.target_timeout_s
        state.target_probability = probability
        state.mean_target_probability += (probability - state.mean_target_probability) * CONTROL_PERIOD_S / 3
        state.peak_log_ratio = max(state.peak_log_ratio - 0.1 * CONTROL_PERIOD_S, log_ratio * probability)
        runner_up = 0.0
        for other_slot, other in enumerate(probabilities[env]):
            runner_up = max(runner_up, other * (other_slot != slot))

        rest_m = robot_m + compute_braking_time(speed_mps) * speed_mps * complex(math.cos(heading), math.sin(heading))
        mean_direction, in_range = 0j, 0.0
        for sample_m in samples_m[env, slot]:
            mean_direction += (sample_m - robot_m) * (1 / (abs(sample_m - robot_m) * SAMPLE_COUNT + 1e-9))
            in_range += (abs(sample_m - rest_m) < config.arrival_range_m) / SAMPLE_COUNT
        ranges_m = sorted_ranges_m[env]
        min_range_m, max_range_m = ranges_m[SAMPLE_COUNT // 10], ranges_m[-SAMPLE_COUNT // 10]
        state.range_m = ranges_m[SAMPLE_COUNT // 2]
        state.is_in_range = in_range > config.in_range_probability or state.range_m < config.min_range_m
        bearing = state.bearing_rad = math.atan2(mean_direction.imag, mean_direction.real) - heading

        row = features[env]
        candidates = row[SCALAR_FEATURE_COUNT:].reshape(-1, len(CANDIDATE_ANGLES_RAD))
        scene = speakers[env], existence[env], samples_m[env], path_hulls_m[env], robot_m
        line_of_sight = mean_direction * (1 / (abs(mean_direction) + 1e-9))
        interferer_side, interferer_count = evaluate_candidates(
            candidate_config, slot, *scene, line_of_sight, candidates
        )
        uncertainty = min((max_range_m - min_range_m) / (config.uncertain_range_ratio * state.range_m), 1)
        preferred = math.asin(min(config.lateral_offset_m / min_range_m, 0.9)) * uncertainty
        offset, risk = _select_heading_offset(config, bearing, preferred, candidates)
        state.heading_error_rad = bearing + offset
        state.speed_mps = (
            (has_target[env] and not state.is_in_range)
            * min(config.base_speed_mps + config.speed_per_m * min_range_m, config.max_speed_mps)
            * max(1 - risk, config.min_risk_factor)
            / (1 + (config.silence_mps * target.silent_s / min_range_m) ** 2)
        )

        # The features are mirrored when the heading passes on the right, which halves what a policy must learn.
        side = state.side = 1.0 if offset >= 0 else -1.0
        if side < 0:
            for values in candidates:
                for index in range(len(values) // 2):
                    values[index], values[-1 - index] = values[-1 - index], values[index]
        row[Feature.TARGET_PROBABILITY.value] = 2 * probability - 1
        row[Feature.MEAN_TARGET_PROBABILITY.value] = 2 * state.mean_target_probability - 1
        row[Feature.SELECTION_DURATION.value] = math.tanh(state.selected_s / 6)
        row[Feature.LOG_RATIO_DEFICIT.value] = math.tanh((state.peak_log_ratio - log_ratio) / 3)
        row[Feature.RUNNER_UP_PROBABILITY.value] = 2 * runner_up
        row[Feature.VOICE_LOG_RATIO.value] = math.tanh(log_ratio / 4)
        row[Feature.SILENCE_DURATION.value] = target.silent_s / 2
        row[Feature.TRACK_SCORE.value] = math.log1p(target.score) - 2
        row[Feature.SPEECH_PROBABILITY.value] = target.speech
        row[Feature.CONFIDENCE.value] = 5 * (target.confidence - 0.7)
        row[Feature.ELEVATION.value] = (target.elevation_deg - 10) / 10
        row[Feature.INNOVATION.value] = side * 10 * target.innovation_rad
        row[Feature.BEARING_SIN.value] = side * math.sin(bearing)
        row[Feature.BEARING_COS.value] = math.cos(bearing)
        row[Feature.MIN_RANGE.value] = math.log(min_range_m + 0.1)
        row[Feature.MEDIAN_RANGE.value] = math.log(state.range_m + 0.1)
        row[Feature.MAX_RANGE.value] = math.log(max_range_m + 0.1)
        row[Feature.BEARING_SPREAD.value] = min(math.sqrt(max(1 - abs(mean_direction), 0)) * 10, 3)
        row[Feature.IN_RANGE_PROBABILITY.value] = in_range
        row[Feature.SPEED.value] = 2 * speed_mps
        row[Feature.YAW_RATE.value] = side * velocities[env, 1] / ACTION_YAW_RATE_DPS
        row[Feature.EPISODE_START.value] = 2 * math.exp(-state.elapsed_s / 5)
        row[Feature.STATIONARY_DURATION.value] = math.tanh(state.stationary_s / 5)
        row[Feature.INTERFERER_SIDE.value] = side * interferer_side
        row[Feature.INTERFERER_COUNT.value] = interferer_count
        row[Feature.RULE_OFFSET.value] = 2 * abs(offset)
        row[Feature.RULE_SPEED.value] = 2 * state.speed_mps


@numba.njit(fastmath=True, error_model="numpy")
def _select_heading_offset(
    config: Record, bearing: float, preferred: float, candidates: np.ndarray
) -> tuple[float, float]:
    """Return the cheapest angle to the line of sight and its risk. `preferred` is the best angle on either side."""
    subdivisions, count = 3, len(CANDIDATE_ANGLES_RAD)
    best_cost, best_angle, best_risk = 1e9, 0.0, 0.0
    for step in range(subdivisions * (count - 1) + 1):
        index = min(step // subdivisions, count - 2)
        fraction = step / subdivisions - index
        angle = _interpolate(CANDIDATE_ANGLES_RAD, index, fraction)
        risk = _interpolate(candidates[CandidateFeature.COLLISION_RISK.value], index, fraction)
        cost = (abs(angle) - preferred) ** 2 + config.risk_cost * risk
        cost += _interpolate(candidates[CandidateFeature.UNKNOWN_DISTANCE.value], index, fraction) ** 2
        cost += config.obstacle_cost * _interpolate(candidates[CandidateFeature.OBSTACLE_COST.value], index, fraction)
        cost += config.turn_cost * abs((bearing + angle + math.pi) % (2 * math.pi) - math.pi)
        if cost < best_cost:
            best_cost, best_angle, best_risk = cost, angle, risk
    return best_angle, best_risk


@numba.njit(inline="always")
def _interpolate(values: np.ndarray, index: int, fraction: float) -> float:
    return (1 - fraction) * values[index] + fraction * values[index + 1]
