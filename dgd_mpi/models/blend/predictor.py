"""The fitted blend of a kernel model and boosted trees."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dgd_mpi.io.archive import ArrayGroups
from dgd_mpi.models.boosting.trees import BinMapper, ObliviousTreeEnsemble
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.utils.arrays import Array, RowMatrix
from dgd_mpi.utils.serialization import from_stored_dict, to_stored_dict


@dataclass(frozen=True, eq=False)
class BlendPredictor:
    """A row's scores are `base_score + kernel_weight * kernel_scores`, plus the scores of all `ensembles`.

    Attributes:
        kernel: None if the blend does not use the kernel model.
        kernel_weight: The weight of the kernel model plus that of the trees fitted to its residuals.
        base_score: Shape (output_count,), in the targets' units.
        bin_mapper: Bins the inputs and the kernel model's scores, on which trees may also split.
        ensembles: The trees of each component, already multiplied by its weight.
    """

    family: ClassVar[str] = "blend"

    kernel: KernelPredictor | None
    kernel_weight: float
    base_score: Array
    bin_mapper: BinMapper
    ensembles: list[ObliviousTreeEnsemble]

    def predict_scores(self, inputs: RowMatrix) -> Array:
        rows = inputs[:]
        kernel_scores = self.kernel.predict_scores(rows) if self.kernel else np.zeros((len(rows), len(self.base_score)))
        return self.predict_from_init_score(kernel_scores, rows)

    def predict_from_init_score(self, init_score: Array, inputs: RowMatrix) -> Array:
        """Return the scores of the encoded rows `inputs`, given the kernel model's scores `init_score`.

        `init_score` and the result have shape (row_count, output_count), and are in the targets' units.
        """
        bins = self.bin_mapper.assign_bins(inputs, init_score)
        scores = np.array((self.base_score + self.kernel_weight * init_score).T, order="C")
        for ensemble in self.ensembles:
            ensemble.accumulate_scores(scores, bins)
        return scores.T

    def to_archive(self) -> tuple[dict[str, Any], ArrayGroups]:
        kernel_metadata, groups = self.kernel.to_archive() if self.kernel else (None, {})
        groups |= {"binning": self.bin_mapper.to_arrays(), "blend": {"level": self.base_score}}
        groups |= {f"grids{index}": to_stored_dict(ensemble) for index, ensemble in enumerate(self.ensembles)}
        return {"kernel": kernel_metadata, "share": self.kernel_weight, "grids": len(self.ensembles)}, groups

    @classmethod
    def from_archive(cls, metadata: dict[str, Any], groups: ArrayGroups) -> Self:
        return cls(
            kernel=metadata["kernel"] and KernelPredictor.from_archive(metadata["kernel"], groups),
            kernel_weight=metadata["share"],
            base_score=groups["blend"]["level"],
            bin_mapper=BinMapper.from_arrays(groups["binning"]),
            ensembles=[
                from_stored_dict(ObliviousTreeEnsemble, groups[f"grids{index}"]) for index in range(metadata["grids"])
            ],
        )
