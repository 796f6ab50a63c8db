"""Evaluation of iterates on the validation rows of the local agents."""

import numpy as np

from dgd_mpi.data.moments import compute_total_weight, compute_weighted_sum
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.utils.arrays import Array


class Validator:
    """Sums the errors of iterates over validation rows. The constructor is collective.

    Both evaluation methods return weighted sums with shape (local_agent_count, output_count + 1): each output's
    squared error, and the loss.

    Args:
        dataset: The validation rows, after the column transform.
        space: The basis of the iterates.
        loss: The training loss.
        network: The agents that hold the rows.

    Attributes:
        total_weight: The summed weight of the validation rows of all agents.
    """

    def __init__(
        self,
        dataset: ShardedDataset,
        space: FeatureSpace,
        loss: Loss,
        network: Network,
    ) -> None:
        self.dataset, self.space, self.loss = dataset, space, loss
        self._score_functions = [space.bind_raw_product(shard.inputs) for shard in dataset.shards]
        self.total_weight = compute_total_weight(dataset, network)

    def evaluate_shared_iterate(self, iterate: Array) -> Array:
        """Return each local agent's sums for one `iterate`, which has shape (output_count * feature_count,)."""
        raw_weights = self._to_raw_weights(iterate)
        return np.array([self._sum_shard_errors(index, raw_weights) for index in range(len(self.dataset.shards))])

    def evaluate_local_iterates(self, iterates: Array) -> Array:
        """Return each local agent's sums for its own row of `iterates`."""
        local_raw_weights = np.hsplit(self._to_raw_weights(iterates), len(iterates))
        return np.array([self._sum_shard_errors(index, weights) for index, weights in enumerate(local_raw_weights)])

    def _sum_shard_errors(self, agent_index: int, raw_weights: Array) -> Array:
        shard = self.dataset.shards[agent_index]
        scores = self._score_functions[agent_index](raw_weights).astype(float)
        squared_errors = np.square(self.loss.apply_inverse_link(scores) - shard.targets)
        row_values = squared_errors, self.loss.compute_row_losses(scores, shard.targets)[:, None]
        return np.concatenate([compute_weighted_sum(values, shard.weights) for values in row_values])

    def _to_raw_weights(self, iterate: Array) -> Array:
        return self.space.to_raw_weights(iterate.reshape(-1, self.space.feature_count).astype(self.space.precision))
