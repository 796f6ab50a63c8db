"""Metric learning by gradient descent on the loss of a small kernel ridge model.

The model is k(x A, z A) @ a with a Matern kernel. Each iteration solves for the coefficients a, and moves the metric A
down the gradient of the logarithm of the penalised loss. A stage optimises a diagonal A and then a full one, and
validation rows decide which iterate to keep. The first stage is small. The second has more rows and iterations, and
more landmarks if they reduce the error. A small table gets a single stage.
"""

from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.data.moments import compute_weighted_sum
from dgd_mpi.data.sampling import sample_rows
from dgd_mpi.data.shards import Shard
from dgd_mpi.features.kernel_maps import NystroemMap
from dgd_mpi.models.kernel.feature_moments import ScaledBasis
from dgd_mpi.models.kernel.search import ridge_cv
from dgd_mpi.models.kernel.search.config import SearchConfig
from dgd_mpi.models.kernel.search.feature_map_factory import FeatureMapFactory
from dgd_mpi.models.kernel.search.kernel_spec import KernelSpec
from dgd_mpi.models.kernel.search.optimizers import LBFGS, Rprop
from dgd_mpi.models.kernel.search.ridge_solver import RidgeSolver
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.splitter import Fold
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class _MetricIterate:
    metric: Array
    log_loss: float  # logarithm of the penalised training MSE
    validation_error: float  # summed squared error


@dataclass(frozen=True, eq=False)
class _MetricLearner:
    """One stage of metric learning: fixed rows, landmarks and iteration limit."""

    fold: Fold
    max_iterations: int
    landmarks: Array
    trend_weights: Array
    clip_bound: Array
    network: Network
    config: SearchConfig

    @property
    def _significance_ratio(self) -> float:
        return ridge_cv.compute_significance_ratio([self.fold], self.config.ridge)

    def _create_feature_map(self, metric: Array) -> NystroemMap:
        # `compute_metric_gradient` requires the Matern kernel, which is differentiable and tolerates a poor bandwidth.
        return NystroemMap(
            "matern", metric, self.landmarks, trend_weights=self.trend_weights, clip_bound=self.clip_bound
        )

    def _evaluate_metric(self, metric: Array) -> tuple[_MetricIterate, Array] | None:
        """Return the iterate at `metric` and the gradient of its log loss on the root, and None elsewhere."""
        network, fold, config = self.network, self.fold, self.config
        row_count, penalty = fold.training.row_count, config.metric.ridge_penalty
        feature_map = self._create_feature_map(metric)
        basis = ScaledBasis.from_feature_map(feature_map, ridge_cv.select_precision(feature_map, fold, config.ridge))
        solution, loss = None, 0.0
        if (moments := basis.reduce_moments(fold.training, network)) is not None:
            solver = RidgeSolver.from_moments(basis.space, moments, row_count, config.ridge)
            raw_weights, loss = solver.solve_weights(penalty / row_count)
            solution = basis.space.to_map_coefficients(raw_weights.T)
        coefficients, intercept = network.broadcast(solution)
        rounded_coefficients = coefficients.astype(basis.space.precision)

        def compute_local_sums(training: Shard, validation: Shard) -> Array:
            def compute_row_weights(rows: slice, scores: Array) -> Array:
                sample_weights = 1 if training.weights is None else training.weights[rows, None]
                return 2 * sample_weights * (training.targets[rows] - intercept - scores)

            scatter = feature_map.compute_metric_gradient(training.inputs[:], rounded_coefficients, compute_row_weights)
            scores = feature_map.apply_coefficients(validation.inputs, rounded_coefficients)
            residuals = validation.targets - intercept - scores
            return np.append(scatter, compute_weighted_sum(np.square(residuals), validation.weights).sum())

        local_sums = map(compute_local_sums, fold.training.shards, fold.validation.shards)
        if (sums := network.aggregator.reduce_sum(Purpose.METRIC_GRADIENT, local_sums)) is None:
            return None
        # The summed loss has the gradient -2 S A, where S is `scatter`. The penalty's part comes from the landmarks.
        scatter, validation_error = sums[:-1].reshape(metric.shape), sums[-1]
        scatter -= feature_map.compute_metric_gradient(
            self.landmarks, coefficients, lambda rows, _: penalty * coefficients[rows]
        )
        loss = max(loss, 1e-12)
        gradient = -2 * (scatter @ metric if metric.ndim == 2 else scatter * metric) / (row_count * loss)
        return _MetricIterate(metric, np.log(loss), validation_error), gradient

    def _select_final_iterate(self, history: list[_MetricIterate], max_error_ratio: float) -> _MetricIterate | None:
        """Return the iterate to keep if the optimisation should stop, or else None.

        The loss is smooth and the validation error is noisy. So the loss decides, among the iterates whose validation
        error is within `max_error_ratio` of the smallest.
        """
        config = self.config.metric
        error_limit = max_error_ratio * min(iterate.validation_error for iterate in history)
        previous, recent = history[: -config.n_iter_no_change], history[-config.n_iter_no_change :]
        previous_loss = min((iterate.log_loss for iterate in previous), default=np.inf)
        has_converged = min(iterate.log_loss for iterate in recent) > previous_loss - config.loss_tolerance
        is_overfitting = all(iterate.validation_error > error_limit for iterate in recent)
        if has_converged or is_overfitting or len(history) == self.max_iterations:
            acceptable = (iterate for iterate in history if iterate.validation_error <= error_limit)
            return min(acceptable, key=lambda iterate: iterate.log_loss)
        return None

    def optimize_metric(self, initial_metric: Array) -> _MetricIterate:
        """Optimise a vector as initial_metric * exp(b), or a matrix as initial_metric @ (I + B). Collective.

        The optimiser runs on the root. If diagonal learning is disabled, a vector is only evaluated.
        """
        config, is_full = self.config.metric, initial_metric.ndim == 2
        if not is_full and not config.learn_diagonal and self.max_iterations > 1:
            return self.score_metric(initial_metric)
        optimizer: LBFGS | Rprop
        if is_full:
            optimizer = LBFGS(initial_metric.shape, config.optimizer)
            max_error_ratio = self._significance_ratio**config.full_significance_exponent
        else:
            optimizer = Rprop(len(initial_metric), config.optimizer)
            max_error_ratio = self._significance_ratio**config.diagonal_significance_exponent
        history: list[_MetricIterate] = []
        metric, final_iterate = initial_metric, None
        while final_iterate is None:
            if evaluation := self._evaluate_metric(metric):
                iterate, gradient = evaluation
                history.append(iterate)
                if is_full:
                    optimizer.take_step(iterate.log_loss, initial_metric.T @ gradient)
                    metric = initial_metric + initial_metric @ optimizer.point
                else:
                    optimizer.take_step(iterate.log_loss, metric * gradient)
                    metric = initial_metric * np.exp(optimizer.point)
                final_iterate = self._select_final_iterate(history, max_error_ratio)
            metric, final_iterate = self.network.broadcast((metric, final_iterate))
        return final_iterate

    def score_metric(self, metric: Array) -> _MetricIterate:
        """Return the iterate at `metric` on all agents. Collective."""
        return replace(self, max_iterations=1).optimize_metric(metric)

    def try_full_metric(self, diagonal_iterate: _MetricIterate, allow_full_metric: bool) -> _MetricIterate:
        """Return a full metric if it is allowed and significantly better, or else `diagonal_iterate`. Collective."""
        if not allow_full_metric:
            return diagonal_iterate
        full_iterate = self.optimize_metric(np.diag(diagonal_iterate.metric))
        is_better = full_iterate.validation_error * self._significance_ratio < diagonal_iterate.validation_error
        return full_iterate if is_better else diagonal_iterate

    def halve_landmarks(self) -> "_MetricLearner":
        return replace(self, landmarks=self.landmarks[: len(self.landmarks) // 2])

    def compute_half_rank_error_ratio(self, metric: Array) -> float:
        """Return the error with half of the landmarks, divided by the Matern kernel's error with all. Collective.

        The numerator is the mean over the Matern kernel and the smoother Gaussian kernel.
        """
        folds, network, config = [self.fold], self.network, self.config
        feature_map = self._create_feature_map(metric)
        full_rank, half_rank = ridge_cv.cross_validate_variants(
            feature_map, [None, ridge_cv.build_half_rank_mask(feature_map)], folds, network, config.ridge
        )
        gaussian_map = replace(
            self.halve_landmarks()._create_feature_map(config.kernel.initial_gaussian_scale * metric), kernel="gaussian"
        )
        gaussian_half_rank = ridge_cv.cross_validate_ridge(gaussian_map, folds, network, config.ridge)
        return (half_rank.error + gaussian_half_rank.error) / 2 / (full_rank.error or 1)


def _compute_max_column_weight(metric: Array) -> float:
    return np.linalg.norm(metric.reshape(len(metric), -1), axis=1).max()


def learn_metric(
    initial_spec: KernelSpec,
    fold: Fold,
    search_config: SearchConfig,
    allow_full_metric: bool,
    map_factory: FeatureMapFactory,
) -> Array:
    """Learn a metric on one fold. Collective.

    Args:
        initial_spec: Provides the initial column weights, the trend weights and the first landmarks.
        fold: The training and validation rows.
        search_config: Hyperparameters of the search.
        allow_full_metric: Whether the result may be a matrix.
        map_factory: Provides the network, the seed, the clip bounds and further landmarks.

    Returns:
        A matrix with shape `(column_count, column_count)` if that is allowed and significantly better, or else column
        weights with shape `(column_count,)`. Either includes the kernel's scale.
    """
    config, network, seed = search_config.metric, map_factory.network, map_factory.seed
    max_landmark_count = max(config.min_landmark_count, fold.training.row_count // config.min_rows_per_landmark)
    landmark_count = min(max_landmark_count, search_config.cv_feature_count)
    validation = sample_rows(fold.validation, config.validation_row_count, network, seed)

    def create_stage(row_count: int, max_iterations: int, landmarks: Array) -> _MetricLearner:
        return _MetricLearner(
            fold=Fold(sample_rows(fold.training, row_count, network, seed), validation),
            max_iterations=max_iterations,
            landmarks=landmarks,
            trend_weights=initial_spec.trend_weights,
            clip_bound=map_factory.clip_bound,
            network=network,
            config=search_config,
        )

    def resample_landmarks(metric: Array) -> Array:
        return map_factory.fit_landmark_sampler(metric).sample_landmarks(landmark_count)

    if max_landmark_count < 2 * config.first_stage_landmark_count:
        landmarks = initial_spec.landmark_sampler.sample_landmarks(landmark_count)
        stage = create_stage(search_config.sample_row_count, config.max_iterations, landmarks)
        return stage.try_full_metric(stage.optimize_metric(initial_spec.metric), allow_full_metric).metric

    landmarks = initial_spec.landmark_sampler.sample_landmarks(config.first_stage_landmark_count)
    stage = create_stage(config.first_stage_row_count, config.first_stage_max_iterations, landmarks)
    first_diagonal = stage.optimize_metric(initial_spec.metric)
    first_result = stage.try_full_metric(first_diagonal, allow_full_metric)

    row_count = config.second_stage_rows_per_landmark * search_config.cv_feature_count
    stage = create_stage(row_count, config.max_iterations, resample_landmarks(first_result.metric))
    if stage.compute_half_rank_error_ratio(first_result.metric) < config.min_rank_gain:
        stage = stage.halve_landmarks()
    # With few landmarks a matrix gains a little on most tables, by merging columns that more landmarks would resolve.
    # So only a large gain commits the second stage to the matrix.
    if first_result.validation_error < config.max_full_metric_error_ratio * first_diagonal.validation_error:
        return stage.optimize_metric(first_result.metric).metric

    # Restore the weights of the columns that the first stage suppressed, perhaps only for lack of landmarks.
    diagonal = stage.optimize_metric(np.maximum(first_diagonal.metric, initial_spec.metric))
    sampling_metric = first_result.metric
    for _ in range(config.max_landmark_resamples):
        if diagonal.metric.max() <= config.resample_ratio * _compute_max_column_weight(sampling_metric):
            break
        sampling_metric = diagonal.metric
        stage = replace(stage, landmarks=resample_landmarks(sampling_metric))
        diagonal = stage.optimize_metric(sampling_metric)
    second_result = stage.try_full_metric(diagonal, allow_full_metric)
    if second_result.validation_error < stage.score_metric(first_result.metric).validation_error:
        return second_result.metric
    return stage.optimize_metric(first_result.metric).metric
