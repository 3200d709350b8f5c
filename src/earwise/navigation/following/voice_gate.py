"""Limits on driving without a scanner, by how recently the target's own voice came from their direction.

While the target pauses, a talker behind them can take over their track, which moves its range beyond them.
"""

import math
from dataclasses import dataclass

import numpy as np

from earwise.navigation.following.robot_model import CONTROL_PERIOD_S, RobotLimits, RobotState


@dataclass(frozen=True)
class VoiceGateConfig:
    min_log_ratio: float = 2.0  # of a detection's recent frames against the target's voice
    max_bearing_error_deg: float = 20.0
    range_quantile: float = 0.1
    advance_fraction: float = 0.25  # of that quantile of the range, which the robot may drive after each match
    min_speed_mps: float = 0.06  # beyond that distance, so that a poorly enrolled target is still reached
    arrival_timeout_s: float = 0.7  # arrival needs a match within this time,
    max_arrival_delay_s: float = 5.0  # or none for this long


class VoiceGate:
    def __init__(self, config: VoiceGateConfig = VoiceGateConfig()) -> None:
        self._config, self._remaining_m, self._unmatched_s = config, 0.0, math.inf

    @property
    def allows_arrival(self) -> bool:
        return not self._config.arrival_timeout_s < self._unmatched_s < self._config.max_arrival_delay_s

    def update(
        self, robot: RobotState, bearings_rad: np.ndarray, log_ratios: np.ndarray, samples_m: np.ndarray
    ) -> None:
        """Call in each control period with its detections, and the samples of the target's position."""
        config, offsets_m = self._config, samples_m - robot.position_m
        self._remaining_m -= abs(robot.speed_mps) * CONTROL_PERIOD_S
        self._unmatched_s += CONTROL_PERIOD_S
        errors_deg = np.abs(np.angle(offsets_m * np.exp(-1j * bearings_rad)[:, None], deg=True))
        if (log_ratios[np.median(errors_deg, axis=1) < config.max_bearing_error_deg] > config.min_log_ratio).any():
            range_m = np.sort(np.abs(offsets_m))[int(config.range_quantile * len(offsets_m))]
            self._remaining_m, self._unmatched_s = config.advance_fraction * float(range_m), 0.0

    def compute_max_speed(self, limits: RobotLimits) -> float:
        return max(limits.compute_safe_speed(self._remaining_m), self._config.min_speed_mps)
