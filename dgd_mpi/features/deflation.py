"""Deflation: subtracting from every feature its regression on the first few features, called the pivots.

Kernel features are nearly collinear, so their Gram matrix in float32 would round away the small differences that
matter. The deflated features are hundreds of times smaller, and so are their rounding errors.
"""

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.utils.arrays import Array

PROBES_PER_PIVOT = 4


def fit_deflation(centered_features: Array) -> Array:
    """Fit the matrix D such that `f - f[:pivot_count] @ D` is small for a row f of centred features.

    The pivots themselves are orthogonalised instead.

    Args:
        centered_features: The features of the probe points, with shape `(probe_count, feature_count)`.

    Returns:
        D in float32, with shape `(pivot_count, feature_count)`.
    """
    backend = get_backend()
    pivot_count = min(max(len(centered_features) // PROBES_PER_PIVOT, 1), centered_features.shape[1])
    pivot_products = backend.compute_cross_products(centered_features[:, :pivot_count], centered_features)
    scale = pivot_products.diagonal().mean() + 1e-300
    factor = backend.factorize_small_cholesky(pivot_products[:, :pivot_count] / scale + 1e-8 * np.eye(pivot_count))
    inverse_factor = backend.invert_matrix(factor)
    deflation = inverse_factor.T @ (inverse_factor @ pivot_products) / scale
    deflation[:, :pivot_count] = np.eye(pivot_count) - inverse_factor.T
    return deflation.astype(np.float32)


def deflate_gram_matrix(matrix: Array, deflation: Array) -> None:
    """Convert the Gram matrix of the features to that of the deflated features, in place.

    Args:
        matrix: Shape `(feature_count, feature_count)`, float64, in C order.
        deflation: The result of `fit_deflation`.
    """
    backend, pivot_count, deflation = get_backend(), len(deflation), deflation.astype(float)
    # The transpose is in Fortran order, so it is updated without a temporary of its size.
    backend.subtract_matrix_product(matrix.T, matrix[:pivot_count].T.copy(), deflation)
    backend.subtract_matrix_product(matrix.T, deflation.T, matrix[:, :pivot_count].T.copy())
