"""The in-memory representation of encoded rows: standardised numeric features and lazily expanded one-hot columns."""

from typing import Any

import numpy as np

from dgd_mpi.preprocessing.input_spec import NumericFeature, compute_feature_values
from dgd_mpi.utils.arrays import Array, iter_block_slices

BLOCK_ROW_COUNT = 4096


class EncodedRows:
    """A `RowMatrix` that expands its one-hot columns only for the rows that are indexed.

    Args:
        numeric_values: The first columns, with shape `(row_count, numeric_feature_count)`.
        one_hot_indices: For each one-hot encoded input, the index of the encoded column that is 1, or -1 for none.
            Shape `(row_count, one_hot_input_count)`.
        category_codes: The last columns, with shape `(row_count, target_encoded_input_count)`.
        column_count: The number of encoded columns, including the one-hot columns.
    """

    def __init__(self, numeric_values: Array, one_hot_indices: Array, category_codes: Array, column_count: int) -> None:
        self._numeric_values = numeric_values
        self._one_hot_indices = one_hot_indices
        self._category_codes = category_codes
        self.shape = (len(numeric_values), column_count)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any, /) -> Array:
        numeric_values, one_hot_indices = self._numeric_values[rows], self._one_hot_indices[rows]
        dense = np.zeros((len(numeric_values), self.shape[1]))
        dense[:, : numeric_values.shape[1]] = numeric_values
        flat_indices = one_hot_indices + np.arange(0, dense.size, self.shape[1])[:, None]
        dense.reshape(-1)[flat_indices[one_hot_indices >= 0]] = 1.0
        dense[:, self.shape[1] - self._category_codes.shape[1] :] = self._category_codes[rows]
        return dense


def standardize_features(features: list[tuple[Array, NumericFeature]], row_count: int) -> Array:
    """Compute and standardise numeric features, transposing them in blocks that fit in the CPU cache.

    Args:
        features: Pairs of a parsed column, with shape `(row_count,)`, and a feature to compute from it.
        row_count: The number of rows, which is needed if `features` is empty.

    Returns:
        An array of shape `(row_count, len(features))`, with 0 for missing values.
    """
    standardized = np.empty((row_count, len(features)))
    means = np.array([feature.mean for _, feature in features])[:, None]
    scales = np.array([feature.scale for _, feature in features])[:, None]
    for rows in iter_block_slices(row_count if features else 0, BLOCK_ROW_COUNT):
        block = np.array([compute_feature_values(values[rows], feature.name) for values, feature in features])
        block -= means
        block /= scales
        block[np.isnan(block)] = 0.0
        standardized[rows] = block.T
    return standardized
