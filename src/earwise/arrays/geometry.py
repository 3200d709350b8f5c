"""Microphone array geometry and its directional ambiguities."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from earwise.dsp.angles import compute_direction_vectors

# A smaller extent gives delays that are too short to measure.
MIN_EXTENT_M = 0.002
_POSITION_TOLERANCE_M = 0.001


@dataclass(frozen=True, eq=False)
class MicArray:
    """A microphone array in the robot's frame: x forward, y left, z up."""

    positions_m: np.ndarray  # (mics, 3)
    facing_deg: float = 0.0  # the half-plane in which a linear array reports sources
    name: str = ""
    # The device's stream format, if known.
    channels: tuple[int, ...] | None = None  # each microphone's channel in the full stream, ascending
    stream_channels: int | None = None  # channels in the full stream
    playback_channels: tuple[int, ...] = ()  # loopback channels of the device's playback
    rate_hz: int | None = None
    pcm: str | None = None  # the sample format, such as "s16le"
    silence_advice: str = ""  # appended to the error for digital silence
    resolves_front_back: bool = False  # an adapted model distinguishes the two sides of this linear array

    def __post_init__(self) -> None:
        object.__setattr__(self, "positions_m", np.asarray(self.positions_m, dtype=float))

    @cached_property
    def mic_count(self) -> int:
        return len(self.positions_m)

    @cached_property
    def centered_positions_m(self) -> np.ndarray:
        """(mics, 3) positions relative to the centroid, which is the origin of all directions."""
        return self.positions_m - self.positions_m.mean(axis=0)

    @cached_property
    def spacings_m(self) -> np.ndarray:
        """(mics, mics) distances between the microphones."""
        return np.linalg.norm(self.positions_m[:, None] - self.positions_m, axis=-1)

    @cached_property
    def aperture_m(self) -> float:
        return float(self.spacings_m.max())

    @cached_property
    def shape(self) -> Literal["line", "plane", "solid"]:
        axes = np.linalg.svd(self.centered_positions_m)[2]
        extents_m = np.ptp(self.centered_positions_m @ axes.T, axis=0)
        return "line" if extents_m[1] < MIN_EXTENT_M else "plane" if extents_m[2] < MIN_EXTENT_M else "solid"

    @cached_property
    def is_horizontal(self) -> bool:
        """Whether the microphones are at one height, which makes the sign of the elevation ambiguous."""
        return bool(np.ptp(self.positions_m[:, 2]) < 0.05 * self.aperture_m)

    @cached_property
    def mirror_axis_deg(self) -> float | None:
        """The azimuth of the line that the horizontal projections of the microphones form, or None if they form none.

        A source and its mirror image across that line have equal delays.
        """
        horizontal_m = self.centered_positions_m[:, :2]
        along, across = np.linalg.svd(horizontal_m)[2]
        if np.ptp(horizontal_m @ across) >= MIN_EXTENT_M:
            return None
        return float(np.degrees(np.arctan2(along[1], along[0])) % 180)

    @property
    def is_ambiguous(self) -> bool:
        """Whether a source is indistinguishable from its mirror image."""
        return self.mirror_axis_deg is not None and not self.resolves_front_back

    def fold_azimuth_deg(self, azimuth_deg: np.ndarray | float) -> np.ndarray:
        """Reflect the azimuths behind an ambiguous linear array to its facing side."""
        azimuth_deg = np.asarray(azimuth_deg, dtype=float)
        if (axis_deg := self.mirror_axis_deg) is None or self.resolves_front_back:
            return azimuth_deg % 360
        facing_side = 1 if np.sin(np.radians(self.facing_deg - axis_deg)) > -1e-9 else -1
        is_behind = facing_side * np.sin(np.radians(azimuth_deg - axis_deg)) < 0
        return np.where(is_behind, 2 * axis_deg - azimuth_deg, azimuth_deg) % 360

    def apply_mounting(self, yaw_deg: float = 0.0, pitch_deg: float = 0.0, roll_deg: float = 0.0) -> "MicArray":
        """Apply roll about x, pitch about y (positive is nose down), then yaw about z, as in ROS."""
        rotation = np.eye(3)
        for angle_deg, (first, second) in ((roll_deg, (1, 2)), (pitch_deg, (2, 0)), (yaw_deg, (0, 1))):
            cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
            axis_rotation = np.eye(3)
            axis_rotation[np.ix_([first, second], [first, second])] = [[cos, -sin], [sin, cos]]
            rotation = axis_rotation @ rotation
        facing = rotation @ compute_direction_vectors(self.facing_deg, 0.0)
        facing_deg = round(float(np.degrees(np.arctan2(facing[1], facing[0]))), 6) % 360
        return replace(self, positions_m=(self.positions_m @ rotation.T).round(12), facing_deg=facing_deg)

    def select_mics(self, mask: np.ndarray) -> "MicArray":
        """Return the geometry of the microphones in the (mics,) boolean `mask`."""
        return MicArray(self.positions_m[mask], self.facing_deg, self.name)

    def matches_positions(self, centered_m: np.ndarray) -> bool:
        """Return whether `centered_m` equals the centred positions, in order, within 1 mm."""
        return centered_m.shape == self.centered_positions_m.shape and bool(
            np.abs(centered_m - self.centered_positions_m).max() < _POSITION_TOLERANCE_M
        )

    def describe_mic(self, mic: int) -> str:
        """Return the name of microphone `mic` for use in messages."""
        if self.channels is None or self.channels[mic] == mic:
            return f"channel {mic}"
        return f"microphone {mic} (channel {self.channels[mic]} of the full stream)"
