"""Scene rendering in randomly sampled shoebox rooms."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from earwise.acoustics.arrivals import BANDS_HZ, render_arrivals
from earwise.acoustics.device_model import DeviceModel
from earwise.acoustics.room import Listener, Room
from earwise.acoustics.trajectory_renderer import WAYPOINT_SAMPLES, count_waypoints, render_trajectory
from earwise.arrays.geometry import MicArray
from earwise.dsp.activity import ACTIVITY_FRAME_SAMPLES
from earwise.dsp.angles import compute_angular_distance_deg, compute_direction_vectors
from earwise.dsp.convolution import convolve
from earwise.dsp.stft import SAMPLE_RATE_HZ
from earwise.errors import InputError

_WALL_CLEARANCE_M = 0.25
_MAX_PLACEMENT_ATTEMPTS = 200


@dataclass(frozen=True, eq=False)
class RenderedSource:
    """One source's signal at the microphones, and its direction."""

    image: np.ndarray  # (mics, samples)
    azimuth_deg: np.ndarray  # (activity frames,)
    elevation_deg: np.ndarray  # (activity frames,), NaN when unknown


class SceneRenderer(Protocol):
    def render_sources(
        self, rng: np.random.Generator, device: DeviceModel, sounds: list[np.ndarray]
    ) -> list[RenderedSource]:
        """Render each (samples,) dry signal at a different position in one room."""


@dataclass(frozen=True)
class RandomRooms:
    """Each tuple is the range from which a value is sampled."""

    array: MicArray
    rt60_s: tuple[float, float] = (0.15, 0.8)
    distance_m: tuple[float, float] = (0.7, 3.5)
    elevation_deg: tuple[float, float] = (-10.0, 45.0)
    separation_deg: float = 20.0  # the minimum between the initial azimuths of two sources
    moving_probability: float = 0.2  # that the sources or the listener move in a scene
    fast_turn_probability: float = 0.0  # that a moving listener makes one turn at 40 to 120 degrees per second
    strong_reflection_probability: float = 0.0  # for each stationary source

    def render_sources(
        self, rng: np.random.Generator, device: DeviceModel, sounds: list[np.ndarray]
    ) -> list[RenderedSource]:
        if not sounds:
            return []
        sample_count = len(sounds[0])
        times_s = np.arange(count_waypoints(sample_count)) * WAYPOINT_SAMPLES / SAMPLE_RATE_HZ
        room, listener, starts_m = self._sample_layout(rng, device, len(sounds))
        has_motion = rng.random() < self.moving_probability
        listener_moves = has_motion and rng.random() < 0.25
        listeners = [listener] * len(times_s)
        if listener_moves:
            listeners = _sample_listener_trajectory(rng, room, listener, times_s, self.fast_turn_probability)
        sources = []
        for index, (dry, start_m) in enumerate(zip(sounds, starts_m, strict=True)):
            source_moves = has_motion and not listener_moves and (index == 0 or rng.random() < 0.3)
            path_m = (
                _sample_source_trajectory(rng, room, listener, start_m, times_s)
                if source_moves
                else np.tile(start_m, (len(times_s), 1))
            )
            # Mouths and loudspeakers are directional at high frequencies, and may face the array or not.
            direct_gains = np.exp(rng.choice([0, rng.uniform(-0.6, 1)]) * np.array([0.3, 0.8, 1]))
            if source_moves or listener_moves:
                image = render_trajectory(dry, room, path_m, listeners, rng, direct_gains)
            else:
                response = room.response(start_m, listener, rng, direct_gains)
                if self.strong_reflection_probability and rng.random() < self.strong_reflection_probability:
                    response += _sample_strong_reflection(rng, listener, start_m, response.shape[1])
                image = convolve(dry, response)
            relative_m = np.array(
                [pose.transform_to_array_frame(position_m) for pose, position_m in zip(listeners, path_m, strict=True)]
            )
            sources.append(RenderedSource(image, *_interpolate_directions_deg(relative_m, times_s, sample_count)))
        return sources

    def _sample_layout(
        self, rng: np.random.Generator, device: DeviceModel, source_count: int
    ) -> tuple[Room, Listener, np.ndarray]:
        for _ in range(_MAX_PLACEMENT_ATTEMPTS):
            size_m = rng.uniform([3.2, 3.2, 2.4], [10, 9, 4.2])
            tilt = rng.choice([0, rng.random()])  # furnished rooms have a longer RT60 at low frequencies
            rt60_s = rng.uniform(*self.rt60_s) * np.array([1 + 0.3 * tilt, 1, 1 - 0.4 * tilt])
            room = Room.with_rt60(size_m, rt60_s, np.exp(rng.normal(0, 0.8 * rng.random(), 6)))
            clearance_m = rng.uniform(0.4, 1.5)
            position_m = rng.uniform(
                [clearance_m, clearance_m, 0.35], [size_m[0] - clearance_m, size_m[1] - clearance_m, 1.6]
            )
            listener = Listener(device.microphones, position_m, rng.uniform(0, 360), device.reflectors)
            starts_m = self._sample_source_positions(rng, room, listener, source_count)
            if len(starts_m) == source_count:
                return room, listener, starts_m
        raise InputError(
            f"cannot position {source_count} sources {self.separation_deg:g} degrees apart at these distances "
            "and elevations; request fewer sources, or a wider range of elevations"
        )

    def _sample_source_positions(
        self, rng: np.random.Generator, room: Room, listener: Listener, source_count: int
    ) -> np.ndarray:
        """Return up to `source_count` positions, (n, 3), in the room and with a direct path to the listener."""
        positions_m: list[np.ndarray] = []
        occupied_deg: list[float] = []
        for _ in range(source_count):
            # Candidates share one elevation, so that a low ceiling shortens distances and does not bias elevations.
            azimuths_deg, elevation_deg = rng.uniform(0, 360, 32), rng.uniform(*self.elevation_deg)
            distances_m = np.exp(rng.uniform(np.log(self.distance_m[0]), np.log(self.distance_m[1]), (32, 1)))
            candidates_m = listener.position_m + distances_m * compute_direction_vectors(
                azimuths_deg + listener.heading_deg, elevation_deg
            )
            is_valid = ((candidates_m > _WALL_CLEARANCE_M) & (candidates_m < room.size_m - _WALL_CLEARANCE_M)).all(
                axis=1
            )
            for reflector in listener.reflectors:
                if reflector.normal[2] < 1:  # a source may be lower than a table's edge, but not behind a screen
                    is_valid &= (
                        listener.transform_to_array_frame(candidates_m) @ reflector.normal + reflector.distance_m > 0
                    )
            folded_deg = self.array.fold_azimuth_deg(azimuths_deg)
            for other_deg in occupied_deg:
                is_valid &= compute_angular_distance_deg(folded_deg, other_deg) >= self.separation_deg
            if not is_valid.any():
                break
            positions_m.append(candidates_m[is_valid.argmax()])
            occupied_deg.append(folded_deg[is_valid.argmax()])
        return np.array(positions_m)


def _sample_strong_reflection(
    rng: np.random.Generator, listener: Listener, source_m: np.ndarray, tap_count: int
) -> np.ndarray:
    """Return the (mics, taps) response of one reflection 1 to 9 dB below the direct path, often from behind the array.

    Shoebox walls rarely give one, but windows, screens and corners do, especially for a source that faces them.
    """
    direct_m = listener.transform_to_array_frame(source_m)
    distance_m, azimuth_deg = np.linalg.norm(direct_m), np.degrees(np.arctan2(direct_m[1], direct_m[0]))
    azimuth_deg += rng.normal(180, 8) if rng.random() < 0.6 else rng.uniform(0, 360)
    path_m = distance_m + rng.uniform(1, 10)
    origin_m = path_m * compute_direction_vectors(azimuth_deg, np.degrees(np.arcsin(direct_m[2] / path_m)))
    gains = path_m / distance_m * 10 ** ((rng.uniform(-9, -1) + rng.normal(0, 1.5, len(BANDS_HZ))) / 20)
    return render_arrivals(listener.microphones, origin_m[None], gains[None], tap_count)


def _clip_to_room(room: Room, points_m: np.ndarray) -> np.ndarray:
    return np.clip(points_m, _WALL_CLEARANCE_M, room.size_m - _WALL_CLEARANCE_M)


def _sample_source_trajectory(
    rng: np.random.Generator, room: Room, listener: Listener, start_m: np.ndarray, times_s: np.ndarray
) -> np.ndarray:
    """Return a (waypoints, 3) path around the listener, at up to 30 degrees per second and with radial drift."""
    offset_m = start_m - listener.position_m
    angles_rad = np.radians(rng.choice([-1, 1]) * rng.uniform(4, 30) * times_s)
    horizontal_m = complex(*offset_m[:2]) * np.exp(1j * angles_rad + rng.uniform(-0.3, 0.3) * times_s / times_s[-1])
    offsets_m = np.stack([horizontal_m.real, horizontal_m.imag, np.full(len(times_s), offset_m[2])], axis=1)
    return _clip_to_room(room, listener.position_m + offsets_m)


def _sample_listener_trajectory(
    rng: np.random.Generator, room: Room, listener: Listener, times_s: np.ndarray, fast_turn_probability: float
) -> list[Listener]:
    """Return the listener's pose at each waypoint, as it turns and advances by up to 0.5 m."""
    headings_deg = listener.heading_deg + rng.uniform(-35, 35) * times_s
    if fast_turn_probability and rng.random() < fast_turn_probability:
        elapsed_s = np.clip(times_s - rng.uniform(0, 0.7) * times_s[-1], 0, rng.uniform(0.4, 1.5))
        headings_deg = listener.heading_deg + rng.choice([-1, 1]) * rng.uniform(40, 120) * elapsed_s
    displacements_m = compute_direction_vectors(headings_deg, 0) * rng.uniform(0, 0.5) / len(times_s)
    positions_m = _clip_to_room(room, listener.position_m + np.cumsum(displacements_m, axis=0))
    return [
        Listener(listener.microphones, position_m, heading_deg, listener.reflectors)
        for position_m, heading_deg in zip(positions_m, headings_deg, strict=True)
    ]


def _interpolate_directions_deg(
    relative_m: np.ndarray, times_s: np.ndarray, sample_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return azimuth and elevation per activity frame, from (waypoints, 3) positions in the listener's frame."""
    frame_times_s = (np.arange(sample_count // ACTIVITY_FRAME_SAMPLES) + 0.5) * ACTIVITY_FRAME_SAMPLES / SAMPLE_RATE_HZ
    x, y, z = (np.interp(frame_times_s, times_s, axis_m) for axis_m in relative_m.T)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))
