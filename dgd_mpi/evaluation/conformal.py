"""Split conformal prediction intervals from securely aggregated histograms.

The validation rows give a model of each row's residual scale, and the distribution of the residuals normalised by that
scale. The nonconformity score of a row is the cumulative hazard, -log(survival probability), of its normalised residual
under that distribution. The calibration rows, which had no influence on model selection, give the quantiles of this
score. It is nearly exponentially distributed whatever the distribution of the residuals, so few subjects suffice.
"""

import math
from collections.abc import Sequence

import numpy as np

from dgd_mpi.evaluation.histograms import allreduce_counts, compute_quantile_edges, merge_adjacent_bins
from dgd_mpi.evaluation.residual_scale import Residuals, ResidualScaleFitter, create_column_basis
from dgd_mpi.evaluation.scored_shard import ScoredShard
from dgd_mpi.models.intervals import IntervalModel, ResidualScaleModel, TailDistribution
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

# The scale model is fitted on a subsample whose size is this budget divided by the number of basis functions.
SCALE_FIT_ELEMENT_BUDGET = 4e6
MIN_SCALE_FIT_ROWS = 1024
MAX_SCALE_FIT_ROWS = 16_384
RESIDUAL_BIN_EDGES = np.append(0, np.exp2(np.arange(-6 * 16, 12 * 16 + 1) / 16))  # geometric, with a ratio of 1.04
# The residual distribution is also estimated within quantile ranges of the model's score.
MAX_SCORE_RANGES = 8
MIN_SUBJECTS_PER_RANGE = 300


def _compute_residuals(model: Model, scored_shards: Sequence[ScoredShard], target_index: int) -> list[Residuals]:
    local_residuals = []
    for scored in scored_shards:
        errors = model.predictions(scored.scores) - scored.shard.targets
        local_residuals.append(Residuals(scored, scored.scores[:, target_index], np.abs(errors[:, target_index])))
    return local_residuals


def _compute_residual_histograms(
    scored_shard: ScoredShard, values: Array, range_indices: Array | int, range_count: int, mean_weight: float
) -> Array:
    """Return the subject counts and the weights of `values` by score range, with shape (range_count, 2, bin_count)."""
    bin_count = len(RESIDUAL_BIN_EDGES) - 1
    cell_indices = range_indices * bin_count + np.searchsorted(RESIDUAL_BIN_EDGES[1:-1], values)
    histograms = [
        np.bincount(cell_indices, row_weights, range_count * bin_count).reshape(range_count, bin_count)
        for row_weights in (scored_shard.subject_fractions, scored_shard.weights / mean_weight)
    ]
    return np.stack(histograms, axis=1)


def _fit_tail_distribution(histograms: Array, policy: PrivacyPolicy) -> TailDistribution:
    """Fit a piecewise exponential distribution to subject counts and weights by bin, of shape (2, bin_count)."""
    subject_counts, weights = histograms
    subject_count, total_weight = subject_counts.sum(), weights.sum() or 1
    # The knots are the first bins of the merged bins.
    knot_indices = np.flatnonzero(np.diff(merge_adjacent_bins(subject_counts, 0, policy), prepend=-2))
    # The conformal correction n / (n + 1): a new row is as likely as any of these to have the largest residual.
    weights_below = (np.cumsum(weights) - weights)[knot_indices]
    cumulative_probabilities = weights_below / total_weight * subject_count / (subject_count + 1)
    # Weights are capped, so that the mean excess cannot reveal the residual of one heavily weighted row.
    tail_start = knot_indices[-1]
    max_weights = np.ceil(subject_counts) * policy.min_effective_subject_count
    tail_weights = np.minimum(weights / total_weight * subject_count, max_weights)[tail_start:]
    excesses = (RESIDUAL_BIN_EDGES[1:] + RESIDUAL_BIN_EDGES[:-1])[tail_start:] / 2 - RESIDUAL_BIN_EDGES[tail_start]
    mean_excess = (tail_weights * excesses).sum() / tail_weights.sum() if tail_weights.any() else excesses[0]
    cumulative_hazards = -np.log1p(-cumulative_probabilities)
    return TailDistribution(
        RESIDUAL_BIN_EDGES[knot_indices], cumulative_hazards, float(mean_excess), max(float(subject_count), 1)
    )


def _calibrate_interval_model(
    scale_model: ResidualScaleModel,
    validation_residuals: list[Residuals],
    calibration_residuals: list[Residuals],
    mean_weight: float,
    network: Network,
) -> IntervalModel:
    policy = network.aggregator.policy
    score_edges = compute_quantile_edges(
        [residuals.scores for residuals in validation_residuals],
        [residuals.scored_shard.subject_fractions for residuals in validation_residuals],
        MAX_SCORE_RANGES,
        MIN_SUBJECTS_PER_RANGE,
        network,
    )

    def count_normalized_errors(residuals: Residuals) -> Array:
        errors = residuals.normalize_errors(scale_model)
        range_indices = np.searchsorted(score_edges, residuals.scores)
        range_count = len(score_edges) + 1
        return _compute_residual_histograms(residuals.scored_shard, errors, range_indices, range_count, mean_weight)

    range_histograms = allreduce_counts(map(count_normalized_errors, validation_residuals), network)
    validation_distribution = _fit_tail_distribution(range_histograms.sum(axis=0), policy)

    def count_nonconformity_scores(residuals: Residuals) -> Array:
        hazards = validation_distribution.compute_cumulative_hazard(residuals.normalize_errors(scale_model))
        return _compute_residual_histograms(residuals.scored_shard, hazards, 0, 1, mean_weight)

    (calibration_histograms,) = allreduce_counts(map(count_nonconformity_scores, calibration_residuals), network)
    calibration_distribution = _fit_tail_distribution(calibration_histograms, policy)
    range_distributions = [_fit_tail_distribution(histograms, policy) for histograms in range_histograms]
    return IntervalModel(
        scale_model, calibration_distribution, validation_distribution, score_edges, range_distributions
    )


def _drop_unknown_sites(model: Model, scored_shards: Sequence[ScoredShard], network: Network) -> Sequence[ScoredShard]:
    """Return the rows at the model's sites, or all rows if those are too few. Collective.

    The other rows belong to sites that are too small for an effect, and their errors would widen every site's interval.
    """
    if model.encoding.site_feature is None:
        return scored_shards
    known_shards = []
    for scored in scored_shards:
        is_known = model.encoding.decode_site_indices(scored.shard.inputs[:]) >= 0
        known_shards.append(scored if is_known.all() else scored.copy_rows(np.flatnonzero(is_known)))
    local_counts = (scored.subject_fractions.sum() for scored in known_shards)
    subject_count = network.aggregator.allreduce_sum(Purpose.COUNTS, local_counts)
    return known_shards if network.aggregator.policy.meets_min_count(subject_count) else scored_shards


def calibrate_intervals(
    model: Model,
    validation_shards: Sequence[ScoredShard],
    calibration_shards: Sequence[ScoredShard],
    split_columns: Sequence[str],
    network: Network,
) -> list[IntervalModel]:
    """Return an interval model for each target of `model`. Collective.

    Args:
        model: A regression model.
        validation_shards: Each local agent's validation rows, with out-of-fold scores.
        calibration_shards: Each local agent's calibration rows, with scores.
        split_columns: The time and group columns by which the rows were held out. The scale model omits them, since
            widths that are fitted to one period or group do not transfer to the next.
        network: The agents to aggregate over.
    """
    validation_shards = _drop_unknown_sites(model, validation_shards, network)
    calibration_shards = _drop_unknown_sites(model, calibration_shards, network)
    column_basis = create_column_basis(model.encoding, excluded_columns=split_columns)
    local_sizes = (
        (calibration.weights.sum(), len(calibration.shard), len(validation.shard))
        for calibration, validation in zip(calibration_shards, validation_shards, strict=True)
    )
    calibration_weight, calibration_row_count, validation_row_count = network.aggregator.allreduce_sum_many(
        Purpose.COUNTS, local_sizes
    )
    mean_weight = calibration_weight / calibration_row_count or 1
    sample_size = np.clip(SCALE_FIT_ELEMENT_BUDGET / (len(column_basis) + 1), MIN_SCALE_FIT_ROWS, MAX_SCALE_FIT_ROWS)
    stride = math.ceil(validation_row_count / sample_size)
    sample_shards = [scored.subsample_rows(stride) for scored in validation_shards]
    interval_models = []
    for target_index in range(len(model.target_names)):
        fitter = ResidualScaleFitter(_compute_residuals(model, sample_shards, target_index), network)
        scale_model = fitter.fit_scale_model(column_basis)
        validation_residuals = _compute_residuals(model, validation_shards, target_index)
        calibration_residuals = _compute_residuals(model, calibration_shards, target_index)
        interval_models.append(
            _calibrate_interval_model(scale_model, validation_residuals, calibration_residuals, mean_weight, network)
        )
    return interval_models
