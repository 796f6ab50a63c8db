"""Exact first-order methods: they converge to the pooled solution at a constant step size on heterogeneous data."""

import numpy as np

from dgd_mpi.methods.base import Method, State
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.utils.arrays import Array


class ExactDiffusion(Method):
    """Equation (3) with a running correction for each agent's local bias (Yuan, Ying, Zhao and Sayed, 2019).

    Nesterov's standard lookahead is unstable here on poorly connected graphs, so momentum uses the averaged form of
    Kovalev, Salim and Richtarik (2020): z diffuses with a larger step size, and w is the moving average of z. With one
    agent the two forms are equivalent, and without momentum w equals z.
    """

    name = "exact-diffusion"
    needs_fixed_matrix = True
    takes_momentum = True

    def init(self, w: Array, risk: Risk, network: Gossip) -> State:
        return {"w": w, "z": w, "bias": np.zeros_like(w)}

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        z, bias = state["z"], state["bias"]
        z_weight = 1 - self.momentum
        decayed_w, z_step_size = self.momentum * state["w"], step_size / z_weight
        unmixed_z = z - z_step_size * (risk.gradient(decayed_w + z_weight * z) - bias)
        z = network.damped_mix(unmixed_z)
        return {"w": decayed_w + z_weight * z, "z": z, "bias": bias + (z - unmixed_z) / z_step_size}


class Extra(Method):
    """EXTRA (Shi, Ling, Wu and Yin, 2015), with its sum over past iterates accumulated in one correction term."""

    name = "extra"
    needs_fixed_matrix = True

    def safe_step(self, smoothness: float, network: Gossip) -> float:
        # With equal curvatures L, the recurrence along lambda_n's eigenvector is stable up to (5 + 3 lambda_n) / 4L.
        return 0.6 * (5 + 3 * min(network.lowest, 0)) / (4 * smoothness)

    def init(self, w: Array, risk: Risk, network: Gossip) -> State:
        return {"w": w, "correction": np.zeros_like(w)}

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        w, correction = state["w"], state["correction"]
        mixed = network.mix(w)
        return {"w": mixed - step_size * risk.gradient(w) + correction, "correction": correction + (mixed - w) / 2}


class GradientTracking(Method):
    """Each agent steps along a gossiped estimate of the mean gradient (Di Lorenzo and Scutari, 2016).

    The iterate and the estimate are sent in one message of twice the size. The estimate is multiplied by the step size
    to give it the iterate's units; otherwise compression would round the smaller of the two to zero.
    """

    name = "gradient-tracking"

    def safe_step(self, smoothness: float, network: Gossip) -> float:
        # 1/L is stable on a fixed matrix without negative eigenvalues. A time-varying matrix can isolate an agent with
        # a stale estimate for several iterations, so the step size is then proportional to the gap.
        return (1 if network.has_fixed_matrix else network.gap / 2) / smoothness

    def init(self, w: Array, risk: Risk, network: Gossip) -> State:
        gradient = risk.gradient(w)
        return {"w": w, "tracker": gradient, "gradient": gradient}

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        update = step_size * state["tracker"]
        update, w = network.push_pull(update, state["w"] - update)
        w = np.ascontiguousarray(w)
        gradient = risk.gradient(w)
        return {"w": w, "tracker": update / step_size + gradient - state["gradient"], "gradient": gradient}
