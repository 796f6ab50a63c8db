"""The base class of risk decorators."""

from dgd_mpi.objectives.risk import Risk
from dgd_mpi.utils.arrays import Array


class RiskWrapper(Risk):
    """Delegates to the risk `inner`. A subclass overrides the methods that it changes."""

    def __init__(self, inner: Risk) -> None:
        super().__init__(inner.objective, inner.row_counts.tolist(), *inner.coefficient_shape[1:], inner.weight_sums)
        self._inner = inner

    def gradient(self, w: Array) -> Array:
        return self._inner.gradient(w)

    def curvature(self, directions: Array) -> Array:
        return self._inner.curvature(directions)

    def sum_squared_errors(self, w: Array) -> Array:
        return self._inner.sum_squared_errors(w)

    def proximal(self, w: Array, step_size: float) -> Array:
        return self._inner.proximal(w, step_size)
