"""Transforms of encoded rows that precede the feature map: target encoding, clipping and the asinh transform."""

from dataclasses import dataclass, field, replace

import numpy as np

from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.serialization import from_stored_dict, stored_as, to_stored_dict


@dataclass(frozen=True, eq=False)
class TargetEncoder:
    """Replaces the category codes in the last columns of each row with fitted numbers.

    Attributes:
        lookup_tables: One matrix per column of codes, with a row for each category and a last row for any other.
    """

    lookup_tables: list[Array]

    def __call__(self, inputs: Array) -> Array:
        """Return `inputs`, of shape `(row_count, column_count)`, with each code replaced by its row of the table."""
        numeric_inputs, codes = np.hsplit(inputs, [inputs.shape[1] - len(self.lookup_tables)])
        encoded_columns = (
            table[column_codes] for table, column_codes in zip(self.lookup_tables, codes.T.astype(int), strict=True)
        )
        return np.hstack([numeric_inputs, *encoded_columns])

    def to_arrays(self) -> dict[str, Array]:
        """Return the lookup tables, keyed by their index."""
        return {str(index): table for index, table in enumerate(self.lookup_tables)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "TargetEncoder":
        """Restore an encoder from the result of `to_arrays`."""
        return cls([arrays[str(index)] for index in range(len(arrays))])


@dataclass(frozen=True, eq=False)
class ColumnTransform:
    """Selects columns, clips them, optionally applies the asinh transform, and standardises them.

    The asinh transform is asinh((x - centre) / width), which is logarithmic far from the centre. The last axis of every
    field has one entry per output column.
    """

    column_indices: Array = field(metadata=stored_as("columns"))  # the index of the input column; it may repeat
    lower_bounds: Array = field(metadata=stored_as("floors"))  # the lower bound of the clipping
    upper_bounds: Array = field(metadata=stored_as("ceilings"))  # its upper bound
    asinh_parameters: Array = field(
        metadata=stored_as("bends")
    )  # a row of centres and a row of widths; width 0 disables asinh
    standardization: Array = field(metadata=stored_as("scales"))  # a row of offsets to subtract and a row of divisors

    @classmethod
    def from_column_indices(cls, column_indices: Array) -> "ColumnTransform":
        """Create the transform that selects the columns `column_indices` and leaves their values unchanged."""
        zeros = np.zeros(len(column_indices))
        return cls(
            np.asarray(column_indices, int),
            zeros - np.inf,
            zeros + np.inf,
            np.array([zeros, zeros]),
            np.array([zeros, zeros + 1]),
        )

    def __call__(self, inputs: Array) -> Array:
        """Transform `inputs`, of shape `(row_count, column_count)`, into a new array."""
        outputs = inputs.take(self.column_indices, axis=1)
        asinh_columns = np.flatnonzero(self.asinh_parameters[1])
        if len(asinh_columns) or np.isfinite(self.upper_bounds).any():
            np.clip(outputs, self.lower_bounds, self.upper_bounds, out=outputs)
            centers, widths = self.asinh_parameters[:, asinh_columns]
            outputs[:, asinh_columns] = np.arcsinh((outputs[:, asinh_columns] - centers) / widths)
            outputs -= self.standardization[0]
            outputs /= self.standardization[1]
        return outputs

    def __add__(self, other: "ColumnTransform") -> "ColumnTransform":
        """Return the transform with the output columns of this one, followed by those of `other`."""
        other_arrays = other.to_arrays()
        return self.from_arrays({key: np.hstack([array, other_arrays[key]]) for key, array in self.to_arrays().items()})

    def __getitem__(self, indices: Array) -> "ColumnTransform":
        """Return the transform with the output columns that `indices` selects."""
        return self.from_arrays({key: array[..., indices] for key, array in self.to_arrays().items()})

    def cap_upper_bounds(self, upper_bounds: Array) -> "ColumnTransform":
        """Return a copy whose finite upper bounds are at most `upper_bounds`, which has one entry per input column."""
        capped_bounds = np.clip(upper_bounds[self.column_indices], self.lower_bounds, self.upper_bounds)
        return replace(self, upper_bounds=np.where(np.isfinite(self.upper_bounds), capped_bounds, np.inf))

    def to_arrays(self) -> dict[str, Array]:
        """Return the fields by stored key."""
        return to_stored_dict(self)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "ColumnTransform":
        """Restore a transform from the result of `to_arrays`."""
        return from_stored_dict(cls, arrays)
