"""The grid of azimuths and elevation rings to which an array is steered."""

import numpy as np

from earwise.arrays.geometry import MicArray
from earwise.arrays.spherical_head import fit_head
from earwise.dsp.angles import compute_direction_vectors
from earwise.dsp.steering import compute_phasors
from earwise.dsp.stft import BAND_FREQUENCIES_HZ

AZIMUTH_COUNT = 72
RING_COUNT = 6
AZIMUTHS_DEG = np.arange(AZIMUTH_COUNT) * 360 / AZIMUTH_COUNT
GRID_POINT_COUNT = RING_COUNT * AZIMUTH_COUNT
# For a planar array, elevation only scales the delays. A scale above 1 models the path around a head or casing.
_PLANAR_RING_SCALES = np.array([1.3, 0.98, 1.13, 0.84, 0.68, 0.48])
_LINEAR_RING_SCALES = np.array([1.35, 0.98, 1.17, 0.98, 0.98, 0.98])
_3D_RING_SCALES = np.array([1.22, 1, 1, 1, 1, 1])
_3D_RING_ELEVATIONS_DEG = np.array([4.0, 4.0, -15.0, 22.0, 39.0, 57.0])
HORIZON_RING = 1
HEAD_RING = 0  # if a head fits the array, this ring has its delays and provides the horizontal SRP map


def compute_path_differences_m(array: MicArray) -> tuple[np.ndarray, int]:
    """Return the (mics, rings, azimuths) path differences, and the ring index of the horizontal SRP map."""
    paths_m = (array.centered_positions_m @ _compute_grid_vectors(array).T).reshape(-1, RING_COUNT, AZIMUTH_COUNT)
    if head := None if array.is_horizontal or array.mirror_axis_deg is not None else fit_head(array):
        paths_m[:, HEAD_RING] = head.compute_path_differences_m(
            compute_direction_vectors(AZIMUTHS_DEG, _3D_RING_ELEVATIONS_DEG[HEAD_RING])
        )
    return paths_m, HEAD_RING if head else HORIZON_RING


def compute_horizontal_responses(array: MicArray) -> np.ndarray:
    """Return the nominal (mics, azimuths, bins) responses to horizontal sources. A steering table multiplies them."""
    paths_m, ring = compute_path_differences_m(array)
    return compute_phasors(paths_m[:, ring], BAND_FREQUENCIES_HZ).astype(np.complex64)


def _compute_grid_vectors(array: MicArray) -> np.ndarray:
    """Return the (rings * azimuths, 3) scaled direction vectors."""
    if not array.is_horizontal:
        return (
            _3D_RING_SCALES[:, None, None] * compute_direction_vectors(AZIMUTHS_DEG, _3D_RING_ELEVATIONS_DEG[:, None])
        ).reshape(-1, 3)
    rings = _LINEAR_RING_SCALES if array.mirror_axis_deg is not None else _PLANAR_RING_SCALES
    return (rings[:, None, None] * compute_direction_vectors(AZIMUTHS_DEG, 0)).reshape(-1, 3)
