"""Linear extrapolation. A kernel model is unreliable far from its training rows, so it fades into its linear fit."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.serialization import from_stored_dict, stored_as, to_stored_dict

MAX_WEIGHTED_DISTANCE = 10  # at this distance the kernel model's weight is already exp(-100)


@dataclass(frozen=True, eq=False)
class LinearExtrapolator:
    """A linear fit to a kernel model's scores, and the box of inputs outside which it replaces the model."""

    # (2, column_count): the lower and upper bounds within which the model's scores are unchanged.
    bounds: Array
    # (column_count,): the weight of each column in the distance from the box.
    column_weights: Array = field(metadata=stored_as("relevance"))
    # (column_count,): a value of larger magnitude is probably a data error, and counts as 0 in the linear fit.
    clip_bound: Array = field(metadata=stored_as("reach"))
    # (column_count, output_count): the coefficients of the linear fit.
    coefficients: Array = field(metadata=stored_as("slopes"))
    # (output_count,): its intercept.
    intercept: Array = field(metadata=stored_as("level"))

    def blend_scores(self, inputs: Array, scores: Array) -> Array:
        """Interpolate to the linear fit, giving the model the weight exp(-d^2) at the distance d from the box.

        Args:
            inputs: Shape `(row_count, column_count)`.
            scores: The model's scores, with shape `(row_count, output_count)`. They are overwritten and returned.
        """
        distances = np.abs(inputs - np.clip(inputs, *self.bounds)) * self.column_weights
        squared_distances = np.square(np.minimum(distances, MAX_WEIGHTED_DISTANCE)).sum(axis=1)
        outside_rows = np.flatnonzero(squared_distances)
        outside_inputs = inputs[outside_rows]
        linear_scores = (
            np.where(np.abs(outside_inputs) <= self.clip_bound, outside_inputs, 0) @ self.coefficients + self.intercept
        )
        model_weights = np.exp(-squared_distances[outside_rows, None])
        scores[outside_rows] = linear_scores + model_weights * (scores[outside_rows] - linear_scores)
        return scores

    def to_arrays(self) -> dict[str, Array]:
        """Return the fields by stored key."""
        return to_stored_dict(self)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """Restore an extrapolator from the result of `to_arrays`."""
        return from_stored_dict(cls, arrays)
