"""Calibration curves for the report: mean predictions and targets over quantile bins of the score, and of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.data.shards import Shard, find_dominated_groups
from dgd_mpi.evaluation.classification import compute_log_odds
from dgd_mpi.evaluation.histograms import assign_quantile_bins
from dgd_mpi.evaluation.scored_shard import ScoredShard
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.scores import PredictionCurve, TimeCurve
from dgd_mpi.splitting.timeline import Timeline
from dgd_mpi.utils.arrays import Array, iter_block_slices

MIN_CURVE_POINTS = 2
MAX_CURVE_POINTS = 20
MAX_PLOTTED_OUTPUTS = 4
ROWS_PER_BLOCK = 16_384


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The source of each row's time.

    Attributes:
        timeline: The time columns and their format.
        extract_times: Returns the times of a shard's rows, with NaN for a missing value. Shape (row_count,).
    """

    timeline: Timeline
    extract_times: Callable[[Shard], Array]


def find_time_axis(encoding: Encoding, timeline: Timeline | None, reference_shard: Shard) -> TimeAxis | None:
    """Return the times of a time-based split, or else those of the input with the latest dates.

    Args:
        encoding: The model's inputs.
        timeline: The timeline of the split, if it has one.
        reference_shard: Any shard of the scored rows, which shows whether they carry the split's times.
    """
    if timeline and reference_shard.times is not None:
        return TimeAxis(timeline, lambda shard: np.asarray(shard.times))
    features = [(input_spec, feature) for input_spec in encoding.inputs for feature in input_spec.numeric_features]
    date_features = [
        (column_index, input_spec.name, feature)
        for column_index, (input_spec, feature) in enumerate(features)
        if input_spec.kind == "date" and feature.name == "value"
    ]
    if not date_features:
        return None
    column_index, column_name, feature = max(date_features, key=lambda date_feature: date_feature[2].mean)

    def decode_times(shard: Shard) -> Array:
        blocks = iter_block_slices(max(len(shard), 1), ROWS_PER_BLOCK)
        values = np.concatenate([shard.inputs[block][:, column_index].copy() for block in blocks])
        return np.where(values == 0, np.nan, feature.mean + feature.scale * values)  # a missing value is encoded as 0

    return TimeAxis(Timeline((column_name,), has_dates=True), decode_times)


def get_output_names(model: Model) -> list[str]:
    """Return the target or class of each output of `model`. The only output of two classes is for the second."""
    if model.classes is None:
        return model.target_names
    return model.classes[1:] if len(model.classes) == 2 else model.classes


def _compute_positions(model: Model, scored_shard: ScoredShard, output_count: int, time_axis: TimeAxis | None) -> Array:
    """Return the quantity that each curve bins by, with shape (row_count, curve_count). Time is last."""
    positions = scored_shard.scores[:, :output_count]
    if model.classes:  # with several classes, a probability is not monotonic in its own class's score
        positions = compute_log_odds(model.predictions(scored_shard.scores)[:, :output_count])
    return np.column_stack([positions, time_axis.extract_times(scored_shard.shard)]) if time_axis else positions


def _sum_bin_statistics(
    model: Model, scored_shard: ScoredShard, positions: Array, bin_indices: Array, output_indices: list[int]
) -> list[Array]:
    """Return six arrays of shape (MAX_CURVE_POINTS,) for each curve.

    They are the row count, the weight, and the weighted sums of the position, prediction, target and squared error.
    """
    predictions = model.predictions(scored_shard.scores)
    bin_sums = []
    for position, indices, output_index in zip(np.nan_to_num(positions.T), bin_indices.T, output_indices, strict=True):
        predicted, actual = predictions[:, output_index], scored_shard.shard.targets[:, output_index]
        summands = (
            scored_shard.weights * values for values in (1, position, predicted, actual, np.square(predicted - actual))
        )
        bin_sums += [np.bincount(indices + 1, summand, MAX_CURVE_POINTS + 1)[1:] for summand in (None, *summands)]
    return bin_sums


def _build_curve(output_name: str, bin_sums: Array) -> PredictionCurve | None:
    """Return the curve for the six rows of `bin_sums`, or None if it has too few non-empty bins."""
    row_counts, weights, *weighted_sums = bin_sums[:, bin_sums[1] > 0]
    if len(row_counts) < MIN_CURVE_POINTS:
        return None
    positions, predicted, actual, mse = np.array(weighted_sums) / weights
    return PredictionCurve(
        output_name=output_name,
        rmse=np.sqrt(mse).tolist(),
        row_counts=row_counts.astype(int).tolist(),
        positions=positions.tolist(),
        predicted=predicted.tolist(),
        actual=actual.tolist(),
    )


def _build_time_curve(output_name: str, bin_sums: Array, timeline: Timeline) -> TimeCurve | None:
    curve = _build_curve(output_name, bin_sums)
    if curve is None:
        return None
    return TimeCurve(
        output_name=curve.output_name,
        rmse=curve.rmse,
        row_counts=curve.row_counts,
        positions=curve.positions,
        predicted=curve.predicted,
        actual=curve.actual,
        time_columns=list(timeline.columns),
        time_labels=list(map(timeline.format_time, curve.positions)),
    )


def compute_prediction_curves(
    model: Model, scored_shards: Sequence[ScoredShard], time_axis: TimeAxis | None, network: Network
) -> tuple[list[PredictionCurve], TimeCurve | None]:
    """Return the curves of the first few outputs, and the first output's curve over time. Collective.

    Every bin meets the minimum cell size, and a bin that a few subjects dominate is omitted.

    Args:
        model: The model that produced the scores of `scored_shards`.
        scored_shards: One for each local agent.
        time_axis: The rows' times, if they have any.
        network: The agents to aggregate over.
    """
    output_names = get_output_names(model)[:MAX_PLOTTED_OUTPUTS]
    output_indices = list(range(len(output_names))) + ([0] if time_axis else [])  # one for each curve
    local_positions = [_compute_positions(model, scored, len(output_names), time_axis) for scored in scored_shards]
    subject_fractions = [scored.subject_fractions for scored in scored_shards]
    local_bin_indices = assign_quantile_bins(local_positions, subject_fractions, MAX_CURVE_POINTS, network)
    shards = [scored.shard for scored in scored_shards]
    for curve_index in range(len(output_indices)):
        curve_bin_indices = [bin_indices[:, curve_index] for bin_indices in local_bin_indices]  # views
        is_dominated = find_dominated_groups(shards, curve_bin_indices, MAX_CURVE_POINTS, network)
        for bin_indices in curve_bin_indices:
            bin_indices[is_dominated[bin_indices]] = -1
    local_sums = (
        _sum_bin_statistics(model, scored, positions, bin_indices, output_indices)
        for scored, positions, bin_indices in zip(scored_shards, local_positions, local_bin_indices, strict=True)
    )
    curve_sums = np.reshape(
        network.aggregator.allreduce_sum_many(Purpose.ERRORS, local_sums), (len(output_indices), -1, MAX_CURVE_POINTS)
    )
    curves = [curve for curve in map(_build_curve, output_names, curve_sums) if curve]
    return curves, _build_time_curve(output_names[0], curve_sums[-1], time_axis.timeline) if time_axis else None
