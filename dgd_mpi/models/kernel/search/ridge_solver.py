"""Ridge regression from aggregated second moments, for one penalty or a whole path. It runs on the root."""

from dataclasses import dataclass

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.features.feature_space import FeatureSpace, estimate_gram_rounding_error
from dgd_mpi.models.kernel.search.config import FULL_BUDGET, RidgeConfig
from dgd_mpi.utils.arrays import Array


def _add_diagonal_jitter(covariance: Array, jitter: Array, max_attempts: int) -> Array:
    """Add `jitter` to the diagonal, times the smallest power of ten that makes `covariance` positive definite.

    `jitter` assumes that rounding errors average out. In a column with few distinct values they can all have one sign.
    """
    for exponent in range(max_attempts):
        jittered = covariance + np.diag(10**exponent * jitter)
        if get_backend().is_positive_definite(jittered):
            break
    return jittered


@dataclass(frozen=True, eq=False)
class RidgeSolver:
    """Solves for weights on the raw features of a space. The last is the constant, whose weight is not penalised.

    Attributes:
        space: The feature space.
        covariance: Of the features, with diagonal jitter and shape `(feature_count, feature_count)`.
        cross_covariance: Of the features with the targets, with shape `(feature_count, output_count)`.
        means: Of the features, the constant and the targets, with shape `(feature_count + 1 + output_count,)`.
        target_variance: Summed over the outputs.
        norm_matrix: R in the penalty term w' R w, with shape `(feature_count, feature_count)`.
        reference_penalty: The penalty at which `solve_path` factorises.
    """

    space: FeatureSpace
    covariance: Array
    cross_covariance: Array
    means: Array
    target_variance: float
    norm_matrix: Array
    reference_penalty: float

    @classmethod
    def from_moments(
        cls, space: FeatureSpace, moments: Array, row_count: int, config: RidgeConfig = FULL_BUDGET.ridge
    ) -> "RidgeSolver":
        """Return the solver for the given moments.

        Args:
            space: The feature space in which the moments were computed.
            moments: The mean products of (features, 1, targets), as `ScaledBasis.reduce_moments` returns them.
            row_count: The rows in those means, which determine their rounding error.
            config: The jitter and the reference penalty.
        """
        feature_count = space.feature_map.feature_count
        means, mean_squares = moments[feature_count], moments.diagonal()[:feature_count]
        centered = moments.T - np.outer(means, means)  # in C order, like the norm matrix
        rounding_error = estimate_gram_rounding_error(space.precision, row_count, feature_count)
        min_jitter = 1e-12 * mean_squares.sum() / max(feature_count, 1)
        jitter = config.jitter_safety_factor * rounding_error * mean_squares + min_jitter + 1e-300
        return cls(
            space=space,
            covariance=_add_diagonal_jitter(
                centered[:feature_count, :feature_count], jitter, config.max_jitter_attempts
            ),
            cross_covariance=centered[:feature_count, feature_count + 1 :],
            means=means,
            target_variance=float(centered.diagonal()[feature_count + 1 :].sum()),
            norm_matrix=space.compute_norm_matrix(),
            reference_penalty=config.reference_penalty,
        )

    def _append_intercepts(self, weights: Array) -> Array:
        feature_count = len(weights)
        intercepts = self.means[feature_count + 1 :] - np.tensordot(self.means[:feature_count], weights, 1)
        return np.concatenate([weights, [intercepts]])

    def solve_weights(self, penalty: float) -> tuple[Array, float]:
        """Return the weights at `penalty`, with shape `(feature_count + 1, output_count)`, and their penalised MSE."""
        backend = get_backend()
        factor = backend.factorize_cholesky(self.covariance + penalty * self.norm_matrix)
        whitened = backend.solve_lower_triangular(factor, self.cross_covariance)
        weights = backend.solve_lower_triangular(factor, whitened, transposed=True)
        return self._append_intercepts(weights), self.target_variance - float(np.vdot(weights, self.cross_covariance))

    def solve_path(self, penalties: Array, feature_scales: Array | None = None) -> Array:
        """Return the weights at each penalty, with shape `(feature_count + 1, penalty_count, output_count)`.

        Args:
            penalties: Shape `(penalty_count,)`.
            feature_scales: Shape `(feature_count,)`. If set, the fit is that of a map whose features are multiplied by
                these, expressed as weights on the unscaled features. A kernel feature must have the scale 1, or the
                scale 0, which drops it. The pivot features of the space's deflation must not be dropped.
        """
        if feature_scales is None:
            weights = get_backend().solve_ridge_path(
                self.covariance, self.norm_matrix, self.cross_covariance, penalties, self.reference_penalty
            )
            return self._append_intercepts(weights)
        indices = np.flatnonzero(feature_scales)
        # Multiplying a feature by k divides its penalty by k^2.
        norm_matrix = self.norm_matrix[indices][:, indices] + np.diag(feature_scales[indices] ** -2.0 - 1)
        covariance = self.covariance[indices][:, indices]
        weights = np.zeros((len(feature_scales), len(penalties), self.cross_covariance.shape[1]))
        weights[indices] = get_backend().solve_ridge_path(
            covariance, norm_matrix, self.cross_covariance[indices], penalties, self.reference_penalty
        )
        return self._append_intercepts(weights)
