"""Block-online dereverberation by weighted prediction error (WPE; Nakatani et al., 2010).

Late reverberation is predicted from earlier hops of all microphones, and subtracted. The normal equations are solved
anew for each chunk, which cannot diverge as recursive least squares does in single precision.

The kernels take float32 arrays whose last two axes are (real and imaginary part, bins), so their loops vectorize.
"""

import math

import numpy as np

from earwise.dsp.kernels import kernel
from earwise.separation.config import SeparationConfig
from earwise.separation.stft import CHUNK_HOPS, CHUNK_PERIOD_S, FREQUENCIES_HZ

EPSILON = np.float32(1e-20)


class Dereverberator:
    def __init__(self, mic_count: int, config: SeparationConfig) -> None:
        self._config = config
        self._bin_count = int(np.searchsorted(FREQUENCIES_HZ, config.wpe_max_frequency_hz))
        regressors = [(mic, lag) for lag in config.prediction_lags for mic in range(mic_count)][: config.max_regressors]
        self._regressor_count = len(regressors)
        # The rows of the stacked vector are the regressors, and then the current hop of each microphone.
        mics, lags = np.array(regressors + [(mic, 0) for mic in range(mic_count)]).T
        self._mics, self._hops = mics[:, None], lags.max() - lags[:, None] + np.arange(CHUNK_HOPS)
        self._history = np.zeros((mic_count, lags.max() + CHUNK_HOPS, 2, self._bin_count), np.float32)
        self._covariance = np.zeros((len(mics), len(mics), 2, self._bin_count), np.float32)
        self._factors = np.zeros_like(self._covariance)
        self._mean_power = np.zeros(self._bin_count, np.float32)

    def dereverberate(self, spectra: np.ndarray, rotation_deg: float) -> None:
        """Process (mics, CHUNK_HOPS, bins) in place. The array turned by `rotation_deg` since the last chunk."""
        config, band, count = self._config, spectra[..., : self._bin_count], self._regressor_count
        self._history[:, :-CHUNK_HOPS] = self._history[:, CHUNK_HOPS:]
        self._history[:, -CHUNK_HOPS:, 0], self._history[:, -CHUNK_HOPS:, 1] = band.real, band.imag
        stacked = self._history[self._mics, self._hops]

        # The weights are the inverse power of the output, as the previous chunk's filter estimates it.
        residuals = stacked.copy()
        _solve_lower(self._factors, residuals, count)
        power = np.einsum("mhcf,mhcf->hf", residuals[count:], residuals[count:])
        power[:, 1:-1] += config.wpe_power_smoothing * (power[:, :-2] + power[:, 2:])
        self._mean_power += (1 - config.wpe_power_decay) * (power.mean(axis=0) - self._mean_power)
        scales = 1 / np.sqrt(power + config.wpe_power_floor * self._mean_power + EPSILON)
        np.multiply(stacked, scales[:, None], out=residuals)
        decay = math.exp(-CHUNK_PERIOD_S / config.wpe_memory_s - abs(rotation_deg) / config.wpe_rotation_memory_deg)
        _update_covariance(self._covariance, residuals, np.float32(decay))

        loading = config.wpe_loading * np.einsum("iif->f", self._covariance[:count, :count, 0]) / count
        _factorize(self._covariance, loading + config.wpe_prior, self._factors, count)
        _solve_lower(self._factors, stacked, count)
        band.real, band.imag = stacked[count:, :, 0], stacked[count:, :, 1]


@kernel
def _update_covariance(covariance: np.ndarray, vectors: np.ndarray, decay: np.float32) -> None:
    """Decay the lower triangle, and add v v^H for each hop of (rows, CHUNK_HOPS, 2, bins) `vectors`."""
    size, _, _, bin_count = vectors.shape
    real, imag = np.empty(bin_count, np.float32), np.empty(bin_count, np.float32)
    for row in range(size):
        for column in range(row + 1):
            for index in range(bin_count):
                real_sum, imag_sum = np.float32(0), np.float32(0)
                for hop in range(CHUNK_HOPS):  # a constant count is unrolled, so the sums stay in registers
                    a, b = vectors[row, hop, 0, index], vectors[row, hop, 1, index]
                    c, d = vectors[column, hop, 0, index], vectors[column, hop, 1, index]
                    real_sum += a * c + b * d
                    imag_sum += b * c - a * d
                real[index], imag[index] = real_sum, imag_sum
            for index in range(bin_count):
                covariance[row, column, 0, index] = decay * covariance[row, column, 0, index] + real[index]
                covariance[row, column, 1, index] = decay * covariance[row, column, 1, index] + imag[index]


@kernel
def _factorize(covariance: np.ndarray, loading: np.ndarray, factors: np.ndarray, pivot_count: int) -> None:
    """Write the first `pivot_count` columns of L to `factors`, where covariance + loading = L D L^H."""
    size, _, _, bin_count = covariance.shape
    inverse_pivots = np.empty((size, bin_count), np.float32)
    real, imag = np.empty((size, bin_count), np.float32), np.empty((size, bin_count), np.float32)  # one row of L D
    for row in range(size):
        for column in range(min(row + 1, pivot_count)):
            for index in range(bin_count):
                real[column, index], imag[column, index] = (
                    covariance[row, column, 0, index],
                    covariance[row, column, 1, index],
                )
            real_sum, imag_sum = real[column], imag[column]
            for inner in range(column):
                for index in range(bin_count):
                    a, b = real[inner, index], imag[inner, index]
                    c, d = factors[column, inner, 0, index], factors[column, inner, 1, index]
                    real_sum[index] -= a * c + b * d
                    imag_sum[index] -= b * c - a * d
            if column == row:
                for index in range(bin_count):
                    inverse_pivots[row, index] = np.float32(1) / (max(real_sum[index], np.float32(0)) + loading[index])
            else:
                for index in range(bin_count):
                    factors[row, column, 0, index] = real_sum[index] * inverse_pivots[column, index]
                    factors[row, column, 1, index] = imag_sum[index] * inverse_pivots[column, index]


@kernel
def _solve_lower(factors: np.ndarray, vectors: np.ndarray, pivot_count: int) -> None:
    """Replace `vectors` by L^-1 @ vectors. Rows from `pivot_count` become the errors of the linear prediction."""
    size, hop_count, _, bin_count = vectors.shape
    for hop in range(hop_count):
        for row in range(size):
            real, imag = vectors[row, hop, 0], vectors[row, hop, 1]
            for column in range(min(row, pivot_count)):
                for index in range(bin_count):
                    a, b = factors[row, column, 0, index], factors[row, column, 1, index]
                    c, d = vectors[column, hop, 0, index], vectors[column, hop, 1, index]
                    real[index] -= a * c - b * d
                    imag[index] -= a * d + b * c
