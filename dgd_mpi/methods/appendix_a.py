"""The variant of distributed gradient descent in Appendix A of Richards and Rebeschini (2019)."""

from dgd_mpi.methods.base import Method, State
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk


class AppendixAGradientDescent(Method):
    """The Appendix A protocol: w <- P w - eta g(w). Stable for eta < (1 + lambda_n)/L."""

    name = "appendix-a"

    def safe_step(self, smoothness: float, network: Gossip) -> float:
        return network.longest_step * (1 + min(network.lowest, 0)) / (2 * smoothness)

    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        w = state["w"]
        return {"w": network.mix(w) - step_size * risk.gradient(w)}
