"""The kernel model's part of a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dgd_mpi.features.feature_maps import LinearMap
from dgd_mpi.features.input_transforms import ColumnTransform
from dgd_mpi.features.kernel_maps import KernelMap, load_feature_map
from dgd_mpi.io.archive import ArrayGroups
from dgd_mpi.models.base import TrainingContext
from dgd_mpi.models.kernel.search.model_space import KernelHyperparameters, ModelSpace
from dgd_mpi.training.checkpoint_migration import CheckpointMigrationError
from dgd_mpi.training.checkpoints import ModelState
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.serialization import from_stored_dict, to_stored_dict


@dataclass(frozen=True, eq=False)
class KernelState:
    """What a resumed run needs in order to skip the search and the finished stages.

    The whitening basis is not saved: it follows from the rows, and would reveal the exact covariance of their columns.

    Attributes:
        model_space: The selected feature map and its hyperparameters.
        mean_iterates: The agents' mean iterate at each evaluation step with validation rows. `Monitor` appends to it.
    """

    model_space: ModelSpace
    mean_iterates: list[Array] = field(default_factory=list)

    def get_model_state(self) -> ModelState:
        arrays: ArrayGroups = {"map": self.model_space.feature_map.to_arrays()}
        if self.model_space.column_transform:
            arrays["view"] = self.model_space.column_transform.to_arrays()
        if self.mean_iterates:
            arrays["judged"] = {"means": np.array(self.mean_iterates)}
        return ModelState(to_stored_dict(self.model_space.hyperparameters), arrays)

    @classmethod
    def from_model_state(cls, state: ModelState) -> Self:
        """Rebuild the object whose `get_model_state` gave `state`."""
        arrays = state.arrays
        model_space = ModelSpace(
            from_stored_dict(KernelHyperparameters, state.metadata),
            load_feature_map(arrays["map"]),
            ColumnTransform.from_arrays(arrays["view"]) if "view" in arrays else None,
        )
        return cls(model_space, list(arrays["judged"]["means"]) if "judged" in arrays else [])

    def verify_column_count(self, column_count: int) -> None:
        """Raise CheckpointMigrationError if the restored features read more than `column_count` columns.

        Format 2 added a column for its dropout of the categories that might be subjects.
        """
        transform, feature_map = self.model_space.column_transform, self.model_space.feature_map
        assert isinstance(feature_map, KernelMap | LinearMap)
        if (transform.column_indices.max(initial=-1) + 1 if transform else feature_map.column_count) > column_count:
            raise CheckpointMigrationError("was trained with category dropout, which no longer exists")


def restore_or_create_state(context: TrainingContext, select_model_space: Callable[[], ModelSpace]) -> KernelState:
    """Return the resumed state, or a new one from `select_model_space`, registered for checkpoints. Collective."""
    checkpoint_manager = context.supervisor.checkpoint_manager
    if restored := checkpoint_manager.restored_model_state:
        state = KernelState.from_model_state(restored)
    else:
        with context.network.timer.measure_phase("search"):
            state = KernelState(select_model_space())
    checkpoint_manager.register(state)
    return state
