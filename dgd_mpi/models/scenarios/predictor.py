"""The fitted mixture of experts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dgd_mpi.io.archive import ArrayGroups
from dgd_mpi.models.base import Predictor
from dgd_mpi.models.registry import get_predictor_class
from dgd_mpi.models.scenarios.router import ScenarioRouter
from dgd_mpi.utils.arrays import Array, RowMatrix


@dataclass(frozen=True, eq=False)
class Expert:
    """A `predictor` of any model type, which reads the encoded columns `column_indices`."""

    predictor: Predictor
    column_indices: Array


@dataclass(frozen=True, eq=False)
class ScenarioPredictor:
    """Predicts each row with the expert that serves its scenario.

    Attributes:
        router: Finds the scenario of a row.
        experts: Two or more, each trained on all rows.
        expert_indices: The expert of each scenario, indexed by the scenario's value.
    """

    family: ClassVar[str] = "scenarios"

    router: ScenarioRouter
    experts: list[Expert]
    expert_indices: list[int]

    def partition_rows(self, rows: Array) -> Iterator[tuple[int, Array]]:
        """Yield the index of each expert that serves some of the encoded `rows`, and the indices of those rows."""
        row_experts = np.take(self.expert_indices, self.router.assign_scenarios(rows))
        for expert_index in np.unique(row_experts).tolist() or [0]:
            yield expert_index, np.flatnonzero(row_experts == expert_index)

    def predict_scores(self, inputs: RowMatrix) -> Array:
        rows = inputs[:]
        row_indices, scores = [], []
        for expert_index, indices in self.partition_rows(rows):
            expert = self.experts[expert_index]
            row_indices.append(indices)
            scores.append(expert.predictor.predict_scores(rows[indices].take(expert.column_indices, axis=1)))
        return np.vstack(scores)[np.argsort(np.concatenate(row_indices))]

    def to_archive(self) -> tuple[dict[str, Any], ArrayGroups]:
        expert_entries, groups = [], {"router": self.router.to_arrays()}
        for index, expert in enumerate(self.experts):
            metadata, expert_groups = expert.predictor.to_archive()
            columns = expert.column_indices.tolist()
            expert_entries.append({"family": expert.predictor.family, "columns": columns, "predictor": metadata})
            groups |= {f"expert{index}-{name}": arrays for name, arrays in expert_groups.items()}
        return {"experts": expert_entries, "expert_indices": self.expert_indices}, groups

    @classmethod
    def from_archive(cls, metadata: dict[str, Any], groups: ArrayGroups) -> Self:
        experts = []
        for index, entry in enumerate(metadata["experts"]):
            prefix = f"expert{index}-"
            stored_groups = {name.removeprefix(prefix): groups[name] for name in groups if name.startswith(prefix)}
            expert_groups = defaultdict(dict, stored_groups)  # a file does not store empty groups
            predictor = get_predictor_class(entry["family"]).from_archive(entry["predictor"], expert_groups)
            experts.append(Expert(predictor, np.array(entry["columns"], int)))
        return cls(ScenarioRouter.from_arrays(groups["router"]), experts, metadata["expert_indices"])
