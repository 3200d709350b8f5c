"""Linear algebra on one small Hermitian matrix per frequency bin.

A Hermitian matrix is stored *packed*, as the real matrix Re(A) + Im(A), whose symmetric part is Re(A) and whose
antisymmetric part is Im(A). Sums, traces and real transforms T A T^T apply to it unchanged, and trace(A B) is the
sum of the elementwise product. Bins are the last axis, so loops vectorize, where LAPACK would be called once per bin.
"""

import numpy as np

from earwise.dsp.kernels import kernel

_MIN_PIVOT = np.float32(1e-7)


def compute_outer_products(vectors: np.ndarray) -> np.ndarray:
    """Return packed (size, size, ...) v v^H for complex (size, ...) `vectors`."""
    real, imag = vectors.real.copy(), vectors.imag.copy()
    return np.einsum("ci...,cj...->ij...", np.array([real + imag, imag - real]), np.array([real, imag]))


def multiply_vectors(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return A v for packed (n, size, size, bins) `matrices` and complex (n, size, bins) `vectors`."""
    plus, minus = vectors.real + vectors.imag, vectors.real - vectors.imag
    subscripts, transposed = "nijf,njf->nif", matrices.swapaxes(1, 2)
    result = np.empty_like(vectors)
    result.real = np.einsum(subscripts, matrices, minus) + np.einsum(subscripts, transposed, plus)
    result.imag = np.einsum(subscripts, matrices, plus) - np.einsum(subscripts, transposed, minus)
    return result * 0.5


def multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the product of real (size, size, bins) matrices in each bin."""
    product = np.zeros(left.shape, np.float32)
    _accumulate_products(np.ascontiguousarray(left), np.ascontiguousarray(right), product)
    return product


@kernel
def _accumulate_products(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    for row in range(len(left)):
        for column in range(len(left)):
            for inner in range(len(left)):
                for index in range(left.shape[2]):
                    product[row, column, index] += left[row, inner, index] * right[inner, column, index]


def compute_traces(matrices: np.ndarray) -> np.ndarray:
    """Return (..., bins) for packed (..., size, size, bins) `matrices`."""
    return np.einsum("...iif->...f", matrices)


def invert_matrices(matrices: np.ndarray) -> np.ndarray:
    """Invert packed (n, size, size, bins) positive definite `matrices` in place, and return their log determinants."""
    pivots = np.empty_like(matrices[:, 0])
    _sweep_pivots(matrices, pivots)
    return np.log(pivots).sum(axis=1)


@kernel
def _sweep_pivots(matrices: np.ndarray, pivots: np.ndarray) -> None:
    """Apply the sweep operator to each pivot, which keeps a matrix Hermitian and ends at its negated inverse."""
    count, size, _, bin_count = matrices.shape
    real, imag = np.empty((size, bin_count), np.float32), np.empty((size, bin_count), np.float32)
    scales = np.empty(bin_count, np.float32)
    for number in range(count):
        matrix = matrices[number]
        for pivot in range(size):
            for index in range(bin_count):
                pivots[number, pivot, index] = max(matrix[pivot, pivot, index], _MIN_PIVOT)
                scales[index] = np.float32(1) / pivots[number, pivot, index]
            for row in range(size):
                for index in range(bin_count):
                    real[row, index] = np.float32(0.5) * (matrix[row, pivot, index] + matrix[pivot, row, index])
                    imag[row, index] = np.float32(0.5) * (matrix[row, pivot, index] - matrix[pivot, row, index])
            for row in range(size):
                for column in range(size):
                    for index in range(bin_count):
                        a, b = real[row, index], imag[row, index]
                        product = (a + b) * real[column, index] + (b - a) * imag[column, index]
                        matrix[row, column, index] -= scales[index] * product
            for row in range(size):
                for index in range(bin_count):
                    matrix[row, pivot, index] = scales[index] * (real[row, index] + imag[row, index])
                for index in range(bin_count):
                    matrix[pivot, row, index] = scales[index] * (real[row, index] - imag[row, index])
            for index in range(bin_count):
                matrix[pivot, pivot, index] = -scales[index]
    values = matrices.reshape(-1)
    for index in range(len(values)):
        values[index] = -values[index]
