"""Methods for directed graphs, on which the agents cannot construct a symmetric P."""

import numpy as np

from dgd_mpi.methods.base import Method, State
from dgd_mpi.methods.exact import GradientTracking
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.utils.arrays import Array


class PushSum(Method):
    """Gradient-push (Nedic and Olshevsky, 2015): x <- C (x - eta g(w)), mass <- C mass, and w = x / mass.

    C is column-stochastic, so an agent with a large incoming weight accumulates a larger fraction of x. Dividing by
    the mass removes that bias. On a symmetric P the mass stays 1, and this is equation (3).
    """

    name = "push-sum"
    uses_links = True
    takes_directed = True

    def safe_step(self, smoothness: float, network: Gossip) -> float:
        return network.min_push_sum_mass / smoothness  # the effective step size of w is eta / mass

    def init(self, w: Array, risk: Risk, network: Gossip) -> State:
        return {"w": w, "mass": np.ones((len(w), 1))}

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        w, mass = state["w"], state["mass"]
        # Consecutive link failures can take the mass below its minimum; the effective step size must not grow then.
        step_sizes = step_size * np.minimum(mass / network.min_push_sum_mass, 1)
        pushed = network.push(np.hstack([mass * w - step_sizes * risk.gradient(w), mass]))
        mass = pushed[:, -1:]
        return {"w": pushed[:, :-1] / mass, "mass": mass}


class PushPull(GradientTracking):
    """Gradient tracking in which iterates are pulled and gradients pushed (Pu, Shi, Xu and Nedic, 2021).

    Pulling drives the iterates to consensus, and pushing preserves the sum of the gradients. Neither needs symmetry.
    """

    name = "push-pull"
    uses_links = True
    takes_directed = True

    def safe_step(self, smoothness: float, network: Gossip) -> float:
        step_size = super().safe_step(smoothness, network)
        if not network.is_directed:
            return step_size
        # Tracking splits an eigenvalue lambda by about sqrt(eta L |1 - lambda|), which must stay below the gap. On a
        # directed cycle lambda is complex, and |1 - lambda| can reach sqrt(gap Deg(P)).
        return min(step_size, network.gap**1.5 / network.degree**0.5 / smoothness)
