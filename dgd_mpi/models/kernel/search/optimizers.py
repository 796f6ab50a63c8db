"""First-order optimisers for a caller to whom every evaluation costs a round of messages.

Both start at 0. The caller evaluates the loss and its gradient at `point`, passes them to `take_step`, and repeats.
"""

import numpy as np

from dgd_mpi.models.kernel.search.config import FULL_BUDGET, OptimizerConfig
from dgd_mpi.utils.arrays import Array


class LBFGS:
    """Limited-memory BFGS (Liu and Nocedal, 1989), with backtracking in place of a line search.

    Attributes:
        point: The next point to evaluate, with the given `shape`.
    """

    def __init__(self, shape: tuple[int, ...], config: OptimizerConfig = FULL_BUDGET.metric.optimizer) -> None:
        self.point = np.zeros(shape)
        self._config = config
        self._best_point, self._best_loss, self._best_gradient = self.point, np.inf, self.point
        self._curvature_pairs: list[tuple[Array, Array]] = []  # (s, y): a step, and the change in the gradient

    def _compute_quasi_newton_step(self) -> Array:
        """Return the step from the best point, by the two-loop recursion."""
        step = -self._best_gradient
        if not self._curvature_pairs:
            return step * self._config.initial_step_size / 2 / (np.linalg.norm(step) or 1)
        alphas = []
        for s, y in reversed(self._curvature_pairs):
            alphas.append(np.vdot(s, step) / np.vdot(s, y))
            step = step - alphas[-1] * y
        s, y = self._curvature_pairs[-1]
        step = step * np.vdot(s, y) / np.vdot(y, y)
        for s, y in self._curvature_pairs:
            step = step + (alphas.pop() - np.vdot(y, step) / np.vdot(s, y)) * s
        return step / max(1, np.abs(step).max() / self._config.max_step_size)

    def take_step(self, loss: float, gradient: Array) -> None:
        """Update `point`, given the `loss` and the `gradient` there."""
        config = self._config
        s, y = self.point - self._best_point, gradient - self._best_gradient
        if not loss < self._best_loss:
            self.point = self._best_point + config.lbfgs_backtracking_factor * s
            return
        if np.vdot(s, y) > config.lbfgs_min_curvature_cosine * np.linalg.norm(s) * np.linalg.norm(y):
            self._curvature_pairs = [*self._curvature_pairs, (s, y)][-config.lbfgs_history_size :]
        self._best_point, self._best_loss, self._best_gradient = self.point, loss, gradient
        self.point = self._best_point + self._compute_quasi_newton_step()


class Rprop:
    """Rprop (Riedmiller and Braun, 1993): a coordinate's step size grows while its gradient keeps its sign.

    It crosses the plateau of the loss on which a column's weight is too small for the kernel to resolve that column.

    Attributes:
        point: The next point to evaluate, with shape `(parameter_count,)`.
    """

    def __init__(self, parameter_count: int, config: OptimizerConfig) -> None:
        self.point = np.zeros(parameter_count)
        self._config = config
        self._step_sizes = np.full(parameter_count, config.initial_step_size)
        self._previous_signs = np.zeros(parameter_count)

    def take_step(self, loss: float, gradient: Array) -> None:
        """Update `point`, given the `gradient` there. `loss` is not used."""
        config, signs = self._config, np.sign(gradient)
        agreement = signs * self._previous_signs
        growth = np.select(
            [agreement > 0, agreement < 0], [config.rprop_increase_factor, config.rprop_decrease_factor], 1
        )
        self._step_sizes = np.clip(self._step_sizes * growth, config.rprop_min_step_size, config.max_step_size)
        self._previous_signs = signs
        # Of the decreasing coordinates, the steepest move fastest. The others may prove useful once those are small.
        damping = np.where(signs > 0, np.sqrt(np.abs(gradient) / max(gradient.max(), 1e-300)), 1)
        self.point = self.point - self._step_sizes * signs * damping
