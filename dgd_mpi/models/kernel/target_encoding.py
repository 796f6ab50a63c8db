"""Target encoding of the columns that have too many categories for one-hot encoding.

A category is replaced by its effect: its mean residual after a linear fit of the other columns, shrunk like a random
effect. A validation row's effect leaves out its own subject. A training row's does not: values that differed within a
category would leak the row's target to a model that can identify the category.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.features.input_transforms import TargetEncoder
from dgd_mpi.models.kernel.config import TargetEncodingConfig
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array, RowMatrix, iter_block_slices


class TargetEncodingResult(NamedTuple):
    """A fitted encoder, and every row encoded in two ways.

    Attributes:
        encoder: Encodes new rows.
        training_dataset: The rows with the encoder's effects.
        validation_dataset: The rows with effects that leave out each row's own subject.
    """

    encoder: TargetEncoder
    training_dataset: ShardedDataset
    validation_dataset: ShardedDataset


@dataclass(frozen=True, eq=False)
class _TargetEncodedRows:
    """A lazy matrix of `source_rows` with their last columns, the category codes, replaced by `effect_columns`."""

    source_rows: RowMatrix
    code_column_count: int
    effect_columns: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.source_rows.shape[1] - self.code_column_count + self.effect_columns.shape[1]

    def __len__(self) -> int:
        return len(self.effect_columns)

    def __getitem__(self, rows: Any, /) -> Array:
        return np.hstack([self.source_rows[rows][:, : -self.code_column_count], self.effect_columns[rows]])


@dataclass(frozen=True, eq=False)
class _CategoryStatistics:
    """The global sums of one column. The last entry, which is zero, serves every category that has no sums of its own.

    Attributes:
        effective_row_counts: Shape (category_count + 1,).
        residual_sums: Shape (category_count + 1, output_count).
        prior_counts: The shrinkage, as a number of rows with residual 0 added to each category. Shape (output_count,).
    """

    effective_row_counts: Array
    residual_sums: Array
    prior_counts: Array

    def compute_effects(self) -> Array:
        return self.residual_sums / (self.effective_row_counts[:, None] + self.prior_counts)

    def compute_effect_scale(self) -> Array:
        """Return each output's root mean square effect over the rows."""
        squared_sums = self.effective_row_counts @ np.square(self.compute_effects())
        return np.sqrt(squared_sums / max(self.effective_row_counts.sum(), 1)) + 1e-12


def _sum_by_code(codes: Array, values: Array, code_count: int) -> Array:
    """Sum the rows of `values` that have the same code, giving shape (code_count, values.shape[1])."""
    return np.column_stack([np.bincount(codes, column, code_count) for column in values.T])


def create_zero_encoding(dataset: ShardedDataset, category_counts: list[int]) -> TargetEncodingResult:
    """Encode every category as 0. The arguments are those of `TargetEncoderFitter`."""
    encoder = TargetEncoder([np.zeros((category_count + 1, 1)) for category_count in category_counts])
    encoded_dataset = dataset.map_inputs(encoder)
    return TargetEncodingResult(encoder, encoded_dataset, encoded_dataset)


class TargetEncoderFitter:
    """Fits the effects of all code columns together, by backfitting.

    Lists named `*_by_column` have an entry for each code column, which is a list with an array for each local agent.

    Args:
        dataset: The rows. Their last columns are the category codes.
        transform_targets: Maps the targets to the values that are fitted by least squares.
        category_counts: The number of categories of each code column.
        training_masks: For each local agent, the rows from which the effects are estimated.
        network: The agents that hold the rows.
        config: The hyperparameters.
    """

    def __init__(
        self,
        dataset: ShardedDataset,
        transform_targets: Callable[[Array], Array],
        category_counts: list[int],
        training_masks: list[Array],
        network: Network,
        config: TargetEncodingConfig,
    ) -> None:
        self._dataset = dataset
        self._category_counts = category_counts
        self._code_column_count = len(category_counts)
        self._training_masks = training_masks
        self._network = network
        self._config = config
        self._targets = list(map(transform_targets, dataset.get_targets()))
        self._weights = [np.ones(len(shard)) if shard.weights is None else shard.weights for shard in dataset.shards]
        self._block_slices = [
            list(iter_block_slices(len(shard), config.block_row_count)) or [slice(0, 0)] for shard in dataset.shards
        ]
        self._codes = [
            np.vstack([shard.inputs[block][:, -self._code_column_count :] for block in blocks]).astype(int)
            for shard, blocks in zip(dataset.shards, self._block_slices, strict=True)
        ]

    def fit(self) -> TargetEncodingResult:
        """Fit the effects and encode the rows. Collective."""
        codes_by_column = [self._mask_rare_categories(column) for column in range(self._code_column_count)]
        weights_by_column = list(map(self._compute_effective_weights, codes_by_column, self._category_counts))
        column_statistics, residuals_by_column = self._backfit_effects(codes_by_column, weights_by_column)

        lookup_tables, training_effects_by_column, validation_effects_by_column = [], [], []
        for column, statistics in enumerate(column_statistics):
            table = statistics.compute_effects() / statistics.compute_effect_scale()
            training_effects_by_column.append([table[codes[:, column]] for codes in self._codes])
            local_arrays = zip(
                codes_by_column[column], weights_by_column[column], residuals_by_column[column], strict=True
            )
            validation_effects_by_column.append(
                [
                    self._encode_leave_subject_out(agent_index, column, masked_codes, weights, residuals, statistics)
                    for agent_index, (masked_codes, weights, residuals) in enumerate(local_arrays)
                ]
            )
            lookup_tables.append(table)
        return TargetEncodingResult(
            TargetEncoder(lookup_tables),
            self._build_encoded_dataset(training_effects_by_column),
            self._build_encoded_dataset(validation_effects_by_column),
        )

    def _backfit_effects(
        self, codes_by_column: list[list[Array]], weights_by_column: list[list[Array]]
    ) -> tuple[list[_CategoryStatistics], list[list[Array]]]:
        """Return each column's statistics, and the partial residuals from which they were computed."""
        effects_by_column = [
            [np.zeros_like(targets) for targets in self._dataset.get_targets()] for _ in codes_by_column
        ]
        for _ in range(self._config.backfitting_iterations):
            offsets = [np.sum(effects, axis=0) for effects in zip(*effects_by_column, strict=True)]
            linear_residuals = self._compute_linear_residuals(offsets)
            column_statistics, residuals_by_column = [], []
            for column, local_codes in enumerate(codes_by_column):
                local_residuals = [
                    residuals - np.sum(effects, axis=0) + effects[column]
                    for residuals, *effects in zip(linear_residuals, *effects_by_column, strict=True)
                ]
                statistics = self._aggregate_category_statistics(
                    local_codes, weights_by_column[column], local_residuals, self._category_counts[column]
                )
                effects_by_column[column] = [statistics.compute_effects()[codes] for codes in local_codes]
                column_statistics.append(statistics)
                residuals_by_column.append(local_residuals)
        return column_statistics, residuals_by_column

    def _build_design_block(self, shard: Shard, rows: slice) -> Array:
        """Return a constant, followed by the clipped columns of the linear fit."""
        inputs = shard.inputs[rows][:, : -self._code_column_count][:, : self._config.max_linear_column_count]
        clip_bound = self._config.input_clip_std
        return np.column_stack([np.ones(len(inputs)), np.clip(inputs, -clip_bound, clip_bound)])

    def _compute_linear_residuals(self, offsets: list[Array]) -> list[Array]:
        """Fit a ridge regression to the targets minus `offsets`, and return the targets minus its predictions."""
        shards = self._dataset.shards

        def compute_local_moments(agent_index: int) -> Array:
            shard, targets = shards[agent_index], self._targets[agent_index] - offsets[agent_index]
            sqrt_weights = np.sqrt(self._weights[agent_index] * self._training_masks[agent_index])[:, None]
            weighted_blocks = (
                sqrt_weights[rows] * np.hstack([self._build_design_block(shard, rows), targets[rows]])
                for rows in self._block_slices[agent_index]
            )
            return np.sum([get_backend().compute_cross_products(block, block) for block in weighted_blocks], axis=0)

        local_moments = map(compute_local_moments, range(len(shards)))
        moments = self._network.aggregator.reduce_sum(Purpose.COLUMN_MOMENTS, local_moments)
        root_coefficients = None
        if moments is not None:
            input_count = self._dataset.column_count - self._code_column_count
            term_count = min(input_count, self._config.max_linear_column_count) + 1
            root_coefficients = get_backend().solve_linear_system(
                moments[:term_count, :term_count] + np.eye(term_count), moments[:term_count, term_count:]
            )
        coefficients = self._network.broadcast(root_coefficients)
        return [
            targets - np.vstack([self._build_design_block(shard, rows) @ coefficients for rows in blocks])
            for shard, targets, blocks in zip(shards, self._targets, self._block_slices, strict=True)
        ]

    def _mask_rare_categories(self, column: int) -> list[Array]:
        """Return each row's code, or the category count for a row that must not contribute to an effect.

        Those are the rows outside the training mask, and the rows of categories with too few subjects inside it.
        """
        category_count = self._category_counts[column]
        local_codes = [
            np.where(mask, codes[:, column], -1) for codes, mask in zip(self._codes, self._training_masks, strict=True)
        ]
        local_counts = (
            shard.subjects.count_by_group(codes, category_count)
            for shard, codes in zip(self._dataset.shards, local_codes, strict=True)
        )
        is_releasable = np.append(self._network.aggregator.threshold_counts(Purpose.LABEL_EFFECTS, local_counts), False)
        return [np.where(is_releasable[codes], codes, category_count) for codes in local_codes]

    def _compute_effective_weights(self, local_codes: list[Array], category_count: int) -> list[Array]:
        """Return the row weights, scaled so that those of a category sum to its effective sample size (Kish)."""
        if self._dataset.shards[0].weights is None:
            return [1.0 * (codes < category_count) for codes in local_codes]

        def sum_weights(codes: Array, weights: Array) -> Array:
            weight_powers = np.column_stack([weights, weights * weights]) * (codes < category_count)[:, None]
            return _sum_by_code(codes, weight_powers, category_count + 1)

        local_sums = map(sum_weights, local_codes, self._weights)
        weight_sums, squared_sums = self._network.aggregator.allreduce_sum(Purpose.LABEL_EFFECTS, local_sums).T
        factors = weight_sums / np.where(squared_sums > 0, squared_sums, 1)
        return [weights * factors[codes] for codes, weights in zip(local_codes, self._weights, strict=True)]

    def _aggregate_category_statistics(
        self, local_codes: list[Array], local_weights: list[Array], local_residuals: list[Array], category_count: int
    ) -> _CategoryStatistics:
        """Sum the residuals by category, and estimate the shrinkage by a one-way analysis of variance."""

        def compute_local_sums(codes: Array, weights: Array, residuals: Array) -> tuple[Array, ...]:
            return (
                np.bincount(codes, weights, category_count + 1),
                _sum_by_code(codes, weights[:, None] * residuals, category_count + 1),
                weights @ np.square(residuals),
            )

        row_counts, residual_sums, total_squares = self._network.aggregator.allreduce_sum_many(
            Purpose.LABEL_EFFECTS, map(compute_local_sums, local_codes, local_weights, local_residuals)
        )
        row_count, group_count = max(row_counts.sum(), 1), np.count_nonzero(row_counts)
        between_squares = (np.square(residual_sums) / np.maximum(row_counts, 1)[:, None]).sum(axis=0)
        noise_variance = np.maximum(total_squares - between_squares, 1e-9) / max(row_count - group_count, 1)
        effect_variance = (between_squares - group_count * noise_variance) / row_count
        # The model can undo a shrinkage that all categories share, so effects that are mostly noise are set to 0.
        is_informative = effect_variance > noise_variance * group_count / row_count
        prior_counts = noise_variance / np.maximum(effect_variance, self._config.min_variance_ratio * noise_variance)
        return _CategoryStatistics(row_counts, residual_sums * is_informative, prior_counts)

    def _encode_leave_subject_out(
        self,
        agent_index: int,
        column: int,
        masked_codes: Array,
        effective_weights: Array,
        residuals: Array,
        statistics: _CategoryStatistics,
    ) -> Array:
        """Return each row's effect without the contribution of its own subject.

        Every other agent that has rows of the subject is assumed to contribute as much as this one.
        """
        subjects, codes = self._dataset.shards[agent_index].subjects, self._codes[agent_index][:, column]
        weights = effective_weights / subjects.agent_fractions
        weighted_residuals = weights[:, None] * residuals * statistics.residual_sums.any(axis=0)
        subject_sums = np.column_stack([weights, weighted_residuals])
        if not subjects.has_unique_ids:
            pair_keys = subjects.ids * (self._category_counts[column] + 1) + masked_codes
            pair_indices = np.unique(pair_keys, return_inverse=True)[1]
            subject_sums = _sum_by_code(pair_indices, subject_sums, len(pair_indices))[pair_indices]
        other_row_counts = np.maximum(statistics.effective_row_counts[codes, None] - subject_sums[:, :1], 0)
        other_residual_sums = statistics.residual_sums[codes] - subject_sums[:, 1:]
        return other_residual_sums / (other_row_counts + statistics.prior_counts) / statistics.compute_effect_scale()

    def _build_encoded_dataset(self, effects_by_column: list[list[Array]]) -> ShardedDataset:
        """Return the rows with their codes replaced by the effects."""
        shards = [
            replace(shard, inputs=_TargetEncodedRows(shard.inputs, self._code_column_count, np.hstack(effects)))
            for shard, *effects in zip(self._dataset.shards, *effects_by_column, strict=True)
        ]
        return replace(self._dataset, shards=shards)
