"""From a trained and validated model of any type to the final `Model`, with its test scores and explanations."""

from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.config.settings import Settings
from dgd_mpi.data.moments import compute_shard_weight
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.evaluation.feature_effects import compute_effect_curves
from dgd_mpi.evaluation.importance import compute_permutation_importance
from dgd_mpi.evaluation.metrics import DEFAULT_INTERVAL_LEVEL, sum_squared_errors
from dgd_mpi.evaluation.notes import MIN_LEADING_IMPORTANCE, generate_identifier_warnings
from dgd_mpi.evaluation.scored_shard import ScoredShard
from dgd_mpi.evaluation.shared_model import calibrate_shared_model
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.pipeline.problem import Problem
from dgd_mpi.pipeline.scenario_training import JobResult
from dgd_mpi.pipeline.validation_evaluation import compute_scores_with_curves
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.importance import ColumnImportance, EffectCurve
from dgd_mpi.schema.scores import Scores
from dgd_mpi.schema.sites import SiteMetrics
from dgd_mpi.schema.training import TrainingSummary
from dgd_mpi.splitting.inference import SplitSpec
from dgd_mpi.training.disclosure import WithholdingReason, find_withholding_reason, is_exempt_run
from dgd_mpi.utils.arrays import Array


@dataclass(eq=False, kw_only=True)
class FitEvaluation:
    """The final model and its evaluation. Fields that are not listed are as in `Report`.

    Attributes:
        model: The model, with its importances.
        site_metrics: One for each local agent. Once `evaluate_fit` returns, the root has those of all agents instead,
            and the other ranks have none.
    """

    model: Model
    training: TrainingSummary | None
    notes: list[str]
    site_metrics: list[SiteMetrics]
    importances: list[ColumnImportance]
    effect_curves: list[EffectCurve]
    test_scores: Scores | None = None
    worst_agent_test_rmse: float | None = None


def _format_withholding_note(reason: WithholdingReason, rows_name: str, network: Network) -> str:
    return f"{reason.format_message(rows_name, network)} They are withheld."


def _mark_unused_identifiers(encoding: Encoding, importances: dict[str, float], split_spec: SplitSpec) -> Encoding:
    """Return `encoding` with the numbers that label rows or subjects as optional, if they are not leading inputs."""
    unused_names = [
        spec.name
        for spec in encoding.inputs
        if (spec.is_possible_identifier or spec.name == split_spec.subject_column)
        and spec.kind == "number"
        and importances.get(spec.name, 0.0) < MIN_LEADING_IMPORTANCE
    ]
    if len(unused_names) == len(encoding.inputs):
        return encoding
    return replace(encoding, optional_columns=[*(encoding.optional_columns or ()), *unused_names] or None)


class _FitEvaluator:
    """Each public method is a collective step that adds to `evaluation`."""

    def __init__(self, job_result: JobResult, problem: Problem, network: Network, evaluation: FitEvaluation) -> None:
        self._fit_result = job_result.fit_result
        self._site_data = problem.site_data
        self._network = network
        self._evaluation = evaluation

    def evaluate_test_set(self, test_set: ShardedDataset, is_per_site: bool) -> None:
        """Score the model on `test_set`, and also by site if `is_per_site`."""
        evaluation, model = self._evaluation, self._evaluation.model
        is_exempt = is_exempt_run(self._site_data, self._network)
        if not is_exempt and (reason := find_withholding_reason(test_set, self._network)):
            evaluation.notes.append(_format_withholding_note(reason, "test rows", self._network))
            return
        scored_shards = [ScoredShard(shard, model.scores(shard.inputs)) for shard in test_set.shards]
        interval_level = DEFAULT_INTERVAL_LEVEL if model.interval_models else None
        evaluation.test_scores, site_scores = compute_scores_with_curves(
            model, test_set, scored_shards, self._site_data, self._network, interval_level
        )
        if evaluation.test_scores is None:
            return
        evaluation.site_metrics = [
            metrics.add_test_scores(scores if is_per_site else None)
            for metrics, scores in zip(evaluation.site_metrics, site_scores, strict=True)
        ]

    def evaluate_agent_models(self, iterates: Array, test_set: ShardedDataset, is_per_site: bool) -> None:
        """Score the final `iterates` of all agents, which the root holds, on all rows of `test_set`."""
        evaluation, network, gossip = self._evaluation, self._network, self._fit_result.gossip
        if evaluation.test_scores is None:
            return
        if gossip is None or gossip.build_predictor is None:
            evaluation.worst_agent_test_rmse = evaluation.test_scores.rmse
            return
        if is_per_site:
            if self._site_data.dataset.has_private_shards:
                return  # every site would have to receive every other site's iterate
            iterates = network.broadcast(iterates)
        models = [replace(evaluation.model, predictor=gossip.build_predictor(iterate)) for iterate in iterates]

        def sum_shard_errors(shard: Shard) -> tuple[float, Array]:
            if not len(shard):
                return 0, np.zeros(network.size)
            error_sums = sum_squared_errors(models, shard.inputs, shard.targets, shard.get_weights_or_ones())
            return compute_shard_weight(shard), error_sums

        weight, errors = network.aggregator.allreduce_sum_many(Purpose.ERRORS, map(sum_shard_errors, test_set.shards))
        rmse_by_agent = np.sqrt(errors / (weight or 1))
        evaluation.worst_agent_test_rmse = float(rmse_by_agent.max())
        evaluation.site_metrics = [
            metrics.add_measurements(agent_model_test_rmse=float(rmse_by_agent[agent]))
            for metrics, agent in zip(evaluation.site_metrics, network.agents, strict=True)
        ]

    def explain_model(self, seed: int) -> None:
        """Compute the permutation importances and the effect curves, on samples drawn with `seed`."""
        evaluation, dataset, network = self._evaluation, self._site_data.dataset, self._network
        target_scales = np.ones(1) if evaluation.model.loss.link == "log" else self._fit_result.target_scale.spread
        evaluation.importances = compute_permutation_importance(evaluation.model, target_scales, dataset, network, seed)
        importance_by_name = {column.name: column.importance for column in evaluation.importances}
        encoding = _mark_unused_identifiers(evaluation.model.encoding, importance_by_name, self._site_data.split_spec)
        evaluation.model = replace(evaluation.model, encoding=encoding, importances=importance_by_name)
        evaluation.notes += generate_identifier_warnings(evaluation.model)
        evaluation.effect_curves = compute_effect_curves(evaluation.model, dataset, network, seed)


def evaluate_fit(
    job_result: JobResult, iterates: Array, problem: Problem, settings: Settings, network: Network
) -> FitEvaluation:
    """Complete the trained model, and evaluate it on the test rows. Collective.

    Args:
        job_result: The trained model and its validation.
        iterates: On the root, the final iterates of all agents, shape (agent_count, iterate_size).
        problem: The rows of the run.
        settings: The run's settings.
        network: The agents.
    """
    fit_result, site_data, validation = job_result.fit_result, problem.site_data, job_result.hardest_evaluation
    site_metrics = validation.site_metrics if validation else list(fit_result.site_metrics)
    evaluation = FitEvaluation(
        model=job_result.model,
        training=fit_result.metrics,
        notes=[*site_data.notes, *problem.test_notes, *fit_result.notes, *job_result.warnings],
        site_metrics=site_metrics or [SiteMetrics()] * len(network.agents),
        importances=[],
        effect_curves=[],
    )
    if validation and validation.withholding_reason:
        evaluation.notes.append(_format_withholding_note(validation.withholding_reason, "validation rows", network))
        evaluation.training = evaluation.training and evaluation.training.withhold_validation_errors()
    evaluator = _FitEvaluator(job_result, problem, network, evaluation)
    if site_data.encoding.site_feature:
        evaluation.model = calibrate_shared_model(evaluation.model, site_data.dataset, network)
    if problem.test_set:
        evaluator.evaluate_test_set(problem.test_set, problem.is_test_per_site)
        evaluator.evaluate_agent_models(iterates, problem.test_set, problem.is_test_per_site)
    if not problem.synthetic:
        evaluator.explain_model(settings.run.seed)
    evaluation.site_metrics = network.aggregator.gather(Purpose.ERRORS, evaluation.site_metrics) or []
    return evaluation
