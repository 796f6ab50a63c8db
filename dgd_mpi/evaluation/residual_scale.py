"""The residual scale of a row: a gamma regression, with a log link, of absolute errors on a few hinge functions.

The hinges are selected by a score test, and the coefficients are fitted by Fisher scoring. The Fisher information of
this model does not depend on the coefficients, so one Gram matrix serves all iterations.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.evaluation.histograms import allreduce_counts
from dgd_mpi.evaluation.scored_shard import ScoredShard
from dgd_mpi.models.intervals import SCORE_COLUMN_INDEX, HingeBasis, ResidualScaleModel
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array, iter_block_slices

# Knots are in standard deviations from the mean. Those of the score are denser below it, where skewed predictions lie.
SCORE_KNOTS = np.array([-3, -2, -1.5, -1.25, -1, -0.75, -0.5, -0.25, 0, 0.5, 1, 1.5, 2, 3, 5])
COLUMN_KNOTS = np.array([-2.5, -1.5, -0.75, 0, 0.75, 1.5, 2.5])
MAX_HINGE_COUNT = 47  # with the intercept, the longest gradient that is aggregated in one round trip
MIN_SUBJECTS_PER_HINGE = 20
MIN_HINGE_Z_SCORE = 2.5  # of a hinge's correlation with the working residuals
L2_PENALTY_SUBJECTS = 4.0  # the ridge penalty, as a number of pseudo-subjects for whom a hinge has no effect
MAX_NORMALIZED_RESIDUAL = 5.0  # larger normalised errors are clipped
FISHER_SCORING_ITERATIONS = 3
MAX_BLOCK_ELEMENTS = 1 << 20


@dataclass(frozen=True, eq=False)
class Residuals:
    """One agent's errors for one target.

    Attributes:
        scored_shard: The rows.
        scores: The model's scores for this target, shape (row_count,).
        absolute_errors: In the target's units, shape (row_count,).
    """

    scored_shard: ScoredShard
    scores: Array
    absolute_errors: Array

    def iter_basis_blocks(self, basis: HingeBasis) -> Iterator[tuple[slice, Array]]:
        """Yield at least one slice of rows, each with its values of `basis`, of shape (row_count, hinge_count)."""
        block_size = max(MAX_BLOCK_ELEMENTS // (len(basis) + 1), 64)
        for block in iter_block_slices(max(len(self.absolute_errors), 1), block_size):
            yield block, basis(self.scored_shard.shard.inputs[block], self.scores[block])

    def normalize_errors(self, scale_model: ResidualScaleModel) -> Array:
        """Return each absolute error divided by its scale under `scale_model`."""
        return self.absolute_errors / scale_model(self.scored_shard.shard.inputs[:], self.scores)

    def compute_working_residuals(self, scale_model: ResidualScaleModel) -> Array:
        """Return the clipped working residuals of the gamma regression at `scale_model`."""
        return np.minimum(self.normalize_errors(scale_model), MAX_NORMALIZED_RESIDUAL) - 1


def _create_hinge_basis(column_indices: Array, knots: Array) -> HingeBasis:
    """Return a hinge for each column and each pair of adjacent knots."""
    starts, ends = np.tile(knots[:-1], len(column_indices)), np.tile(knots[1:], len(column_indices))
    return HingeBasis(np.repeat(column_indices, len(knots) - 1), starts, ends)


def create_column_basis(encoding: Encoding, excluded_columns: Sequence[str]) -> HingeBasis:
    """Return the candidate hinges for the inputs of `encoding` that are not named in `excluded_columns`.

    A numeric feature gets several and a one-hot column gets one. Category codes are unordered, and get none.
    """
    is_included = ~np.isin(encoding.input_names, excluded_columns)[encoding.input_indices]
    column_indices = np.flatnonzero(is_included[: encoding.encoded_column_count - len(encoding.target_encoded_inputs)])
    is_numeric = column_indices < sum(len(input_spec.numeric_features) for input_spec in encoding.inputs)
    numeric_basis = _create_hinge_basis(column_indices[is_numeric], COLUMN_KNOTS)
    return numeric_basis + _create_hinge_basis(column_indices[~is_numeric], np.array([0.0, 1.0]))


def _sum_residual_statistics(residuals: Residuals) -> tuple[Any, ...]:
    """Return the weight, the subject count, the sum of scores, and the weight and log sum of the nonzero errors."""
    weights, is_nonzero = residuals.scored_shard.weights, residuals.absolute_errors > 0
    return (
        weights.sum(),
        residuals.scored_shard.subject_fractions.sum(),
        weights @ residuals.scores,
        weights[is_nonzero].sum(),
        weights[is_nonzero] @ np.log(residuals.absolute_errors[is_nonzero]),
    )


class ResidualScaleFitter:
    """Fits the scale model of one target."""

    def __init__(self, local_residuals: list[Residuals], network: Network) -> None:
        """Aggregate the statistics of `local_residuals`, which has an entry for each local agent. Collective."""
        self._local_residuals = local_residuals
        self._network = network
        total_weight, subject_count, score_sum, nonzero_weight, log_error_sum = network.aggregator.allreduce_sum_many(
            Purpose.ERRORS, map(_sum_residual_statistics, local_residuals)
        )
        total_weight = total_weight or 1
        self._subject_count = subject_count
        self._normalized_weights = [residuals.scored_shard.weights / total_weight for residuals in local_residuals]
        self._mean_score = score_sum / total_weight
        self._mean_log_error = log_error_sum / (nonzero_weight or 1)

    def _create_score_basis(self) -> HingeBasis:
        local_variances = (
            weights @ np.square(residuals.scores - self._mean_score)
            for residuals, weights in zip(self._local_residuals, self._normalized_weights, strict=True)
        )
        score_std = np.sqrt(self._network.aggregator.allreduce_sum(Purpose.ERRORS, local_variances))
        basis = _create_hinge_basis(np.array([SCORE_COLUMN_INDEX]), self._mean_score + score_std * SCORE_KNOTS)
        return basis[basis.ends > basis.starts]

    def _filter_by_min_count(self, basis: HingeBasis) -> HingeBasis:
        """Return the hinges that have enough subjects both at 0 and at 1. Nothing more is aggregated for the others."""

        def count_saturated_subjects(residuals: Residuals) -> Array:
            fractions = residuals.scored_shard.subject_fractions
            block_counts = [
                [fractions[block] @ (values == 0), fractions[block] @ (values == 1)]
                for block, values in residuals.iter_basis_blocks(basis)
            ]
            return np.sum(block_counts, axis=0)

        subject_counts = allreduce_counts(map(count_saturated_subjects, self._local_residuals), self._network)
        return basis[self._network.aggregator.policy.meets_min_count(subject_counts).all(axis=0)]

    def _select_significant_hinges(self, candidates: HingeBasis, scale_model: ResidualScaleModel) -> HingeBasis:
        """Return the `candidates` that correlate most significantly with the working residuals of `scale_model`."""

        def compute_moments(residuals: Residuals, weights: Array) -> tuple[Array, Array]:
            working_residuals = residuals.compute_working_residuals(scale_model)
            weighted_residuals = weights * working_residuals
            block_moments = [
                [weights[block] @ values, weights[block] @ np.square(values), weighted_residuals[block] @ values]
                for block, values in residuals.iter_basis_blocks(candidates)
            ]
            residual_moments = np.array([weights @ working_residuals, weights @ np.square(working_residuals)])
            return np.sum(block_moments, axis=0), residual_moments

        local_moments = map(compute_moments, self._local_residuals, self._normalized_weights)
        (hinge_means, hinge_mean_squares, cross_moments), (residual_mean, residual_mean_square) = (
            self._network.aggregator.allreduce_sum_many(Purpose.FEATURE_MOMENTS, local_moments)
        )
        variance_products = (hinge_mean_squares - hinge_means**2) * (residual_mean_square - residual_mean**2)
        covariances = cross_moments - hinge_means * residual_mean
        z_scores = np.abs(covariances) / np.sqrt(np.maximum(variance_products, 1e-12)) * np.sqrt(self._subject_count)
        max_hinge_count = min(MAX_HINGE_COUNT, int(self._subject_count / MIN_SUBJECTS_PER_HINGE))
        best_indices = np.argsort(-z_scores, kind="stable")[: max_hinge_count - len(scale_model.basis)]
        return candidates[best_indices[z_scores[best_indices] > MIN_HINGE_Z_SCORE]]

    def _refit_with_hinges(self, scale_model: ResidualScaleModel, new_hinges: HingeBasis) -> ResidualScaleModel:
        """Add `new_hinges` to the basis of `scale_model`, and run Fisher scoring from its coefficients."""
        aggregator = self._network.aggregator
        basis = scale_model.basis + new_hinges
        coefficients = np.pad(scale_model.coefficients, (0, len(new_hinges)))
        designs = [
            np.insert(basis(residuals.scored_shard.shard.inputs[:], residuals.scores), 0, 1.0, axis=1)
            for residuals in self._local_residuals
        ]
        weighted_designs = [
            design.T * weights for design, weights in zip(designs, self._normalized_weights, strict=True)
        ]
        penalties = np.append(1e-9, np.full(len(basis), L2_PENALTY_SUBJECTS / max(self._subject_count, 1)))
        gram = aggregator.allreduce_sum(Purpose.FEATURE_MOMENTS, map(np.matmul, weighted_designs, designs))
        inverse_information = self._network.run_on_root(partial(get_backend().invert_matrix, gram + np.diag(penalties)))
        for _ in range(FISHER_SCORING_ITERATIONS):
            scale_model = ResidualScaleModel(basis, coefficients)
            working_residuals = [
                residuals.compute_working_residuals(scale_model) for residuals in self._local_residuals
            ]
            gradient = aggregator.allreduce_sum(Purpose.ERRORS, map(np.matmul, weighted_designs, working_residuals))
            # The product avoids BLAS, whose rounding could differ between the agents' processors.
            coefficients = coefficients + (inverse_information * (gradient - penalties * coefficients)).sum(axis=1)
        return ResidualScaleModel(basis, coefficients)

    def fit_scale_model(self, column_basis: HingeBasis) -> ResidualScaleModel:
        """Fit the model on hinges of the score, and then add hinges from `column_basis`. Collective.

        The score is first because it is often the most informative. The columns are tested on what it leaves.
        """
        candidates = self._filter_by_min_count(self._create_score_basis() + column_basis)
        scale_model = ResidualScaleModel(candidates[np.empty(0, int)], np.array([self._mean_log_error]))
        is_score_hinge = candidates.column_indices == SCORE_COLUMN_INDEX
        for candidate_mask in is_score_hinge, ~is_score_hinge:
            if candidate_mask.any():
                new_hinges = self._select_significant_hinges(candidates[candidate_mask], scale_model)
                scale_model = self._refit_with_hinges(scale_model, new_hinges)
        return scale_model
