"""Selection of the model space (feature map, column transform and whitening) from the settings and validation rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dgd_mpi.config.model import FeatureSettings
from dgd_mpi.data.sampling import RowSampler, sample_rows
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.feature_maps import FeatureMap, LinearMap
from dgd_mpi.features.input_transforms import ColumnTransform
from dgd_mpi.features.whitening import MU_TO_PENALTY_RATIO
from dgd_mpi.models.kernel.search import ridge_cv
from dgd_mpi.models.kernel.search.column_transforms import estimate_upper_bounds
from dgd_mpi.models.kernel.search.config import SearchConfig
from dgd_mpi.models.kernel.search.feature_map_factory import FeatureMapFactory
from dgd_mpi.models.kernel.search.fixed_feature_map import create_fixed_kernel
from dgd_mpi.models.kernel.search.kernel_spec import KernelSpec
from dgd_mpi.models.kernel.search.model_selection import Candidate, ModelSelector
from dgd_mpi.models.kernel.search.ridge_cv import RidgeCVResult
from dgd_mpi.models.kernel.search.search_data import SearchData
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss, SquaredLoss
from dgd_mpi.splitting.splitter import Fold
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True)
class KernelHyperparameters:
    """The description of a model space in reports and checkpoints.

    Attributes:
        kernel: The kernel's name, or "linear".
        gamma: The kernel's gamma on the standardised columns, after the metric. None for a linear model.
        metric: "euclidean", "diagonal" or "full".
        whitening_mu: The whitening's regulariser, or None for no whitening.
        is_cross_validated: Whether the model space was selected by cross-validation.
        has_fold_leakage: Whether so many hyperparameters were fitted to the validation rows of the later folds that
            only the first fold can validate the model.
        needs_float64: Whether the error is so small that float32 rounding would add to it.
        uses_block_basis: Whether the iterates are in a `BlockSpace`.
    """

    kernel: str = "linear"
    gamma: float | None = None
    metric: str = "euclidean"
    whitening_mu: float | None = field(default=None, metadata=stored_as("mu"))
    is_cross_validated: bool = field(default=False, metadata=stored_as("searched"))
    has_fold_leakage: bool = field(default=False, metadata=stored_as("knows_later_folds"))
    needs_float64: bool = field(default=False, metadata=stored_as("nearly_exact"))
    uses_block_basis: bool = False


@dataclass(frozen=True, eq=False)
class ModelSpace:
    """The function space in which the final model is trained.

    Attributes:
        hyperparameters: Its description.
        feature_map: Maps transformed columns to features.
        column_transform: Is applied before `feature_map`. None leaves the columns unchanged.
        build_larger_map: Maps a feature count to a new map of the same kernel; collective. It is set only if the search
            stopped at its limit while features were still gaining.
    """

    hyperparameters: KernelHyperparameters
    feature_map: FeatureMap
    column_transform: ColumnTransform | None = None
    build_larger_map: Callable[[int], FeatureMap] | None = None


def resolve_feature_count(
    settings: FeatureSettings, search_config: SearchConfig, feature_kind: str, column_count: int, row_count: int
) -> int:
    """Return the feature count to expect before the search, which may still raise or lower it.

    Args:
        settings: The user's settings. `n_features` takes precedence, except for linear features.
        search_config: Provides the default feature count.
        feature_kind: "landmarks", "fourier" or "linear".
        column_count: The encoded input columns.
        row_count: The table's rows. More landmarks than rows would add nothing.
    """
    if feature_kind == "linear":
        return column_count
    if settings.n_features:
        return settings.n_features
    if feature_kind == "landmarks":
        return min(search_config.default_feature_count, row_count + column_count)
    return search_config.default_feature_count


def _create_linear_space(column_count: int) -> ModelSpace:
    return ModelSpace(KernelHyperparameters(), LinearMap(column_count))


@dataclass(eq=False)
class ModelSpaceSelector:
    """Selects whatever part of the model space the user's settings leave open.

    Attributes:
        settings: The user's settings.
        search_config: Hyperparameters of the search.
        feature_kind: "landmarks", "fourier" or "linear".
        uses_whitening: Whether the features will be whitened, which requires a regulariser mu.
        transform_targets: Maps targets to the values that the search fits by least squares.
        is_serially_dependent: Whether the rows form time series.
        sampler: Draws samples of the rows.
        calendar_day_indices: The columns that encode only the day of the month.
        network: The agents that hold the rows.
        seed: The run's seed.
        loss: The training loss.
    """

    settings: FeatureSettings
    search_config: SearchConfig
    feature_kind: str
    uses_whitening: bool
    transform_targets: Callable[[Array], Array]
    is_serially_dependent: bool
    sampler: RowSampler
    calendar_day_indices: Array
    network: Network
    seed: int
    loss: Loss = field(default_factory=SquaredLoss)

    def select_model_space(self, full_dataset: ShardedDataset, folds: list[Fold]) -> ModelSpace:
        """Return the model space, which is the same on all agents. Collective.

        Args:
            full_dataset: The rows on which the final model is trained.
            folds: The cross-validation folds; empty if there are no validation rows.
        """
        config, row_count = self.search_config, full_dataset.row_count
        if self.feature_kind == "linear" and not self.uses_whitening:
            return _create_linear_space(full_dataset.column_count)
        search_data = self._sample_search_data(full_dataset, folds)
        summed_error_penalty = config.whitening.default_penalty
        cv_result: RidgeCVResult | None
        if search_data.folds and self._is_kernel_tunable:
            model_space, cv_result = self._select_by_validation(search_data, row_count)
        elif self._needs_linear_fallback(full_dataset):
            model_space, cv_result = _create_linear_space(full_dataset.column_count), None
            summed_error_penalty = full_dataset.column_count  # optimal if the columns explain half of the variance
        else:
            model_space, cv_result = self._build_from_settings(search_data, row_count)
        if not self.uses_whitening:
            return model_space

        penalty, needs_float64 = summed_error_penalty / row_count, False
        if cv_result:
            penalty = self._extrapolate_penalty(cv_result.penalty, search_data.folds[0].training, full_dataset)
            needs_float64 = ridge_cv.needs_float64(cv_result.output_errors, search_data.folds, config.ridge)
        mu = self.settings.whitening or float(np.clip(MU_TO_PENALTY_RATIO * penalty, *config.whitening.mu_range))
        hyperparameters = replace(model_space.hyperparameters, whitening_mu=mu, needs_float64=needs_float64)
        return replace(model_space, hyperparameters=hyperparameters)

    @property
    def _is_kernel_tunable(self) -> bool:
        return self.feature_kind != "linear" and not self.settings.gamma

    def _needs_linear_fallback(self, full_dataset: ShardedDataset) -> bool:
        """Return whether the table is too small for a kernel that is neither validated nor requested."""
        config = self.search_config.fixed_kernel
        return (
            self.uses_whitening
            and not self.settings.find_set_flag("features", "kernel", "gamma")
            and config.min_linear_fallback_subject_count
            <= sum(full_dataset.subject_counts)
            < config.min_kernel_subject_count
        )

    def _sample_search_data(self, full_dataset: ShardedDataset, folds: list[Fold]) -> SearchData:
        """Sample the table, and also its folds if the settings leave anything to tune."""
        row_count = self.search_config.sample_row_count
        validation_row_count = int(self.search_config.validation_sample_ratio * row_count)
        is_mu_tunable = self.uses_whitening and not self.settings.whitening
        folds = [
            Fold(
                self.sampler(fold.training, row_count),
                sample_rows(fold.validation, validation_row_count, self.network, self.seed),
            )
            for fold in (folds if is_mu_tunable or self._is_kernel_tunable else [])
        ]
        loss_validation_sets = [fold.validation for fold in folds]
        folds = [
            Fold(fold.training.map_targets(self.transform_targets), fold.validation.map_targets(self.transform_targets))
            for fold in folds
        ]
        upper_bounds = [estimate_upper_bounds(fold.training, self.network) for fold in folds]
        search_data = SearchData.from_sample(self.sampler(full_dataset, row_count), self.sampler.blank_row)
        return replace(
            search_data, folds=folds, fold_upper_bounds=upper_bounds, loss_validation_sets=loss_validation_sets
        )

    def _describe_kernel(self, kernel_spec: KernelSpec) -> KernelHyperparameters:
        return KernelHyperparameters(kernel_spec.kernel, self.settings.gamma or kernel_spec.compute_gamma())

    def _select_by_validation(self, search_data: SearchData, row_count: int) -> tuple[ModelSpace, RidgeCVResult]:
        """Run the search, and build the final feature map of the best candidate."""
        settings, config, network = self.settings, self.search_config, self.network
        selector = ModelSelector(
            settings,
            self.feature_kind,
            config,
            search_data,
            network,
            self.seed,
            self.calendar_day_indices,
            self.loss,
        )
        best = selector.select_best_model()
        feature_map: FeatureMap
        build_larger_map = None
        if best.kernel_spec:
            feature_count = settings.n_features or config.select_feature_count(
                row_count, network.size, best.half_rank_error_ratio
            )
            map_factory = selector.create_map_factory(best.search_data)
            policy = network.aggregator.policy
            has_few_rows = not policy.meets_min_count(row_count, multiple=feature_count)
            if config.reduce_small_table_features and policy.is_enabled and has_few_rows and not settings.n_features:
                feature_count = self._reduce_feature_count(best, map_factory, feature_count)
            build_map = partial(best.kernel_spec.build_final_map, map_factory, settings, row_count=row_count)
            feature_map = build_map(feature_count)
            if not settings.n_features and feature_count == config.max_feature_count > config.default_feature_count:
                build_larger_map = build_map
            hyperparameters = self._describe_kernel(best.kernel_spec)
        else:
            feature_map = LinearMap(best.search_data.column_count, best.search_data.clip_bound)
            hyperparameters = KernelHyperparameters()
        hyperparameters = replace(
            hyperparameters,
            metric=best.metric_kind,
            is_cross_validated=True,
            has_fold_leakage=best.aic_correction > config.max_aic_correction,
        )
        return ModelSpace(
            hyperparameters, feature_map, best.feature_spec.column_transform, build_larger_map
        ), best.cv_result

    def _reduce_feature_count(self, best: Candidate, map_factory: FeatureMapFactory, max_count: int) -> int:
        """Return the smallest feature count up to `max_count` that is within about one standard error. Collective.

        Each feature adds an equation in the targets to the sums and to the model. So on a table with few rows for
        each feature, the landmarks of `best` are doubled only for as long as that reduces the error significantly.
        """
        spec, dataset, folds = best.kernel_spec, best.search_data.dataset, best.search_data.folds
        assert spec is not None
        ridge_config, trend_count = self.search_config.ridge, int(np.count_nonzero(spec.trend_weights))
        landmark_count, error_ratio = len(spec.landmarks), best.half_rank_error_ratio
        while error_ratio > ridge_cv.compute_significance_ratio(folds, ridge_config):
            landmark_count *= 2
            if landmark_count + trend_count >= min(max_count, dataset.row_count):
                return max_count
            landmarks = spec.landmark_sampler.sample_landmarks(landmark_count)
            feature_map = replace(spec, landmarks=landmarks).build_cv_map(map_factory)
            scalings = [None, ridge_cv.build_half_rank_mask(feature_map)]
            full, half = ridge_cv.cross_validate_variants(feature_map, scalings, folds, self.network, ridge_config)
            error_ratio = half.error / full.error
        return min(max_count, landmark_count // 2 + trend_count)

    def _build_from_settings(self, search_data: SearchData, row_count: int) -> tuple[ModelSpace, RidgeCVResult | None]:
        """Build the feature map without a search. If there are folds, cross-validate only the penalty."""
        config, network, cv_result = self.search_config, self.network, None
        if self.feature_kind == "linear":
            model_space = _create_linear_space(search_data.column_count)
            if search_data.folds:
                cv_result = ridge_cv.cross_validate_ridge(
                    model_space.feature_map, search_data.folds, network, config.ridge
                )
            return model_space, cv_result
        kernel = create_fixed_kernel(
            self.settings, config, self.feature_kind, search_data, row_count, network, self.seed
        )
        if kernel.folds:
            cv_map = kernel.kernel_spec.build_cv_map(kernel.map_factory)
            cv_result = ridge_cv.cross_validate_ridge(cv_map, kernel.folds, network, config.ridge)
        return ModelSpace(self._describe_kernel(kernel.kernel_spec), kernel.build_feature_map()), cv_result

    def _extrapolate_penalty(self, penalty: float, sample: ShardedDataset, full_dataset: ShardedDataset) -> float:
        """Rescale the best `penalty` on `sample` to `full_dataset`.

        It is inversely proportional to the subject count, and falls more slowly if the rows are serially dependent.
        """
        subject_fraction = sum(sample.subject_counts) / sum(full_dataset.subject_counts)
        exponent = self.search_config.whitening.serial_penalty_exponent if self.is_serially_dependent else 1
        return penalty * subject_fraction**exponent
