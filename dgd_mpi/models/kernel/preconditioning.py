"""The basis in which iterates are expressed: that of the feature map, or one that whitens the training rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.data.moments import compute_weighted_sum
from dgd_mpi.data.sampling import RowSampler
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.features.block_space import BlockSpace
from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.features.whitening import Whitener, build_unwhitened_space
from dgd_mpi.models.kernel.block_preconditioning import BlockSpaceBuilder, CovarianceSample, is_float32_sufficient
from dgd_mpi.models.kernel.config import PreconditionerConfig
from dgd_mpi.models.kernel.feature_moments import ScaledBasis, supports_float32
from dgd_mpi.models.kernel.search.model_space import ModelSpace
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array, iter_block_slices


def select_block_precision(model_space: ModelSpace, precision: str) -> str:
    """Return the dtype of the features of `model_space` in a block basis, given the flag `precision`."""
    if precision != "auto":
        return precision
    feature_map, mu = model_space.feature_map, model_space.hyperparameters.whitening_mu
    if not isinstance(feature_map, KernelMap) or mu is None or model_space.hyperparameters.needs_float64:
        return "float64"
    return "float32" if is_float32_sufficient(feature_map, mu) else "float64"


@dataclass(frozen=True, eq=False)
class FeatureSpaceFactory:
    """Computes each array of a basis in one process and sends it to the others, so that all hold identical arrays.

    Whitening also determines what a model predicts where it has no training rows. So the basis of a fold must not
    depend on its validation rows, just as the final basis does not depend on new rows.

    Attributes:
        model_space: The feature map, and the whitening's regulariser mu. Without mu there is no whitening.
        precision: The value of --precision. "auto" selects float32 where it is faster and accurate enough.
        has_intercept: Whether an unwhitened basis includes a constant feature. A whitened one always does.
        sampler: Samples the rows from which the covariance is estimated.
        config: The size of that sample.
        stores_features: As in `BlockSpace`.
    """

    model_space: ModelSpace
    precision: str
    has_intercept: bool
    sampler: RowSampler
    config: PreconditionerConfig
    stores_features: bool = False

    def build_space(self, dataset: ShardedDataset) -> FeatureSpace:
        """Return the basis for training on `dataset`, whose rows precede the column transform. Collective."""
        if self.model_space.hyperparameters.uses_block_basis:
            return self._build_block_space(dataset)
        if (mu := self.model_space.hyperparameters.whitening_mu) is None:
            space = self._build_and_broadcast_space(
                partial(build_unwhitened_space, self.model_space.feature_map, self.has_intercept, self.precision)
            )
        else:
            space = self._build_whitened_space(dataset, mu)
        assert space
        return space

    def _build_block_space(self, dataset: ShardedDataset) -> BlockSpace:
        feature_map, mu = self.model_space.feature_map, self.model_space.hyperparameters.whitening_mu
        sample = None if mu is None else self._sample_covariance(dataset, mu)
        raw_space = BlockSpace(
            feature_map,
            np.zeros(feature_map.feature_count) if sample or self.has_intercept else None,
            precision=select_block_precision(self.model_space, self.precision),
            stores_features=self.stores_features,
        )
        return BlockSpaceBuilder(raw_space, sample, self.sampler.network, self.config).build_space()

    def _sample_covariance(self, dataset: ShardedDataset, mu: float) -> CovarianceSample:
        config, uses_block_basis = self.config, self.model_space.hyperparameters.uses_block_basis
        sample_row_count = config.get_sample_row_count(self.model_space.feature_map.feature_count, uses_block_basis)
        sample = self.sampler(dataset, sample_row_count if config.use_sample else dataset.row_count)
        sample = self._apply_column_transform(sample)
        missed_variance = np.empty(0)
        if config.correct_linear_tails:
            # A sample can miss the far tail of a column, which dominates the variance of its linear feature.
            full_mean_squares = self._compute_linear_mean_squares(self._apply_column_transform(dataset))
            missed_variance = np.maximum(full_mean_squares - self._compute_linear_mean_squares(sample), 0)
        return CovarianceSample(sample.map_targets(lambda targets: targets[:, :0]), mu, missed_variance)

    def _build_whitened_space(self, dataset: ShardedDataset, mu: float) -> FeatureSpace | None:
        config, feature_map = self.config, self.model_space.feature_map
        rows_per_agent = dataset.row_count // len(dataset.row_counts)
        fit_space = partial(self._fit_whitened_space, self._sample_covariance(dataset, mu), rows_per_agent)
        if self.precision != "auto":
            return fit_space(self.precision)
        is_large = dataset.row_count * feature_map.feature_count**2 >= config.min_float32_flops
        tries_float32 = (
            supports_float32(feature_map) and is_large and not self.model_space.hyperparameters.needs_float64
        )
        return (fit_space("float32") if tries_float32 else None) or fit_space("float64")

    def _apply_column_transform(self, dataset: ShardedDataset) -> ShardedDataset:
        column_transform = self.model_space.column_transform
        return dataset.map_inputs(column_transform) if column_transform else dataset

    def _compute_linear_mean_squares(self, dataset: ShardedDataset) -> Array:
        """Return the mean square of each feature that is linear in a column. Those are the map's last features."""
        compute_linear_features = self.model_space.feature_map.compute_linear_features
        block_row_count = self.config.block_value_count // max(dataset.column_count, 1)

        def sum_squares(shard: Shard) -> Array:
            # The empty first block gives an empty shard a result of the right shape.
            blocks = map(shard.copy_rows, [slice(0), *iter_block_slices(len(shard), block_row_count)])
            block_sums = [
                compute_weighted_sum(np.square(compute_linear_features(block.inputs[:])), block.weights)
                for block in blocks
            ]
            return np.sum(block_sums, axis=0)

        aggregator = self.sampler.network.aggregator
        return aggregator.allreduce_sum(Purpose.COLUMN_MOMENTS, map(sum_squares, dataset.shards)) / dataset.row_count

    def _fit_whitened_space(self, sample: CovarianceSample, rows_per_agent: int, precision: str) -> FeatureSpace | None:
        """Return the whitened basis, or None if `precision` is float32, was not requested, and is too coarse."""
        feature_map, mu, missed_variance = self.model_space.feature_map, sample.mu, sample.missed_variance
        feature_count = feature_map.feature_count
        basis = ScaledBasis.from_feature_map(feature_map, precision)
        moments = basis.reduce_moments(sample.dataset, self.sampler.network)

        def whiten_on_root() -> FeatureSpace | None:
            assert moments is not None
            mean = moments[:, feature_count].copy()  # the products with the constant
            central_moments = get_backend().apply_rank_one_update(moments, -1.0, mean)
            covariance = central_moments.T[:feature_count, :feature_count]
            linear_indices = np.arange(feature_count - len(missed_variance), feature_count)
            covariance[linear_indices, linear_indices] += missed_variance
            whitener = Whitener(basis.space, mean[:feature_count], covariance, mu, rows_per_agent)
            is_acceptable = precision in (self.precision, "float64") or whitener.is_precision_sufficient()
            return whitener.build_whitened_space() if is_acceptable else None

        return self._build_and_broadcast_space(whiten_on_root, quantize=precision == "float32")

    def _build_and_broadcast_space(
        self, build_on_root: Callable[[], FeatureSpace | None], quantize: bool = False
    ) -> FeatureSpace | None:
        """Send only the arrays of the basis, since every agent already has the feature map."""
        arrays = self.sampler.network.run_on_root(lambda: (space := build_on_root()) and space.to_arrays(quantize))
        return FeatureSpace.from_arrays(self.model_space.feature_map, arrays) if arrays else None
