"""Per-bin SRP-PHAT features, the network's only information about the array geometry.

Each bin is steered to 72 azimuths on six elevation rings, which gives two maps over azimuth: a narrow peak at the
maximum over all rings, and the steered power on the ring nearest the horizon. The network weights these maps.
"""

from enum import IntEnum
from typing import NamedTuple

import numba
import numpy as np

from earwise.arrays.geometry import MicArray
from earwise.arrays.steering_grid import (
    AZIMUTH_COUNT,
    AZIMUTHS_DEG,
    GRID_POINT_COUNT,
    HEAD_RING,
    RING_COUNT,
    compute_path_differences_m,
)
from earwise.dsp.angles import compute_direction_vectors
from earwise.dsp.kernels import kernel, subkernel
from earwise.dsp.steering import compute_phasors, compute_wavenumbers
from earwise.dsp.stft import BAND_BIN_COUNT, BAND_FIRST_BIN, BAND_FREQUENCIES_HZ, FREQUENCIES_HZ
from earwise.localization.onset_features import ONSET_FEATURE_COUNT, OnsetFeatureExtractor


class SrpFeature(IntEnum):
    """The rows of the bin features that follow those of `OnsetFeature`."""

    PEAK_POWER = ONSET_FEATURE_COUNT
    PEAK_SHARPNESS = ONSET_FEATURE_COUNT + 1  # low if many azimuths have a high steered power
    FIRST_RING_POWER = ONSET_FEATURE_COUNT + 2  # one row per elevation ring
    LOG_RESOLUTION = FIRST_RING_POWER + RING_COUNT
    LOG_FREQUENCY = LOG_RESOLUTION + 1
    IS_HEAD = LOG_RESOLUTION + 2


# Scales of the features, shared by the SRP kernel and its adjoint. The trained models depend on them.
CONTRAST_OFFSET = 1.05
PEAK_POWER_SCALE = 3.0
PEAK_SHARPNESS_SCALE = 6.0
MAX_RING_DEFICIT = 2.0

BIN_FEATURE_COUNT = SrpFeature.IS_HEAD + 1
GEOMETRY_FEATURE_COUNT = 9
_MICS_PER_PASS = 3
_PEAK_WIDTH_RAD = np.radians(13)
_MAX_PEAK_DROP = 0.3

# The graph inputs that model files store, in the order of the fields of SrpFeatures. Do not rename them.
ONNX_INPUT_NAMES = ("sharp_votes", "broad_votes", "cues", "layout")


class SrpFeatures(NamedTuple):
    """The network's inputs, all float32."""

    srp_peak_map: np.ndarray  # (frames, bins, azimuths)
    srp_horizontal_map: np.ndarray  # (frames, bins, azimuths)
    bin_features: np.ndarray  # (frames, BIN_FEATURE_COUNT, bins)
    geometry_features: np.ndarray  # (azimuths, GEOMETRY_FEATURE_COUNT)


class SrpFeatureExtractor:
    """Streaming feature extraction, shared by training and inference."""

    def __init__(self, array: MicArray, steering_table: np.ndarray | None = None) -> None:
        """The phases of a (mics, azimuths, bins) `steering_table` are added to the steering on every ring."""
        self._onset_extractor = OnsetFeatureExtractor(array.mic_count)
        paths_m, self.horizontal_ring = compute_path_differences_m(array)
        is_head = self.horizontal_ring == HEAD_RING
        self.geometry_features = _compute_geometry_features(array, is_head)
        # TDOAs are relative to the first microphone, and padded to a multiple of `_MICS_PER_PASS`.
        pair_count = array.mic_count - 1
        pair_paths_m = np.zeros((pair_count + -pair_count % _MICS_PER_PASS, GRID_POINT_COUNT))
        pair_paths_m[:pair_count] = (paths_m[1:] - paths_m[0]).reshape(pair_count, -1)
        self.first_steering = _split_conjugate(compute_phasors(pair_paths_m, FREQUENCIES_HZ[BAND_FIRST_BIN]))
        self.steering_per_bin = _split_conjugate(compute_phasors(pair_paths_m, FREQUENCIES_HZ[1]))
        self._offset_phasors = np.empty((0, pair_count, 2, AZIMUTH_COUNT), np.float32)
        if steering_table is not None:
            self._offset_phasors = compute_offset_phasors(np.angle(steering_table))
        spread_m = np.sqrt(np.mean(array.centered_positions_m[:, :2] ** 2)) + 1e-4
        resolution = compute_wavenumbers(BAND_FREQUENCIES_HZ) * spread_m
        # The power falls by (resolution * angle) ** 2, so this drop gives the peaks of all bins a similar width.
        self.peak_drop = np.minimum((resolution * _PEAK_WIDTH_RAD) ** 2, _MAX_PEAK_DROP).astype(np.float32)
        first_mic = np.array([1, 0], np.float32).repeat(GRID_POINT_COUNT)  # its phasor relative to itself
        self._buffers = np.zeros((len(pair_paths_m), 2), np.float32), first_mic
        self._constant_features = np.stack(
            [np.log(resolution), np.log(BAND_FREQUENCIES_HZ / 2000), np.full(BAND_BIN_COUNT, is_head)]
        )

    def extract_features(self, spectra: np.ndarray) -> SrpFeatures:
        """Return the features of (frames, hops, mics, bins) `spectra`."""
        return self.compute_srp(*self.extract_onsets(spectra))

    def extract_onsets(self, spectra: np.ndarray, *, reset_state: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the phasors and the bin features that do not depend on the steering."""
        if reset_state:
            self._onset_extractor = OnsetFeatureExtractor(spectra.shape[2])
        features = np.empty((len(spectra), BIN_FEATURE_COUNT, BAND_BIN_COUNT), np.float32)
        phases, _ = self._onset_extractor.compute_phases(spectra, features)
        features[:, SrpFeature.LOG_RESOLUTION :] = self._constant_features
        return phases, features

    def compute_srp(
        self, phases: np.ndarray, features: np.ndarray, offset_phasors: np.ndarray | None = None
    ) -> SrpFeatures:
        """Complete `features` in place and compute the maps. `offset_phasors` overrides the steering table."""
        offset_phasors = self._offset_phasors if offset_phasors is None else offset_phasors
        peak_map, horizontal_map = np.empty((2, len(phases), BAND_BIN_COUNT, AZIMUTH_COUNT), np.float32)
        steering = self.first_steering.copy()
        offset_steering = steering.copy() if len(offset_phasors) else steering
        _compute_srp_maps(
            phases,
            steering,
            offset_steering,
            offset_steering.ravel(),
            self.steering_per_bin,
            offset_phasors,
            self.peak_drop,
            self.horizontal_ring,
            *self._buffers,
            peak_map,
            horizontal_map,
            features,
        )
        return SrpFeatures(peak_map, horizontal_map, features, self.geometry_features)


def compute_offset_phasors(offsets_rad: np.ndarray) -> np.ndarray:
    """Convert (mics, azimuths, bins) phase offsets to the kernel's (bins, mics - 1, 2, azimuths) phasors."""
    cycles = (offsets_rad[1:] - offsets_rad[0]).transpose(2, 0, 1) / (2 * np.pi)
    return np.ascontiguousarray(_split_conjugate(np.cos(2 * np.pi * cycles) + 1j * np.sin(2 * np.pi * cycles)))


def _split_conjugate(phasors: np.ndarray) -> np.ndarray:
    """Return the real and imaginary parts of the conjugate, stacked on the second-last axis."""
    return np.stack([phasors.real, -phasors.imag], axis=-2).astype(np.float32)


def _compute_geometry_features(array: MicArray, is_head: bool) -> np.ndarray:
    spread_m = np.sqrt(np.mean(array.centered_positions_m**2) * 3)
    along, across = (
        compute_direction_vectors(AZIMUTHS_DEG + rotation, 0) @ array.centered_positions_m.T / spread_m
        for rotation in (0, 90)
    )
    up = array.centered_positions_m[:, 2] / spread_m
    columns = [
        2 * across.std(axis=1) - 1.3,
        3 * (along * across).mean(axis=1),
        3 * (across * up).mean(axis=1),
        3 * (along * up).mean(axis=1),
        0.0 if array.is_horizontal else 0.5 + 2 * up.std(),
        array.mirror_axis_deg is not None,
        is_head,
        np.log(spread_m / 0.06),
        np.log(min(array.mic_count, 16) / 4),
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=1).astype(np.float32)


@numba.njit(fastmath=True, inline="always")
def _accumulate_steered_mics(
    steering: np.ndarray, relative: np.ndarray, mic: int, start: np.ndarray, total: np.ndarray
) -> None:
    """Set `total` to `start` plus the delay-compensated phasors of three microphones, at every grid point."""
    a_real, b_real, c_real = relative[mic, 0], relative[mic + 1, 0], relative[mic + 2, 0]
    a_imag, b_imag, c_imag = relative[mic, 1], relative[mic + 1, 1], relative[mic + 2, 1]
    first = np.uint64(mic * 2 * GRID_POINT_COUNT)
    for point in range(GRID_POINT_COUNT):
        index = first + np.uint64(point)
        a_cos, a_sin = steering[index], steering[index + np.uint64(GRID_POINT_COUNT)]
        b_cos, b_sin = (
            steering[index + np.uint64(2 * GRID_POINT_COUNT)],
            steering[index + np.uint64(3 * GRID_POINT_COUNT)],
        )
        c_cos, c_sin = (
            steering[index + np.uint64(4 * GRID_POINT_COUNT)],
            steering[index + np.uint64(5 * GRID_POINT_COUNT)],
        )
        real = a_real * a_cos - a_imag * a_sin + b_real * b_cos - b_imag * b_sin + c_real * c_cos - c_imag * c_sin
        imag = a_real * a_sin + a_imag * a_cos + b_real * b_sin + b_imag * b_cos + c_real * c_sin + c_imag * c_cos
        total[point], total[GRID_POINT_COUNT + point] = start[point] + real, start[GRID_POINT_COUNT + point] + imag


@numba.njit(fastmath=True, inline="always")
def steer_bin(
    phases: np.ndarray,
    bin_index: int,
    steering: np.ndarray,
    relative: np.ndarray,
    first_mic: np.ndarray,
    total: np.ndarray,
    power: np.ndarray,
) -> None:
    """Write one bin's sum over microphones to `total`, and its steered power (0 to 1) to `power`."""
    first_real, first_imag = phases[0, 0, bin_index], phases[0, 1, bin_index]
    for mic in range(1, len(phases)):
        mic_real, mic_imag = phases[mic, 0, bin_index], phases[mic, 1, bin_index]
        relative[mic - 1, 0] = mic_real * first_real + mic_imag * first_imag
        relative[mic - 1, 1] = mic_imag * first_real - mic_real * first_imag
    _accumulate_steered_mics(steering, relative, 0, first_mic, total)
    for mic in range(_MICS_PER_PASS, len(relative), _MICS_PER_PASS):
        _accumulate_steered_mics(steering, relative, mic, total, total)
    scale = np.float32(1 / len(phases) ** 2)
    for point in range(GRID_POINT_COUNT):
        power[point] = (total[point] ** 2 + total[GRID_POINT_COUNT + point] ** 2) * scale


@numba.njit(fastmath=True, inline="always")
def compute_max_over_rings(power_bits: np.ndarray, ring_max_bits: np.ndarray) -> int:
    """Write each azimuth's maximum power over the rings, and return the azimuth index of the global maximum.

    Non-negative floats have the same order as their bit patterns, and an integer maximum vectorizes. The low seven
    bits, which are rounding noise, store the index.
    """
    max_bits = np.int32(0)
    for direction in range(AZIMUTH_COUNT):
        bits = power_bits[direction]
        for ring in range(1, RING_COUNT):
            bits = max(bits, power_bits[ring * AZIMUTH_COUNT + direction])
        ring_max_bits[direction] = bits
        max_bits = max(max_bits, np.int32(np.int32(bits & -128) | np.int32(direction)))
    return int(max_bits & 127)


@subkernel
def advance_steering(steering: np.ndarray, per_bin: np.ndarray) -> None:
    for mic in range(len(steering)):
        for point in range(steering.shape[2]):
            cos, sin = steering[mic, 0, point], steering[mic, 1, point]
            step_cos, step_sin = per_bin[mic, 0, point], per_bin[mic, 1, point]
            steering[mic, 0, point] = cos * step_cos - sin * step_sin
            steering[mic, 1, point] = cos * step_sin + sin * step_cos


@subkernel
def apply_phase_offsets(steering: np.ndarray, offset_phasors: np.ndarray, offset_steering: np.ndarray) -> None:
    """Multiply every ring of one bin's `steering` by (mics - 1, 2, azimuths) `offset_phasors`."""
    for mic in range(len(offset_phasors)):
        for first in range(0, GRID_POINT_COUNT, AZIMUTH_COUNT):
            cos, sin = steering[mic, 0, first:], steering[mic, 1, first:]
            new_cos, new_sin = offset_steering[mic, 0, first:], offset_steering[mic, 1, first:]
            for index in range(offset_phasors.shape[2]):
                new_cos[index] = cos[index] * offset_phasors[mic, 0, index] - sin[index] * offset_phasors[mic, 1, index]
                new_sin[index] = cos[index] * offset_phasors[mic, 1, index] + sin[index] * offset_phasors[mic, 0, index]


@kernel
def _compute_srp_maps(
    phases: np.ndarray,
    steering: np.ndarray,
    offset_steering: np.ndarray,
    flat_steering: np.ndarray,
    steering_per_bin: np.ndarray,
    offset_phasors: np.ndarray,
    peak_drop: np.ndarray,
    horizontal_ring: int,
    relative: np.ndarray,
    first_mic: np.ndarray,
    peak_map: np.ndarray,
    horizontal_map: np.ndarray,
    features: np.ndarray,
) -> None:
    """Frequency is the outer loop, so that a bin's steering stays in the cache and advances by one product.

    `training/adaptation/srp_gradient.py` contains the adjoint, which must match any change here.
    """
    total = np.empty(2 * GRID_POINT_COUNT, np.float32)
    power, ring_max = np.empty(GRID_POINT_COUNT, np.float32), np.empty(AZIMUTH_COUNT, np.float32)
    horizon = power[horizontal_ring * AZIMUTH_COUNT :]
    power_bits, ring_max_bits = power.view(np.int32), ring_max.view(np.int32)
    one, zero = np.float32(1), np.float32(0)
    for bin_index in range(BAND_BIN_COUNT):
        peak_slope = one / peak_drop[bin_index]
        if len(offset_phasors):
            apply_phase_offsets(steering, offset_phasors[bin_index], offset_steering)
        for frame in range(len(phases)):
            steer_bin(phases[frame], bin_index, flat_steering, relative, first_mic, total, power)
            best_direction = compute_max_over_rings(power_bits, ring_max_bits)
            max_power = ring_max[best_direction]
            mean = peak_sum = zero
            for direction in range(AZIMUTH_COUNT):
                peak = max(one - (max_power - ring_max[direction]) * peak_slope, zero)
                peak_map[frame, bin_index, direction] = peak * peak
                peak_sum += peak * peak
                mean += horizon[direction] * np.float32(1 / AZIMUTH_COUNT)
            contrast = one / (np.float32(CONTRAST_OFFSET) - mean)
            for direction in range(AZIMUTH_COUNT):
                horizontal_map[frame, bin_index, direction] = (horizon[direction] - mean) * contrast
            residual = np.sqrt(max(one - max_power, zero))
            features[frame, SrpFeature.PEAK_POWER.value, bin_index] = one - np.float32(PEAK_POWER_SCALE) * residual
            features[frame, SrpFeature.PEAK_SHARPNESS.value, bin_index] = (
                np.float32(PEAK_SHARPNESS_SCALE) / (peak_sum + one) - one
            )
            for ring in range(RING_COUNT):
                deficit = max(max_power - power[ring * AZIMUTH_COUNT + best_direction], zero) * peak_slope
                row = SrpFeature.FIRST_RING_POWER.value + ring
                features[frame, row, bin_index] = one - min(np.sqrt(deficit), np.float32(MAX_RING_DEFICIT))
        advance_steering(steering, steering_per_bin)
