"""Scores and prediction intervals under --epsilon, from noisy sums over labelled rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dgd_mpi.io.conversion import encode_class_targets
from dgd_mpi.loading.declared_data import DeclaredRows
from dgd_mpi.models.intervals import HingeBasis, IntervalModel, ResidualScaleModel, TailDistribution
from dgd_mpi.models.model import Model
from dgd_mpi.models.private.trainer import PrivateFit
from dgd_mpi.privacy.budget import BudgetAccount, Contributions
from dgd_mpi.schema.scores import BaselineScores, Scores
from dgd_mpi.utils.arrays import Array

ERROR_EDGES = 2.0 ** np.arange(-6, 7, 0.5)  # the edges of an error histogram, as multiples of the target's spread
MIN_FINE_HISTOGRAM_SIGNAL = 200  # with fewer units than this multiple of the noise, every other edge is omitted
HISTOGRAM_SHARE = 0.5  # of the account, for a regression model
MIN_CELL_SIGNIFICANCE = 3.5  # in standard deviations of noise, for a cell of a histogram to count as occupied
MIN_COUNT_SIGNIFICANCE = 5.0  # the same for the unit count behind any score
CLIPPED_COUNT_SIGNIFICANCE = 1.0  # the same for the errors that scores clip, which balances bias and noise
MAX_CLIPPED_FRACTION = 0.1
MAX_BOUND_FACTOR = 1.5  # of the last significant edge
MAX_ROW_LOG_LOSS = 4.0


class NoisyEvaluation(NamedTuple):
    """The `scores`, or None if noise would dominate them, and the `interval_models`, which may be empty."""

    scores: Scores | None
    interval_models: list[IntervalModel]


def _find_occupied_cells(counts: Array, noise_std: float) -> slice | None:
    """Return the cells from the first significant one to the last, widened while their neighbours are positive."""
    indices = np.flatnonzero(counts > MIN_CELL_SIGNIFICANCE * noise_std)
    if not len(indices):
        return None
    start, stop = indices[0], indices[-1] + 1
    while start > 0 and counts[start - 1] > 0:
        start -= 1
    while stop < len(counts) and counts[stop] > 0:
        stop += 1
    return slice(start, stop)


def _create_interval_model(counts: Array, edges: Array) -> IntervalModel:
    """Return intervals of constant width, given the positive total `counts` of the errors up to each of `edges`."""
    counts = np.maximum(counts, 1e-6 * counts.max())
    survivals = np.append(1, np.cumsum(counts[::-1])[::-1][1:] / counts.sum())
    knots, hazards = np.append(0, edges[:-1]), -np.log(survivals)
    errors = TailDistribution(knots, hazards, float(edges[-1] - knots[-1]), float(counts.sum()))
    # The errors are already those of held-out rows, so calibration is the identity.
    identity = TailDistribution(hazards[[0, -1]] + [0, 1e-9], hazards[[0, -1]] + [0, 1e-9], 1.0, errors.subject_count)
    scale_model = ResidualScaleModel(HingeBasis(np.empty(0, int), np.empty(0), np.empty(0)), np.zeros(1))
    return IntervalModel(scale_model, identity, errors, np.empty(0), [errors])


def _release_means(
    local_rows: Sequence[DeclaredRows], local_values: Sequence[Array], bounds: Array, account: BudgetAccount
) -> tuple[float, Array] | None:
    """Return the unit count and the mean of each column of `local_values`, clipped from 0 to `bounds`.

    Centring the values doubles their range at the same sensitivity. The result is None if the count is not significant.
    """
    max_norm = math.sqrt(len(bounds) + 1)
    contributions = [
        Contributions(
            [np.zeros(len(values), int)],
            np.column_stack([2 * np.minimum(values / bounds, 1) - 1, np.ones(len(values))]) / max_norm,
            rows.unit_sizes,
        )
        for rows, values in zip(local_rows, local_values, strict=True)
    ]
    (sums,), noise_std = account.release_sums("scores", 1.0, contributions, [1])
    count = sums[0, -1]
    if count < MIN_COUNT_SIGNIFICANCE * noise_std:
        return None
    return count * max_norm, bounds * np.clip((sums[0, :-1] + count) / 2, noise_std / 2, count) / count


def _evaluate_regressor(
    fit: PrivateFit,
    local_rows: Sequence[DeclaredRows],
    local_scores: Sequence[Array],
    account: BudgetAccount,
    unit_count: float,
) -> NoisyEvaluation:
    """Release histograms of the errors of the model and of the mean. They give the intervals and the clip bounds."""
    model, target_count = fit.model, len(fit.target_spreads)
    local_errors = [
        np.abs(np.hstack([rows.targets - model.predictions(scores), rows.targets - model.target_statistics.means]))
        for rows, scores in zip(local_rows, local_scores, strict=True)
    ]
    is_coarse = unit_count < MIN_FINE_HISTOGRAM_SIGNAL * account.noise_std
    edges = np.outer(np.tile(fit.target_spreads, 2), ERROR_EDGES[:: 1 + is_coarse])
    contributions = [
        Contributions(list(map(np.searchsorted, edges[:, :-1], errors.T)), np.ones((len(errors), 1)), rows.unit_sizes)
        for rows, errors in zip(local_rows, local_errors, strict=True)
    ]
    sums, noise_std = account.release_sums("errors", HISTOGRAM_SHARE, contributions, list(map(len, edges)))
    interval_models, bounds = [], []
    for column_sums, column_edges in zip(sums, edges, strict=True):
        if (cells := _find_occupied_cells(column_sums[:, 0], noise_std)) is None:
            return NoisyEvaluation(None, [])
        interval_models.append(_create_interval_model(column_sums[cells, 0], column_edges[cells]))
        distribution = interval_models[-1].validation_distribution
        clipped_fraction = min(
            CLIPPED_COUNT_SIGNIFICANCE * noise_std / distribution.subject_count, MAX_CLIPPED_FRACTION
        )
        # The cells beyond the significant ones may hold only noise, and a loose bound multiplies the noise of a score.
        max_bound = MAX_BOUND_FACTOR * column_edges[column_sums[:, 0] > MIN_CELL_SIGNIFICANCE * noise_std][-1]
        bounds.append(min(distribution.compute_quantile(1 - clipped_fraction), max_bound))
    result = _release_means(
        local_rows,
        [np.hstack([errors, np.square(errors)]) for errors in local_errors],
        np.append(bounds, np.square(bounds)),
        replace(account, share=account.share * (1 - HISTOGRAM_SHARE)),
    )
    if result is None:
        return NoisyEvaluation(None, [])
    count, means = result
    absolute_means, squared_means = means.reshape(2, 2, target_count)
    # Independent noise and clipping can put the MAE above the RMSE, which is its upper bound.
    absolute_errors, baseline_absolute_errors = np.minimum(absolute_means, np.sqrt(squared_means))
    squared_errors, baseline_squared_errors = squared_means
    rmse_by_target = dict(zip(model.target_names, np.sqrt(squared_errors).tolist(), strict=True))
    scores = Scores(
        row_count=round(count),
        rmse=math.sqrt(squared_errors.mean()),
        mae=float(absolute_errors.mean()),
        r2=float(np.mean(1 - squared_errors / baseline_squared_errors)),
        baseline=BaselineScores(
            rmse=math.sqrt(baseline_squared_errors.mean()), mae=float(baseline_absolute_errors.mean())
        ),
        rmse_by_target=rmse_by_target if target_count > 1 else None,
    )
    return NoisyEvaluation(scores, interval_models[:target_count])


def _compute_class_errors(model: Model, scores: Array, targets: Array) -> Array:
    """Return each row's absolute error, squared error, misclassification and log loss, with shape (row_count, 4)."""
    errors = np.abs(model.predictions(scores) - targets)
    classes = targets.argmax(axis=1) if targets.shape[1] > 1 else targets[:, 0]
    is_wrong = model.scores_to_probabilities(scores).argmax(axis=1) != classes
    log_losses = model.loss.compute_row_losses(scores, targets)
    return np.column_stack([errors.mean(axis=1), np.square(errors).mean(axis=1), is_wrong, log_losses])


def _evaluate_classifier(
    model: Model, local_rows: Sequence[DeclaredRows], local_scores: Sequence[Array], account: BudgetAccount
) -> NoisyEvaluation:
    """Release the errors of the model. Those of the class priors follow from the priors, and so cost nothing."""
    local_errors = [
        _compute_class_errors(model, scores, rows.targets)
        for rows, scores in zip(local_rows, local_scores, strict=True)
    ]
    prior_scores = model.loss.apply_link(np.array([model.target_statistics.means]))
    max_error = min(2 / prior_scores.size, 1)
    result = _release_means(local_rows, local_errors, np.array([max_error, max_error, 1, MAX_ROW_LOG_LOSS]), account)
    if result is None:
        return NoisyEvaluation(None, [])
    count, means = result
    means[0] = min(means[0], math.sqrt(means[1]))  # the RMSE is an upper bound of the MAE
    (priors,) = model.scores_to_probabilities(prior_scores)
    class_targets = encode_class_targets(np.arange(len(priors)), len(priors))
    baseline_means = priors @ _compute_class_errors(model, prior_scores.repeat(len(priors), axis=0), class_targets)
    metrics, baseline_metrics = (
        {"rmse": math.sqrt(squared_error), "mae": absolute_error, "accuracy": 1 - error_rate, "log_loss": log_loss}
        for absolute_error, squared_error, error_rate, log_loss in (means.tolist(), baseline_means.tolist())
    )
    r2 = 1 - (metrics["rmse"] / baseline_metrics["rmse"]) ** 2
    return NoisyEvaluation(
        Scores(row_count=round(count), r2=r2, baseline=BaselineScores(**baseline_metrics), **metrics), []
    )


def evaluate_with_noise(
    fit: PrivateFit, local_rows: Sequence[DeclaredRows], account: BudgetAccount, unit_count: float = 0.0
) -> NoisyEvaluation:
    """Score a model, with equal weight on each unit. Collective.

    Args:
        fit: The model.
        local_rows: The labelled rows of each local agent.
        account: The budget to spend.
        unit_count: A noisy estimate of the number of units, if there is one.
    """
    local_scores = [fit.model.scores(fit.features.encode_rows(rows)) for rows in local_rows]
    if fit.model.classes:
        return _evaluate_classifier(fit.model, local_rows, local_scores, account)
    return _evaluate_regressor(fit, local_rows, local_scores, account, unit_count)
