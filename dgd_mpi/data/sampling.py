"""Random subsampling of a sharded dataset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.data.shards import ShardedDataset, create_dataset
from dgd_mpi.network.base import Network
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng


def apportion_count(total_count: int, proportions: Sequence[int]) -> list[int]:
    """Return integers that sum to `total_count` and are proportional to `proportions`, up to rounding."""
    bounds = np.round(np.cumsum([0, *proportions]) * (total_count / sum(proportions)))
    return np.diff(bounds).astype(int).tolist()


def sample_rows(dataset: ShardedDataset, row_count: int, network: Network, seed: int) -> ShardedDataset:
    """Return a dense, shuffled sample of about `row_count` rows of `dataset`, stratified by agent. Collective."""
    # If only a few rows were omitted, the difference between sums over the dataset and the sample would disclose them.
    omits_enough_rows = dataset.row_count > row_count + 2 * dataset.policy.min_subject_count
    row_counts = apportion_count(row_count, dataset.row_counts) if omits_enough_rows else dataset.row_counts
    shards = [
        shard.copy_rows(create_rng(seed, "sample", agent).choice(len(shard), row_counts[agent], replace=False))
        for agent, shard in zip(network.agents, dataset.shards, strict=True)
    ]
    return create_dataset(shards, dataset.has_private_shards, network)


def sample_row_fraction(dataset: ShardedDataset, fraction: float, network: Network, seed: int) -> ShardedDataset:
    """Return a view of `dataset` that keeps each row with probability `fraction`. Collective.

    The draw depends only on `seed`, the agent and `Shard.row_indices`, so a row that is kept in one subset of the
    data is kept in every other.
    """
    shards = []
    for agent, shard in zip(network.agents, dataset.shards, strict=True):
        assert shard.row_indices is not None
        draws = create_rng(seed, "thinning", agent).random(shard.row_indices.max(initial=0) + 1)
        shards.append(shard.select_rows(np.flatnonzero(draws[shard.row_indices] < fraction)))
    return create_dataset(shards, dataset.has_private_shards, network)


@dataclass(frozen=True, eq=False)
class RowSampler:
    """Draws the samples of one run.

    Attributes:
        blank_row: The encoding of a row whose values are all zero or missing, with shape (column_count,).
        network: The agents that hold the rows.
        seed: The seed of every sample.
    """

    blank_row: Array
    network: Network
    seed: int

    def __call__(self, dataset: ShardedDataset, row_count: int) -> ShardedDataset:
        """Return a dense sample of about `row_count` rows of `dataset`. Collective."""
        return sample_rows(dataset, row_count, self.network, self.seed)
