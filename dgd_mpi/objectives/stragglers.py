"""Straggler injection: an artificial delay in one agent's computation."""

from dgd_mpi.objectives.risk import Risk
from dgd_mpi.objectives.wrapper import RiskWrapper
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.timers import sleep_precisely


class _DelayedRisk(RiskWrapper):
    """Sleeps for `delay_seconds` before each gradient, Hessian product or proximal step."""

    def __init__(self, inner: Risk, delay_seconds: float) -> None:
        super().__init__(inner)
        self._delay_seconds = delay_seconds

    def gradient(self, w: Array) -> Array:
        sleep_precisely(self._delay_seconds)
        return super().gradient(w)

    def take_gradient_step(self, w: Array, step_size: float) -> Array:
        sleep_precisely(self._delay_seconds)
        return self._inner.take_gradient_step(w, step_size)  # the inner risk's version, so the rounding is the same

    def curvature(self, directions: Array) -> Array:
        sleep_precisely(self._delay_seconds)
        return super().curvature(directions)

    def proximal(self, w: Array, step_size: float) -> Array:
        sleep_precisely(self._delay_seconds)
        return super().proximal(w, step_size)


def inject_straggler_delay(risk: Risk, straggler: tuple[int, float] | None, local_agents: range) -> Risk:
    """Return `risk` with a delay if the straggler runs in this process, and otherwise unchanged.

    Args:
        risk: The risk of the local agents.
        straggler: The index of the slow agent and its delay in seconds per gradient, or None.
        local_agents: The indices of the agents in this process.
    """
    return _DelayedRisk(risk, straggler[1]) if straggler and straggler[0] in local_agents else risk
