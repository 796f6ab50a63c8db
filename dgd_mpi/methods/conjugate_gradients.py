"""The conjugate gradient method on the pooled problem."""

import numpy as np

from dgd_mpi.methods.base import Converged, Method, State
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.utils.arrays import Array

RELATIVE_RESIDUAL_TOLERANCE = 1e-13  # the residual norm at convergence, relative to the initial one


def _compute_row_dot_products(left: Array, right: Array) -> Array:
    return (left * right).sum(axis=1, keepdims=True)


class ConjugateGradients(Method):
    """Every agent runs the same recurrence (Hestenes and Stiefel, 1952), with one secure aggregation per iteration.

    Gossip averages cannot replace it: sums that differ in their last bits make the agents' iterates diverge.
    """

    name = "cg"
    gossips = False
    totals_only = True
    needs_quadratic = True
    takes_step = False

    def average_over_agents(self, values: Array, network: Gossip) -> Array:
        """Return the mean of all agents' rows of `values`, repeated for each local agent. Collective."""
        return np.tile(network.total(values) / network.size, (len(values), 1))

    def init(self, w: Array, risk: Risk, network: Gossip) -> State:
        residual = -self.average_over_agents(risk.gradient(w), network)
        squared_tolerance = RELATIVE_RESIDUAL_TOLERANCE**2 * _compute_row_dot_products(residual, residual)
        return {"w": w, "residual": residual, "direction": residual, "goal": squared_tolerance}

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        residual, direction = state["residual"], state["direction"]
        hessian_product = self.average_over_agents(risk.curvature(direction), network)
        squared_norm = _compute_row_dot_products(residual, residual)
        curvature = _compute_row_dot_products(direction, hessian_product)
        is_active = (squared_norm > state["goal"]) & (curvature > 0)
        if not is_active.any():
            raise Converged
        alpha = np.divide(squared_norm, curvature, out=np.zeros_like(squared_norm), where=is_active)
        residual = residual - alpha * hessian_product
        next_squared_norm = _compute_row_dot_products(residual, residual)
        beta = np.divide(next_squared_norm, squared_norm, out=np.zeros_like(squared_norm), where=is_active)
        return state | {
            "w": state["w"] + alpha * direction,
            "residual": residual,
            "direction": residual + beta * direction,
        }
