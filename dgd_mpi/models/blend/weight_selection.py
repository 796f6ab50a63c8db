"""Penalised grid search for the blend's weights on validation rows."""

import itertools
from collections.abc import Sequence

import numpy as np

from dgd_mpi.data.shards import Shard
from dgd_mpi.models.blend.config import WeightSelectionConfig
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array


def build_weight_grid(component_count: int, division_count: int) -> Array:
    """Return all weight vectors that sum to 1 and consist of multiples of 1 / `division_count`.

    The shape is (candidate_count, component_count), and the first `component_count` rows are the identity matrix.
    """
    mixtures = [
        numerators
        for numerators in itertools.product(range(division_count), repeat=component_count)
        if sum(numerators) == division_count
    ]
    return np.vstack([np.eye(component_count), np.reshape(mixtures, (-1, component_count)) / division_count])


def evaluate_weight_grid(
    weight_grid: Array,
    validation_shards: Sequence[Shard],
    component_scores: Sequence[Array],
    loss: Loss,
    network: Network,
) -> Array:
    """Compute the validation errors of each weight vector. Collective.

    Args:
        weight_grid: Shape (candidate_count, component_count).
        validation_shards: Each local agent's validation rows, with standardised targets.
        component_scores: Their standardised scores, each with shape (component_count, row_count, output_count).
        loss: The training loss.
        network: The agents.

    Returns:
        Shape (candidate_count, 1 + output_count): the mean loss, then the mean squared error of each output.
    """

    def sum_errors(shard: Shard, scores: Array) -> tuple[float, Array]:
        row_weights = shard.get_weights_or_ones()
        candidate_sums = []
        for blend_weights in weight_grid:
            blended_scores = np.tensordot(blend_weights, scores, 1)
            squared_errors = row_weights @ np.square(loss.apply_inverse_link(blended_scores) - shard.targets)
            total_loss = loss.compute_total_loss(blended_scores, shard.targets, row_weights)
            candidate_sums.append([total_loss, *squared_errors])
        return row_weights.sum(), np.array(candidate_sums)

    local_sums = map(sum_errors, validation_shards, component_scores)
    total_weight, error_sums = network.aggregator.allreduce_sum_many(Purpose.ERRORS, local_sums)
    return error_sums / total_weight


def select_blend_weights(
    weight_grid: Array, losses: Array, subject_count: float, is_time_split: bool, config: WeightSelectionConfig
) -> int:
    """Return the index of the weight vector with the lowest penalised loss.

    The less evidence the validation rows give, the more the L2 penalty favours equal weights, because the errors of
    dissimilar components tend to cancel. The result is 0, the first component alone, unless the best vector improves on
    it by more than chance could. One period cannot show that, so a time split skips this test.

    Args:
        weight_grid: The result of `build_weight_grid`.
        losses: The validation loss of each of its rows.
        subject_count: The number of validation subjects.
        is_time_split: Whether the validation rows are later than the training rows.
        config: The penalties.
    """
    l2_penalty = config.max_l2_penalty
    if not is_time_split:
        l2_penalty = min(config.l2_penalty_scale / subject_count, l2_penalty)
    squared_norms, nonzero_counts = np.square(weight_grid).sum(axis=1), np.count_nonzero(weight_grid, axis=1)
    penalties = l2_penalty * squared_norms + config.l0_penalty * nonzero_counts
    best_index = int(np.nanargmin(losses * (1 + penalties)))
    if is_time_split or losses[best_index] < losses[0] * (1 - l2_penalty - config.l0_penalty):
        return best_index
    return 0
