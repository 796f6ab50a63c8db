"""Pooling of the few subjects who have none of a column's stored categories."""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array, iter_block_slices

BLOCK_VALUE_COUNT = 1 << 18  # input values that are made dense at once


def _count_subjects_by_category(shard: Shard, one_hot_groups: Sequence[Array]) -> list[Array]:
    """Return, for each group, the subject count of the rows without a category, and then that of each category."""
    codes = np.zeros((len(one_hot_groups), len(shard)), np.int16)
    for rows in iter_block_slices(len(shard), max(1, BLOCK_VALUE_COUNT // shard.inputs.shape[1])):
        inputs = shard.inputs[rows]
        codes[:, rows] = [inputs[:, group] @ np.arange(1, len(group) + 1) for group in one_hot_groups]
    return [
        shard.subjects.count_by_group(group_codes, len(group) + 1)
        for group, group_codes in zip(one_hot_groups, codes, strict=True)
    ]


def pool_rare_categories(dataset: ShardedDataset, one_hot_groups: Sequence[Array], network: Network) -> ShardedDataset:
    """Give rows without a category the most frequent one, in each column where too few subjects lack one. Collective.

    A constant minus the one-hot columns is the indicator of those rows, so sums of products would isolate them.
    Leaving them out would too, since standardised columns sum to zero.

    Args:
        dataset: The encoded rows.
        one_hot_groups: For each categorical input, the indices of its one-hot columns.
        network: The agents that hold the rows.
    """
    if not (one_hot_groups and dataset.policy.is_enabled):
        return dataset
    local_counts = (_count_subjects_by_category(shard, one_hot_groups) for shard in dataset.shards)
    counts_by_group = network.aggregator.allreduce_sum_many(Purpose.COUNTS, local_counts)
    pooled_groups = [
        (group, group[np.argmax(counts[1:])])
        for group, counts in zip(one_hot_groups, counts_by_group, strict=True)
        if counts[0] > 0 and not dataset.policy.meets_min_count(counts[0])
    ]

    def fill_categories(inputs: Array) -> Array:
        inputs = inputs.copy()
        for group, modal_index in pooled_groups:
            inputs[~inputs[:, group].any(axis=1), modal_index] = 1.0
        return inputs

    return dataset.map_inputs(fill_categories) if pooled_groups else dataset
