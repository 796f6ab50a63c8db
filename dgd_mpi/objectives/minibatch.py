"""Stochastic gradients from mini-batches of each agent's rows."""

import numpy as np

from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import RowPassRisk
from dgd_mpi.objectives.wrapper import RiskWrapper
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng


class MiniBatchRisk(RiskWrapper):
    """A risk whose every gradient uses a new mini-batch, sampled without replacement.

    Args:
        risk: The risk on all rows.
        batch_size: The maximum number of rows in an agent's batch.
        gossip: Holds the counter of gradient calls, so that a checkpoint stores it.
        seed: Determines a batch, together with the agent and that counter.
    """

    def __init__(self, risk: RowPassRisk, batch_size: int, gossip: Gossip, seed: int) -> None:
        super().__init__(risk)
        self._row_risk, self._batch_size, self._gossip, self._seed = risk, batch_size, gossip, seed

    def gradient(self, w: Array) -> Array:
        call_index = self._gossip.increment_counter("batches")
        batch_indices = [
            create_rng(self._seed, "batch", agent, call_index).choice(
                row_count, min(self._batch_size, row_count), replace=False
            )
            for agent, row_count in zip(self._gossip.network.agents, self.row_counts, strict=True)
        ]
        return self._row_risk.compute_batch_gradient(w, batch_indices)


def compute_minibatch_smoothness(risk: RowPassRisk, batch_size: int) -> Array:
    """Compute the term that batches of `batch_size` rows add to the smoothness constant of each agent of `risk`.

    It is about twice the largest curvature of one row, divided by the batch size. A factor of 1 would be stable, but
    the gradient noise could then double the squared error. With 2 it adds at most a third.
    """
    sampling_factors = np.maximum(risk.row_counts / batch_size - 1, 0)
    return 2 * risk.objective.loss_scale * risk.compute_max_row_curvature() * sampling_factors
