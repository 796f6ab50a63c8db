"""A kernel feature map from the user's settings and the defaults. It uses no targets and no validation rows.

search_data = SearchData.from_sample(sampler(dataset, config.sample_row_count), sampler.blank_row)
kernel = create_fixed_kernel(settings, config, "fourier", search_data, dataset.row_count, network, seed)
feature_map = kernel.build_feature_map()
"""

from dataclasses import dataclass

import numpy as np

from dgd_mpi.config.model import FeatureSettings
from dgd_mpi.features.input_transforms import ColumnTransform
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.features.kernels import KERNELS
from dgd_mpi.models.kernel.search.config import SearchConfig
from dgd_mpi.models.kernel.search.feature_map_factory import FeatureMapFactory
from dgd_mpi.models.kernel.search.kernel_spec import KernelSpec, compute_euclidean_metric, compute_trend_weights
from dgd_mpi.models.kernel.search.search_data import SearchData
from dgd_mpi.network.base import Network
from dgd_mpi.splitting.splitter import Fold


@dataclass(frozen=True, eq=False)
class FixedKernel:
    """A kernel whose hyperparameters were not searched for.

    Attributes:
        kernel_spec: The kernel, its scale and its linear trend.
        map_factory: The factory of its feature maps.
        folds: The folds of the search data, if any, clipped as the kernel expects. A caller may tune a penalty on them.
        settings: The user's settings.
        feature_count: The number of kernel features and trend columns together.
        row_count: The rows of the whole table.
    """

    kernel_spec: KernelSpec
    map_factory: FeatureMapFactory
    folds: list[Fold]
    settings: FeatureSettings
    feature_count: int
    row_count: int

    def build_feature_map(self) -> KernelMap:
        """Return the feature map of the final model. Collective."""
        return self.kernel_spec.build_final_map(self.map_factory, self.settings, self.feature_count, self.row_count)


def create_fixed_kernel(
    settings: FeatureSettings,
    config: SearchConfig,
    feature_kind: str,
    search_data: SearchData,
    row_count: int,
    network: Network,
    seed: int,
) -> FixedKernel:
    """Return the kernel that `settings` specify, with defaults from `config.fixed_kernel`. Collective.

    Args:
        settings: The user's settings: `kernel`, `gamma` and `n_features`.
        config: The defaults and the preprocessing.
        feature_kind: "landmarks" or "fourier".
        search_data: A sample of the rows, for the clip bounds, the inputs' variance and the landmarks' density.
        row_count: The rows of the whole table.
        network: The agents that hold the rows.
        seed: The run's seed.
    """
    defaults, column_count = config.fixed_kernel, search_data.column_count
    kernel = settings.kernel or defaults.default_kernel_name
    feature_count = settings.n_features or config.default_feature_count
    all_columns = np.ones(column_count, bool)

    if defaults.clip_inputs:
        identity = ColumnTransform.from_column_indices(np.arange(column_count))
        search_data = search_data.apply_transform(identity, network, config.clipping)
    if settings.gamma:
        scale, metric = KERNELS[kernel].gamma_to_scale(settings.gamma), np.ones(column_count)
    else:
        scale, metric = defaults.default_scale, compute_euclidean_metric(all_columns, search_data.dataset, network)
    if defaults.use_trend and not settings.gamma:
        trend_weights = compute_trend_weights(all_columns, row_count, feature_count, config.trend)
    else:
        trend_weights = np.zeros(column_count)

    map_factory = FeatureMapFactory.from_search_data(feature_kind, search_data, network, seed, config.mixture)
    landmark_sampler = map_factory.fit_landmark_sampler(metric)
    cv_landmarks = landmark_sampler.sample_landmarks(
        config.limit_cv_landmark_count(min(feature_count, config.cv_feature_count), search_data.training_row_count)
    )
    kernel_spec = KernelSpec(kernel, scale, metric, landmark_sampler, cv_landmarks, trend_weights)
    return FixedKernel(kernel_spec, map_factory, search_data.folds, settings, feature_count, row_count)
