"""The empirical risk in a block space: its passes rebuild or read raw feature tiles, and it needs no Gram matrix."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.backend.base import LossDerivative
from dgd_mpi.backend.operators import FeatureOperator
from dgd_mpi.features.block_space import BlockSpace
from dgd_mpi.objectives.risk import POWER_ITERATION_COUNT, Objective, RowPassRisk
from dgd_mpi.utils.arrays import Array, RowMatrix, iter_block_slices
from dgd_mpi.utils.rng import create_rng

NORM_BLOCK_ROW_COUNT = 256  # rows whose features are transformed at once
MIN_ERROR_SAMPLE_ROW_COUNT = 2048  # of an agent, from which it estimates its training error
MAX_ERROR_SAMPLE_DIVISOR = 16  # that sample has at least its rows divided by this
LANCZOS_STEP_FACTOR = 2  # c sqrt(k) Lanczos steps are at least as accurate as k steps of the power method
PROXIMAL_TOLERANCE_FACTOR = 100  # the relative residual of a proximal step, in units of the features' rounding error
MAX_PROXIMAL_ITERATIONS = 100


def _compute_row_dot_products(left: Array, right: Array) -> Array:
    return (left * right).sum(axis=1, keepdims=True)


def _divide_or_zero(numerators: Array, denominators: Array) -> Array:
    return numerators / np.where(denominators > 0, denominators, np.inf)


class OperatorRisk(RowPassRisk):
    """Computes each gradient in one pass of a `FeatureOperator`, between two changes of basis of a vector.

    Args:
        objective: The shared parameters.
        space: The basis of the iterates. It also says whether the tiles are stored.
        inputs: For each local agent, shape `(row_count, column_count)`.
        targets: For each local agent, shape `(row_count, target_count)`.
        weights: For each local agent, shape `(row_count,)`, or None for unit weights.
    """

    def __init__(
        self,
        objective: Objective,
        space: BlockSpace,
        inputs: Sequence[RowMatrix],
        targets: Sequence[Array],
        weights: Sequence[Array | None] | None = None,
    ) -> None:
        super().__init__(objective, space.feature_count, targets, weights)
        self._space, self._inputs, self._bind_operator = space, inputs, get_backend().bind_feature_operator
        self._features = list(map(space.factorize_raw_features, inputs))
        self._operators = [
            self._bind_operator(features, space.precision, space.stores_features) for features in self._features
        ]

    def _to_raw_weights(self, w: Array) -> list[Array]:
        """Return each local agent's weights on the raw features, with shape `(feature_count, target_count)`."""
        return np.hsplit(self._space.to_raw_weights(w.reshape(-1, self._space.feature_count)), len(w))

    def _sum_loss_gradients(
        self, w: Array, loss_derivative: LossDerivative, batch_indices: Sequence[Array] | None = None
    ) -> Array:
        def sum_raw_gradients(agent_index: int, raw_weights: Array) -> Array:
            operator: FeatureOperator = self._operators[agent_index]
            targets, weights = self.targets[agent_index], self.weights[agent_index]
            if batch_indices is not None:
                batch = batch_indices[agent_index]
                operator = self._bind_operator(self._features[agent_index].select_rows(batch), self._space.precision)
                targets, weights = targets[batch], None if weights is None else weights[batch]

            def compute_derivatives(rows: slice, scores: Array) -> Array:
                derivatives = loss_derivative(scores, targets[rows])
                return derivatives if weights is None else derivatives * weights[rows, None]

            return operator.sum_gradients(raw_weights, compute_derivatives)

        raw_gradients = np.hstack(list(map(sum_raw_gradients, range(len(w)), self._to_raw_weights(w))))
        return np.ascontiguousarray(self._space.transform_raw_columns(raw_gradients).T, float).reshape(w.shape)

    def _iter_scores(self, w: Array) -> Iterator[Array]:
        for operator, raw_weights, targets in zip(self._operators, self._to_raw_weights(w), self.targets, strict=True):
            yield operator.multiply(raw_weights) if raw_weights.any() else np.zeros(targets.shape)

    @cached_property
    def _sample_risk(self) -> "OperatorRisk":
        """The risk on a random sample of each agent's rows, with weights that make its sums unbiased."""
        inputs, targets, weights = [], [], []
        for agent_inputs, agent_targets, agent_weights in zip(self._inputs, self.targets, self.weights, strict=True):
            row_count = len(agent_targets)
            divisor = np.clip(row_count // MIN_ERROR_SAMPLE_ROW_COUNT, 1, MAX_ERROR_SAMPLE_DIVISOR)
            rows = create_rng(0, "training error").permutation(row_count)[: row_count // divisor]
            inputs.append(agent_inputs[rows])
            targets.append(agent_targets[rows])
            row_weights = np.ones(len(rows)) if agent_weights is None else agent_weights[rows]
            weights.append(row_weights * row_count / max(len(rows), 1))
        return OperatorRisk(self.objective, self._space, inputs, targets, weights)

    def estimate_squared_errors(self, w: Array) -> Array:
        is_small = self.row_counts.max() < 2 * MIN_ERROR_SAMPLE_ROW_COUNT
        return (self if is_small else self._sample_risk).sum_squared_errors(w)

    def _compute_squared_row_norms(self, agent_index: int) -> Array:
        inputs = self._inputs[agent_index]
        squared_norms = np.empty(len(inputs))
        for rows in iter_block_slices(len(inputs), NORM_BLOCK_ROW_COUNT):
            squared_norms[rows] = np.square(self._space.compute_features(inputs[rows])).sum(axis=1)
        return squared_norms

    def estimate_smoothness(
        self, average_over_agents: Callable[[Array], Array] = np.asarray, iteration_count: int = POWER_ITERATION_COUNT
    ) -> Array:
        """Estimate L by the Lanczos method, which needs fewer passes for the accuracy of `iteration_count`."""
        step_count, shape = math.ceil(LANCZOS_STEP_FACTOR * iteration_count**0.5), self.create_zero_iterates().shape
        residuals = np.resize(create_rng(0, "power method").standard_normal(shape[1]), shape)
        directions, tridiagonal = np.zeros(shape), np.zeros((len(residuals), step_count, step_count))
        for step in range(step_count):
            norms = np.linalg.norm(residuals, axis=1, keepdims=True)
            previous_directions, directions = directions, _divide_or_zero(residuals, norms)
            products = average_over_agents(self._apply_hessian_bound(directions))
            curvatures = _compute_row_dot_products(directions, products)
            residuals = products - curvatures * directions - norms * previous_directions
            tridiagonal[:, step, step] = curvatures[:, 0]
            if step:
                tridiagonal[:, step, step - 1] = norms[:, 0]
        return np.linalg.eigvalsh(tridiagonal)[:, -1]

    def proximal(self, w: Array, step_size: float) -> Array:
        """Solve (I + `step_size` H)(u - `w`) = -`step_size` gradient(`w`) for u by conjugate gradients."""
        solution = w
        residuals = directions = -step_size * self.gradient(w)
        squared_norms = _compute_row_dot_products(residuals, residuals)
        squared_tolerances = (PROXIMAL_TOLERANCE_FACTOR * np.finfo(self._space.precision).eps) ** 2 * squared_norms
        for _ in range(MAX_PROXIMAL_ITERATIONS):
            is_active = squared_norms > squared_tolerances
            if not is_active.any():
                break
            products = directions + step_size * self.curvature(directions)
            step_sizes = is_active * _divide_or_zero(squared_norms, _compute_row_dot_products(directions, products))
            solution, residuals = solution + step_sizes * directions, residuals - step_sizes * products
            previous_squared_norms, squared_norms = squared_norms, _compute_row_dot_products(residuals, residuals)
            directions = residuals + _divide_or_zero(squared_norms, previous_squared_norms) * directions
        return solution
