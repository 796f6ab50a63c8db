"""Whitening: the shared change of basis that preconditions gradient descent on kernel features.

The basis is given by L L' = C + mu R, where C is the covariance of the features over the rows of all agents and R is
the kernel's norm matrix. Directions whose variance exceeds mu then converge at the same rate, and the others in order
of variance, as in unpreconditioned kernel gradient descent. This is the preconditioner of Rudi, Carratino and Rosasco
(2017).
"""

from dataclasses import replace

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.features.feature_maps import FeatureMap
from dgd_mpi.features.feature_space import FeatureSpace, estimate_gram_rounding_error
from dgd_mpi.utils.arrays import Array, iter_block_slices
from dgd_mpi.utils.rng import create_rng

ROUNDING_SAFETY_FACTOR = 30  # after whitening, the rounding error in any direction is at most 1/30 of unit curvature
MAX_DOF_LOSS_FRACTION = 0.09  # the fraction of the model's degrees of freedom that rounding may remove
TRACE_PROBE_COUNT = 16  # random vectors in the estimate of a trace
MU_TO_PENALTY_RATIO = 100  # this many gradient steps regularise like the ridge penalty mu / MU_TO_PENALTY_RATIO
MATRIX_BLOCK_ROWS = 64  # rows of C + mu R that are formed at once, so that the temporaries stay in the cache


class Whitener:
    """Builds a whitened space from the first two moments of the raw features of an unwhitened one.

    Args:
        unwhitened_space: A space with a centre and without a Cholesky factor.
        mean: The mean of its raw features without the constant one, with shape `(map_feature_count,)`.
        covariance: Their covariance C, with shape `(map_feature_count, map_feature_count)`.
        mu: The weight of the norm matrix R.
        rows_per_agent: The approximate number of rows in an agent's Gram matrix, which sets its rounding error.
    """

    def __init__(
        self, unwhitened_space: FeatureSpace, mean: Array, covariance: Array, mu: float, rows_per_agent: int
    ) -> None:
        self.space = unwhitened_space.shift_center(mean)
        self.covariance = covariance
        self.norm_matrix = unwhitened_space.compute_norm_matrix()
        self.mu = mu
        self._rounding_error = estimate_gram_rounding_error(
            unwhitened_space.precision, rows_per_agent, unwhitened_space.feature_map.feature_count
        )
        trace = covariance.trace() + mu * self.norm_matrix.trace()
        self._diagonal_jitter = 1e-10 * trace / max(len(mean), 1) + 1e-300

    def _compute_cholesky_factor(self, mu: float, relative_jitter: float, precision: str = "float64") -> Array:
        """Factorise C + `mu` R with a raised diagonal, and a last row and column for the constant feature."""
        feature_count = len(self.norm_matrix)
        matrix = np.zeros((feature_count + 1, feature_count + 1), precision)
        for rows in iter_block_slices(feature_count, MATRIX_BLOCK_ROWS):
            matrix[rows, :feature_count] = mu * self.norm_matrix[rows] + self.covariance[rows]
        diagonal = np.diag_indices(feature_count)
        matrix[diagonal] += relative_jitter * matrix[diagonal] + self._diagonal_jitter
        matrix[feature_count, feature_count] = 1
        return get_backend().factorize_cholesky(matrix)

    def is_precision_sufficient(self) -> bool:
        """Return whether the space's precision keeps nearly all degrees of freedom of the equivalent ridge fit."""
        try:
            factor = self._compute_cholesky_factor(self.mu / MU_TO_PENALTY_RATIO, self._rounding_error)
        except np.linalg.LinAlgError:
            return False
        # With M = L L' and the diagonal matrix E of rounding errors, the degrees of freedom are trace(M^-1 C). They
        # fall by trace(M^-1 E M^-1 C) per unit of log E. Hutchinson's estimator gives both traces.
        solve = get_backend().solve_lower_triangular
        probes = create_rng(0, "trace").standard_normal((len(self.norm_matrix), TRACE_PROBE_COUNT))
        error_scales = np.sqrt(self._rounding_error * self.covariance.diagonal().clip(0))[:, None]
        probes, error_probes = (np.pad(vectors, [(0, 1), (0, 0)]) for vectors in (probes, error_scales * probes))
        solutions = solve(factor, probes, transposed=True)[:-1]
        error_solutions = solve(factor, solve(factor, error_probes), transposed=True)[:-1]
        degrees_of_freedom = np.vdot(solutions, self.covariance @ solutions)
        lost_degrees_of_freedom = np.vdot(error_solutions, self.covariance @ error_solutions)
        return bool(lost_degrees_of_freedom <= MAX_DOF_LOSS_FRACTION * degrees_of_freedom)

    def build_whitened_space(self) -> FeatureSpace:
        """Return the centred space with its Cholesky factor.

        Any nearby factor is an equally good basis, so the factor is computed in the precision of the features. In
        float32, `ROUNDING_SAFETY_FACTOR` keeps it so well conditioned that quantising its rows to 16 bits changes the
        length of no direction by more than a few percent.
        """
        relative_jitter = ROUNDING_SAFETY_FACTOR * self._rounding_error
        factor = self._compute_cholesky_factor(self.mu, relative_jitter, self.space.precision)
        return replace(self.space, cholesky_factor=factor)


def get_norm_matrix_jitter(precision: str) -> float:
    """Return the fraction by which the diagonal of R is raised for R^(-1/2) to transform features in `precision`."""
    return 1e-8 if precision == "float64" else 1e-3


def build_unwhitened_space(feature_map: FeatureMap, fit_intercept: bool, precision: str) -> FeatureSpace:
    """Build the space with the features R^(-1/2) map(x), in which gradient descent is kernel gradient descent.

    Args:
        feature_map: The map, whose norm matrix is R.
        fit_intercept: Whether to append a constant feature.
        precision: "float32", "float64", or "auto", which means "float64".
    """
    center = np.zeros(feature_map.feature_count) if fit_intercept else None
    precision = "float64" if precision == "auto" else precision
    if feature_map.kind != "landmarks":
        return FeatureSpace(feature_map, center, None, precision)
    norm_matrix = feature_map.compute_norm_matrix()
    norm_matrix[np.diag_indices(len(norm_matrix))] *= 1 + get_norm_matrix_jitter(precision)
    factor = get_backend().factorize_cholesky(norm_matrix)
    return FeatureSpace(feature_map, center, _append_intercept_block(factor) if fit_intercept else factor, precision)


def _append_intercept_block(factor: Array) -> Array:
    """Return the block-diagonal matrix of `factor` and 1, in Fortran order."""
    extended_factor = np.zeros((len(factor) + 1,) * 2, factor.dtype, order="F")
    extended_factor[:-1, :-1], extended_factor[-1, -1] = factor, 1
    return extended_factor
