"""A model's scores on labelled rows, overall and by site, computed from sums that each agent takes over its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dgd_mpi.evaluation.classification import RankHistogram, compute_confusion_matrix, compute_roc_auc, to_class_indices
from dgd_mpi.evaluation.histograms import allreduce_counts
from dgd_mpi.evaluation.scored_shard import ScoredShard
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import to_reported_loss
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.scores import BaselineScores, Scores
from dgd_mpi.utils.arrays import Array, RowMatrix, iter_block_slices

MAX_SCORES_PER_BLOCK = 1 << 21
DEFAULT_INTERVAL_LEVEL = 0.9


class _ErrorSums(NamedTuple):
    """Weighted sums over rows for one predictor. Arrays have shape (output_count,)."""

    errors: Array
    squared_errors: Array
    absolute_errors: Array
    loss: float | None  # None under the identity link
    correct_weight: float | None  # None for regression


class _MetricSums(NamedTuple):
    """The sufficient statistics of `Scores`, which are additive over agents. Arrays have shape (output_count,)."""

    row_count: float
    weight: float
    targets: Array
    model: _ErrorSums
    baseline: _ErrorSums
    covered_weights: Array | None  # None, like the widths, unless intervals are evaluated
    interval_widths: Array | None

    def to_flat_list(self) -> list[Any]:
        row_count, weight, targets, model, baseline, *interval_sums = self
        return [row_count, weight, targets, *model, *baseline, *interval_sums]

    @classmethod
    def from_flat_list(cls, values: list[Any]) -> "_MetricSums":
        row_count, weight, targets, *error_sums, covered_weights, interval_widths = values
        baseline_start = len(_ErrorSums._fields)
        model, baseline = _ErrorSums(*error_sums[:baseline_start]), _ErrorSums(*error_sums[baseline_start:])
        return cls(row_count, weight, targets, model, baseline, covered_weights, interval_widths)


def _allreduce_metric_sums(local_sums: Sequence[_MetricSums], network: Network) -> _MetricSums:
    """Return the sum over all agents. Entries that are None, which are the same at every agent, are not sent."""
    local_lists = [sums.to_flat_list() for sums in local_sums]
    summands = (tuple(value for value in values if value is not None) for values in local_lists)
    totals = iter(network.aggregator.allreduce_sum_many(Purpose.ERRORS, summands))
    return _MetricSums.from_flat_list([None if value is None else next(totals) for value in local_lists[0]])


def _compute_target_means(scored_shards: Sequence[ScoredShard], network: Network) -> Array:
    local_sums = ((scored.weights.sum(), scored.weights @ scored.shard.targets) for scored in scored_shards)
    weight, target_sums = network.aggregator.allreduce_sum_many(Purpose.COLUMN_MOMENTS, local_sums)
    return target_sums / (weight or 1)


@dataclass(frozen=True, eq=False)
class _MetricCalculator:
    """Computes sums from rows, and scores from sums. The baseline predicts `target_means` for every row."""

    model: Model
    target_means: Array
    interval_level: float | None

    def _sum_errors(self, scored_shard: ScoredShard, scores: Array, predictions: Array) -> _ErrorSums:
        weights, targets, loss = scored_shard.weights, scored_shard.shard.targets, self.model.loss
        errors = targets - predictions
        total_loss = None if loss.link == "identity" else loss.compute_total_loss(scores, targets, weights)
        correct_weight = None
        if self.model.classes:
            correct_weight = weights @ (to_class_indices(predictions) == to_class_indices(targets))
        return _ErrorSums(
            weights @ errors, weights @ np.square(errors), weights @ np.abs(errors), total_loss, correct_weight
        )

    def compute_sums(self, scored_shard: ScoredShard) -> _MetricSums:
        shard, scores, weights = scored_shard.shard, scored_shard.scores, scored_shard.weights
        baseline_scores = np.broadcast_to(self.model.loss.apply_link(self.target_means), scores.shape)
        baseline_predictions = np.broadcast_to(self.target_means, scores.shape)
        covered_weights = interval_widths = None
        if self.interval_level:
            lower, upper = self.model.compute_interval_bounds(shard.inputs, scores, self.interval_level)
            covered_weights = weights @ ((lower <= shard.targets) & (shard.targets <= upper))
            interval_widths = weights @ (upper - lower)
        return _MetricSums(
            row_count=len(shard),
            weight=weights.sum(),
            targets=weights @ shard.targets,
            model=self._sum_errors(scored_shard, scores, self.model.predictions(scores)),
            baseline=self._sum_errors(scored_shard, baseline_scores, baseline_predictions),
            covered_weights=covered_weights,
            interval_widths=interval_widths,
        )

    def _compute_mean_errors(self, sums: _ErrorSums, weight: float) -> BaselineScores:
        """Return the scores that the model and the baseline have in common, except the AUC."""
        accuracy = log_loss = deviance = None
        if sums.correct_weight is not None:
            accuracy = float(sums.correct_weight / weight)
        if sums.loss is not None and self.model.classes:
            log_loss = float(sums.loss / weight)
        elif sums.loss is not None:
            deviance = to_reported_loss(self.model.loss, sums.loss / weight, len(self.target_means))
        return BaselineScores(
            rmse=float(np.sqrt((sums.squared_errors / weight).mean())),
            mae=float((sums.absolute_errors / weight).mean()),
            accuracy=accuracy,
            log_loss=log_loss,
            deviance=deviance,
        )

    def compute_scores(self, sums: _MetricSums, rank_sums: Array | None) -> Scores:
        """Return the scores of rows with a positive total weight. `rank_sums` is None for regression."""
        weight, target_names = sums.weight, self.model.target_names
        mse, baseline_mse = sums.model.squared_errors / weight, sums.baseline.squared_errors / weight
        variances = baseline_mse - np.square(sums.baseline.errors / weight)
        has_variance = (variances > 1e-12 * baseline_mse).all()
        errors = self._compute_mean_errors(sums.model, weight)
        baseline = self._compute_mean_errors(sums.baseline, weight)
        scores = Scores(
            row_count=int(sums.row_count),
            rmse=errors.rmse,
            mae=errors.mae,
            accuracy=errors.accuracy,
            log_loss=errors.log_loss,
            deviance=errors.deviance,
            r2=float(np.mean(1 - mse / variances)) if has_variance else None,  # scikit-learn's "uniform_average"
            baseline=baseline,
        )
        if len(target_names) > 1:
            scores = replace(scores, rmse_by_target=dict(zip(target_names, np.sqrt(mse).tolist(), strict=True)))
        if rank_sums is not None:
            auc = compute_roc_auc(rank_sums, sums.targets, weight)
            scores = replace(scores, auc=auc, baseline=replace(baseline, auc=0.5))
        if sums.covered_weights is not None and sums.interval_widths is not None:
            scores = replace(
                scores,
                interval_level=self.interval_level,
                interval_coverage=float(sums.covered_weights.mean() / weight),
                interval_width=float(sums.interval_widths.mean() / weight),
            )
        return scores


def _allreduce_rank_sums(rankings: Sequence[RankHistogram], mean_weight: float, network: Network) -> Array:
    """Return each class's rank sum among the rows of all agents. `mean_weight` scales weights to fixed-point range."""
    histogram = mean_weight * allreduce_counts((ranking.histogram / mean_weight for ranking in rankings), network)
    local_rank_sums = (ranking.compute_rank_sums(histogram) for ranking in rankings)
    return network.aggregator.allreduce_sum(Purpose.ERRORS, local_rank_sums)


def compute_metrics(
    model: Model,
    scored_shards: Sequence[ScoredShard],
    network: Network,
    interval_level: float | None = None,
    is_private: bool = True,
) -> tuple[Scores | None, list[Scores | None]]:
    """Compute the scores of `model`. Collective. `dgd_mpi.training.disclosure` decides which may be released.

    The baseline predicts the mean of the training rows, or that of these rows if the model does not store it.

    Args:
        model: The model that produced the scores of `scored_shards`.
        scored_shards: One for each local agent.
        network: The agents to aggregate over.
        interval_level: The level at which to evaluate the prediction intervals, if any.
        is_private: Whether to suppress the small cells of the confusion matrix.

    Returns:
        The scores over all agents, and those of each local agent, which are not sent. Rows without weight give None.
    """
    stored_means = model.target_statistics.means
    target_means = _compute_target_means(scored_shards, network) if stored_means is None else np.array(stored_means)
    calculator = _MetricCalculator(model, target_means, interval_level)
    local_sums = list(map(calculator.compute_sums, scored_shards))
    total_sums = _allreduce_metric_sums(local_sums, network)
    if not total_sums.weight:
        return None, [None] * len(scored_shards)
    local_rank_sums: Sequence[Array | None]
    if model.classes:
        probabilities = [model.predictions(scored.scores) for scored in scored_shards]
        rankings = [
            RankHistogram(scored, shard_probabilities, target_means)
            for scored, shard_probabilities in zip(scored_shards, probabilities, strict=True)
        ]
        total_rank_sums = _allreduce_rank_sums(rankings, total_sums.weight / total_sums.row_count, network)
        local_rank_sums = [ranking.compute_rank_sums(ranking.histogram) for ranking in rankings]
        overall_scores = replace(
            calculator.compute_scores(total_sums, total_rank_sums),
            classes=model.classes,
            confusion_matrix=compute_confusion_matrix(scored_shards, probabilities, is_private, network),
        )
    else:
        local_rank_sums = [None] * len(scored_shards)
        overall_scores = calculator.compute_scores(total_sums, None)
    site_scores = [
        calculator.compute_scores(sums, rank_sums) if sums.weight else None
        for sums, rank_sums in zip(local_sums, local_rank_sums, strict=True)
    ]
    return overall_scores, site_scores


def compute_local_scores(model: Model, scored_shard: ScoredShard) -> Scores | None:
    """Return the scores of one agent's `scored_shard`, without the AUC. `model` must store its target means.

    The result is None if the rows have no weight, or a score is not finite.
    """
    if not scored_shard.weights.sum() or not np.isfinite(scored_shard.scores).all():
        return None
    calculator = _MetricCalculator(model, np.array(model.target_statistics.means), None)
    return calculator.compute_scores(calculator.compute_sums(scored_shard), None)


def _combine_models(models: Sequence[Model]) -> Sequence[Model]:
    """Return models whose concatenated outputs are those of `models`. Kernel models then compute features only once."""
    predictors = [model.predictor for model in models if isinstance(model.predictor, KernelPredictor)]
    if len(models) == 1 or len(predictors) < len(models):
        return models
    return [replace(models[0], predictor=KernelPredictor.concatenate_outputs(predictors))]


def sum_squared_errors(models: Sequence[Model], inputs: RowMatrix, targets: Array, weights: Array) -> Array:
    """Return each model's weighted sum of squared errors, averaged over the outputs, with shape (model_count,).

    Args:
        models: Models of one run that differ only in their iterates. A classifier's errors are of its probabilities.
        inputs: Encoded rows, shape (row_count, column_count).
        targets: Shape (row_count, output_count).
        weights: Shape (row_count,).
    """
    combined_models = _combine_models(models)
    model_count, output_count = len(models), targets.shape[1]
    error_sums = np.zeros(model_count)
    for block in iter_block_slices(len(targets), max(256, MAX_SCORES_PER_BLOCK // (model_count * output_count))):
        scores = np.hstack([model.scores(inputs[block]) for model in combined_models])
        predictions = models[0].predictions(scores.reshape(-1, output_count))
        errors = predictions.reshape(-1, model_count, output_count) - targets[block, None]
        error_sums += weights[block] @ np.square(errors).mean(axis=2)
    return error_sums


def compute_rmse_per_model(
    models: Sequence[Model], inputs: RowMatrix, targets: Array, weights: Array | None = None
) -> Array:
    """Return the RMSE of each of `models` on local rows. The arguments are those of `sum_squared_errors`."""
    weights = np.ones(len(targets)) if weights is None else weights
    return np.sqrt(sum_squared_errors(models, inputs, targets, weights) / weights.sum())
