"""The specification of a kernel model, its initial values, and the feature maps that are built from it."""

from dataclasses import dataclass

import numpy as np

from dgd_mpi.config.model import FeatureSettings
from dgd_mpi.data.moments import compute_mean_and_variance
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.features.kernels import KERNELS
from dgd_mpi.models.kernel.search.config import TrendConfig
from dgd_mpi.models.kernel.search.feature_map_factory import FeatureMapFactory, LandmarkSampler, find_active_columns
from dgd_mpi.network.base import Network
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class KernelSpec:
    """A kernel k(x A, z A) with A = scale * metric, and a linear trend.

    Attributes:
        kernel: The kernel's name.
        scale: The inverse bandwidth.
        metric: Column weights with shape `(column_count,)`, or a matrix with shape `(column_count, column_count)`.
            Unless --gamma is set, it gives the inputs a total variance of 1.
        landmark_sampler: The source of landmarks.
        landmarks: The landmarks for cross-validation, with shape `(landmark_count, column_count)`.
        trend_weights: The weight of each column in the linear trend, with shape `(column_count,)`.
    """

    kernel: str
    scale: float
    metric: Array
    landmark_sampler: LandmarkSampler
    landmarks: Array
    trend_weights: Array

    def compute_gamma(self) -> float:
        """Return the kernel's gamma at the root mean square weight of the active columns."""
        active_count = len(find_active_columns(self.metric))
        rms_scale = self.scale * float(np.linalg.norm(self.metric)) / active_count**0.5
        return KERNELS[self.kernel].scale_to_gamma(float(rms_scale))

    def build_cv_map(self, map_factory: FeatureMapFactory) -> KernelMap:
        """Return the small feature map for cross-validation, built by `map_factory` on `landmarks`. Collective."""
        return map_factory.create_feature_map(self.kernel, self.scale * self.metric, self.landmarks, self.trend_weights)

    def build_final_map(
        self, map_factory: FeatureMapFactory, settings: FeatureSettings, feature_count: int, row_count: int
    ) -> KernelMap:
        """Return the feature map of the final model, on newly sampled landmarks. Collective.

        Args:
            map_factory: The factory for this spec's columns.
            settings: The user's settings.
            feature_count: The number of kernel features and trend columns together.
            row_count: The table's rows, which limit the landmarks unless `settings.n_features` is set.
        """
        landmark_count = feature_count - int(np.count_nonzero(self.trend_weights))
        if map_factory.feature_kind == "landmarks" and not settings.n_features:
            landmark_count = min(landmark_count, row_count)
        landmarks = self.landmark_sampler.sample_landmarks(landmark_count)
        return map_factory.create_feature_map(self.kernel, self.scale * self.metric, landmarks, self.trend_weights)


def compute_euclidean_metric(kernel_mask: Array, dataset: ShardedDataset, network: Network) -> Array:
    """Return equal weights that give the `kernel_mask` columns of `dataset` a total variance of 1. Collective.

    The result has shape `(column_count,)`, and is 0 in the other columns.
    """
    variance = compute_mean_and_variance(dataset.get_dense_inputs(), network)[1]
    return kernel_mask / (float(variance @ kernel_mask) ** 0.5 or 1.0)


def compute_trend_weights(trend_mask: Array, row_count: int, feature_budget: int, config: TrendConfig) -> Array:
    """Return the initial weight of each column in the linear trend, with shape `(column_count,)`.

    A small weight prevents overfitting on few rows. A large one keeps a constant slope out of the kernel features,
    which would not extrapolate it beyond the training range.

    Args:
        trend_mask: Whether a column may enter the trend, with shape `(column_count,)`.
        row_count: The number of training rows.
        feature_budget: The model's feature count. All weights are 0 if the trend would take too much of it.
        config: Hyperparameters of the trend.
    """
    trend_column_count = max(int(np.count_nonzero(trend_mask)), 1)
    if not config.enabled or trend_column_count > config.max_feature_fraction * feature_budget:
        return np.zeros(len(trend_mask))
    weight = (row_count / trend_column_count / config.rows_per_column) ** 0.5
    return trend_mask * float(np.clip(weight, *config.weight_range))
