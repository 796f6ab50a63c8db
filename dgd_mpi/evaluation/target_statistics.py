"""The properties of the training targets that a model stores."""

from dataclasses import replace

import numpy as np

from dgd_mpi.data.moments import compute_shard_weight, compute_weighted_sum
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.models.model import TargetStatistics
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.privacy.purposes import Purpose


def compute_target_statistics(
    loss: Loss, dataset: ShardedDataset, is_plain: bool, network: Network
) -> TargetStatistics:
    """Return the statistics of the targets of `dataset`, which bound predictions unless `is_plain`. Collective."""
    local_sums = (
        (
            compute_shard_weight(shard),
            compute_weighted_sum(shard.targets, shard.weights),
            (shard.targets < 0).sum(axis=0),
            (shard.targets > 1).sum(axis=0),
            np.array([shard.subjects.count_subjects(target == 1) for target in shard.targets.T]),
        )
        for shard in dataset.shards
    )
    weight, target_sums, negative_counts, above_one_counts, subject_counts_at_one = (
        network.aggregator.allreduce_sum_many(Purpose.COLUMN_MOMENTS, local_sums)
    )
    statistics = replace(TargetStatistics.from_loss(loss), means=(target_sums / (weight or 1)).tolist())
    if is_plain:  # the predictions are exactly those of equation (3), so they are not clipped
        return statistics
    is_non_negative = negative_counts == 0
    # A target that merely stayed below 1, or was divided by its maximum, can exceed 1 in new rows.
    saturates_at_one = (above_one_counts == 0) & network.aggregator.policy.meets_min_count(subject_counts_at_one)
    return replace(
        statistics,
        is_non_negative=is_non_negative.tolist(),
        is_proportion=(is_non_negative & saturates_at_one).tolist(),
    )
