"""The fitted kernel model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from dgd_mpi.features.extrapolation import LinearExtrapolator
from dgd_mpi.features.feature_maps import FeatureMap
from dgd_mpi.features.input_transforms import ColumnTransform, TargetEncoder
from dgd_mpi.features.kernel_maps import load_feature_map
from dgd_mpi.io.archive import ArrayGroups
from dgd_mpi.utils.arrays import Array, RowMatrix


@dataclass(frozen=True, eq=False)
class KernelPredictor:
    """Computes `feature_map(column_transform(target_encoder(rows))) @ coefficients + intercept`.

    Attributes:
        feature_map: Maps transformed columns to features.
        coefficients: Shape (feature_count, output_count).
        intercept: Shape (output_count,).
        precision: The precision in which training computed the features.
        target_encoder: None if no column is target-encoded.
        column_transform: None leaves the columns unchanged.
        extrapolator: Replaces the scores of rows outside the training range. None keeps them.
        score_bounds: The minimum and maximum score, shape (2, output_count). None leaves the scores unbounded.
    """

    family: ClassVar[str] = "kernel"

    feature_map: FeatureMap
    coefficients: Array
    intercept: Array
    precision: str = "float64"
    target_encoder: TargetEncoder | None = None
    column_transform: ColumnTransform | None = None
    extrapolator: LinearExtrapolator | None = None
    score_bounds: Array | None = None

    def transform_inputs(self, inputs: Array) -> Array:
        """Convert encoded `inputs`, of shape (row_count, column_count), to the columns that the feature map takes."""
        inputs = self.target_encoder(inputs) if self.target_encoder else inputs
        return self.column_transform(inputs) if self.column_transform else inputs

    def predict_scores(self, inputs: RowMatrix) -> Array:
        rows = self.transform_inputs(inputs[:])
        scores = self.feature_map.apply_coefficients(rows, self.coefficients.astype(self.precision)) + self.intercept
        scores = self.extrapolator.blend_scores(rows, scores) if self.extrapolator else scores
        return scores if self.score_bounds is None else np.clip(scores, *self.score_bounds)

    def to_archive(self) -> tuple[dict[str, Any], ArrayGroups]:
        groups = {
            "map": self.feature_map.to_arrays(),
            "fit": {"coefficients": self.coefficients, "intercept": self.intercept},
        }
        if self.target_encoder:
            groups["effects"] = self.target_encoder.to_arrays()
        if self.column_transform:
            groups["view"] = self.column_transform.to_arrays()
        if self.extrapolator:
            groups["fallback"] = self.extrapolator.to_arrays()
        if self.score_bounds is not None:
            groups["fit"]["score_bounds"] = self.score_bounds
        return {"precision": self.precision}, groups

    @classmethod
    def from_archive(cls, metadata: dict[str, Any], groups: ArrayGroups) -> Self:
        return cls(
            feature_map=load_feature_map(groups["map"]),
            coefficients=groups["fit"]["coefficients"],
            intercept=groups["fit"]["intercept"],
            precision=metadata["precision"],
            target_encoder=TargetEncoder.from_arrays(groups["effects"]) if "effects" in groups else None,
            column_transform=ColumnTransform.from_arrays(groups["view"]) if "view" in groups else None,
            extrapolator=LinearExtrapolator.from_arrays(groups["fallback"]) if "fallback" in groups else None,
            score_bounds=groups["fit"].get("score_bounds"),
        )

    @classmethod
    def concatenate_outputs(cls, predictors: Sequence[Self]) -> Self:
        """Join the outputs of `predictors`, which must differ only in their coefficients and intercepts."""
        extrapolator, score_bounds = predictors[0].extrapolator, predictors[0].score_bounds
        if extrapolator:
            extrapolator = replace(
                extrapolator,
                coefficients=np.tile(extrapolator.coefficients, len(predictors)),
                intercept=np.tile(extrapolator.intercept, len(predictors)),
            )
        return replace(
            predictors[0],
            coefficients=np.hstack([predictor.coefficients for predictor in predictors]),
            intercept=np.hstack([predictor.intercept for predictor in predictors]),
            extrapolator=extrapolator,
            score_bounds=None if score_bounds is None else np.tile(score_bounds, len(predictors)),
        )
