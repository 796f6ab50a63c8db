"""Distributed gradient descent: equation (3) of Richards and Rebeschini (2019)."""

from dgd_mpi.methods.base import Method, State
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.utils.arrays import Array


class DistributedGradientDescent(Method):
    """Equation (3): w <- P (w - eta g(w)). Stable for eta < 2/L on any graph.

    With momentum, the step starts from Nesterov's lookahead point. That is stable only if P has no negative
    eigenvalue, so the mix is damped.
    """

    name = "dgd"
    takes_momentum = True

    def init(self, w: Array, risk: Risk, network: Gossip) -> State:
        return {"w": w, "before": w} if self.momentum else {"w": w}

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        w = state["w"]
        if not self.momentum:
            return {"w": network.mix(risk.take_gradient_step(w, step_size))}
        lookahead = w + self.momentum * (w - state["before"])
        return {"w": network.damped_mix(risk.take_gradient_step(lookahead, step_size)), "before": w}

    def output(self, state: State, risk: Risk, network: Gossip) -> Array:
        return network.settled(state["w"])
