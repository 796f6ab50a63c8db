"""Extension of a fitted kernel model to a blend: search for trees, select the weights, and refit on all rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dgd_mpi.data.shards import select_pooled_rows
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import FitResult, Predictor, TrainingContext, ValidationResult
from dgd_mpi.models.blend.calibration import PredictorT, calibrate_base_score
from dgd_mpi.models.blend.components import ScoreScaler, TreeComponent, build_blend_predictor
from dgd_mpi.models.blend.config import BlendConfig
from dgd_mpi.models.blend.fold_models import BlendFoldModels, WeightedTrial
from dgd_mpi.models.blend.metrics import build_component_metrics, compute_component_losses
from dgd_mpi.models.blend.predictor import BlendPredictor
from dgd_mpi.models.blend.weight_selection import build_weight_grid, evaluate_weight_grid, select_blend_weights
from dgd_mpi.models.boosting.binning import ColumnLayout
from dgd_mpi.models.boosting.depth_search import Trial
from dgd_mpi.models.boosting.trainer import BoostingTrainer, InitScores
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.schema.sites import SiteMetrics
from dgd_mpi.schema.training import BlendComponent
from dgd_mpi.splitting.splitter import Splitter
from dgd_mpi.utils.arrays import Array, iter_block_slices

# The keys that a blend's report has for every site. It has no iterate by agent, and so no training error by site.
BLEND_SITE_METRICS = SiteMetrics().add_measurements(training_rmse=None, kernel_rmse=None, local_only_rmse=None)


class BlendFitter:
    """One fit of boosted trees beside a kernel model and on its residuals."""

    def __init__(
        self,
        kernel_result: FitResult,
        site_data: SiteData,
        column_layout: ColumnLayout,
        splitter: Splitter,
        context: TrainingContext,
        config: BlendConfig,
    ) -> None:
        """Build the folds, and score all rows with each fold's kernel model. Collective.

        Args:
            kernel_result: The fitted kernel model, with its validation result.
            site_data: The rows on which it was trained.
            column_layout: The columns that trees may split on.
            splitter: The splitter with which it was trained.
            context: The network, the seed and the supervisor.
            config: The hyperparameters.
        """
        assert kernel_result.validation and kernel_result.metrics
        assert isinstance(kernel_result.predictor, KernelPredictor)
        self._kernel_result = kernel_result
        self._kernel_predictor = kernel_result.predictor
        self._kernel_validation = kernel_result.validation
        self._kernel_metrics = kernel_result.metrics
        self._splitter = splitter
        self._context = context
        self._network = context.network
        self._config = config
        self._loss = kernel_result.loss
        self._target_scale = kernel_result.target_scale
        self._score_scaler = ScoreScaler.from_target_scale(self._target_scale)
        self._is_time_split = splitter.time_cutoff is not None
        self._uses_calibration = config.use_base_score_calibration
        self._unscaled_dataset = site_data.dataset
        self._dataset = site_data.dataset.map_targets(self._target_scale.standardize_targets)
        self._folds = splitter.build_folds(self._dataset)[: len(self._kernel_validation.validation_sets)]
        self._column_layout = column_layout
        self._fold_kernel_scores: list[InitScores] = [
            self._kernel_validation.predict_fold_scores(fold_index, self._dataset)
            for fold_index in range(len(self._folds))
        ]

    def fit(self) -> FitResult:
        """Return the blend, or the kernel model with the components' metrics if no trees get a weight. Collective."""
        kernel_result = self._kernel_result
        trainer = self._create_boosting_trainer()
        trials = trainer.search_tree_shapes(
            self._folds, list(map(self._score_scaler.to_standardized, self._fold_kernel_scores)), self._is_time_split
        )
        weights, components = self._select_weights(trials)
        metrics = replace(self._kernel_metrics, components=components)
        weighted_trials = [
            (weight, trial) for weight, trial in zip(weights[1:].tolist(), trials, strict=True) if weight
        ]
        if not weighted_trials:
            return replace(kernel_result, predictor=self._calibrate_predictor(self._kernel_predictor), metrics=metrics)
        validation = self._build_validation_result(weighted_trials)
        return replace(
            kernel_result,
            predictor=self._refit_predictor(trainer, weighted_trials),
            validation=validation,
            metrics=metrics,
            site_metrics=[BLEND_SITE_METRICS] * len(self._network.agents),
            gossip=kernel_result.gossip and replace(kernel_result.gossip, build_predictor=None),
        )

    def _create_boosting_trainer(self) -> BoostingTrainer:
        return BoostingTrainer(
            dataset=self._dataset,
            column_layout=self._column_layout,
            init_scores=self._score_scaler.to_standardized(self._fold_kernel_scores[0]),
            loss=self._loss,
            target_scale=self._target_scale,
            context=self._context,
            config=self._config.boosting,
        )

    def _build_fold_models(self, weighted_trials: Sequence[WeightedTrial]) -> BlendFoldModels:
        return BlendFoldModels.from_trials(weighted_trials, self._fold_kernel_scores, self._dataset, self._score_scaler)

    def _predict_component_scores(self, trials: Sequence[Trial]) -> list[Array]:
        """Return each local agent's standardised scores of its validation rows, concatenated over the folds.

        Each array has shape (1 + len(trials), row_count, output_count), with the kernel model first.
        """
        trial_models = [self._build_fold_models([(1.0, trial)]) for trial in trials]
        scores_by_fold = []
        for fold_index, (fold, init_scores) in enumerate(zip(self._folds, self._fold_kernel_scores, strict=True)):
            kernel_scores = [
                scores[shard.row_indices] for scores, shard in zip(init_scores, fold.validation.shards, strict=True)
            ]
            tree_scores = [models.predict_scores(fold_index, fold.validation) for models in trial_models]
            scores_by_agent = zip(kernel_scores, *tree_scores, strict=True)
            scores_by_fold.append([np.array(self._score_scaler.to_standardized(scores)) for scores in scores_by_agent])
        return [np.concatenate(scores, axis=1) for scores in zip(*scores_by_fold, strict=True)]

    def _select_weights(self, trials: Sequence[Trial]) -> tuple[Array, list[BlendComponent]]:
        """Return the weights of the kernel model and of `trials`, and the report's entry for each. Collective."""
        config, component_count = self._config.weight_selection, 1 + len(trials)
        component_scores = self._predict_component_scores(trials)
        validation_sets = [fold.validation for fold in self._folds]
        validation_shards = select_pooled_rows(self._dataset, validation_sets)
        weight_grid = build_weight_grid(component_count, config.grid_division_count)
        errors = evaluate_weight_grid(weight_grid, validation_shards, component_scores, self._loss, self._network)
        subject_count = sum(sum(fold.validation.subject_counts) for fold in self._folds)
        best_index = select_blend_weights(weight_grid, errors[:, 0], subject_count, self._is_time_split, config)
        rmses = self._target_scale.compute_rmse(errors[:component_count, 1:], 1)
        losses = compute_component_losses(
            select_pooled_rows(self._unscaled_dataset, validation_sets),
            list(map(self._score_scaler.to_target_units, component_scores)),
            self._loss,
            self._network,
        )
        return weight_grid[best_index], build_component_metrics(trials, weight_grid[best_index], rmses, losses)

    def _build_validation_result(self, weighted_trials: Sequence[WeightedTrial]) -> ValidationResult:
        """Return the kernel model's validation result, with the blend's scores and errors instead. Collective."""
        fold_models = self._build_fold_models(weighted_trials)
        if self._uses_calibration:
            for fold_index, fold in enumerate(self._folds):
                scores = self._score_scaler.to_standardized(fold_models.predict_scores(fold_index, fold.training))
                fold_models.predictors[fold_index] = calibrate_base_score(
                    fold_models.predictors[fold_index],
                    scores,
                    fold.training,
                    self._score_scaler,
                    self._loss,
                    self._network,
                )
        return replace(
            self._kernel_validation,
            predict_fold_scores=fold_models.predict_scores,
            predict_kernel_scores=self._kernel_validation.predict_fold_scores,
        )

    def _refit_predictor(self, trainer: BoostingTrainer, weighted_trials: Sequence[WeightedTrial]) -> BlendPredictor:
        """Train the selected components on the final training rows, and blend them. Collective."""
        trials = [trial for _, trial in weighted_trials]
        if any(trial.uses_init_score for trial in trials):
            init_scores = self._predict_standardized_scores(self._kernel_predictor)
        else:  # standalone trees do not use them, so a fold's scores suffice
            init_scores = self._score_scaler.to_standardized(self._fold_kernel_scores[0])
        boosters = trainer.refit_boosters(self._dataset, trials, init_scores)
        components = [
            TreeComponent(weight, booster, len(booster.round_ensembles))
            for (weight, _), booster in zip(weighted_trials, boosters, strict=True)
        ]
        return self._calibrate_predictor(build_blend_predictor(self._kernel_predictor, components, self._score_scaler))

    def _calibrate_predictor(self, predictor: PredictorT) -> PredictorT:
        """Return `predictor` with predictions for all rows that have the weighted total of the targets. Collective."""
        if not self._uses_calibration:
            return predictor
        scores = self._predict_standardized_scores(predictor)
        return calibrate_base_score(predictor, scores, self._dataset, self._score_scaler, self._loss, self._network)

    def _predict_standardized_scores(self, predictor: Predictor) -> list[Array]:
        """Return the standardised scores of all rows of each local agent, computed in blocks to bound the memory."""
        local_scores = []
        for shard in self._dataset.shards:
            blocks = list(iter_block_slices(len(shard), self._config.prediction_block_row_count)) or [slice(0)]
            local_scores.append(np.vstack([predictor.predict_scores(shard.inputs[block]) for block in blocks]))
        return self._score_scaler.to_standardized(local_scores)
