"""Calibration of the intercept, so that the predictions have the weighted total of the targets.

Clipping, noise, regularisation and averaging on the scale of the link all bias that total. The Huber loss is meant to
resist outlying targets, so under it the residuals sum to zero after they are clipped at its delta.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from dgd_mpi.data.moments import compute_weighted_sum
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.models.blend.components import ScoreScaler
from dgd_mpi.models.blend.predictor import BlendPredictor
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss, PoissonLoss
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

MAX_ITERATION_COUNT = 30
MAX_STEP = 1.0  # of a standardised score; the Hessian of a nonlinear link can vanish
STEP_TOLERANCE = 1e-6

PredictorT = TypeVar("PredictorT", bound=BlendPredictor | KernelPredictor)


def solve_score_shift(local_scores: Sequence[Array], dataset: ShardedDataset, loss: Loss, network: Network) -> Array:
    """Find the constant to add to the scores so that the weighted residuals sum to zero. Collective.

    Args:
        local_scores: The standardised scores of each local shard, shape (row_count, output_count).
        dataset: The rows, with standardised targets.
        loss: The training loss.
        network: The agents.

    Returns:
        Shape (output_count,), by Newton's method with a diagonal Hessian.
    """
    # The gradient of a link's canonical loss is the residual.
    canonical_loss = PoissonLoss() if loss.link == "log" else loss
    shift = np.zeros(dataset.output_count)
    # The scores of a softmax are coupled, so independent steps overshoot by k / (k - 1) for k classes.
    damping = 1 - 1 / len(shift) if loss.link == "logit" and len(shift) > 1 else 1

    def sum_derivatives(shard: Shard, scores: Array) -> list[Array]:
        return [
            compute_weighted_sum(compute_derivative(scores + shift, shard.targets), shard.weights)
            for compute_derivative in (canonical_loss.compute_gradient, canonical_loss.compute_hessian_diagonal)
        ]

    for _ in range(MAX_ITERATION_COUNT):
        local_sums = map(sum_derivatives, dataset.shards, local_scores)
        gradient, hessian = network.aggregator.allreduce_sum_many(Purpose.ERRORS, local_sums)
        step = np.clip(-damping * gradient / np.maximum(hessian, 1e-300), -MAX_STEP, MAX_STEP)
        shift += step
        if np.abs(step).max() < STEP_TOLERANCE:
            break
    return shift


def _shift_scores(predictor: BlendPredictor | KernelPredictor, shift: Array) -> BlendPredictor | KernelPredictor:
    """Return `predictor` with `shift`, in the targets' units, added to the scores of every row."""
    if isinstance(predictor, BlendPredictor):
        return replace(predictor, base_score=predictor.base_score + shift)
    extrapolator, score_bounds = predictor.extrapolator, predictor.score_bounds
    return replace(
        predictor,
        intercept=predictor.intercept + shift,
        extrapolator=extrapolator and replace(extrapolator, intercept=extrapolator.intercept + shift),
        score_bounds=None if score_bounds is None else score_bounds + shift,
    )


def calibrate_base_score(
    predictor: PredictorT,
    local_scores: Sequence[Array],
    dataset: ShardedDataset,
    score_scaler: ScoreScaler,
    loss: Loss,
    network: Network,
) -> PredictorT:
    """Shift `predictor` so that its predictions for `dataset` have the weighted total of the targets. Collective.

    `score_scaler` converts the shift to the targets' units. The other arguments are those of `solve_score_shift`.
    """
    shift = score_scaler.factor * solve_score_shift(local_scores, dataset, loss, network)
    return cast(PredictorT, _shift_scores(predictor, shift))
