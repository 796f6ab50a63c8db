"""Baseline methods: local training, one-shot averaging and centralised gradient descent."""

import numpy as np

from dgd_mpi.methods.base import Method, State
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.utils.arrays import Array


class LocalGradientDescent(Method):
    """Gradient descent on each agent's local rows, without communication."""

    name = "local"
    gossips = False

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        w = state["w"]
        return {"w": w - step_size * risk.gradient(w)}


class OneShotAveraging(LocalGradientDescent):
    """Divide and conquer (Zhang, Duchi and Wainwright, 2015): one final average of local models, weighted by rows."""

    name = "one-shot"

    def output(self, state: State, risk: Risk, network: Gossip) -> Array:
        w = state["w"]
        return np.tile(network.total(risk.weight_fractions[:, None] * w), (len(w), 1))


class CentralisedGradientDescent(Method):
    """Single-machine gradient descent, with the gradient summed by a world allreduce at every step."""

    name = "centralised"
    gossips = False

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        w = state["w"]
        return {"w": w - step_size / network.size * network.world_allreduce(risk.gradient(w))}
