"""Permutation importance: the squared change in a model's scores when one input column is permuted."""

import numpy as np

from dgd_mpi.data.moments import compute_between_site_squares, compute_mean_and_variance
from dgd_mpi.data.sampling import sample_rows
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.importance import ColumnImportance
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

MIN_SAMPLE_ROWS = 64
MAX_SAMPLE_ROWS = 2048
PREDICTION_BUDGET = 12_288  # the number of rows predicted over all columns, unless MIN_SAMPLE_ROWS requires more


def _resample_categories(inputs: Array, encoding: Encoding, column_means: Array, rng: np.random.Generator) -> None:
    """Overwrite the one-hot columns of `inputs` with categories drawn by their global frequencies, `column_means`."""
    for input_index, input_spec in enumerate(encoding.inputs):
        if input_spec.categories and not input_spec.target_encoded_categories:
            one_hot_indices = np.flatnonzero(encoding.input_indices == input_index)[len(input_spec.numeric_features) :]
            cumulative_frequencies = np.cumsum(column_means[one_hot_indices])
            category_indices = np.searchsorted(cumulative_frequencies, rng.random(len(inputs)), "right")
            inputs[:, one_hot_indices] = category_indices[:, None] == np.arange(len(one_hot_indices))


def compute_permutation_importance(
    model: Model, target_scales: Array, dataset: ShardedDataset, network: Network, seed: int
) -> list[ColumnImportance]:
    """Return each input column's fraction of the squared change in the scores, in descending order. Collective.

    Args:
        model: The model to explain.
        target_scales: Divisors that put the outputs on one scale, shape (output_count,) or (1,).
        dataset: The rows from which a sample is drawn.
        network: The agents to aggregate over.
        seed: The seed of the sample and of the resampled categories.
    """
    encoding, input_names = model.encoding, model.encoding.input_names
    sample_size = np.clip(PREDICTION_BUDGET // (len(input_names) + 1), MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
    sample = sample_rows(dataset, int(sample_size), network, seed)
    local_inputs = sample.get_dense_inputs()

    # A permutation stays within a site. Shifts of alternating sign add the between-site variance that exceeds chance.
    means, variances = compute_mean_and_variance(local_inputs, network)
    between_site_squares = compute_between_site_squares(local_inputs, means, network)
    shifts = np.sqrt(np.maximum(between_site_squares - 2 * network.size * variances, 0) / max(sample.row_count, 1))
    shifts[sum(len(input_spec.numeric_features) for input_spec in encoding.inputs) :] = (
        0  # categories cannot be shifted
    )

    # Nor does a permutation change the site input. It is set to "unknown" instead, which gives half the squared change.
    is_site_column = (encoding.input_indices == len(input_names) - 1) & bool(encoding.site_feature)
    first_code_index = encoding.encoded_column_count - len(encoding.target_encoded_inputs)
    unknown_site_values = np.where(np.arange(encoding.encoded_column_count) < first_code_index, 0.0, -1.0)

    def sum_squared_changes(agent: int, shard: Shard) -> Array:
        inputs, weights = shard.inputs[:], shard.get_weights_or_ones()
        # The sample is in random order, so a rotation is a random permutation.
        permuted_inputs = np.roll(inputs, 1, axis=0) + np.resize([1, -1], (len(inputs), 1)) * shifts
        _resample_categories(permuted_inputs, encoding, means, create_rng(seed, "importance", agent))
        permuted_inputs = np.where(is_site_column, unknown_site_values, permuted_inputs)
        scores = model.scores(inputs)
        change_sums = []
        for input_index in range(len(input_names)):
            new_scores = model.scores(np.where(encoding.input_indices == input_index, permuted_inputs, inputs))
            change_sums.append(weights @ np.square((new_scores - scores) / target_scales).sum(axis=1))
        return np.array(change_sums)

    local_changes = map(sum_squared_changes, network.agents, sample.shards)
    squared_changes = network.aggregator.allreduce_sum(Purpose.IMPORTANCE, local_changes)
    if encoding.site_feature:
        squared_changes[-1] *= 2
    importances = squared_changes / (squared_changes.sum() or 1)
    return [
        ColumnImportance(name=input_names[index], importance=float(importances[index]))
        for index in np.argsort(-importances, kind="stable")
    ]
