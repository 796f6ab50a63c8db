"""Assembly of a `BlendPredictor`, in the targets' units, from boosters that were trained on standardised targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dgd_mpi.models.blend.predictor import BlendPredictor
from dgd_mpi.models.boosting.booster import Booster
from dgd_mpi.models.boosting.trees import ObliviousTreeEnsemble
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.preprocessing.target_scaling import TargetScale
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class ScoreScaler:
    """The affine map `offset + factor * score` from standardised scores to the targets' units.

    Attributes:
        factor: Shape (output_count,).
        offset: Shape (output_count,).
    """

    factor: Array
    offset: Array

    @classmethod
    def from_target_scale(cls, target_scale: TargetScale) -> Self:
        """Return the map that `target_scale` induces on scores."""
        output_count = len(target_scale.mean)
        return cls(*target_scale.unscale_coefficients(np.ones(output_count), np.zeros(output_count)))

    def to_standardized(self, score_arrays: Sequence[Array]) -> list[Array]:
        """Standardise each of `score_arrays`, which have shape (row_count, output_count)."""
        return [(scores - self.offset) / self.factor for scores in score_arrays]

    def to_target_units(self, scores: Array) -> Array:
        """Convert standardised `scores`, whose last axis is the outputs."""
        return self.offset + self.factor * scores


@dataclass(frozen=True, eq=False)
class TreeComponent:
    """The first `round_count` rounds of `booster`, with their `weight` in the blend."""

    weight: float
    booster: Booster
    round_count: int


def build_blend_predictor(
    kernel_predictor: KernelPredictor | None, components: Sequence[TreeComponent], score_scaler: ScoreScaler
) -> BlendPredictor:
    """Combine tree components with the kernel model.

    The kernel model gets all weight but that of the standalone trees, because residual trees add to its scores.

    Args:
        kernel_predictor: None if the caller passes the kernel's scores to `predict_from_init_score`.
        components: One or more, whose boosters share a fold.
        score_scaler: Converts the boosters' scores to the targets' units.
    """
    fold, output_count = components[0].booster.fold, len(score_scaler.factor)
    standalone_weight = sum(component.weight for component in components if not component.booster.uses_init_score)
    edges = fold.bin_mapper.edges.copy()
    edges[-output_count:] = score_scaler.to_target_units(edges[-output_count:].T).T  # the edges of the initial scores
    ensembles = []
    for component in components:
        ensemble = ObliviousTreeEnsemble.from_ensembles(component.booster.round_ensembles[: component.round_count])
        ensembles.append(ensemble.scale_leaf_values(component.weight * score_scaler.factor))
    return BlendPredictor(
        kernel=kernel_predictor if standalone_weight < 1 else None,
        kernel_weight=1 - standalone_weight,
        base_score=standalone_weight * score_scaler.to_target_units(fold.base_score),
        bin_mapper=replace(fold.bin_mapper, edges=edges),
        ensembles=ensembles,
    )
