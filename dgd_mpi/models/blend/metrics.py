"""The blend's entries in the report. The component names are part of its stored format."""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.data.shards import Shard
from dgd_mpi.models.boosting.depth_search import Trial
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss, to_reported_loss
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.training import BlendComponent
from dgd_mpi.utils.arrays import Array


def build_component_metrics(
    trials: Sequence[Trial], weights: Array, validation_rmses: Array, validation_losses: Sequence[float | None]
) -> list[BlendComponent]:
    """Describe the kernel model and then each of `trials`.

    Args:
        trials: The tree components, including those with weight 0.
        weights: The weight of each component, shape (1 + len(trials),).
        validation_rmses: The RMSE of each component alone, with the same shape.
        validation_losses: The result of `compute_component_losses`.
    """
    kernel_weight, *trial_weights = weights.tolist()
    kernel_rmse, *trial_rmses = validation_rmses.tolist()
    kernel_loss, *trial_losses = validation_losses
    tree_components = [
        BlendComponent(
            name="grids on the kernel" if trial.uses_init_score else "grids",
            tree_depth=trial.tree_shape.depth,
            tree_count=trial.final_round_count * trial.tree_shape.trees_per_round,
            weight=weight,
            validation_rmse=rmse,
            validation_loss=loss,
        )
        for trial, weight, rmse, loss in zip(trials, trial_weights, trial_rmses, trial_losses, strict=True)
    ]
    kernel_component = BlendComponent(
        name="kernel", weight=kernel_weight, validation_rmse=kernel_rmse, validation_loss=kernel_loss
    )
    return [kernel_component, *tree_components]


def compute_component_losses(
    validation_shards: Sequence[Shard], component_scores: Sequence[Array], loss: Loss, network: Network
) -> list[float | None]:
    """Return each component's log loss or deviance, or None for each under the identity link. Collective.

    Args:
        validation_shards: Each local agent's validation rows, with targets in their original units.
        component_scores: Their scores in those units, each with shape (component_count, row_count, output_count).
        loss: The training loss.
        network: The agents.
    """
    component_count, _, output_count = component_scores[0].shape
    if loss.link == "identity":
        return [None] * component_count

    def sum_losses(shard: Shard, scores: Array) -> tuple[float, Array]:
        weights = shard.get_weights_or_ones()
        return weights.sum(), np.array([loss.compute_total_loss(values, shard.targets, weights) for values in scores])

    local_sums = map(sum_losses, validation_shards, component_scores)
    total_weight, total_losses = network.aggregator.allreduce_sum_many(Purpose.ERRORS, local_sums)
    return [to_reported_loss(loss, total_loss / total_weight, output_count) for total_loss in total_losses]
