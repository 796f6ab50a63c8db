"""Construction of each agent's empirical risk, from its feature rows or from their Gram matrix."""

import numpy as np

from dgd_mpi.data.moments import compute_shard_weight, compute_weighted_sum
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.block_space import BlockSpace
from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.objectives.operator_risk import OperatorRisk
from dgd_mpi.objectives.risk import GramRisk, Objective, Risk, RowwiseRisk
from dgd_mpi.utils.arrays import allocate_aligned_zeros


def build_local_risks(dataset: ShardedDataset, space: FeatureSpace, objective: Objective, gradient_kind: str) -> Risk:
    """Return the risks of the local agents.

    Args:
        dataset: The training rows, after the column transform.
        space: The basis of the iterates.
        objective: The loss, the penalty and the normalisation.
        gradient_kind: "rows" or "gram". It does not apply to a `BlockSpace`.
    """
    weights = [shard.weights for shard in dataset.shards]
    if isinstance(space, BlockSpace):
        inputs = [shard.inputs for shard in dataset.shards]
        return OperatorRisk(objective, space, inputs, dataset.get_targets(), weights)
    if gradient_kind == "rows":
        features = [space.compute_features(shard.inputs) for shard in dataset.shards]
        return RowwiseRisk(objective, features, dataset.get_targets(), weights)
    agent_count, output_count = len(dataset.shards), dataset.shards[0].targets.shape[1]
    gram_matrices = allocate_aligned_zeros((agent_count, space.feature_count, space.feature_count), space.precision)
    cross_products = np.zeros((agent_count, output_count, space.feature_count))
    target_square_sums = np.zeros((agent_count, output_count))
    empty_risk = GramRisk(objective, [0] * agent_count, gram_matrices, cross_products, target_square_sums)
    return extend_gram_risk(empty_risk, dataset, space, objective)


def extend_gram_risk(risk: GramRisk, dataset: ShardedDataset, space: FeatureSpace, objective: Objective) -> GramRisk:
    """Return `risk` with the rows of `dataset` added.

    Args:
        risk: Its arrays are updated in place, so it must not be used again.
        dataset: The additional rows, after the column transform.
        space: The basis of `risk`.
        objective: The objective on all the rows.
    """
    for agent_index, shard in enumerate(dataset.shards):
        if len(shard):
            gram_matrix, cross_products = space.compute_moments(shard.inputs, shard.targets, shard.weights)
            # The matrix is symmetric, and adding it is faster in C order.
            risk.gram_matrices[agent_index] += gram_matrix if gram_matrix.flags.c_contiguous else gram_matrix.T
            risk.cross_products[agent_index] += cross_products
            risk.target_square_sums[agent_index] += compute_weighted_sum(np.square(shard.targets), shard.weights)
    row_counts = (risk.row_counts + [len(shard) for shard in dataset.shards]).tolist()
    weight_sums = risk.weight_sums + [compute_shard_weight(shard) for shard in dataset.shards]
    return GramRisk(
        objective, row_counts, risk.gram_matrices, risk.cross_products, risk.target_square_sums, weight_sums
    )
