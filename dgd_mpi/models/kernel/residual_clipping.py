"""A bound on each subject's influence on the kernel model's local values, which leaves the target's total unchanged.

An extreme target would raise a peak at its subject's inputs. Its residual from a linear model is therefore clipped, and
the excess is distributed over all rows. A target that is extreme only because its inputs are is not changed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dgd_mpi.data.moments import compute_total_weight, compute_weighted_sum
from dgd_mpi.data.sampling import sample_rows
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.features.feature_maps import LinearMap
from dgd_mpi.models.kernel.config import ResidualClippingConfig
from dgd_mpi.models.kernel.linear_ridge import fit_linear_ridge
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

NORM_BIN_EDGES = 2.0 ** np.arange(-16, 32, 0.25)  # of the histogram of standardised residual norms


def _compute_histograms(shard: Shard, norms: Array) -> Array:
    """Return the count of subjects by the bin of their largest norm, and the weight of rows by bin: (2, bin_count)."""
    bin_count = len(NORM_BIN_EDGES)
    bin_indices = np.searchsorted(NORM_BIN_EDGES[:-1], norms)
    subject_bins = np.zeros(shard.subjects.ids.max(initial=0) + 1, int)
    np.maximum.at(subject_bins, shard.subjects.ids, bin_indices)
    subject_counts = shard.subjects.count_by_group(subject_bins[shard.subjects.ids], bin_count)
    return np.array([subject_counts, np.bincount(bin_indices, shard.weights, bin_count)])


def _compute_clip_factors(
    dataset: ShardedDataset, residuals: Sequence[Array], network: Network, config: ResidualClippingConfig
) -> list[Array] | None:
    """Return each local agent's factors, shape (row_count, 1), that bound `residuals`; None if all are 1. Collective.

    The bound is a multiple of the largest norm that the minimum subject count reaches. It is lower for a subject with
    many rows, whose influence is larger.
    """
    local_norms = [np.linalg.norm(values, axis=1) for values in residuals]
    histograms = network.aggregator.reduce_sum(Purpose.COUNTS, map(_compute_histograms, dataset.shards, local_norms))

    def find_reference_norm() -> float:
        assert histograms is not None
        tail_counts, tail_weights = np.cumsum(histograms[:, ::-1], axis=1)[:, ::-1]
        is_common = dataset.policy.meets_min_count(tail_counts) | (
            tail_weights >= config.max_weight_fraction * tail_weights[0]
        )
        return float(NORM_BIN_EDGES[np.flatnonzero(is_common)[-1]])

    reference_norm = network.run_on_root(find_reference_norm)
    mean_row_count = dataset.row_count / sum(dataset.subject_counts)
    local_factors = []
    for shard, norms in zip(dataset.shards, local_norms, strict=True):
        size_ratios = mean_row_count * shard.subjects.compute_row_fractions()
        bounds = reference_norm * np.clip(config.max_norm_ratio * np.sqrt(size_ratios), 1, config.max_norm_ratio)
        local_factors.append((bounds / np.maximum(norms, bounds))[:, None])
    clipped_count = network.aggregator.allreduce_sum(Purpose.COUNTS, (np.sum(factors < 1) for factors in local_factors))
    return local_factors if clipped_count else None


def _predict_linear_scores(
    dataset: ShardedDataset, column_count: int, network: Network, seed: int, config: ResidualClippingConfig
) -> list[Array]:
    """Return each local agent's predictions of a ridge regression on the first `column_count` columns. Collective."""
    dataset = dataset.map_inputs(lambda inputs: inputs[:, :column_count])
    sample = sample_rows(dataset, max(config.sample_value_count // max(column_count, 1), 1), network, seed)
    linear_map = LinearMap(column_count)
    weights = fit_linear_ridge(sample, linear_map, config.l2_penalty, network)
    return [linear_map.apply_coefficients(shard.inputs, weights[:-1]) + weights[-1] for shard in dataset.shards]


def clip_residuals(
    dataset: ShardedDataset,
    column_count: int,
    uses_log_link: bool,
    network: Network,
    seed: int,
    config: ResidualClippingConfig,
) -> list[Array] | None:
    """Return each local agent's bounded targets, or None if no target is extreme. Collective.

    Args:
        dataset: All rows, with standardised targets. The result has the same weighted total.
        column_count: The leading columns that the linear model may use.
        uses_log_link: If so, the targets have the mean 1 and must stay non-negative, so the excess scales them.
            Otherwise they have the mean 0, and it shifts them.
        network: The agents that hold the rows.
        seed: The seed of the linear model's sample.
        config: The bound, and the linear model.
    """
    local_targets, target_mean = dataset.get_targets(), float(uses_log_link)
    if not _compute_clip_factors(dataset, [targets - target_mean for targets in local_targets], network, config):
        return None
    local_scores = _predict_linear_scores(dataset, column_count, network, seed, config)
    residuals = list(map(np.subtract, local_targets, local_scores))
    local_factors = _compute_clip_factors(dataset, residuals, network, config)
    if not local_factors:
        return None
    clipped_targets = [
        np.maximum(targets - (1 - factors) * values, 0 if uses_log_link else -np.inf)
        for targets, values, factors in zip(local_targets, residuals, local_factors, strict=True)
    ]
    local_sums = map(compute_weighted_sum, clipped_targets, (shard.weights for shard in dataset.shards))
    mean = network.aggregator.allreduce_sum(Purpose.COLUMN_MOMENTS, local_sums) / compute_total_weight(dataset, network)
    return [targets / np.where(mean > 0, mean, 1) if uses_log_link else targets - mean for targets in clipped_targets]


def replace_targets(dataset: ShardedDataset, local_targets: Sequence[Array]) -> ShardedDataset:
    """Return `dataset` with the targets `local_targets`, one array for each local agent."""
    shards = [replace(shard, targets=targets) for shard, targets in zip(dataset.shards, local_targets, strict=True)]
    return replace(dataset, shards=shards)
