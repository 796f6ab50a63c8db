"""The decentralised alternating direction method of multipliers (ADMM)."""

import numpy as np

from dgd_mpi.methods.base import Method, State
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.utils.arrays import Array


class ConsensusAdmm(Method):
    """Consensus ADMM (Shi, Ling, Yuan, Wu and Yin, 2014) with the entries of P as edge weights.

    Each agent solves a local ridge problem that penalises disagreement with its neighbours by 1/eta. It converges for
    every eta > 0, and the local matrix is factorised once.
    """

    name = "admm"
    needs_fixed_matrix = True
    needs_quadratic = True
    needs_gram = True

    def safe_step(self, smoothness: float, network: Gossip) -> float:
        # The optimal penalty is near sqrt(L * mu / gap). The minimum curvature mu is unknown, so assume L/1000.
        return (1000 * network.gap) ** 0.5 / smoothness

    def init(self, w: Array, risk: Risk, network: Gossip) -> State:
        return {"w": w, "mixed": w, "dual": np.zeros_like(w)}

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        w = risk.proximal((state["w"] + state["mixed"]) / 2 - state["dual"], step_size)
        mixed = network.mix(w)
        return {"w": w, "mixed": mixed, "dual": state["dual"] + (w - mixed) / 2}
