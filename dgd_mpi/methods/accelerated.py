"""Nesterov's accelerated gradient descent on the pooled problem."""

from dgd_mpi.methods.base import Method, State
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.utils.arrays import Array


class AcceleratedGradientDescent(Method):
    """Every agent takes the same step along the securely aggregated gradient. Unlike `cg`, it supports any loss."""

    name = "accelerated"
    gossips = False
    totals_only = True
    takes_momentum = True

    def init(self, w: Array, risk: Risk, network: Gossip) -> State:
        return {"w": w, "before": w}

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        w = state["w"]
        lookahead = w + self.momentum * (w - state["before"])
        return {"w": lookahead - step_size / network.size * network.total(risk.gradient(lookahead)), "before": w}
