"""Selection of the columns that trees may split on, and fitting of their `BinMapper`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.data.moments import compute_mean_and_covariance
from dgd_mpi.data.sampling import sample_rows
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.models.boosting.bin_edges import estimate_bin_edges
from dgd_mpi.models.boosting.config import BinningConfig
from dgd_mpi.models.boosting.trees import (
    CLIP_STD,
    MAX_EDGE_COUNT,
    BinMapper,
    CategoricalColumn,
    build_edge_table,
    project_oblique_features,
)
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array, iter_block_slices


@dataclass(frozen=True, eq=False)
class ColumnLayout:
    """The encoded columns that trees may split on. It does not depend on the targets.

    Attributes:
        numeric_indices: The numeric columns.
        one_hot_indices: The one-hot columns of categories.
        one_hot_sampling_weights: The weight of each one-hot column among split candidates. Any other column has 1.
        categorical_columns: The inputs whose categories are also ranked by their mean target.
    """

    numeric_indices: Array
    one_hot_indices: Array
    one_hot_sampling_weights: Array
    categorical_columns: list[CategoricalColumn]

    @classmethod
    def from_encoding(cls, encoding: Encoding) -> Self:
        """Return the layout of `encoding`."""
        numeric_column_count = sum(len(column.numeric_features) for column in encoding.inputs)
        one_hot_start = numeric_column_count
        code_index = encoding.encoded_column_count - len(encoding.target_encoded_inputs)
        one_hot_indices: list[int] = []
        sampling_weights: list[float] = []
        categorical_columns = []
        for column in encoding.inputs:
            one_hot_count = len(column.categories)
            one_hot_indices += range(one_hot_start, one_hot_start + one_hot_count)
            sampling_weights += [1 / max(one_hot_count, 1)] * one_hot_count
            if column.target_encoded_categories:
                categorical_columns.append(
                    CategoricalColumn(code_index, len(column.target_encoded_categories), is_integer_coded=True)
                )
            elif one_hot_count > 2:
                categorical_columns.append(CategoricalColumn(one_hot_start, one_hot_count, is_integer_coded=False))
            one_hot_start += one_hot_count
            code_index += bool(column.target_encoded_categories)
        return cls(
            numeric_indices=np.arange(numeric_column_count),
            one_hot_indices=np.array(one_hot_indices, int),
            one_hot_sampling_weights=np.array(sampling_weights),
            categorical_columns=categorical_columns,
        )

    @property
    def column_count(self) -> int:
        """The number of binned columns, without the oblique features and the initial scores."""
        return len(self.numeric_indices) + len(self.one_hot_indices) + len(self.categorical_columns)


def _extract_category_codes(shard: Shard, columns: Sequence[CategoricalColumn], block_row_count: int) -> Array:
    """Return the category indices of the rows, with shape (len(columns), row_count)."""
    row_blocks = (shard.inputs[block] for block in iter_block_slices(len(shard), block_row_count))
    code_blocks = ([column.extract_codes(rows) for column in columns] for rows in row_blocks)
    return np.hstack([np.empty((len(columns), 0), int), *code_blocks])


def _rank_categories(
    columns: Sequence[CategoricalColumn], dataset: ShardedDataset, network: Network, config: BinningConfig
) -> list[Array]:
    """Rank each column's categories by their smoothed mean of the first target, from 0 to at most 255. Collective.

    A category below the minimum subject count ranks as the overall mean. So does an unknown one, which comes last.
    """

    def count_subjects(shard: Shard, shard_codes: Array) -> list[Array]:
        return [
            shard.subjects.count_by_group(codes, column.category_count)
            for codes, column in zip(shard_codes, columns, strict=True)
        ]

    def sum_weights_and_targets(shard: Shard, shard_codes: Array) -> list[Array]:
        row_weights = shard.get_weights_or_ones()
        column_sums = []
        for codes, counts in zip(shard_codes, subject_counts, strict=True):
            weights = row_weights * np.append(dataset.policy.meets_min_count(counts), False)[codes]
            summands = weights, weights * shard.targets[:, 0]
            column_sums.append(np.array([np.bincount(codes + 1, values, len(counts) + 1)[1:] for values in summands]))
        return column_sums

    local_codes = [_extract_category_codes(shard, columns, config.category_block_row_count) for shard in dataset.shards]
    subject_counts = network.aggregator.allreduce_sum_many(
        Purpose.LABEL_EFFECTS, map(count_subjects, dataset.shards, local_codes)
    )
    category_sums = network.aggregator.allreduce_sum_many(
        Purpose.LABEL_EFFECTS, map(sum_weights_and_targets, dataset.shards, local_codes)
    )
    category_ranks = []
    for (weight_sums, target_sums), counts in zip(category_sums, subject_counts, strict=True):
        mean_target = target_sums.sum() / (weight_sums.sum() or 1)
        weight_per_subject = weight_sums.sum() / (counts.sum() or 1)
        smoothed_weights = weight_sums + config.category_smoothing * weight_per_subject + 1e-300
        effects = np.append((target_sums - mean_target * weight_sums) / smoothed_weights, 0)
        ranks = np.unique(effects.round(9), return_inverse=True)[1]
        category_ranks.append((ranks * min(1, MAX_EDGE_COUNT / max(ranks.max(), 1))).astype(np.uint8))
    return category_ranks


def _fit_oblique_directions(
    local_values: Sequence[Array], edges: Sequence[Array], network: Network, config: BinningConfig
) -> Array:
    """Return the leading principal components, with shape (numeric_column_count, oblique_feature_count). Collective.

    A column with few bins is excluded, because its covariances could reveal the values of a few rows.
    """
    has_enough_edges = [len(column_edges) >= config.min_pca_edge_count for column_edges in edges]
    pca_indices = np.flatnonzero(has_enough_edges)[: config.max_pca_column_count]
    direction_count = min(len(pca_indices), config.max_oblique_feature_count) if len(pca_indices) > 1 else 0
    directions = np.zeros((len(edges), direction_count))
    if direction_count:
        clipped_values = [np.clip(values[:, pca_indices], -CLIP_STD, CLIP_STD) for values in local_values]
        _, covariance = compute_mean_and_covariance(clipped_values, network)
        directions[pca_indices] = network.run_on_root(
            lambda: get_backend().compute_eigendecomposition(covariance)[1][:, -direction_count:]
        )
    return directions


class BinMapperFactory:
    """Estimates the bin edges once, and fits a `BinMapper` for each training set.

    The category ranks depend on the targets, so every training set has its own.
    """

    def __init__(
        self,
        column_layout: ColumnLayout,
        dataset: ShardedDataset,
        init_scores: Sequence[Array],
        network: Network,
        seed: int,
        config: BinningConfig,
    ) -> None:
        """Estimate the edges of the numeric columns, the oblique features and the initial scores. Collective.

        Args:
            column_layout: The columns to bin.
            dataset: All rows.
            init_scores: For each local agent, the standardised scores of all its rows, shape (row_count, output_count).
            network: The agents.
            seed: The seed of the row samples.
            config: The hyperparameters.
        """
        self._column_layout = column_layout
        self._network = network
        self._seed = seed
        self._config = config
        shards = sample_rows(dataset, config.edge_sample_row_count, network, seed).shards
        subjects = [shard.subjects for shard in shards]
        numeric_values = [shard.inputs[:][:, column_layout.numeric_indices] for shard in shards]
        self._numeric_edges: list[Array] = []
        if len(column_layout.numeric_indices):
            self._numeric_edges = estimate_bin_edges(numeric_values, subjects, network, config)
        self._oblique_directions = _fit_oblique_directions(numeric_values, self._numeric_edges, network, config)
        derived_values = [
            np.hstack([project_oblique_features(values, self._oblique_directions), scores[shard.row_indices]])
            for values, scores, shard in zip(numeric_values, init_scores, shards, strict=True)
        ]
        self._derived_edges = estimate_bin_edges(derived_values, subjects, network, config)

    def compute_column_weights(self, uses_init_score: bool) -> Array:
        """Return the initial sampling weight of each binned column.

        The oblique features and the initial scores have weight 0 unless `uses_init_score`.
        """
        layout = self._column_layout
        return np.concatenate(
            [
                np.ones(len(layout.numeric_indices)),
                layout.one_hot_sampling_weights,
                np.ones(len(layout.categorical_columns)),
                np.full(len(self._derived_edges), float(uses_init_score)),
            ]
        )

    def fit_bin_mapper(self, dataset: ShardedDataset) -> BinMapper:
        """Return a mapper whose category ranks are fitted on the training rows `dataset`. Collective."""
        layout, config = self._column_layout, self._config
        category_ranks = []
        if layout.categorical_columns:
            if dataset.row_count > config.category_sample_row_count:
                dataset = sample_rows(dataset, config.category_sample_row_count, self._network, self._seed)
            category_ranks = _rank_categories(layout.categorical_columns, dataset, self._network, config)
        edges = [
            *self._numeric_edges,
            *[np.array([0.5])] * len(layout.one_hot_indices),
            *(np.arange(ranks.max()) + 0.5 for ranks in category_ranks),
            *self._derived_edges,
        ]
        return BinMapper(
            column_indices=np.concatenate([layout.numeric_indices, layout.one_hot_indices]),
            categorical_columns=layout.categorical_columns,
            category_ranks=category_ranks,
            oblique_directions=self._oblique_directions,
            edges=build_edge_table(edges),
        )
