"""Effect curves: how the prediction depends on one input column, from aggregated sums over a sample of the rows.

A numeric column gets its accumulated local effects, or ALE (Apley and Zhu). Each row is moved only to the adjacent
bins, so the model is not evaluated on combinations of values that do not occur. A categorical column gets its partial
dependence.
"""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.data.sampling import sample_rows
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.evaluation.histograms import allreduce_counts, assign_quantile_bins, sum_by_bin
from dgd_mpi.evaluation.prediction_curves import MAX_PLOTTED_OUTPUTS, get_output_names
from dgd_mpi.io.number_format import make_category_key, make_natural_sort_key
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.preprocessing.input_spec import InputSpec
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.importance import EffectCurve
from dgd_mpi.utils.arrays import Array

MAX_EFFECT_CURVES = 6
MIN_IMPORTANCE = 0.002  # of a column that gets a curve
SAMPLE_ROW_COUNT = 384
MAX_ALE_BINS = 12
MAX_CATEGORIES = 8
PARTIAL_DEPENDENCE_ROW_COUNT = 96


def _label_categories(input_spec: InputSpec) -> list[str]:
    """Return the label of each known category in a plot: its text, or if that is hashed, its rank by frequency."""
    return [
        category if input_spec.salt is None or not make_category_key(category) else f"rank {rank}"
        for rank, category in enumerate(input_spec.known_categories, 1)
    ]


def _has_numeric_values(input_spec: InputSpec) -> bool:
    return (
        input_spec.kind == "number"
        and bool(input_spec.numeric_features)
        and input_spec.numeric_features[0].name == "value"
    )


def _has_several_categories(input_spec: InputSpec) -> bool:
    return input_spec.kind == "category" and len(input_spec.known_categories) > 1


def _find_encoded_columns(encoding: Encoding, input_spec: InputSpec) -> Array:
    """Return the indices of the input's encoded columns: numeric features, then one-hot columns, then its code."""
    return np.flatnonzero(encoding.input_indices == encoding.input_names.index(input_spec.name))


def _extract_numeric_values(encoding: Encoding, input_spec: InputSpec, inputs: Array) -> Array:
    """Return each row's standardised value, or NaN if it is missing."""
    values, *missing_indicators = inputs[:, _find_encoded_columns(encoding, input_spec)].T
    return np.where(missing_indicators[0] > 0, np.nan, values) if missing_indicators else values


def _extract_category_indices(encoding: Encoding, input_spec: InputSpec, inputs: Array) -> Array:
    """Return each row's index into `input_spec.known_categories`, or -1 for none."""
    columns = inputs[:, _find_encoded_columns(encoding, input_spec)]
    if input_spec.target_encoded_categories:
        return columns[:, -1].astype(int)
    return np.where(columns.any(axis=1), columns.argmax(axis=1), -1)


def _encode_category(input_spec: InputSpec, category_index: int) -> Array:
    """Return the values of the input's encoded columns for one category."""
    category = input_spec.known_categories[category_index]
    one_hot_values = [category == candidate for candidate in input_spec.categories]
    return np.array(
        [*one_hot_values, category_index] if input_spec.target_encoded_categories else one_hot_values, float
    )


def _sum_bin_statistics(shard: Shard, values: Array, bin_indices: Array) -> list[Array]:
    """Return the weight, the row count and the sum of `values` by column and bin.

    The last is unweighted, since a weighted mean could reveal the value of one heavily weighted row.
    """
    summands = shard.get_weights_or_ones(), np.ones(len(values)), np.nan_to_num(values)
    return [sum_by_bin(bin_indices, summand, MAX_ALE_BINS) for summand in summands]


class _EffectEstimator:
    """Evaluates a model on a sample of the rows with one input column changed."""

    def __init__(self, model: Model, sample: ShardedDataset, network: Network) -> None:
        self._model = model
        self._encoding = model.encoding
        self._network = network
        self._shards = sample.shards
        self._output_names = get_output_names(model)[: MAX_PLOTTED_OUTPUTS if model.classes else 1]

    def _predict_with_overrides(self, inputs: Array, column_indices: Array, overrides: Sequence[Array]) -> Array:
        """Return the predictions with `column_indices` set to each override: (override_count, row_count, outputs)."""
        input_copies = np.tile(inputs, (len(overrides), 1, 1))
        for input_copy, values in zip(input_copies, overrides, strict=True):
            input_copy[:, column_indices] = values
        scores = self._model.scores(input_copies.reshape(-1, inputs.shape[1]))
        output_count = len(self._output_names)
        predictions = self._model.predictions(scores)[:, :output_count]
        return predictions.reshape(len(overrides), len(inputs), output_count)

    def _build_centered_curve(
        self, input_spec: InputSpec, positions: list[float] | list[str], effects: Array, weights: Array
    ) -> EffectCurve:
        centered_effects = effects - weights @ effects / weights.sum()
        return EffectCurve(
            column_name=input_spec.name,
            positions=positions,
            effects_by_output=dict(zip(self._output_names, centered_effects.T.tolist(), strict=True)),
        )

    def _sum_local_effects(self, input_spec: InputSpec, shard: Shard, bin_indices: Array, knots: Array) -> Array:
        """Return the change in the prediction between adjacent knots, summed over the rows of both knots' bins."""
        has_value = bin_indices >= 0
        bin_indices = bin_indices[has_value]
        inputs, weights = shard.inputs[:][has_value], shard.get_weights_or_ones()[has_value]
        overrides = [knots[np.clip(bin_indices + offset, 0, len(knots) - 1), None] for offset in (-1, 0, 1)]
        predictions = self._predict_with_overrides(
            inputs, _find_encoded_columns(self._encoding, input_spec)[:1], overrides
        )
        at_previous_knot, at_knot, at_next_knot = weights[:, None] * predictions
        differences = np.zeros((len(knots) + 1, len(self._output_names)))
        np.add.at(differences, bin_indices, at_knot - at_previous_knot)
        np.add.at(differences, bin_indices + 1, at_next_knot - at_knot)
        return differences[1:-1]

    def compute_ale_curves(self, input_specs: list[InputSpec]) -> list[EffectCurve]:
        """Return the ALE curves of the numeric `input_specs` that have at least two bins. Collective."""
        if not input_specs:
            return []
        shards, aggregator = self._shards, self._network.aggregator
        local_values = [
            np.column_stack([_extract_numeric_values(self._encoding, spec, shard.inputs[:]) for spec in input_specs])
            for shard in shards
        ]
        subject_fractions = [shard.subjects.compute_row_fractions() for shard in shards]
        local_bin_indices = assign_quantile_bins(local_values, subject_fractions, MAX_ALE_BINS, self._network)
        bin_weights, bin_row_counts, value_sums = aggregator.allreduce_sum_many(
            Purpose.COLUMN_MOMENTS, map(_sum_bin_statistics, shards, local_values, local_bin_indices)
        )
        bin_counts = np.cumprod(bin_weights > 0, axis=1).sum(axis=1)  # up to a column's first empty bin
        knots_by_column = {
            column_index: value_sums[column_index, :bin_count] / bin_row_counts[column_index, :bin_count]
            for column_index, bin_count in enumerate(bin_counts)
            if bin_count > 1
        }
        if not knots_by_column:
            return []

        def sum_shard_effects(shard: Shard, bin_indices: Array) -> list[Array]:
            bin_indices = np.minimum(bin_indices, bin_counts - 1)
            return [
                self._sum_local_effects(input_specs[column_index], shard, bin_indices[:, column_index], knots)
                for column_index, knots in knots_by_column.items()
            ]

        effect_sums = aggregator.allreduce_sum_many(
            Purpose.IMPORTANCE, map(sum_shard_effects, shards, local_bin_indices)
        )
        curves = []
        for (column_index, knots), differences in zip(knots_by_column.items(), effect_sums, strict=True):
            input_spec, weights = input_specs[column_index], bin_weights[column_index, : len(knots)]
            local_effects = differences / (weights[1:] + weights[:-1])[:, None]
            accumulated_effects = np.cumsum(np.insert(local_effects, 0, 0, axis=0), axis=0)
            feature = input_spec.numeric_features[0]
            positions = (feature.mean + feature.scale * knots).tolist()
            curves.append(self._build_centered_curve(input_spec, positions, accumulated_effects, weights))
        return curves

    def _select_frequent_categories(self, input_spec: InputSpec) -> tuple[Array, Array]:
        """Return the indices of the sample's most frequent categories in natural order, and their subject counts."""
        categories = _label_categories(input_spec)
        local_counts = (
            shard.subjects.count_by_group(
                _extract_category_indices(self._encoding, input_spec, shard.inputs[:]), len(categories)
            )
            for shard in self._shards
        )
        subject_counts = allreduce_counts(local_counts, self._network)
        frequent_indices = np.argsort(-subject_counts, kind="stable")[:MAX_CATEGORIES]
        sorted_indices = np.array(sorted(frequent_indices, key=lambda index: make_natural_sort_key(categories[index])))
        return sorted_indices, subject_counts[sorted_indices]

    def compute_partial_dependence(self, input_spec: InputSpec, subsample: ShardedDataset) -> EffectCurve:
        """Return the mean prediction on `subsample` with `input_spec` set to each frequent category. Collective."""
        category_indices, subject_counts = self._select_frequent_categories(input_spec)
        column_indices = _find_encoded_columns(self._encoding, input_spec)
        overrides = [_encode_category(input_spec, index) for index in category_indices]

        def sum_predictions(shard: Shard) -> tuple[float, Array]:
            weights = shard.get_weights_or_ones()
            return weights.sum(), weights @ self._predict_with_overrides(shard.inputs[:], column_indices, overrides)

        weight, prediction_sums = self._network.aggregator.allreduce_sum_many(
            Purpose.IMPORTANCE, map(sum_predictions, subsample.shards)
        )
        labels = _label_categories(input_spec)
        categories = [labels[index] for index in category_indices]
        return self._build_centered_curve(input_spec, categories, prediction_sums / (weight or 1), subject_counts + 1)


def compute_effect_curves(model: Model, dataset: ShardedDataset, network: Network, seed: int) -> list[EffectCurve]:
    """Return the effect curves of the most important columns, in descending order of importance. Collective.

    Date columns get none, since the report has a curve over time.

    Args:
        model: The model to explain, with its importances.
        dataset: The rows from which a sample is drawn.
        network: The agents to aggregate over.
        seed: The seed of the sample.
    """
    specs_by_name = {spec.name: spec for spec in model.encoding.inputs}
    important_specs = [specs_by_name[name] for name, value in model.importances.items() if value >= MIN_IMPORTANCE]
    eligible_specs = [spec for spec in important_specs if _has_numeric_values(spec) or _has_several_categories(spec)]
    selected_specs = eligible_specs[:MAX_EFFECT_CURVES]
    if not selected_specs:
        return []
    sample = sample_rows(dataset, SAMPLE_ROW_COUNT, network, seed)
    estimator = _EffectEstimator(model, sample, network)
    curves = estimator.compute_ale_curves(list(filter(_has_numeric_values, selected_specs)))
    if categorical_specs := list(filter(_has_several_categories, selected_specs)):
        subsample = sample_rows(sample, PARTIAL_DEPENDENCE_ROW_COUNT, network, seed)
        if subsample.has_enough_subjects:
            curves += [estimator.compute_partial_dependence(spec, subsample) for spec in categorical_specs]
    return sorted(curves, key=lambda curve: -model.importances[curve.column_name])
