"""Angle arithmetic in degrees. Azimuth is counter-clockwise from +x, and elevation is above the horizon."""

import numpy as np


def wrap_angle_deg[Angle: (float, np.ndarray)](angle_deg: Angle) -> Angle:
    """Return the equivalent angle in [-180, 180)."""
    return (angle_deg + 180) % 360 - 180


def compute_angular_distance_deg(first_deg: np.ndarray | float, second_deg: np.ndarray | float) -> np.ndarray:
    """Return the absolute circular difference, 0 to 180."""
    return np.abs(wrap_angle_deg(np.subtract(first_deg, second_deg)))


def compute_direction_vectors(azimuth_deg: np.ndarray | float, elevation_deg: np.ndarray | float) -> np.ndarray:
    """Return the (..., 3) unit vectors of the given directions."""
    azimuth, elevation = np.radians(azimuth_deg), np.radians(elevation_deg)
    horizontal = np.cos(elevation)
    forward = np.cos(azimuth) * horizontal
    vectors = np.empty((*forward.shape, 3), forward.dtype)  # avoids the call overhead of np.stack on each frame
    vectors[..., 0], vectors[..., 1], vectors[..., 2] = forward, np.sin(azimuth) * horizontal, np.sin(elevation)
    return vectors


def compute_azimuth_delta_deg(from_deg: float, to_deg: float) -> float:
    """Return the signed shortest rotation from `from_deg` to `to_deg`."""
    return wrap_angle_deg(to_deg - from_deg)
