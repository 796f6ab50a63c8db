"""The scores and prediction intervals of one trained model, from the rows that validate one scenario."""

from dataclasses import dataclass, field, replace

import numpy as np

from dgd_mpi.data.moments import compute_total_weight
from dgd_mpi.data.shards import ShardedDataset, create_dataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.evaluation.conformal import calibrate_intervals
from dgd_mpi.evaluation.metrics import compute_local_scores, compute_metrics
from dgd_mpi.evaluation.prediction_curves import compute_prediction_curves, find_time_axis
from dgd_mpi.evaluation.scenario_descriptions import describe_hold_out
from dgd_mpi.evaluation.scored_shard import ScoredShard, predict_out_of_fold, predict_with_fold_ensemble
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import FitResult, FoldPredictor, ValidationResult
from dgd_mpi.models.intervals import IntervalModel
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.scores import Scores
from dgd_mpi.schema.sites import SiteMetrics
from dgd_mpi.schema.validation import HoldOut, IntervalCalibration, ValidationBaselines
from dgd_mpi.splitting.scenario import Scenario
from dgd_mpi.splitting.splitter import Splitter
from dgd_mpi.training.disclosure import (
    ValidationDisclosure,
    WithholdingReason,
    find_withholding_reason,
    withhold_site_scores,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScenarioEvaluation:
    """The validation of one scenario. Fields that are not listed are as in `Report`.

    Attributes:
        scenario: The kind of new rows that the validation rows imitate.
        scores: Their overall scores. None if they are withheld.
        withholding_reason: Why they are withheld, if they are.
        site_metrics: One for each local agent.
        interval_models: One for each target, or none if there were no calibration rows.
    """

    scenario: Scenario
    hold_out: HoldOut
    validation_row_counts: list[int]
    scores: Scores | None
    withholding_reason: WithholdingReason | None = None
    site_metrics: list[SiteMetrics]
    baselines: ValidationBaselines | None = None
    interval_models: list[IntervalModel] = field(default_factory=list)
    intervals: IntervalCalibration | None = None


def compute_scores_with_curves(
    model: Model,
    dataset: ShardedDataset,
    scored_shards: list[ScoredShard],
    site_data: SiteData,
    network: Network,
    interval_level: float | None = None,
) -> tuple[Scores | None, list[Scores | None]]:
    """Return the overall scores with their curves, and the scores that each local agent may release. Collective.

    Args:
        model: The model that produced the scores.
        dataset: The scored rows.
        scored_shards: The same rows with their scores, for each local agent.
        site_data: The training rows, whose timeline is the axis of the curve over time.
        network: The agents.
        interval_level: The level at which to evaluate the prediction intervals, if any.
    """
    scores, site_scores = compute_metrics(model, scored_shards, network, interval_level)
    if scores:
        time_axis = find_time_axis(model.encoding, site_data.split_spec.timeline, dataset.shards[0])
        prediction_curves, time_curve = compute_prediction_curves(model, scored_shards, time_axis, network)
        scores = replace(scores, prediction_curves=prediction_curves, time_curve=time_curve)
    return scores, withhold_site_scores(site_scores, dataset, network)


@dataclass(frozen=True, eq=False)
class ValidationEvaluator:
    """Scores the fold models of one fit.

    Attributes:
        model: Supplies the encoding and the link. Its predictor is not called.
        fit_result: The fit.
        validation: Its folds and their models.
        splitter: The splitter with which it was trained.
        site_data: All rows, with all their columns.
        network: The agents.
    """

    model: Model
    fit_result: FitResult
    validation: ValidationResult
    splitter: Splitter
    site_data: SiteData
    network: Network

    def evaluate_folds(self, scenario: Scenario, disclosure: ValidationDisclosure) -> ScenarioEvaluation:
        """Calibrate intervals for `scenario`, and score its validation rows if `disclosure` allows. Collective."""
        validation = self.validation
        scored_shards = predict_out_of_fold(validation, self.site_data.dataset)
        # The shards are not marked private, since each fold has already excluded its exposed sites.
        pooled_rows = create_dataset([scored.shard for scored in scored_shards], False, self.network)
        disclosure.decide_release(validation.validation_sets)  # for a trainer that has not called it
        evaluation = self._score_rows(scenario, validation, pooled_rows, scored_shards, disclosure.withholding_reason)
        if evaluation.scores:
            evaluation = replace(evaluation, baselines=self._compute_baselines(pooled_rows))
        return self._add_intervals(evaluation, scored_shards) if pooled_rows.row_count else evaluation

    def evaluate_probe(self, scenario: Scenario) -> ScenarioEvaluation | None:
        """Score the first fold's model on the probe rows, which imitate `scenario`. Collective.

        The result is None if there are no such rows, or if their scores may not be released.
        """
        probe = self.splitter.select_probe_rows(self.site_data.dataset)
        if probe is None or find_withholding_reason(probe, self.network):
            return None
        validation = replace(self.validation, validation_sets=[probe])
        scored_shards = predict_out_of_fold(validation, self.site_data.dataset)
        evaluation = self._score_rows(scenario, validation, probe, scored_shards, None)
        if evaluation.scores is None:
            return None
        baselines = ValidationBaselines(mean_rmse=evaluation.scores.baseline.rmse, ridge_rmse=None)
        return replace(evaluation, baselines=baselines)

    def _score_rows(
        self,
        scenario: Scenario,
        validation: ValidationResult,
        pooled_rows: ShardedDataset,
        scored_shards: list[ScoredShard],
        withholding_reason: WithholdingReason | None,
    ) -> ScenarioEvaluation:
        scores = None
        site_scores: list[Scores | None] = [None] * len(scored_shards)
        if not withholding_reason:
            scores, site_scores = compute_scores_with_curves(
                self.model, pooled_rows, scored_shards, self.site_data, self.network
            )
        validation_sets = validation.validation_sets
        return ScenarioEvaluation(
            scenario=scenario,
            hold_out=describe_hold_out(scenario, self.site_data.split_spec, self.splitter.time_cutoff, validation_sets),
            validation_row_counts=validation_sets[0].row_counts,
            scores=scores,
            withholding_reason=withholding_reason,
            site_metrics=self._build_site_metrics(validation, site_scores),
        )

    def _build_site_metrics(self, validation: ValidationResult, site_scores: list[Scores | None]) -> list[SiteMetrics]:
        """Return each local agent's `site_scores` and those of any of its reference models on the same rows."""

        def compute_reference_scores(predict_scores: FoldPredictor) -> list[Scores | None]:
            reference = replace(validation, predict_fold_scores=predict_scores)
            scored_shards = predict_out_of_fold(reference, self.site_data.dataset)
            return [
                scores and compute_local_scores(self.model, scored_shard)
                for scores, scored_shard in zip(site_scores, scored_shards, strict=True)
            ]

        training_metrics = self.fit_result.site_metrics or [SiteMetrics()] * len(site_scores)
        metrics = map(SiteMetrics.add_validation_scores, training_metrics, site_scores)
        if predict_scores := validation.predict_kernel_scores:
            metrics = map(SiteMetrics.add_kernel_scores, metrics, compute_reference_scores(predict_scores))
        if predict_scores := validation.predict_local_only_scores:
            metrics = map(SiteMetrics.add_local_only_scores, metrics, compute_reference_scores(predict_scores))
        return list(metrics)

    def _compute_baselines(self, pooled_rows: ShardedDataset) -> ValidationBaselines | None:
        compute_rmse = self.fit_result.target_scale.compute_rmse
        weight = compute_total_weight(pooled_rows, self.network)
        rmses = {name: float(compute_rmse(errors, weight)) for name, errors in self.validation.baseline_errors.items()}
        return ValidationBaselines(mean_rmse=rmses["mean"], ridge_rmse=rmses.get("ridge")) if rmses else None

    def _count_groups_as_subjects(
        self, validation_shards: list[ScoredShard], calibration_shards: list[ScoredShard]
    ) -> tuple[list[ScoredShard], list[ScoredShard]]:
        """Return the validation rows, and their union with the calibration rows, with a subject for each group."""
        group_keys, dataset = self.site_data.group_keys, self.site_data.dataset
        assert group_keys
        local_groups = [np.unique(keys, return_inverse=True) for keys in group_keys.keys]
        local_counts = (len(keys) for keys, _ in local_groups)
        agent_fraction = group_keys.count / self.network.aggregator.allreduce_sum(Purpose.COUNTS, local_counts)
        validation_parts, unions = [], []
        for shard, (_, ids), *parts in zip(
            dataset.shards, local_groups, validation_shards, calibration_shards, strict=True
        ):
            row_indices = np.concatenate([np.asarray(part.shard.row_indices, int) for part in parts])
            rows = replace(shard, subjects=Subjects(ids, np.full(len(ids), agent_fraction))).copy_rows(row_indices)
            unions.append(ScoredShard(rows, np.vstack([part.scores for part in parts])))
            validation_parts.append(unions[-1].copy_rows(slice(len(parts[0].shard))))
        return validation_parts, unions

    def _add_intervals(self, evaluation: ScenarioEvaluation, scored_shards: list[ScoredShard]) -> ScenarioEvaluation:
        calibration_set = self.splitter.select_calibration_rows(self.site_data.dataset)
        if calibration_set is None:
            return evaluation
        calibration_shards = predict_with_fold_ensemble(self.validation, calibration_set)
        if evaluation.scenario.has_new_groups and self.site_data.split_spec.has_large_groups:
            # The groups are the independent units, and few are reserved, so the validation rows calibrate too.
            scored_shards, calibration_shards = self._count_groups_as_subjects(scored_shards, calibration_shards)
        interval_models = calibrate_intervals(
            self.model, scored_shards, calibration_shards, evaluation.hold_out.columns, self.network
        )
        intervals = IntervalCalibration(
            row_count=calibration_set.row_count,
            subject_count=round(sum(calibration_set.subject_counts)),
            max_calibrated_level=min(interval_model.max_calibrated_level for interval_model in interval_models),
        )
        return replace(evaluation, interval_models=interval_models, intervals=intervals)
