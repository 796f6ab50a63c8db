"""The local-only baseline: each site trains on its own rows, in the shared model space, with early stopping."""

from typing import Any

import numpy as np

from dgd_mpi.methods import METHODS, Method
from dgd_mpi.methods.conjugate_gradients import ConjugateGradients
from dgd_mpi.models.kernel.config import LocalBaselineConfig
from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.training.loop import run_iterations
from dgd_mpi.training.validation import Validator
from dgd_mpi.utils.arrays import Array


class _IdentityMixer(Gossip):
    """Gossip that sends nothing."""

    def damped_mix(self, values: Array) -> Array:
        return values


class _LocalConjugateGradients(ConjugateGradients):
    """Conjugate gradients on each agent's own risk."""

    def average_over_agents(self, values: Array, network: Gossip) -> Array:
        return values


def train_local_baseline(risk: Risk, validator: Validator, network: Network, config: LocalBaselineConfig) -> Array:
    """Train each local agent's own model, and return its iterate with the lowest validation loss.

    Its validation error is optimistic, because the same rows select the iteration count.

    Args:
        risk: The risks of the local agents.
        validator: Holds their validation rows.
        network: The agents. They do not communicate.
        config: The candidate iteration counts.

    Returns:
        Shape (local_agent_count, output_count * feature_count). The row of an agent without training rows is NaN.
    """
    method: Method = _LocalConjugateGradients()
    step_size: Any = 0.0  # or a column with one step size for each agent
    mixer = _IdentityMixer(network)
    if not risk.objective.loss.is_quadratic:
        method = METHODS["dgd"](config.momentum)
        step_size = 1 / np.maximum(risk.estimate_smoothness(), 1e-12)[:, None]
    state, iteration = method.init(risk.create_initial_iterates(), risk, mixer), 0
    best_iterates, best_losses = state["w"].copy(), validator.evaluate_local_iterates(state["w"])[:, -1]
    no_change_counts = np.zeros(len(best_losses), int)
    for end_iteration in config.evaluation_iterations:
        state, iteration = run_iterations(method, state, risk, mixer, step_size, 0.0, iteration, end_iteration)
        losses = validator.evaluate_local_iterates(state["w"])[:, -1]
        has_improved = (losses < best_losses) & (no_change_counts < config.n_iter_no_change)
        best_iterates[has_improved], best_losses[has_improved] = state["w"][has_improved], losses[has_improved]
        no_change_counts = np.where(has_improved, 0, no_change_counts + 1)
        if no_change_counts.min() >= config.n_iter_no_change:
            break
    best_iterates[risk.row_counts == 0] = np.nan
    return best_iterates
