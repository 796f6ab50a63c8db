"""Model selection among the mean, linear ridge regression, and kernel models with several feature specs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dgd_mpi.config.model import FeatureSettings
from dgd_mpi.data.moments import compute_mean_and_variance
from dgd_mpi.data.sampling import sample_rows
from dgd_mpi.features.feature_maps import FeatureMap, LinearMap
from dgd_mpi.features.kernel_maps import apply_linear_transform
from dgd_mpi.models.kernel.search import ridge_cv
from dgd_mpi.models.kernel.search.calibrated_loss import compute_calibrated_losses
from dgd_mpi.models.kernel.search.column_transforms import (
    FeatureSpec,
    TimeExtrapolation,
    estimate_upper_bounds,
    find_time_correlated_columns,
    fit_asinh_transforms,
)
from dgd_mpi.models.kernel.search.config import SearchConfig
from dgd_mpi.models.kernel.search.feature_map_factory import FeatureMapFactory
from dgd_mpi.models.kernel.search.feature_screening import screen_features
from dgd_mpi.models.kernel.search.kernel_search import KernelSearch, ScoredKernel
from dgd_mpi.models.kernel.search.kernel_spec import KernelSpec, compute_euclidean_metric, compute_trend_weights
from dgd_mpi.models.kernel.search.metric_learning import learn_metric
from dgd_mpi.models.kernel.search.ridge_cv import RidgeCVResult
from dgd_mpi.models.kernel.search.search_data import SearchData
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss, SquaredLoss
from dgd_mpi.utils.arrays import Array

# Time enters only the linear trend in the first group, and the kernel in the second.
ADDITIVE_EXTRAPOLATIONS = TimeExtrapolation.LOCAL_LEVEL, TimeExtrapolation.LINEAR
INTERACTING_EXTRAPOLATIONS = TimeExtrapolation.CONSTANT, TimeExtrapolation.CONSTANT_AND_LINEAR


@dataclass(frozen=True, eq=False)
class Candidate:
    """A cross-validated model.

    Attributes:
        feature_spec: Its columns.
        search_data: The samples, transformed by `feature_spec`.
        cv_result: Its errors.
        kernel_spec: Its kernel, or None for a linear model.
        fitted_parameter_count: The hyperparameters that were fitted to the first fold's training rows.
        metric_kind: "euclidean", "diagonal" or "full".
        half_rank_error_ratio: Its error with half of the landmarks, divided by its error with all.
    """

    feature_spec: FeatureSpec
    search_data: SearchData
    cv_result: RidgeCVResult
    kernel_spec: KernelSpec | None = None
    fitted_parameter_count: float = 0.0
    metric_kind: str = "euclidean"
    half_rank_error_ratio: float = 1.0

    @property
    def aic_correction(self) -> float:
        """Akaike's estimate, 1 + 2p/n, of the true error divided by the error on the folds after the first.

        The validation rows of those folds are among the rows to which the p hyperparameters were fitted.
        """
        return 1 + 2 * self.fitted_parameter_count / sum(self.search_data.folds[0].training.subject_counts)

    def replace_kernel(self, scored_kernel: ScoredKernel) -> "Candidate":
        """Return a copy with the kernel and the errors of `scored_kernel`."""
        return replace(
            self,
            cv_result=scored_kernel.cv_result,
            kernel_spec=scored_kernel.kernel_spec,
            half_rank_error_ratio=scored_kernel.half_rank_error_ratio,
        )


@dataclass(frozen=True, eq=False)
class ModelSelector:
    """Selects a model by greedy comparisons of cross-validated candidates.

    Attributes:
        settings: The user's settings.
        feature_kind: The features of a kernel model: "landmarks" or "fourier".
        config: Hyperparameters of the search.
        search_data: Untransformed samples, with at least one fold.
        network: The agents that hold the rows.
        seed: The run's seed.
        calendar_day_indices: The columns that encode only the day of the month.
        loss: The training loss. Unless it is quadratic, the squared errors of the search only approximate it.
    """

    settings: FeatureSettings
    feature_kind: str
    config: SearchConfig
    search_data: SearchData
    network: Network
    seed: int
    calendar_day_indices: Array
    loss: Loss = field(default_factory=SquaredLoss)

    def select_best_model(self) -> Candidate:
        """Return the best candidate, which is the same on all agents. Collective.

        The simpler model wins a tie. If the user set --kernel or --features, the result is a kernel model.

        If the training loss is not quadratic, it decides between the best kernel model and the best linear one. The
        mean is then no candidate, since early stopping on that loss shrinks a linear model towards the mean instead.
        """
        feature_spec, time_indices = self._separate_time_columns()
        kernel_model = self._select_kernel_model(feature_spec, time_indices)
        if self.settings.features or self.settings.kernel:
            return kernel_model
        linear_model = self._evaluate_linear_model(feature_spec)
        if len(time_indices):
            with_time = self._select_time_extrapolation(
                feature_spec, time_indices, ADDITIVE_EXTRAPOLATIONS, self._evaluate_linear_model
            )
            linear_model = self._select_better(with_time, linear_model, self.config.time.min_error_ratio)
        if not self.loss.is_quadratic:
            is_kernel_better = self._is_better(self._rescore_by_loss(kernel_model), self._rescore_by_loss(linear_model))
            return kernel_model if is_kernel_better else linear_model
        return self._select_better(kernel_model, self._select_better(linear_model, self._evaluate_mean_baseline()))

    def create_map_factory(self, search_data: SearchData) -> FeatureMapFactory:
        """Return the factory of feature maps for the transformed `search_data` of a candidate."""
        return FeatureMapFactory.from_search_data(
            self.feature_kind, search_data, self.network, self.seed, self.config.mixture
        )

    @property
    def _feature_budget(self) -> int:
        """The final model's feature count, before any growth or reduction."""
        return self.settings.n_features or self.config.default_feature_count

    def _is_better(self, candidate: Candidate, incumbent: Candidate, min_error_ratio: float | None = None) -> bool:
        """Return whether `candidate` reduces the error by `min_error_ratio`, or by default significantly.

        Only the first fold is used if either model's errors on the other folds are too optimistic to correct.
        """
        config, folds = self.config, candidate.search_data.folds
        if max(candidate.aic_correction, incumbent.aic_correction) > config.max_aic_correction:
            folds = folds[:1]

        def compute_corrected_error(model: Candidate) -> Array:
            errors = model.cv_result.fold_errors
            return ridge_cv.compute_geometric_mean(np.append(errors[0], model.aic_correction * errors[1 : len(folds)]))

        tolerance = config.mse_tolerance * folds[0].validation.row_count
        error_ratio = min_error_ratio or ridge_cv.compute_significance_ratio(folds, config.ridge)
        return bool((compute_corrected_error(candidate) + tolerance) * error_ratio < compute_corrected_error(incumbent))

    def _select_better(
        self, candidate: Candidate, incumbent: Candidate, min_error_ratio: float | None = None
    ) -> Candidate:
        return candidate if self._is_better(candidate, incumbent, min_error_ratio) else incumbent

    def _rescore_by_loss(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with the training loss of its calibrated scores in place of its squared fold errors."""
        search_data, cv_result, config = candidate.search_data, candidate.cv_result, self.config
        feature_map: FeatureMap = LinearMap(search_data.column_count, search_data.clip_bound)
        if candidate.kernel_spec:
            feature_map = candidate.kernel_spec.build_cv_map(self.create_map_factory(search_data))
        scores = ridge_cv.compute_validation_scores(
            feature_map, cv_result.penalty, search_data.folds, self.network, config.ridge
        )
        fold_losses = compute_calibrated_losses(
            self.loss, self.search_data.loss_validation_sets, scores, self.network, config.calibration_step_count
        )
        return replace(candidate, cv_result=replace(cv_result, fold_errors=fold_losses))

    def _separate_time_columns(self) -> tuple[FeatureSpec, Array]:
        """Return the spec without time-correlated and day-of-month columns, and the indices of the former."""
        feature_spec = FeatureSpec.create_identity(self.search_data.column_count)
        time_indices = np.empty(0, int)
        if self.config.time.enabled:
            time_indices = find_time_correlated_columns(self.search_data.dataset, self.network, self.config.time)
        dropped_indices = np.union1d(time_indices, self.calendar_day_indices)
        if len(dropped_indices) == self.search_data.column_count:  # no column would remain
            return feature_spec, time_indices[:0]
        return feature_spec.drop_columns(dropped_indices), time_indices

    def _transform_search_data(self, feature_spec: FeatureSpec) -> SearchData:
        return self.search_data.apply_transform(feature_spec.column_transform, self.network, self.config.clipping)

    def _create_kernel_search(self, search_data: SearchData, max_feature_count: int) -> KernelSearch:
        landmark_count = self.config.limit_cv_landmark_count(
            min(self._feature_budget, max_feature_count), search_data.training_row_count
        )
        map_factory = self.create_map_factory(search_data)
        return KernelSearch(map_factory, landmark_count, search_data.folds, self.network, self.config)

    def _evaluate_mean_baseline(self) -> Candidate:
        feature_spec = FeatureSpec.create_identity(0)
        search_data = self._transform_search_data(feature_spec)
        errors = ridge_cv.evaluate_mean_baseline(search_data.folds, self.network)
        cv_result = RidgeCVResult(self.config.ridge.penalty_grid[0], errors.sum(axis=1), errors.sum(axis=0))
        return Candidate(feature_spec, search_data, cv_result)

    def _evaluate_linear_model(self, feature_spec: FeatureSpec) -> Candidate:
        search_data = self._transform_search_data(feature_spec)
        feature_map = LinearMap(search_data.column_count, search_data.clip_bound)
        cv_result = ridge_cv.cross_validate_ridge(feature_map, search_data.folds, self.network, self.config.ridge)
        return Candidate(feature_spec, search_data, cv_result)

    def _evaluate_initial_kernel(self, feature_spec: FeatureSpec, fitted_parameter_count: float = 0.0) -> Candidate:
        """Evaluate a small, untuned kernel model, which suffices to compare feature specs."""
        config, search_data = self.config, self._transform_search_data(feature_spec)
        search = self._create_kernel_search(search_data, config.spec_search_feature_count)
        kernel_spec = search.create_kernel_spec(
            kernel=config.kernel.initial_kernel_name,
            scale=1.0,
            metric=compute_euclidean_metric(feature_spec.kernel_mask, search_data.dataset, self.network),
            trend_weights=compute_trend_weights(
                feature_spec.trend_mask, search_data.training_row_count, self._feature_budget, config.trend
            ),
            mixture_depth=config.mixture.coarse_depth,
        )
        cv_result = search.evaluate_kernel(kernel_spec).cv_result
        return Candidate(feature_spec, search_data, cv_result, kernel_spec, fitted_parameter_count)

    def _try_asinh_transforms(self, incumbent: Candidate) -> Candidate:
        """Return a candidate with its long-tailed columns transformed if that is better, or else `incumbent`."""
        config, feature_spec = self.config.asinh, incumbent.feature_spec
        if not config.enabled:
            return incumbent
        sample = sample_rows(self.search_data.dataset, config.sample_row_count, self.network, self.seed)
        asinh_transform = fit_asinh_transforms(sample, self.search_data.zero_row, self.network, config)
        if not np.isin(asinh_transform.column_indices, feature_spec.column_transform.column_indices).any():
            return incumbent
        candidate = self._evaluate_initial_kernel(feature_spec.add_asinh_columns(asinh_transform))
        return self._select_better(candidate, incumbent, 1.0)

    def _try_screening(self, incumbent: Candidate) -> Candidate:
        """Return a candidate whose kernel has only the relevant columns if that is better, or else `incumbent`."""
        config, feature_spec, folds = self.config, incumbent.feature_spec, self.search_data.folds
        if not config.screening.enabled or feature_spec.kernel_mask.sum() < config.screening.min_column_count:
            return incumbent
        kernel_transform = feature_spec.column_transform[np.flatnonzero(feature_spec.kernel_mask)]
        training = folds[0].training.map_inputs(kernel_transform)
        selected_indices = kernel_transform.column_indices[
            screen_features(training, self.network, self.seed, config.screening)
        ]
        if not 0 < len(selected_indices) < len(kernel_transform.column_indices):
            return incumbent
        max_trend_column_count = config.trend.max_feature_fraction * self._feature_budget
        screened_spec = feature_spec.drop_columns(
            np.setdiff1d(kernel_transform.column_indices, selected_indices),
            from_trend=bool(np.count_nonzero(feature_spec.trend_mask) > max_trend_column_count),
        )
        candidate = self._evaluate_initial_kernel(screened_spec, len(selected_indices))
        significance_ratio = ridge_cv.compute_significance_ratio(folds, config.ridge)
        return self._select_better(candidate, incumbent, max(config.screening.min_error_ratio, significance_ratio))

    def _select_time_extrapolation(
        self,
        feature_spec: FeatureSpec,
        time_indices: Array,
        extrapolations: Iterable[TimeExtrapolation],
        evaluate_spec: Callable[[FeatureSpec], Candidate],
    ) -> Candidate:
        """Return the best of the `extrapolations` that add the columns `time_indices` to `feature_spec`."""
        upper_bounds = estimate_upper_bounds(self.search_data.dataset, self.network)
        candidates = (
            evaluate_spec(extrapolation.add_time_columns(feature_spec, time_indices, upper_bounds, self.config.time))
            for extrapolation in extrapolations
        )
        return min(candidates, key=lambda candidate: candidate.cv_result.error)

    def _fit_candidate_metric(self, initial: Candidate, search: KernelSearch) -> Candidate | None:
        """Return `initial` with a learned metric but its old `cv_result`, or None if no metric is learned."""
        config, initial_spec = self.config.metric, initial.kernel_spec
        assert initial_spec is not None
        column_count = int(initial.feature_spec.kernel_mask.sum())
        allow_full_metric = config.learn_full and len(initial_spec.metric) <= config.max_full_metric_columns
        if self.settings.metric == "euclidean" or column_count <= 1 or not (config.learn_diagonal or allow_full_metric):
            return None
        fold = initial.search_data.folds[0]
        metric = learn_metric(initial_spec, fold, self.config, allow_full_metric, search.map_factory)
        is_full = metric.ndim == 2
        if not is_full and not config.learn_diagonal:
            return None
        local_inputs = [
            apply_linear_transform(inputs, metric) for inputs in initial.search_data.dataset.get_dense_inputs()
        ]
        scale = float(compute_mean_and_variance(local_inputs, self.network)[1].sum() ** 0.5) or 1.0
        metric_parameter_count = column_count * (column_count + 1) / 2 if is_full else column_count
        return replace(
            initial,
            kernel_spec=search.create_kernel_spec(
                initial_spec.kernel, scale, metric / scale, initial_spec.trend_weights
            ),
            fitted_parameter_count=initial.fitted_parameter_count + metric_parameter_count,
            metric_kind="full" if is_full else "diagonal",
        )

    def _tune_kernel(self, initial: Candidate) -> Candidate:
        """Select the kernel and the bandwidth for the columns of `initial`, with a learned metric if that is better."""
        config, initial_spec = self.config, initial.kernel_spec
        assert initial_spec is not None
        search = self._create_kernel_search(initial.search_data, config.cv_feature_count)
        kernel_names = [self.settings.kernel] if self.settings.kernel else config.kernel.kernel_names
        learned = self._fit_candidate_metric(initial, search)
        if learned is None:
            euclidean_spec = search.create_kernel_spec(
                initial_spec.kernel, initial_spec.scale, initial_spec.metric, initial_spec.trend_weights
            )
            euclidean_kernel = search.select_best_kernel(euclidean_spec, kernel_names)
            return initial.replace_kernel(search.refine_selection(euclidean_kernel))

        learned_spec = learned.kernel_spec
        assert learned_spec is not None
        learned_kernel = search.select_best_kernel(learned_spec, kernel_names)
        learned = learned.replace_kernel(learned_kernel)
        # The Euclidean metric gets a search of its own only if it comes close without one.
        untuned_kernel = search.evaluate_kernel(replace(learned_kernel.kernel_spec, metric=initial_spec.metric))
        significance_ratio = ridge_cv.compute_significance_ratio(initial.search_data.folds[:1], config.ridge)
        is_clearly_better = self._is_better(
            learned, initial.replace_kernel(untuned_kernel), config.metric.euclidean_search_margin * significance_ratio
        ) and self._is_better(learned, initial)
        if not is_clearly_better:
            euclidean_spec = replace(learned_spec, scale=initial_spec.scale, metric=initial_spec.metric)
            euclidean_kernel = search.select_best_kernel(euclidean_spec, kernel_names)
            if not self._is_better(learned, initial.replace_kernel(euclidean_kernel)):
                return initial.replace_kernel(search.refine_selection(euclidean_kernel))
        return learned.replace_kernel(search.refine_selection(learned_kernel))

    def _select_kernel_model(self, feature_spec: FeatureSpec, time_indices: Array) -> Candidate:
        """Return the best tuned kernel model on `feature_spec`, with or without the columns `time_indices`."""
        without_time = self._try_screening(self._try_asinh_transforms(self._evaluate_initial_kernel(feature_spec)))
        if not len(time_indices):
            return self._tune_kernel(without_time)
        feature_spec, min_error_ratio = without_time.feature_spec, self.config.time.min_error_ratio
        evaluate_spec = partial(
            self._evaluate_initial_kernel, fitted_parameter_count=without_time.fitted_parameter_count
        )
        additive = self._select_time_extrapolation(feature_spec, time_indices, ADDITIVE_EXTRAPOLATIONS, evaluate_spec)
        best = self._select_better(additive, without_time, min_error_ratio)
        interacting = self._select_time_extrapolation(
            feature_spec, time_indices, INTERACTING_EXTRAPOLATIONS, evaluate_spec
        )
        if not self._is_better(interacting, without_time, 1.0):
            return self._tune_kernel(best)
        # Interactions of time with other columns show only under a learned metric, so both candidates are tuned.
        best, interacting = self._tune_kernel(best), self._tune_kernel(interacting)
        return self._select_better(interacting, best, min_error_ratio**2)
