"""The empirical risk of each agent, computed from its rows or from its Gram matrix.

With n agents and N rows in all, an agent's risk is n/N times its summed loss, plus the ridge penalty. The mean over
agents is then the pooled objective, even if the shards differ in size. With m rows per agent, the gradient is the
paper's X'(Xw - y)/m. A row of weight k counts as k rows.

Iterates `w`, gradients and directions have shape `(local_agent_count, target_count * feature_count)`: one row for each
agent in this process, in which the coefficients of each target are consecutive.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.backend.base import LossDerivative, RowBlock
from dgd_mpi.data.moments import compute_weighted_sum
from dgd_mpi.objectives.losses import Loss, SquaredLoss
from dgd_mpi.utils.arrays import Array, iter_block_slices
from dgd_mpi.utils.rng import create_rng

POWER_ITERATION_COUNT = 24
ROW_BLOCK_BYTES = 1 << 19  # a block of features this large is still in the cache for the gradient's second product


@dataclass(frozen=True)
class Objective:
    """The parameters that the risks of all agents share.

    Attributes:
        agent_count: n, the number of agents in the network.
        total_weight: N, the number of rows of all agents, or the sum of their weights.
        ridge: The coefficient of the penalty |w|^2 / 2.
        loss: The loss of each row.
        initial_intercept: The last coefficient of each target when training starts, shape `(target_count,)`. None is 0.
    """

    agent_count: int
    total_weight: float
    ridge: float = 0.0
    loss: Loss = SquaredLoss()  # noqa: RUF009 (it has no state)
    initial_intercept: Array | None = None

    @property
    def loss_scale(self) -> float:
        """n/N, the multiplier of an agent's summed loss."""
        return self.agent_count / self.total_weight


class Risk(ABC):
    """The risks of the agents in this process.

    Args:
        objective: The shared parameters.
        row_counts: The number of rows of each local agent.
        target_count: The number of target columns.
        feature_count: The number of features.
        weight_sums: The sum of each local agent's row weights. The default is `row_counts`.

    Attributes:
        weight_fractions: Each local agent's fraction of `objective.total_weight`.
        coefficient_shape: `(local_agent_count, target_count, feature_count)`.
    """

    def __init__(
        self,
        objective: Objective,
        row_counts: Sequence[int],
        target_count: int,
        feature_count: int,
        weight_sums: Array | None = None,
    ) -> None:
        self.objective = objective
        self.row_counts = np.array(row_counts)
        self.weight_sums = self.row_counts if weight_sums is None else weight_sums
        self.weight_fractions = self.weight_sums / objective.total_weight
        self.coefficient_shape = len(row_counts), target_count, feature_count

    def create_zero_iterates(self) -> Array:
        """Return a new array of zeros with the shape of the iterates."""
        agent_count, target_count, feature_count = self.coefficient_shape
        return np.zeros((agent_count, target_count * feature_count))

    def create_initial_iterates(self) -> Array:
        """Return the iterates from which training starts: zeros, except for `Objective.initial_intercept`."""
        iterates = self.create_zero_iterates()
        if self.objective.initial_intercept is not None:
            iterates.reshape(self.coefficient_shape)[:, :, -1] = self.objective.initial_intercept
        return iterates

    @abstractmethod
    def gradient(self, w: Array) -> Array:
        """Compute the gradient of each agent's risk at its row of `w`."""

    def take_gradient_step(self, w: Array, step_size: float) -> Array:
        """Return `w - step_size * gradient(w)`. With a Gram matrix this can be a single BLAS call."""
        return w - step_size * self.gradient(w)

    @abstractmethod
    def curvature(self, directions: Array) -> Array:
        """Multiply each agent's row of `directions` by its Hessian for the squared loss, including the penalty."""

    @abstractmethod
    def sum_squared_errors(self, w: Array) -> Array:
        """Sum the weighted squared errors of `w` on each agent's rows. Shape `(local_agent_count, target_count)`."""

    def estimate_squared_errors(self, w: Array) -> Array:
        """Return `sum_squared_errors(w)`, or an unbiased estimate where that would cost as much as an iteration."""
        return self.sum_squared_errors(w)

    def proximal(self, w: Array, step_size: float) -> Array:
        """Return each agent's minimiser u of `risk(u) + |u - w|^2 / (2 step_size)`. The loss must be squared."""
        raise NotImplementedError

    def estimate_smoothness(
        self, average_over_agents: Callable[[Array], Array] = np.asarray, iteration_count: int = POWER_ITERATION_COUNT
    ) -> Array:
        """Estimate the smoothness constant L, the largest eigenvalue of the Hessian, by power iteration.

        The result is an underestimate, by much less than the safety margin of the step sizes.

        Args:
            average_over_agents: Applied to the directions in each iteration. If it replaces each agent's row with the
                mean over all agents, the result is the constant of the pooled risk. The default is the identity.
            iteration_count: The number of Hessian products.

        Returns:
            The estimate of each agent, with shape `(local_agent_count,)`.
        """
        shape = self.create_zero_iterates().shape
        directions = np.resize(create_rng(0, "power method").standard_normal(shape[1]), shape)
        norms = np.linalg.norm(directions, axis=1, keepdims=True)
        for _ in range(iteration_count):
            directions = average_over_agents(self._apply_hessian_bound(directions / np.maximum(norms, 1e-300)))
            norms = np.linalg.norm(directions, axis=1, keepdims=True)
        return norms[:, 0]

    def _apply_hessian_bound(self, directions: Array) -> Array:
        """Multiply `directions` by an upper bound on the Hessian for the objective's loss."""
        return self.curvature(directions)


class RowPassRisk(Risk):
    """Computes each gradient in a pass over the rows, as the paper's cost model assumes.

    Args:
        objective: The shared parameters.
        feature_count: The number of features.
        targets: For each local agent, shape `(row_count, target_count)`.
        weights: For each local agent, shape `(row_count,)`, or None for unit weights.
    """

    def __init__(
        self, objective: Objective, feature_count: int, targets: Sequence[Array], weights: Sequence[Array | None] | None
    ) -> None:
        self.targets, self.weights = targets, weights or [None] * len(targets)
        row_counts = list(map(len, targets))
        weight_sums = [
            compute_weighted_sum(np.ones(row_count), row_weights)
            for row_count, row_weights in zip(row_counts, self.weights, strict=True)
        ]
        super().__init__(objective, row_counts, targets[0].shape[1], feature_count, np.array(weight_sums))

    @abstractmethod
    def _sum_loss_gradients(
        self, w: Array, loss_derivative: LossDerivative, batch_indices: Sequence[Array] | None = None
    ) -> Array:
        """Sum the weighted gradients of each agent's rows, or of its `batch_indices`. The shape is that of `w`."""

    @abstractmethod
    def _iter_scores(self, w: Array) -> Iterator[Array]:
        """Yield the scores of each agent's rows under its row of `w`, with the shape of its targets."""

    @abstractmethod
    def _compute_squared_row_norms(self, agent_index: int) -> Array:
        """Compute the squared norm of the features of each row of one local agent."""

    def _compute_gradient(
        self, w: Array, loss_derivative: LossDerivative, batch_indices: Sequence[Array] | None = None
    ) -> Array:
        gradient = self._sum_loss_gradients(w, loss_derivative, batch_indices)
        gradient *= self.objective.loss_scale
        if batch_indices is not None:
            gradient *= (self.row_counts / [max(len(rows), 1) for rows in batch_indices])[:, None]
        return gradient + self.objective.ridge * w if self.objective.ridge else gradient

    def gradient(self, w: Array) -> Array:
        return self._compute_gradient(w, self.objective.loss.compute_gradient)

    def compute_batch_gradient(self, w: Array, batch_indices: Sequence[Array]) -> Array:
        """Compute an unbiased estimate of the gradient at `w` from each local agent's rows in `batch_indices`."""
        return self._compute_gradient(w, self.objective.loss.compute_gradient, batch_indices)

    def curvature(self, directions: Array) -> Array:
        return self._compute_gradient(directions, lambda scores, _: scores)

    def _apply_hessian_bound(self, directions: Array) -> Array:
        compute_bound = self.objective.loss.compute_curvature_bound
        return self._compute_gradient(directions, lambda scores, targets: scores * compute_bound(targets))

    def sum_squared_errors(self, w: Array) -> Array:
        error_sums = [
            compute_weighted_sum(np.square(self.objective.loss.apply_inverse_link(scores) - targets), weights)
            for scores, targets, weights in zip(self._iter_scores(w), self.targets, self.weights, strict=True)
        ]
        return np.array(error_sums)

    def compute_max_row_curvature(self) -> Array:
        """Compute the largest curvature of one row's weighted loss, with shape `(local_agent_count,)`."""
        max_curvatures = []
        for agent_index, (targets, weights) in enumerate(zip(self.targets, self.weights, strict=True)):
            squared_norms = self._compute_squared_row_norms(agent_index)
            curvatures = squared_norms[:, None] * self.objective.loss.compute_curvature_bound(targets)
            max_curvatures.append((curvatures if weights is None else curvatures * weights[:, None]).max(initial=0))
        return np.array(max_curvatures)


class RowwiseRisk(RowPassRisk):
    """Passes over features that are stored in the basis of the iterates.

    Args:
        objective: The shared parameters.
        features: For each local agent, shape `(row_count, feature_count)`. Their dtype is the precision of the pass.
        targets: For each local agent, shape `(row_count, target_count)`.
        weights: For each local agent, shape `(row_count,)`, or None for unit weights.
    """

    def __init__(
        self,
        objective: Objective,
        features: Sequence[Array],
        targets: Sequence[Array],
        weights: Sequence[Array | None] | None = None,
    ) -> None:
        super().__init__(objective, features[0].shape[1], targets, weights)
        self.features = features
        block_row_count = max(64, ROW_BLOCK_BYTES // (features[0].itemsize * features[0].shape[1]))
        self._row_blocks = [
            [self._select_rows(agent_index, rows) for rows in iter_block_slices(row_count, block_row_count)]
            for agent_index, row_count in enumerate(map(len, features))
        ]
        self._sum_row_gradients = get_backend().sum_row_gradients

    def _select_rows(self, agent_index: int, rows: Array | slice) -> RowBlock:
        weights = self.weights[agent_index]
        weight_column = None if weights is None else weights[rows, None]
        return self.features[agent_index][rows], self.targets[agent_index][rows], weight_column

    def _sum_loss_gradients(
        self, w: Array, loss_derivative: LossDerivative, batch_indices: Sequence[Array] | None = None
    ) -> Array:
        row_blocks = self._row_blocks
        if batch_indices is not None:
            row_blocks = [[self._select_rows(agent_index, rows)] for agent_index, rows in enumerate(batch_indices)]
        coefficients = w.reshape(self.coefficient_shape).astype(self.features[0].dtype, copy=False)
        return self._sum_row_gradients(coefficients, row_blocks, loss_derivative).reshape(w.shape)

    def _iter_scores(self, w: Array) -> Iterator[Array]:
        for coefficients, features in zip(w.reshape(self.coefficient_shape), self.features, strict=True):
            yield get_backend().multiply_rows(features, coefficients.T.astype(features.dtype))

    def _compute_squared_row_norms(self, agent_index: int) -> Array:
        return np.einsum("ij,ij->i", self.features[agent_index], self.features[agent_index])


class GramRisk(Risk):
    """The risk of the squared loss from cached moments. The cost of a gradient does not depend on the row count.

    The moments are those of each agent's features F, targets Y and row weights W. The arrays are not copied.

    Args:
        objective: The shared parameters.
        row_counts: The number of rows of each local agent.
        gram_matrices: F'WF, with shape `(local_agent_count, feature_count, feature_count)`.
        cross_products: Y'WF, with shape `(local_agent_count, target_count, feature_count)`.
        target_square_sums: The diagonal of Y'WY, with shape `(local_agent_count, target_count)`.
        weight_sums: The sum of each local agent's row weights. The default is `row_counts`.
    """

    def __init__(
        self,
        objective: Objective,
        row_counts: Sequence[int],
        gram_matrices: Array,
        cross_products: Array,
        target_square_sums: Array,
        weight_sums: Array | None = None,
    ) -> None:
        _, target_count, feature_count = cross_products.shape
        super().__init__(objective, row_counts, target_count, feature_count, weight_sums)
        self.gram_matrices = gram_matrices
        self.cross_products = cross_products
        self.target_square_sums = target_square_sums
        self._loss_scale, self._ridge = objective.loss_scale, objective.ridge
        self._is_float32 = gram_matrices.dtype == np.float32
        self._linear_term = objective.loss_scale * np.ascontiguousarray(cross_products).reshape(len(row_counts), -1)
        # Each cache holds the last step size, and the array that was computed for it.
        self._cached_step_offset = 1.0, self._linear_term
        self._cached_proximal_inverse: tuple[float, Array] | None = None

        backend = get_backend()
        self._add_gram_product = backend.bind_gram_product(gram_matrices, target_count)
        is_step_one_product = len(gram_matrices) == target_count == 1 and not self._is_float32 and not self._ridge
        self._symv_matrix = gram_matrices[0].T  # in Fortran order
        self._symv = backend.bind_symv(self._symv_matrix) if is_step_one_product else None

    def _add_hessian_product(self, w: Array, scale: float, out: Array) -> Array:
        """Add `scale * (loss_scale * gram_matrix + ridge) w` to `out`, and return `out`."""
        if self._is_float32:  # only the product is computed in float32
            product = np.zeros(w.shape, np.float32)
            self._add_gram_product(w.astype(np.float32), scale * self._loss_scale, product)
            out += product
        else:
            self._add_gram_product(w, scale * self._loss_scale, out)
        if self._ridge:
            out += scale * self._ridge * w
        return out

    def gradient(self, w: Array) -> Array:
        return self._add_hessian_product(w, 1.0, -self._linear_term)

    def take_gradient_step(self, w: Array, step_size: float) -> Array:
        if step_size != self._cached_step_offset[0]:
            self._cached_step_offset = step_size, step_size * self._linear_term
        if self._symv is None:
            return self._add_hessian_product(w, -step_size, np.add(w, self._cached_step_offset[1], order="C"))
        # symv adds the product to `out` in place and returns it. Each further call would cost 1% of an iteration.
        out = w + self._cached_step_offset[1]
        return self._symv(-step_size * self._loss_scale, self._symv_matrix, w, 1.0, out, 0, 1, 0, 1, 1, 1)

    def curvature(self, directions: Array) -> Array:
        return self._add_hessian_product(directions, 1.0, self.create_zero_iterates())

    def sum_squared_errors(self, w: Array) -> Array:
        # |Fw - y|^2 = w.(F'Fw - 2 F'y) + y'y, which rounding can make slightly negative.
        scaled_terms = self._add_hessian_product(w, 1.0, -2 * self._linear_term) - self.objective.ridge * w
        products = w * (scaled_terms / self.objective.loss_scale)
        return np.maximum(products.reshape(self.coefficient_shape).sum(axis=2) + self.target_square_sums, 0)

    def proximal(self, w: Array, step_size: float) -> Array:
        if self._cached_proximal_inverse is None or self._cached_proximal_inverse[0] != step_size:
            shift = (1 + step_size * self.objective.ridge) * np.eye(self.coefficient_shape[2])
            inverses = [
                get_backend().invert_matrix(step_size * self.objective.loss_scale * gram_matrix.astype(float) + shift)
                for gram_matrix in self.gram_matrices
            ]
            self._cached_proximal_inverse = step_size, np.array(inverses)
        right_hand_side = (w + step_size * self._linear_term).reshape(self.coefficient_shape)
        return (right_hand_side @ self._cached_proximal_inverse[1]).reshape(w.shape)
