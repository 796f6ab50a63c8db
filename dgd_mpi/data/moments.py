"""Means, variances and covariances of columns over all agents, computed by secure aggregation."""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.data.sampling import sample_rows
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

SITE_COMPARISON_ROW_COUNT = 8192  # sample size of the test for heterogeneous sites


def compute_weighted_sum(values: Array, weights: Array | None) -> Array:
    """Sum `values` over the first axis, with `weights` of shape (row_count,), or None for unit weights."""
    return values.sum(axis=0) if weights is None else np.tensordot(weights, values, 1)


def compute_shard_weight(shard: Shard) -> float:
    """Return the total row weight of `shard`, which is its row count if it is unweighted."""
    return len(shard) if shard.weights is None else float(shard.weights.sum())


def compute_total_weight(dataset: ShardedDataset, network: Network) -> float:
    """Return the total row weight of `dataset` over all agents, or 1 if the weights sum to zero. Collective.

    For an unweighted dataset, return the row count without communication.
    """
    if dataset.shards[0].weights is None:
        return dataset.row_count
    return float(network.aggregator.allreduce_sum(Purpose.COUNTS, map(compute_shard_weight, dataset.shards))) or 1.0


def compute_mean_and_variance(
    columns: Sequence[Array], network: Network, weights: Sequence[Array | None] | None = None
) -> tuple[Array, Array]:
    """Compute each column's mean and variance, in two passes so that a large offset costs no accuracy. Collective.

    Args:
        columns: For each local agent, an array of shape (row_count, column_count) or (row_count,).
        network: The agents to aggregate over.
        weights: For each local agent, row weights of shape (row_count,). None means unit weights.

    Returns:
        The mean and the population variance, each with the shape of one row.
    """
    blocks = list(zip(columns, weights or [None] * len(columns), strict=True))
    local_sums = (
        (compute_weighted_sum(np.ones(len(values)), row_weights), compute_weighted_sum(values, row_weights))
        for values, row_weights in blocks
    )
    total_weight, sums = network.aggregator.allreduce_sum_many(Purpose.COLUMN_MOMENTS, local_sums)
    mean = sums / (total_weight or 1)
    local_squares = (compute_weighted_sum(np.square(values - mean), row_weights) for values, row_weights in blocks)
    sums_of_squares = network.aggregator.allreduce_sum(Purpose.COLUMN_MOMENTS, local_squares)
    return mean, sums_of_squares / (total_weight or 1)


def compute_between_site_squares(columns: Sequence[Array], mean: Array, network: Network) -> Array:
    """Compute each column's between-site sum of squares, as in one-way ANOVA. Collective.

    The result is approximate: each site quantizes its term, and a site with fewer rows than the minimum count adds 0.

    Args:
        columns: For each local agent, an array of shape (row_count, column_count).
        mean: The mean over all agents, with shape (column_count,).
        network: The agents to aggregate over.

    Returns:
        An array of shape (column_count,).
    """
    policy = network.aggregator.policy
    local_squares = (
        policy.quantize_squared_sums(np.square((values - mean).sum(axis=0)) / max(len(values), 1))
        * policy.meets_min_count(len(values))
        for values in columns
    )
    return network.aggregator.allreduce_sum(Purpose.COLUMN_MOMENTS, local_squares)


def has_heterogeneous_sites(dataset: ShardedDataset, network: Network, seed: int) -> bool:
    """Return whether the sites of `dataset` differ significantly, in a row sample drawn with `seed`. Collective.

    The test compares the site means of the inputs, the targets, and the products of the inputs with the first target.
    """
    if network.size == 1:
        return False
    shards = sample_rows(dataset, SITE_COMPARISON_ROW_COUNT, network, seed).shards
    columns = [np.hstack([shard.inputs[:], shard.targets, shard.inputs[:] * shard.targets[:, :1]]) for shard in shards]
    mean, variance = compute_mean_and_variance(columns, network)
    between_site_squares = compute_between_site_squares(columns, mean, network)
    # For identically distributed sites, between_site_squares / variance is chi-squared with k degrees of freedom, and
    # exceeds k + 2 sqrt(k x) + 2 x with probability below exp(-x). This x gives a level of 0.001 over all columns.
    k, x = network.size - 1, np.log(1000 * len(mean))
    return bool((between_site_squares > (k + 2 * np.sqrt(k * x) + 2 * x) * variance + 1e-20).any())


def compute_mean_and_covariance(columns: Sequence[Array], network: Network) -> tuple[Array, Array]:
    """Compute the mean and the population covariance of columns of similar scale. Collective.

    Args:
        columns: For each local agent, an array of shape (row_count, column_count).
        network: The agents to aggregate over.

    Returns:
        The mean, with shape (column_count,), and the covariance, with shape (column_count, column_count).
    """
    row_count, sums = network.aggregator.allreduce_sum_many(
        Purpose.COLUMN_MOMENTS, ((len(values), values.sum(axis=0)) for values in columns)
    )
    mean = sums / max(row_count, 1)
    local_scatter = (((values - mean).T @ (values - mean),) for values in columns)
    (scatter_matrix,) = network.aggregator.allreduce_sum_many(
        Purpose.COLUMN_MOMENTS, local_scatter, has_common_scale=True
    )
    return mean, scatter_matrix / max(row_count, 1)
