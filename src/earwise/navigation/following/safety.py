"""The safety layer: it limits any command to a speed from which the robot can stop outside every keep-out disc."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np

from earwise.navigation.following.command import Command
from earwise.navigation.following.robot_model import CONTROL_PERIOD_S, RobotLimits, RobotState

_TURN_FRACTIONS = np.array([0, 0.5, 1])


@dataclass(frozen=True)
class SafetyConfig:
    obstacle_margin_m: float = 0.065  # for range noise and for corners between beams
    person_margin_m: float = 0.08  # for the error of a person's estimated centre
    person_probability: float = 0.25  # a scan track above this is treated as a person
    person_horizon_s: float = 0.6  # a walking person also occupies the position predicted this far ahead
    scan_timeout_s: float = 0.6
    # Without a scanner
    audio_only_speed_fraction: float = 0.8  # of the robot's maximum speed
    # Ranges are less reliable among many sources, so above this count the speed falls in inverse proportion.
    crowd_source_count: float = 3.0
    min_crowd_speed_fraction: float = 0.45
    speaker_margin_m: float = 0.1
    max_collision_probability: float = 0.15  # of a speaker within the margin, before the robot can stop


class KeepOutDiscs(NamedTuple):
    """Regions of the odometry frame that the centre of the robot must not enter."""

    centres_m: np.ndarray  # (n,) complex
    radii_m: np.ndarray  # (n,)

    def compute_entry_distances(self, origin_m: complex, angles_rad: np.ndarray, margin_m: float = 0.0) -> np.ndarray:
        """Return (angles, n) straight distances until the robot enters each disc, or goes deeper into it."""
        return _compute_entry_distances(self.centres_m - origin_m, self.radii_m + margin_m, np.exp(1j * angles_rad))

    def compute_free_distances(self, origin_m: complex, angles_rad: np.ndarray, margin_m: float = 0.0) -> np.ndarray:
        return self.compute_entry_distances(origin_m, angles_rad, margin_m).min(axis=1, initial=np.inf)


class UncertainDiscs(NamedTuple):
    """Keep-out discs around samples of the speakers' positions, each of which holds a person with some probability."""

    discs: KeepOutDiscs
    probabilities: np.ndarray  # (n,)
    max_probability: float

    def compute_collision_probabilities(
        self, origin_m: complex, angles_rad: np.ndarray, distance_m: float
    ) -> np.ndarray:
        return (self.discs.compute_entry_distances(origin_m, angles_rad) < distance_m) @ self.probabilities

    def compute_free_distances(self, origin_m: complex, angles_rad: np.ndarray) -> np.ndarray:
        """Return the distance at each angle at which the collision probability exceeds `max_probability`."""
        distances_m = self.discs.compute_entry_distances(origin_m, angles_rad)
        order = distances_m.argsort(axis=1)
        is_excessive = self.probabilities[order].cumsum(axis=1) > self.max_probability
        return np.take_along_axis(distances_m, order, axis=1).min(axis=1, where=is_excessive, initial=np.inf)


def limit_velocity(
    speed_mps: float,
    yaw_rate_dps: float,
    previous: Command,
    robot: RobotState,
    keep_out: KeepOutDiscs | UncertainDiscs,
    limits: RobotLimits,
) -> tuple[float, float]:
    """Return the requested velocity within `limits`, reduced so that the robot can stop outside `keep_out`.

    The invariant is that the robot can execute the command for one control period and then brake in a straight line.
    """
    if not (math.isfinite(speed_mps) and math.isfinite(yaw_rate_dps)):
        return 0.0, 0.0
    max_change_mps = limits.acceleration_mps2 * CONTROL_PERIOD_S
    speed_mps = max(min(speed_mps, limits.max_speed_mps, previous.speed_mps + max_change_mps), 0.0)
    yaw_rate_dps = min(max(yaw_rate_dps, -limits.max_turn_dps), limits.max_turn_dps)
    lowest_reachable_mps = max(previous.speed_mps, robot.speed_mps - max_change_mps) - max_change_mps
    delayed_deg = robot.heading_deg + previous.turn_dps * limits.latency_s
    # A turn is refused if the robot cannot slow down enough for the new direction.
    for turn_dps in (yaw_rate_dps, yaw_rate_dps / 2, 0.0):
        headings_deg = np.append(delayed_deg + turn_dps * CONTROL_PERIOD_S * _TURN_FRACTIONS, robot.heading_deg)
        free_m = keep_out.compute_free_distances(robot.position_m, np.radians(headings_deg)).min()
        if (safe_mps := limits.compute_safe_speed(free_m)) >= lowest_reachable_mps:
            break
    return min(speed_mps, safe_mps), turn_dps


@numba.njit(cache=True)
def _compute_entry_distances(centres_m: np.ndarray, radii_m: np.ndarray, directions: np.ndarray) -> np.ndarray:
    distances_m = np.empty((len(directions), len(centres_m)))
    for index, direction in enumerate(directions):
        for disc, centre_m in enumerate(centres_m):
            local_m, distance_m = centre_m * direction.conjugate(), np.inf
            if local_m.real > 0 and abs(local_m.imag) < radii_m[disc]:
                distance_m = max(local_m.real - math.sqrt(radii_m[disc] ** 2 - local_m.imag**2), 0.0)
            distances_m[index, disc] = distance_m
    return distances_m
