"""The memory that training the kernel model needs, and the choice of a gradient route that fits in it."""

from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.config.model import ObjectiveSettings
from dgd_mpi.errors import InputError
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.models.base import TrainingContext
from dgd_mpi.models.kernel.config import KernelConfig
from dgd_mpi.models.kernel.gradient_routes import GRAM, RECOMPUTE, GradientRoute, RouteSelector, needs_gram_matrix
from dgd_mpi.models.kernel.preconditioning import select_block_precision
from dgd_mpi.models.kernel.search.model_space import ModelSpace
from dgd_mpi.models.kernel.training_data import TrainingData
from dgd_mpi.network.memory import validate_available_memory

BYTES_PER_VALUE = 8
WORKSPACE_MATRIX_COUNT = 3  # square matrices in each process that builds a Gram matrix
ROOT_MATRIX_COUNT = 3  # additional ones in a process that factorises, for the whitening
ITERATE_COPY_COUNT = 24  # the method's state, messages and temporaries
FACTOR_COPY_COUNT = 3  # of the rows' inputs in a block basis: while they are assembled, and in the features' precision

_DESCRIPTIONS = {"gram": "Gram matrices", "rows": "feature rows", "recompute": "recomputed gradients"}


@dataclass(frozen=True, eq=False)
class MemoryPlanner:
    """Selects the best gradient route that fits on every host. All agents get the same result without a message.

    Each method raises an InputError if no route fits, and tells the watchdog how long one LAPACK call may block.
    """

    training_data: TrainingData
    objective_settings: ObjectiveSettings
    precision: str
    config: KernelConfig
    context: TrainingContext

    def validate_feature_count(self, feature_count: int) -> None:
        """Check that some route fits `feature_count` features, before the search spends time on them."""
        self._select_fitting_route(self._list_routes(feature_count), feature_count)

    def select_basis(self, model_space: ModelSpace) -> ModelSpace:
        """Return `model_space` with the basis of the best route. A checkpoint stores it, since free memory varies."""
        feature_count = model_space.feature_map.feature_count
        route = self._select_fitting_route(self._list_routes(feature_count, model_space), feature_count, model_space)
        hyperparameters = replace(model_space.hyperparameters, uses_block_basis=route.uses_block_basis)
        return replace(model_space, hyperparameters=hyperparameters)

    def select_route(self, model_space: ModelSpace) -> GradientRoute:
        """Return the best route in the basis of `model_space`."""
        feature_count, uses_blocks = model_space.feature_map.feature_count, model_space.hyperparameters.uses_block_basis
        routes = [
            route for route in self._list_routes(feature_count, model_space) if route.uses_block_basis == uses_blocks
        ]
        return self._select_fitting_route(routes, feature_count, model_space)

    def _list_routes(self, feature_count: int, model_space: ModelSpace | None = None) -> list[GradientRoute]:
        dataset = self.training_data.full_dataset
        is_whitened_kernel = model_space is None or (
            isinstance(model_space.feature_map, KernelMap) and model_space.hyperparameters.whitening_mu is not None
        )
        return RouteSelector(
            self.objective_settings,
            self.context.loop.method_settings,
            dataset.row_counts,
            dataset.column_count,
            feature_count,
            is_whitened_kernel,
            not dataset.find_small_sites(feature_count),
            get_backend().is_accelerated,
            self.config.preconditioner,
            self.config.gradient_costs,
        ).list_routes()

    def _select_fitting_route(
        self, routes: list[GradientRoute], feature_count: int, model_space: ModelSpace | None = None
    ) -> GradientRoute:
        *preferred_routes, last_route = routes
        for route in preferred_routes:
            try:
                return self._validate_route(route, feature_count, model_space)
            except InputError:
                continue
        return self._validate_route(last_route, feature_count, model_space)

    def _validate_route(
        self, route: GradientRoute, feature_count: int, model_space: ModelSpace | None
    ) -> GradientRoute:
        network, dataset, folds = self.context.network, self.training_data.full_dataset, self.training_data.folds
        validation_counts = folds[0].validation.row_counts if folds else [0] * network.size
        config, is_simulated = self.config.preconditioner, len(network.agents) > 1
        # The size of the largest square matrix, and the bytes of a feature.
        matrix_size, feature_bytes = feature_count, BYTES_PER_VALUE
        if route.uses_block_basis:
            precision = select_block_precision(model_space, self.precision) if model_space else "float32"
            feature_bytes = np.dtype(precision).itemsize
            is_kernel = model_space is None or isinstance(model_space.feature_map, KernelMap)
            if is_kernel and feature_count > config.max_dense_feature_count:
                matrix_size = config.pivot_count + config.block_size + min(dataset.column_count, feature_count // 4)
        gram_matrix_count = 3 if needs_gram_matrix(self.context.loop.method_settings) else 1  # an inverse takes two

        def estimate_bytes(agent: int) -> int:
            row_count, is_own_process = dataset.row_counts[agent], agent == 0 or not is_simulated
            vector_count = gram_matrix_count * feature_count if route == GRAM else row_count
            vector_count = 0 if route == RECOMPUTE else vector_count + validation_counts[agent]
            value_count = ITERATE_COPY_COUNT * dataset.output_count * feature_count
            matrix_count = WORKSPACE_MATRIX_COUNT + ROOT_MATRIX_COUNT * (agent == 0 or route.uses_block_basis)
            value_count += is_own_process * matrix_count * matrix_size**2
            if route.uses_block_basis:
                vector_count += is_own_process * matrix_size * (len(folds) + 1)  # each fold keeps its basis
                value_count += FACTOR_COPY_COUNT * row_count * (dataset.column_count + 2)
            return feature_bytes * vector_count * feature_count + BYTES_PER_VALUE * value_count

        advice = "Lower --n-features, or spread the agents over more hosts"
        if self.objective_settings.gradient in ("rows", "gram"):
            advice += f", or leave out --gradient {route.kind}"
        description = f"{_DESCRIPTIONS[route.kind]} with {feature_count:,} features"
        validate_available_memory(
            list(map(estimate_bytes, range(network.size))), self.context.hosts, description, advice
        )
        max_row_count = max(validation_counts if route == GRAM else dataset.row_counts)
        network.max_lapack_call_flops = matrix_size**2 * (matrix_size + max_row_count * (not route.uses_block_basis))
        return route
