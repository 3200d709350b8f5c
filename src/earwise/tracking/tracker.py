"""Multi-target tracking in azimuth: a Kalman filter per track, and optimal assignment of peaks to tracks."""

import math
from dataclasses import dataclass

from scipy.optimize import linear_sum_assignment

from earwise.dsp.angles import compute_azimuth_delta_deg
from earwise.dsp.stft import FRAME_PERIOD_S
from earwise.results import Peak
from earwise.tracking.config import TrackerConfig
from earwise.tracking.motion_model import AzimuthFilter

_UNASSIGNED_COST = 10.0  # above the cost of any pair within the gate


def _compute_distance_deg(first_deg: float, second_deg: float) -> float:
    return abs(compute_azimuth_delta_deg(first_deg, second_deg))


@dataclass(slots=True, eq=False)
class Track:
    id: int
    motion: AzimuthFilter
    last_azimuth_deg: float
    last_detection_s: float
    hit_count: int = 1
    concurrent_ids: frozenset[int] = frozenset()  # of the tracks that were active at its last detection


class Tracker:
    """Assigns each source an id that persists through its pauses, its motion, and crossings with other sources."""

    def __init__(self, threshold: float, config: TrackerConfig | None = None) -> None:
        """A peak needs a confidence of `threshold` to start or resume a track."""
        self._threshold, self.config = threshold, config or TrackerConfig()
        self._tracks: list[Track] = []
        self._last_id = 0

    def update(self, peaks: list[Peak], time_s: float) -> list[tuple[int, Peak]]:
        """Return (track id, peak) for each source of one frame, in the order of `peaks`.

        While two tracks cross, they share one peak, and both are returned at their predicted azimuths.
        """
        if not peaks:
            return []
        config = self.config
        self._tracks = [
            track
            for track in self._tracks
            if time_s - track.last_detection_s <= min(track.hit_count * config.timeout_per_hit_s, config.max_timeout_s)
        ]
        assigned = self._assign_peaks(peaks, time_s)
        unassigned = [track for track in self._tracks if track not in assigned.values()]
        sources = []
        for index, peak in enumerate(peaks):
            if track := assigned.get(index):
                sources += self._update_track(track, peak, unassigned, time_s)
            elif peak.confidence >= self._threshold:
                self._last_id += 1
                motion = AzimuthFilter(peak.azimuth_deg, time_s, config)
                self._tracks.append(Track(self._last_id, motion, peak.azimuth_deg, time_s))
                sources.append((self._last_id, peak))
        return sources

    def _assign_peaks(self, peaks: list[Peak], time_s: float) -> dict[int, Track]:
        """Return the track of each peak that has one, by the peak's index.

        Peaks below the threshold come second. Otherwise one could displace a source from its track to an inactive one.
        """
        assigned: dict[int, Track] = {}
        for is_strong in (True, False):
            indices = [index for index, peak in enumerate(peaks) if (peak.confidence >= self._threshold) == is_strong]
            if indices and (tracks := [track for track in self._tracks if track not in assigned.values()]):
                costs = [[self._compute_cost(track, peaks[index], time_s) for track in tracks] for index in indices]
                for row, column in zip(*linear_sum_assignment(costs), strict=True):
                    if costs[row][column] < _UNASSIGNED_COST:
                        assigned[indices[row]] = tracks[column]
        return assigned

    def _compute_cost(self, track: Track, peak: Peak, time_s: float) -> float:
        config, elapsed_s = self.config, time_s - track.last_detection_s
        is_active = elapsed_s < 1.5 * FRAME_PERIOD_S
        gate_deg = min(config.initial_gate_deg + config.gate_growth_dps * elapsed_s, config.max_gate_deg)
        moving_deg = _compute_distance_deg(track.motion.predict_azimuth_deg(time_s), peak.azimuth_deg)
        stopped_deg = _compute_distance_deg(track.last_azimuth_deg, peak.azimuth_deg)
        if min(moving_deg, stopped_deg) > gate_deg or (not is_active and peak.confidence < self._threshold):
            return _UNASSIGNED_COST
        stop_cost = config.stop_cost if track.motion.is_moving and elapsed_s < config.max_coast_s else 0.0
        cost = min(moving_deg / config.max_gate_deg, stopped_deg / config.max_gate_deg + stop_cost)
        # A spurious track of a few frames must not take the peak of an established one.
        return cost + config.inactive_cost * (not is_active) + config.tentative_cost / math.sqrt(track.hit_count)

    def _update_track(self, track: Track, peak: Peak, unassigned: list[Track], time_s: float) -> list[tuple[int, Peak]]:
        occluded = next((other for other in unassigned if self._is_occluded(other, track, peak, time_s)), None)
        track.motion.update(peak.azimuth_deg, time_s, is_merged=occluded is not None)
        track.last_azimuth_deg, track.last_detection_s = peak.azimuth_deg, time_s
        track.hit_count += 1
        active_since_s = time_s - self.config.max_concurrent_pause_s
        track.concurrent_ids = frozenset(other.id for other in self._tracks if other.last_detection_s >= active_since_s)
        if occluded is None or time_s - occluded.last_detection_s > self.config.max_occlusion_s:
            return [(track.id, peak)]
        if track.id not in occluded.concurrent_ids:  # it fell silent on its own, so this peak did not mask it
            return [(track.id, peak)]
        azimuths_deg = [one.motion.predict_azimuth_deg(time_s) for one in (track, occluded)]
        if max(_compute_distance_deg(one, peak.azimuth_deg) for one in azimuths_deg) > self.config.merge_distance_deg:
            return [(track.id, peak)]
        unassigned.remove(occluded)
        return [
            (track.id, peak._replace(azimuth_deg=azimuths_deg[0])),
            (occluded.id, peak._replace(azimuth_deg=azimuths_deg[1])),
        ]

    def _is_occluded(self, other: Track, track: Track, peak: Peak, time_s: float) -> bool:
        """Return whether `other` is crossing `track`, so that `peak` may come from either or both."""
        config = self.config
        velocity_dps = abs(other.motion.velocity_dps - track.motion.velocity_dps)
        std_dps = math.sqrt(other.motion.velocity_variance + track.motion.velocity_variance)
        return (
            velocity_dps > max(config.min_crossing_velocity_dps, config.min_crossing_z_score * std_dps)
            and time_s - other.last_detection_s < config.max_coast_s
            and _compute_distance_deg(other.motion.predict_azimuth_deg(time_s), peak.azimuth_deg)
            < config.merge_distance_deg
        )
