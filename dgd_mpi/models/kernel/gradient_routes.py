"""The ways to compute gradients, and their order of preference by estimated cost.

Costs are in multiply-adds of a float32 matrix product. They do not depend on the machine, so neither does a choice.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dgd_mpi.config.algorithm import MethodSettings
from dgd_mpi.config.model import ObjectiveSettings
from dgd_mpi.methods import METHODS
from dgd_mpi.models.kernel.config import GradientCostConfig, PreconditionerConfig


class GradientRoute(NamedTuple):
    """A way to compute gradients.

    Attributes:
        kind: A value of --gradient: "gram", "rows" or "recompute".
        uses_block_basis: Whether the iterates are in a `BlockSpace`, instead of one with a dense Cholesky factor.
    """

    kind: str
    uses_block_basis: bool


GRAM, DENSE_ROWS = GradientRoute("gram", False), GradientRoute("rows", False)
BLOCK_ROWS, RECOMPUTE = GradientRoute("rows", True), GradientRoute("recompute", True)


def needs_gram_matrix(method_settings: MethodSettings) -> bool:
    """Return whether `method_settings` name a method that takes proximal steps, which a Gram matrix makes cheap."""
    return method_settings.method in METHODS and METHODS[method_settings.method].needs_gram


@dataclass(frozen=True)
class RouteSelector:
    """Orders the routes for one problem.

    Attributes:
        objective_settings: Holds --gradient, and the flags that rule out a Gram matrix.
        method_settings: Holds --method and --iterations.
        row_counts: The training rows of each agent.
        column_count: The number of input columns.
        feature_count: D.
        is_whitened_kernel: Whether the features are a kernel's, and are whitened. Only then is the basis no more than a
            preconditioner, which blocks may approximate to save time.
        permits_gossip: Whether every site is large enough to gossip. Otherwise --method auto means cg, if it can.
        is_accelerated: Whether the back end is a GPU, where rebuilding features is faster than reading them.
        preconditioner: The sizes of the blocks and of the samples.
        costs: The unit costs.
    """

    objective_settings: ObjectiveSettings
    method_settings: MethodSettings
    row_counts: list[int]
    column_count: int
    feature_count: int
    is_whitened_kernel: bool
    permits_gossip: bool
    is_accelerated: bool
    preconditioner: PreconditionerConfig
    costs: GradientCostConfig

    def list_routes(self) -> list[GradientRoute]:
        """Return the routes that the flags allow, best first. A later one serves if memory rules out the earlier."""
        routes = [GRAM, DENSE_ROWS, BLOCK_ROWS, RECOMPUTE]
        if self.objective_settings.find_gram_incompatible_flag():
            routes.remove(GRAM)
        if self.objective_settings.gradient != "auto":
            routes = [route for route in routes if route.kind == self.objective_settings.gradient]
        elif needs_gram_matrix(self.method_settings):
            routes = [GRAM, RECOMPUTE]
        is_large = self.feature_count > self.preconditioner.max_dense_feature_count
        if self.is_accelerated:
            return sorted(routes, key=lambda route: route != RECOMPUTE)
        if is_large and self.is_whitened_kernel and not needs_gram_matrix(self.method_settings):
            return sorted(routes, key=self.estimate_cost)
        if DENSE_ROWS in routes and self._prefers_rows_to_gram:
            return sorted(routes, key=lambda route: route != DENSE_ROWS)
        return routes

    @property
    def _prefers_rows_to_gram(self) -> bool:
        # An iteration costs 2 m D with rows, and D^2 / 2 with a Gram matrix. Building that costs m D^2 / 2, at the far
        # higher rate of a BLAS matrix product.
        has_few_iterations = (self.method_settings.iterations or np.inf) < self.feature_count / 100
        return max(self.row_counts) < self.feature_count / 4 or has_few_iterations

    @property
    def _pass_count(self) -> float:
        """The expected number of gradients and evaluations of all stages."""
        costs, method = self.costs, METHODS.get(self.method_settings.method)
        if self.method_settings.iterations:
            return self.method_settings.iterations + costs.extra_pass_count
        takes_step = method.takes_step if method else self.permits_gossip
        is_adaptive = not takes_step and not self.objective_settings.find_gram_incompatible_flag()
        return costs.adaptive_pass_count if is_adaptive else costs.gradient_pass_count

    def estimate_cost(self, route: GradientRoute) -> float:
        """Estimate the work of the agent with the most rows on `route`, from the whitening to the last iteration."""
        costs, config = self.costs, self.preconditioner
        row_count, feature_count = max(self.row_counts), self.feature_count
        pass_row_count = min(row_count, self.objective_settings.batch_size or row_count)
        sample_row_count = config.get_sample_row_count(feature_count, route.uses_block_basis)
        sample_share = row_count * min(1, sample_row_count / sum(self.row_counts))
        kernel_cost = self.column_count + costs.profile_cost
        if route.uses_block_basis:
            block_width = config.pivot_count + config.block_size
            setup_cost = sample_share * block_width**2 / config.block_size  # half a matrix, in float64
            value_cost = kernel_cost if route == RECOMPUTE else costs.stored_feature_cost
            pass_cost = pass_row_count * value_cost + 2 * block_width * costs.matrix_entry_cost
        else:
            setup_cost = (sample_share + row_count) * feature_count / 2 + costs.factorization_cost * feature_count**2
            gram_cost, rows_cost = (
                feature_count / 2 * costs.matrix_entry_cost,
                pass_row_count * costs.stored_feature_cost,
            )
            pass_cost = gram_cost if route == GRAM else rows_cost
        build_cost = 0 if route == RECOMPUTE else row_count * kernel_cost
        return feature_count * (setup_cost + build_cost + self._pass_count * pass_cost)
