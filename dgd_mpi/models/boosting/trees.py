"""Fitted oblivious trees, and the mapping from encoded rows to the bins that they split on.

All nodes of one level of an oblivious tree share a split, so a tree of depth d is d splits and 2^d leaf values.
`dgd_mpi.backend.base.TreePasses` defines the layout of bins and splits. Prediction imports this module.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.utils.arrays import Array, RowMatrix, iter_block_slices
from dgd_mpi.utils.serialization import stored_as

MAX_EDGE_COUNT = 255  # a bin index is one byte
CLIP_STD = 4.0  # bounds the inputs of oblique features; stored models depend on it and do not record it
BLOCK_ROW_COUNT = 1024  # rows that are expanded to float64 at once


def _ensure_writeable(array: Array) -> Array:
    """Copy `array` if it is read-only, as in a model that joblib memory-maps. The tree passes reject such arrays."""
    return np.require(array, requirements="W")


def build_edge_table(edges: Sequence[Array]) -> Array:
    """Return the `edges` of each column as one array of shape (column_count, MAX_EDGE_COUNT), padded with infinity."""
    table = np.full((len(edges), MAX_EDGE_COUNT), np.inf)
    for table_row, column_edges in zip(table, edges, strict=True):
        table_row[: len(column_edges)] = column_edges
    return table


def project_oblique_features(inputs: Array, directions: Array) -> Array:
    """Project the clipped numeric columns of encoded rows onto `directions`.

    Args:
        inputs: Shape (row_count, column_count), with the numeric columns first.
        directions: Shape (numeric_column_count, oblique_feature_count).

    Returns:
        Shape (row_count, oblique_feature_count).
    """
    return np.clip(inputs[:, : len(directions)], -CLIP_STD, CLIP_STD) @ directions


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """The location of a categorical input among the encoded columns.

    Attributes:
        start_index: Its first encoded column.
        category_count: The number of known categories.
        is_integer_coded: Whether one column holds the category's index. Otherwise each category has a one-hot column.
    """

    start_index: int
    category_count: int
    is_integer_coded: bool

    def extract_codes(self, inputs: Array) -> Array:
        """Return the category index of each encoded row of `inputs`, or -1 if it has no known category."""
        if self.is_integer_coded:
            return inputs[:, self.start_index].astype(int)
        one_hot_columns = inputs[:, self.start_index : self.start_index + self.category_count]
        return (one_hot_columns @ np.arange(1.0, self.category_count + 1)).astype(int) - 1


@dataclass(frozen=True, eq=False)
class BinMapper:
    """Maps encoded rows to bin indices.

    The binned columns are, in order: encoded columns, the category rank of each categorical input, the oblique
    features, and the initial score of each output.

    Attributes:
        column_indices: The encoded columns that are binned directly.
        categorical_columns: The inputs whose categories are ranked.
        category_ranks: For each of those, the uint8 rank of every category, followed by the rank of an unknown one.
        oblique_directions: Shape (numeric_column_count, oblique_feature_count).
        edges: Shape (binned_column_count, MAX_EDGE_COUNT), padded with infinity.
    """

    column_indices: Array
    categorical_columns: list[CategoricalColumn]
    category_ranks: list[Array]
    oblique_directions: Array
    edges: Array

    @property
    def edge_counts(self) -> Array:
        """The number of finite edges of each binned column."""
        return np.isfinite(self.edges).sum(axis=1)

    def assign_bins(self, inputs: RowMatrix, init_score: Array) -> Array:
        """Return the uint8 bin indices of the rows, with shape (binned_column_count, row_count).

        Args:
            inputs: Encoded rows, shape (row_count, column_count).
            init_score: Shape (row_count, output_count), in the units of the last rows of `edges`.
        """
        backend = get_backend()
        edges, edge_counts = _ensure_writeable(self.edges), self.edge_counts
        bins = np.empty((len(edges), len(inputs)), np.uint8)
        for block in iter_block_slices(len(inputs), BLOCK_ROW_COUNT):
            rows = inputs[block]
            rank_columns = (
                ranks[column.extract_codes(rows)]
                for column, ranks in zip(self.categorical_columns, self.category_ranks, strict=True)
            )
            oblique_features = project_oblique_features(rows, self.oblique_directions)
            values = np.column_stack(
                [rows.take(self.column_indices, axis=1), *rank_columns, oblique_features, init_score[block]]
            )
            backend.fill_bin_indices(np.ascontiguousarray(values, float), edges, edge_counts, bins[:, block])
        return bins

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays to store, by stored key."""
        locations = [
            (column.start_index, column.category_count, column.is_integer_coded) for column in self.categorical_columns
        ]
        return {
            "columns": self.column_indices,
            "labels": np.array(locations, int).reshape(-1, 3),
            "directions": self.oblique_directions,
            "edges": self.edges,
            **{f"order{index}": ranks for index, ranks in enumerate(self.category_ranks)},
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """Rebuild the mapper whose `to_arrays` gave `arrays`."""
        categorical_columns = [
            CategoricalColumn(start_index, category_count, bool(is_integer_coded))
            for start_index, category_count, is_integer_coded in arrays["labels"].tolist()
        ]
        category_ranks = [arrays[f"order{index}"] for index in range(len(categorical_columns))]
        return cls(arrays["columns"], categorical_columns, category_ranks, arrays["directions"], arrays["edges"])


@dataclass(frozen=True, eq=False)
class ObliviousTreeEnsemble:
    """Oblivious trees of one depth. A row's score is the sum, over the trees, of its leaf's value times the scale.

    Attributes:
        splits: int32 (column, offset, mask) triples, shape (tree_count, depth, 3).
        leaf_values: Quantised to int8, shape (tree_count, output_count, 2**depth).
        leaf_scales: The multipliers of `leaf_values`, shape (tree_count, output_count).
    """

    splits: Array = field(metadata=stored_as("cuts"))
    leaf_values: Array = field(metadata=stored_as("values"))
    leaf_scales: Array = field(metadata=stored_as("units"))

    @classmethod
    def from_ensembles(cls, ensembles: Sequence[Self]) -> Self:
        """Concatenate the trees of `ensembles`, which must have one depth."""
        return cls(
            np.concatenate([ensemble.splits for ensemble in ensembles]),
            np.concatenate([ensemble.leaf_values for ensemble in ensembles]),
            np.concatenate([ensemble.leaf_scales for ensemble in ensembles]),
        )

    def scale_leaf_values(self, factor: Array | float) -> Self:
        """Return the ensemble with its scores multiplied by `factor`, a scalar or one value per output."""
        return replace(self, leaf_scales=self.leaf_scales * factor)

    def accumulate_scores(self, scores: Array, bins: Array) -> None:
        """Add the trees' predictions to `scores` in place.

        Args:
            scores: Shape (output_count, row_count), in C order.
            bins: The result of `BinMapper.assign_bins` for those rows.
        """
        splits, leaf_values, leaf_scales = map(_ensure_writeable, (self.splits, self.leaf_values, self.leaf_scales))
        get_backend().accumulate_tree_scores(bins, splits, leaf_values, leaf_scales, scores)
