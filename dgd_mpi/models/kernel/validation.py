"""The cross-validation of a trained kernel model, with the errors of two baselines on the same rows."""

from dgd_mpi.features.feature_maps import LinearMap
from dgd_mpi.models.base import ValidationResult
from dgd_mpi.models.kernel.config import RidgeBaselineConfig
from dgd_mpi.models.kernel.fold_models import KernelFoldModels
from dgd_mpi.models.kernel.results import SolverResult
from dgd_mpi.models.kernel.search import ridge_cv
from dgd_mpi.models.kernel.training_data import TrainingData, TrainingSplits, scale_sample_weights
from dgd_mpi.splitting.splitter import Fold
from dgd_mpi.utils.arrays import Array


def _evaluate_baselines(
    folds: list[Fold], training_data: TrainingData, config: RidgeBaselineConfig
) -> dict[str, Array]:
    """Return the summed squared validation errors of predicting the mean, and of ridge regression."""
    sampler, mean_weight = training_data.sampler, training_data.mean_weight
    network, column_count = sampler.network, len(sampler.blank_row)
    row_count = max(config.max_value_count // column_count, config.min_row_count)
    ridge_folds = [Fold(sampler(fold.training, row_count), fold.validation) for fold in folds] if config.enabled else []
    errors = {"mean": mean_weight * ridge_cv.evaluate_mean_baseline(folds, network).sum(axis=0)}
    if ridge_folds:
        ridge_result = ridge_cv.cross_validate_ridge(LinearMap(column_count), ridge_folds, network)
        errors["ridge"] = mean_weight * ridge_result.output_errors
    return errors


def build_validation_result(
    solver_result: SolverResult,
    splits: TrainingSplits,
    training_data: TrainingData,
    config: RidgeBaselineConfig,
    score_bounds: Array | None = None,
) -> ValidationResult:
    """Return the validation sets, the fold models and the baselines' errors. Collective.

    Args:
        solver_result: Holds the fold models and their records.
        splits: The folds that they were trained on.
        training_data: The same folds before the column transform.
        config: The size of the ridge baseline.
        score_bounds: As in `KernelPredictor`.
    """
    folds, mean_weight = training_data.folds[: len(solver_result.fold_records)], training_data.mean_weight
    fold_models = KernelFoldModels(training_data, splits, solver_result, score_bounds)
    return ValidationResult(
        [scale_sample_weights(fold.validation, mean_weight) for fold in folds],
        fold_models.predict_scores,
        _evaluate_baselines(folds, training_data, config),
        predict_local_only_scores=fold_models.predict_local_only_scores
        if solver_result.local_baseline_iterates
        else None,
    )
