"""The validation loss of a least-squares model under the run's own loss, after an affine calibration of its scores."""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

RELATIVE_DAMPING = 1e-9  # of the Hessian's trace; it keeps the Newton step finite if the scores are constant


def _sum_newton_terms(loss: Loss, shard: Shard, scores: Array, parameters: Array) -> tuple[float, Array]:
    """Return the summed loss, and its two first and three second derivatives with shape `(5, output_count)`."""
    calibrated_scores, weights = parameters[0] + parameters[1] * scores, shard.get_weights_or_ones()
    gradient = loss.compute_gradient(calibrated_scores, shard.targets)
    hessian = loss.compute_hessian_diagonal(calibrated_scores, shard.targets)
    terms = np.array([gradient, gradient * scores, hessian, hessian * scores, hessian * scores**2])
    return loss.compute_total_loss(calibrated_scores, shard.targets, weights), weights @ terms


def _solve_newton_step(derivatives: Array) -> Array:
    """Return the change of each output's intercept and slope, with shape `(2, output_count)`."""
    intercept_gradient, slope_gradient, intercept_curvature, mixed_curvature, slope_curvature = derivatives
    damping = RELATIVE_DAMPING * (intercept_curvature + slope_curvature) + 1e-100
    intercept_curvature, slope_curvature = intercept_curvature + damping, slope_curvature + damping
    numerators = [
        mixed_curvature * slope_gradient - slope_curvature * intercept_gradient,
        mixed_curvature * intercept_gradient - intercept_curvature * slope_gradient,
    ]
    return np.array(numerators) / (intercept_curvature * slope_curvature - mixed_curvature**2)


def compute_calibrated_losses(
    loss: Loss,
    validation_sets: Sequence[ShardedDataset],
    scores_by_fold: Sequence[Sequence[Array]],
    network: Network,
    step_count: int,
) -> Array:
    """Return each fold's summed loss at the best intercept and slope of each output's scores. Collective.

    Args:
        loss: The run's loss.
        validation_sets: Each fold's validation rows, with the targets that `loss` takes.
        scores_by_fold: For each fold and local agent, the model's scores, with the shape of the targets.
        network: The agents that hold the rows.
        step_count: The number of Newton steps. One that does not reduce the loss is retried at a quarter of its length.
    """

    def evaluate_parameters(parameters: Array) -> list[Array]:
        def sum_agent_terms(local_index: int) -> tuple[Array, Array]:
            losses, derivatives = zip(
                *(
                    _sum_newton_terms(loss, dataset.shards[local_index], scores[local_index], parameters)
                    for dataset, scores in zip(validation_sets, scores_by_fold, strict=True)
                ),
                strict=True,
            )
            return np.array(losses), np.sum(derivatives, axis=0)

        return network.aggregator.allreduce_sum_many(Purpose.ERRORS, map(sum_agent_terms, range(len(network.agents))))

    parameters = np.zeros((2, validation_sets[0].output_count))
    fold_losses, derivatives = evaluate_parameters(parameters)
    step = _solve_newton_step(derivatives)
    for _ in range(step_count):
        trial_losses, derivatives = evaluate_parameters(parameters + step)
        if trial_losses.sum() < fold_losses.sum():
            parameters, fold_losses, step = parameters + step, trial_losses, _solve_newton_step(derivatives)
        else:
            step = step / 4
    return fold_losses
