"""The row samples and cross-validation folds on which the search runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.input_transforms import ColumnTransform
from dgd_mpi.models.kernel.search.config import ClippingConfig
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.splitter import Fold
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class SearchData:
    """Dense row samples that are small enough for many fits.

    Attributes:
        dataset: A sample of the whole table. Its targets are not used.
        folds: Samples of the cross-validation folds; empty if there are no validation rows.
        fold_upper_bounds: `estimate_upper_bounds` of each fold's training rows; empty after `apply_transform`.
        zero_row: The encoding of a row of zeros and missing values, with shape `(column_count,)`.
        clip_bound: The magnitude beyond which a value is treated as a data error, with shape `(column_count,)`.
        loss_validation_sets: The validation rows of `folds`, with the targets that the training loss takes; empty after
            `apply_transform`.
    """

    dataset: ShardedDataset
    folds: list[Fold]
    fold_upper_bounds: list[Array]
    zero_row: Array
    clip_bound: Array
    loss_validation_sets: Sequence[ShardedDataset] = ()

    @classmethod
    def from_sample(cls, dataset: ShardedDataset, zero_row: Array) -> "SearchData":
        """Return the sample `dataset` with its `zero_row`, no folds and infinite clip bounds."""
        return cls(dataset, [], [], zero_row, np.full(dataset.column_count, np.inf))

    @property
    def column_count(self) -> int:
        return len(self.zero_row)

    @property
    def training_row_count(self) -> int:
        """The training rows of the first fold, or the rows of `dataset` if there is no fold."""
        return (self.folds[0].training if self.folds else self.dataset).row_count

    def apply_transform(
        self, column_transform: ColumnTransform, network: Network, config: ClippingConfig
    ) -> "SearchData":
        """Return the samples with `column_transform` applied and outliers clipped as `config` says. Collective.

        In each fold's validation rows, capped columns are capped at the end of that fold's own training range.
        """
        clip_bound = _estimate_clip_bounds(self.dataset.map_inputs(column_transform), network, config)
        limit = config.sample_bound_factor * clip_bound

        def transform_dataset(dataset: ShardedDataset, transform: ColumnTransform) -> ShardedDataset:
            return dataset.map_inputs(lambda inputs: np.clip(transform(inputs), -limit, limit)).to_dense()

        folds = [
            Fold(
                transform_dataset(fold.training, column_transform),
                transform_dataset(fold.validation, column_transform.cap_upper_bounds(upper_bounds)),
            )
            for fold, upper_bounds in zip(self.folds, self.fold_upper_bounds, strict=True)
        ]
        zero_row = column_transform(self.zero_row[None])[0]
        return SearchData(transform_dataset(self.dataset, column_transform), folds, [], zero_row, clip_bound)


def _estimate_clip_bounds(dataset: ShardedDataset, network: Network, config: ClippingConfig) -> Array:
    """Return each column's clip bound. A data error is isolated, whereas a heavy tail has intermediate values too."""
    if not config.enabled:
        return np.full(dataset.column_count, np.inf)
    local_tail_counts = (
        np.count_nonzero((magnitudes > config.tail_threshold_std) & (magnitudes <= config.bound_std), axis=0)
        for magnitudes in map(np.abs, dataset.get_dense_inputs())
    )
    tail_counts = network.aggregator.allreduce_sum(Purpose.COUNTS, local_tail_counts)
    return np.where(tail_counts >= config.min_tail_value_count, config.heavy_tail_bound_std, config.bound_std)
