"""What the array's geometry predicts: steering vectors, diffuse-field coherence, and the effect of a rotation."""

import numpy as np

from earwise.arrays.calibration import compute_device_responses
from earwise.arrays.geometry import MicArray
from earwise.dsp.angles import compute_direction_vectors
from earwise.dsp.steering import compute_diffuse_coherence, compute_steering_vectors, compute_wavenumbers
from earwise.dsp.stft import BAND_FREQUENCIES_HZ
from earwise.separation.config import SeparationConfig
from earwise.separation.hermitian import compute_traces, multiply_matrices
from earwise.separation.stft import FREQUENCIES_HZ

_WAVENUMBERS = compute_wavenumbers(FREQUENCIES_HZ).astype(np.float32)
_NEAREST_BAND_BINS = np.abs(FREQUENCIES_HZ[:, None] - BAND_FREQUENCIES_HZ).argmin(axis=1)


def _compute_coherence(first_m: np.ndarray, second_m: np.ndarray) -> np.ndarray:
    """Return the (first, second, bins) diffuse-field coherence between two sets of positions."""
    distances_m = np.linalg.norm(first_m[:, None] - second_m, axis=2)
    return compute_diffuse_coherence(distances_m, FREQUENCIES_HZ).astype(np.float32)


def _invert(matrices: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.linalg.inv(matrices.T.astype(float)).T, np.float32)


class SpatialModel:
    """Matrices are packed (mics, mics, bins)."""

    def __init__(
        self, array: MicArray, channel_mask: np.ndarray, steering_table: np.ndarray | None, config: SeparationConfig
    ) -> None:
        """`steering_table` is an adapted model's. Only the microphones in `channel_mask` are used."""
        self._array, self._channel_mask, self._steering_table = array, channel_mask, steering_table
        self._positions_m = positions_m = array.centered_positions_m[channel_mask]
        identity = np.eye(len(positions_m), dtype=np.float32)[..., None]
        self.mic_count = len(positions_m)
        self._coherence = _compute_coherence(positions_m, positions_m)
        self.diffuse_covariance = self._coherence + config.sensor_noise_fraction * identity
        self._superdirective = _invert(self._coherence + config.reference_loading * identity).astype(np.complex64)
        self._regularizer = config.rotation_loading * identity
        self._inverse_coherence = _invert(self._coherence + self._regularizer)

    def compute_steering(self, azimuth_deg: float, elevation_deg: float) -> np.ndarray:
        """Return the (mics, bins) response to a source in a direction of the array's frame."""
        direction = compute_direction_vectors(azimuth_deg, elevation_deg)
        # Single-precision sines are ten times as fast as a complex exponential.
        phases = (self._positions_m @ direction).astype(np.float32)[:, None] * _WAVENUMBERS
        steering = np.cos(phases) + 1j * np.sin(phases)
        if self._steering_table is not None:
            # The table holds horizontal responses of unit length and arbitrary phase. Only their deviation is used.
            measured = compute_device_responses(self._array, self._steering_table, np.array([azimuth_deg]))[0]
            horizontal = compute_direction_vectors(azimuth_deg, 0)
            deviation = measured[self._channel_mask] / compute_steering_vectors(
                self._positions_m, horizontal, BAND_FREQUENCIES_HZ
            )
            deviation *= np.sqrt(len(measured)) * np.exp(-1j * np.angle(deviation.sum(axis=0)))
            steering *= deviation[:, _NEAREST_BAND_BINS]
        return steering

    def compute_superdirective_weights(self, steering: np.ndarray) -> np.ndarray:
        """Return the (mics, bins) beam that passes `steering` unchanged and the least diffuse sound."""
        weights = (self._superdirective * steering).sum(axis=1)
        return weights * (1 / (weights * steering.conj()).real.sum(axis=0))

    def rotate_covariances(self, covariances: list[np.ndarray], rotation_deg: float) -> None:
        """Transform (mics, mics, bins) covariances in place, for an array that turned left by `rotation_deg`.

        The sound field at the new microphone positions is interpolated from the old ones by least squares. What the
        interpolation cannot predict, which is most at high frequencies, is replaced by diffuse sound.
        """
        cos, sin = np.cos(np.radians(rotation_deg)), np.sin(np.radians(rotation_deg))
        rotated_m = self._positions_m @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        cross_coherence = _compute_coherence(rotated_m, self._positions_m) + self._regularizer
        interpolator = multiply_matrices(cross_coherence, self._inverse_coherence)
        unexplained = self._coherence - _transform(interpolator, self._coherence)
        for covariance in covariances:
            covariance[:] = (
                _transform(interpolator, covariance) + compute_traces(covariance) / len(covariance) * unexplained
            )


def _transform(transforms: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return T A T^T for each bin."""
    return multiply_matrices(transforms, multiply_matrices(matrices, transforms.swapaxes(0, 1)))
