"""The step size and iteration count of Theorem 1 (Richards and Rebeschini, 2019), and the excess risk it bounds."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.data.synthetic import Synthetic
from dgd_mpi.features.feature_maps import BLOCK_ROW_COUNT
from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.theory import TheoremCondition, TheoremTuning
from dgd_mpi.theory.tuning import conditions, theorem1
from dgd_mpi.training.method_selection import TrainingPlan
from dgd_mpi.utils.arrays import Array, RowMatrix, iter_block_slices
from dgd_mpi.utils.rng import create_rng


class TheoremExponents(NamedTuple):
    """The source exponent r and the capacity exponent gamma of Theorem 1."""

    source: float
    capacity: float


def build_excess_risk_estimator(
    synthetic: Synthetic, space: FeatureSpace, sample_row_count: int, seed: int
) -> Callable[[Array], Array]:
    """Return a function from iterates, shape (local_agent_count, feature_count), to the excess risk of each.

    Args:
        synthetic: The distribution of the rows.
        space: The basis of the iterates. With linear features the excess risk is exact.
        sample_row_count: The number of fresh rows on which it is estimated otherwise.
        seed: The seed of those rows.
    """
    if space.feature_map.kind == "linear":
        return synthetic.compute_excess_risk
    inputs = synthetic.sample_inputs(sample_row_count, create_rng(seed, "fresh rows"))
    features = space.compute_features(inputs)
    noiseless_targets = inputs @ synthetic.true_weights
    return lambda iterates: np.square(iterates @ features.T - noiseless_targets).mean(axis=1)


def compute_kappa_squared(
    synthetic: Synthetic | None, space: FeatureSpace, training_set: ShardedDataset, network: Network
) -> float:
    """Return the largest squared norm in `space` of a row of `training_set`, or `synthetic`'s bound. Collective."""
    if synthetic and space.feature_map.kind == "linear":
        return synthetic.kappa_squared

    def compute_max_squared_norm(inputs: RowMatrix) -> float:
        squared_norm_blocks = (
            np.square(space.compute_features(inputs[rows])).sum(axis=1)
            for rows in iter_block_slices(len(inputs), BLOCK_ROW_COUNT)
        )
        return max((block.max() for block in squared_norm_blocks), default=0.0)

    local_maxima = (compute_max_squared_norm(shard.inputs) for shard in training_set.shards)
    return float(network.aggregator.allreduce_max(Purpose.CURVATURE, local_maxima))


def tune_plan(
    plan: TrainingPlan,
    exponents: TheoremExponents,
    kappa_squared: float,
    row_count: int,
    gossip: Gossip,
    max_step_size: float,
) -> tuple[TrainingPlan, TheoremTuning]:
    """Return `plan` with Theorem 1's step size eta and iteration count t, and the report's theory section.

    Theorem 1 fixes eta * t, so whichever of the two the user gave determines the other, as far as that is stable.

    Args:
        plan: The method, with the user's step size and iteration count, if any.
        exponents: The regularity of the problem.
        kappa_squared: The largest squared norm of a row's features.
        row_count: The number of training rows of all agents.
        gossip: Gives the agent count, the spectral gap and the participation rate.
        max_step_size: The largest step size at which the method is stable, or 0 if it takes none.
    """
    theorem_arguments = gossip.size, row_count / gossip.size, gossip.gap, *exponents
    tuning = theorem1(*theorem_arguments, kappa_squared)
    theory = TheoremTuning(
        source_exponent=exponents.source,
        capacity_exponent=exponents.capacity,
        kappa_squared=kappa_squared,
        spectral_gap=gossip.gap,
        iteration_count=tuning.iterations,
        step_size=tuning.step_size,
        single_machine_iteration_count=tuning.single_machine_iterations,
        single_machine_step_size=tuning.single_machine_step_size,
        iteration_factor=tuning.factor,
        branch=tuning.branch,
        conditions=[
            TheoremCondition(statement=condition.statement, holds=condition.holds)
            for condition in conditions(*theorem_arguments)
        ],
    )
    iteration_count = plan.iteration_count or tuning.iterations
    if plan.method.needs_quadratic:  # such a method takes no gradient steps, so the theorem does not cover it
        return replace(plan, iteration_count=iteration_count), theory
    step_size_sum = tuning.step_size * tuning.iterations * (1 - plan.method.momentum)
    if gossip.participation:  # an agent steps in only some of the iterations
        step_size_sum /= 1 - gossip.participation.inactive_probability
    if plan.step_size:
        iteration_count = plan.iteration_count or max(1, round(step_size_sum / plan.step_size))
        return replace(plan, iteration_count=iteration_count), theory
    if not plan.iteration_count:
        iteration_count = max(iteration_count, math.ceil(step_size_sum / (max_step_size or math.inf)))
    return replace(plan, iteration_count=iteration_count, max_step_size=step_size_sum / iteration_count), theory
