"""From the final iterates to a `FitResult`, with the kernel model's report entries and notes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dgd_mpi.features.block_space import BlockSpace
from dgd_mpi.features.extrapolation import LinearExtrapolator
from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.models.base import FitResult, GossipResult, Workload
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.models.kernel.problem import KernelProblem
from dgd_mpi.schema.sites import SiteMetrics
from dgd_mpi.schema.theory import TheoremTuning
from dgd_mpi.schema.training import FeatureSummary, TrainingSummary
from dgd_mpi.training.method_selection import TrainingPlan
from dgd_mpi.training.monitor import EvaluationRecord
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class SolverResult:
    """The outcome of the training stages.

    Attributes:
        plan: The method, step size and iteration count of the final stage.
        final_record: Its last evaluation step.
        space: The basis of the final iterates.
        theory: The report's theory section, if Theorem 1 tuned the run.
        fold_records: Each fold's evaluation step at the chosen iteration count.
        fold_models: Each fold's basis, and the agents' mean iterate at that step.
        local_baseline_iterates: For each fold, the result of `train_local_baseline`. Empty if that did not run.
        exposed_agents: The agents that sent their iterates, as the flags asked, although they are too small to gossip.
        reached_iteration_limit: Whether early stopping ended at its limit instead of on a plateau.
    """

    plan: TrainingPlan
    final_record: EvaluationRecord
    space: FeatureSpace
    theory: TheoremTuning | None
    fold_records: Sequence[EvaluationRecord] = ()
    fold_models: Sequence[tuple[FeatureSpace, Array]] = ()
    local_baseline_iterates: Sequence[Array] = ()
    exposed_agents: Sequence[int] = ()
    reached_iteration_limit: bool = False


def build_fit_result(
    problem: KernelProblem,
    solution: SolverResult,
    fit_extrapolator: Callable[[KernelPredictor], LinearExtrapolator | None] | None = None,
) -> FitResult:
    """Average the agents' final iterates into one model. Collective.

    Args:
        problem: The problem that was solved.
        solution: The outcome of its training stages.
        fit_extrapolator: Fits the model's behaviour outside the training range.
    """
    network, iterates = problem.context.network, problem.context.loop.iterates
    space, method, data = solution.space, solution.plan.method, problem.training_data
    with network.timer.measure_phase("assessment"):
        mean_iterate = iterates[0] if method.totals_only else network.allreduce_mean(iterates)
        predictor = problem.build_predictor(space, mean_iterate)
        extrapolator = fit_extrapolator(predictor) if fit_extrapolator else None
    block_space = space if isinstance(space, BlockSpace) else None
    return FitResult(
        replace(predictor, extrapolator=extrapolator),
        data.target_scale,
        data.loss,
        gossip=GossipResult(
            iterates,
            Workload(space.feature_count, space.precision, data.loss, method.gossips, block_space),
            lambda iterate: replace(problem.build_predictor(space, iterate), extrapolator=extrapolator),
        ),
        metrics=_build_training_summary(problem, solution),
        site_metrics=list(map(_build_site_metrics, solution.final_record["own"])),
        notes=list(_generate_notes(problem, solution)),
    )


def _build_training_summary(problem: KernelProblem, solution: SolverResult) -> TrainingSummary:
    plan, record, feature_map = solution.plan, solution.final_record, solution.space.feature_map
    hyperparameters = problem.state.model_space.hyperparameters
    assert plan.iteration_count is not None
    return TrainingSummary(
        method=plan.method.name,
        method_reason=plan.reason.value.format(gossip=problem.context.loop.gossip_settings.find_time_varying_flag()),
        momentum=plan.method.momentum,
        iteration_count=plan.iteration_count,
        step_size=plan.step_size,
        features=FeatureSummary(
            kind=feature_map.kind,
            feature_count=feature_map.feature_count,
            kernel=hyperparameters.kernel,
            gamma=hyperparameters.gamma,
            metric=hyperparameters.metric,
            has_linear_trend=feature_map.has_trend,
            whitening_regularization=hyperparameters.whitening_mu,
            precision=solution.space.precision,
            gradient_source=problem.gradient_kind,
        ),
        theory=solution.theory,
        excess_risk=record.get("excess_risk"),
        training_rmse=record.get("training_rmse"),
        disagreement=record["disagreement"],
        message_count=record["messages"],
        byte_count=record["bytes"],
    )


def _build_site_metrics(local_record: dict[str, Any]) -> SiteMetrics:
    """Return a local agent's errors, given its part of the final evaluation record."""
    metrics = SiteMetrics().add_measurements(training_rmse=local_record["training_rmse"])
    if "excess_risk" in local_record:
        metrics = metrics.add_measurements(excess_risk=local_record["excess_risk"])
    return metrics


def _generate_notes(problem: KernelProblem, solution: SolverResult) -> Iterator[str]:
    network, method, fold_records = problem.context.network, solution.plan.method, solution.fold_records
    if solution.reached_iteration_limit and not problem.context.loop.method_settings.iterations:
        advice = (
            ""
            if method.totals_only
            else f"; try --method {'cg' if problem.training_data.loss.is_quadratic else 'accelerated'}"
        )
        yield f"The validation error was still falling when {method.name} reached its iteration limit{advice}."
    if problem.training_data.has_clipped_targets:
        yield (
            "A few targets are so extreme that the kernel model would peak at their inputs. It spreads their excess "
            "over all rows instead, which keeps the total."
        )
    if solution.exposed_agents:
        exposed_names = [problem.site_data.agent_names[agent] for agent in solution.exposed_agents]
        yield (
            f"The iterates of {method.name} can reveal the rows of {format_name_list(exposed_names)}, with fewer than "
            f"{network.aggregator.policy.format_min_count()} for each feature. Without flags for the method and its "
            "gossip, such sites send only masked sums."
        )
    if solution.theory and method.needs_quadratic and not problem.objective_settings.ridge and not fold_records:
        yield f"Theorem 1 does not cover {method.name}, which overfits without --ridge or few --iterations."
    if method.gossips and network.size > 1 and not solution.final_record["messages"]:
        yield "The run ended before its first exchange, so each agent trained on its own rows alone."
