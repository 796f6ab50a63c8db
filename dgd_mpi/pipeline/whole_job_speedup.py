"""The speed-up of --whole-job: one process's time to reach the run's error, including set-up, over the run's time."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dgd_mpi.config.settings import GOSSIP_OPTIONS, Settings
from dgd_mpi.evaluation.metrics import compute_rmse_per_model
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import get_local_host_info
from dgd_mpi.network.simulator import create_single_agent_network
from dgd_mpi.pipeline.problem import load_problem
from dgd_mpi.pipeline.scenario_training import fit_model
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.profiling.speedup import compute_time_to_error_speedup
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.speedup import SingleProcessRun, WholeJobSpeedup
from dgd_mpi.schema.training import TrainingSummary
from dgd_mpi.training.hooks import Hooks
from dgd_mpi.training.monitor import EvaluationRecord
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.formatting import format_duration
from dgd_mpi.utils.timers import PhaseTimer

TARGET_ERROR_RATIO = 1.01  # the single process must reach this multiple of the distributed run's error
DISTRIBUTED_ONLY_OPTIONS = (*GOSSIP_OPTIONS, "delay", "straggler", "out", "wall_time", "trace", "deal")
TRAINING_PHASES = ("reading", "search", "features", "gradient", "exchange", "weighted sum", "check-ins")
WITHHELD_ERROR_NOTE = "--whole-job was skipped, since it needs the test RMSE, which is withheld."


class TrainingTime(NamedTuple):
    """A duration by the wall clock, and projected for one core per rank."""

    wall_seconds: float
    projected_seconds: float


def compute_training_time(timer: PhaseTimer) -> TrainingTime:
    """Return the time that `timer` has recorded for reading and training, without MPI's start-up or the evaluation."""
    phases = [phase for name, phase in timer.snapshot_phases().items() if name in TRAINING_PHASES]
    return TrainingTime(sum(phase.seconds for phase in phases), sum(phase.projected_seconds for phase in phases))


class _TargetErrorReached(Exception):
    """Stops the single process's training from within its observer."""


def _time_single_process_run(
    settings: Settings, agent_count: int, target_error: float, stops_at_target: bool
) -> SingleProcessRun:
    """Train on the rows of `agent_count` agents in this process, and time it until its error reaches `target_error`.

    The result has an iteration count only if training ran to its end, which it always does unless `stops_at_target`.
    """
    network = create_single_agent_network(policy=PrivacyPolicy.from_level(settings.privacy.privacy))
    timer, hosts = network.timer, [get_local_host_info()]
    with timer.measure_phase("reading"):
        problem = load_problem(settings, network, hosts, None, pooled_agent_count=agent_count)
    run = SingleProcessRun(has_reached_error=False, seconds=0.0, method=settings.method.method)

    def record_error(record: EvaluationRecord, iterates: Array, build_model: Callable[[Array], Model]) -> None:
        nonlocal run
        if run.has_reached_error:
            return
        with timer.measure_phase("assessment"):
            error = record.get("excess_risk", np.inf)
            if problem.test_set:
                (shard,) = problem.test_set.shards
                (rmse,) = compute_rmse_per_model([build_model(iterates[0])], shard.inputs, shard.targets, shard.weights)
                error = float(rmse)
            seconds = compute_training_time(timer).wall_seconds
            run = replace(run, has_reached_error=error <= target_error, seconds=seconds)
        if run.has_reached_error and stops_at_target:
            raise _TargetErrorReached

    with suppress(_TargetErrorReached):
        training = fit_model(problem, settings, network, hosts, Hooks(observer=record_error)).fit_result.metrics
        run = replace(run, iteration_count=training.iteration_count if training else None)
    return run


def _measure_whole_job_speedup(
    settings: Settings, report: Report, training: TrainingSummary, target_error: float, training_time: TrainingTime
) -> WholeJobSpeedup:
    """Time the run's method and conjugate gradients on the pooled rows, and compare the run with the faster."""
    single_settings = settings.replace_values(**dict.fromkeys(DISTRIBUTED_ONLY_OPTIONS))
    same_method_settings = single_settings.replace_values(method=training.method, momentum=training.momentum)
    same_method_run = _time_single_process_run(same_method_settings, report.agent_count, target_error, False)
    single_iteration_count = same_method_run.iteration_count
    assert single_iteration_count is not None
    runs = [replace(same_method_run, iteration_count=None)]  # the count is a field of the result itself
    if training.method != "cg" and not settings.objective.find_gram_incompatible_flag():
        cg_settings = single_settings.replace_values(
            method="cg", momentum=None, step_size=None, step_decay=0.0, gradient="auto"
        )
        runs.append(_time_single_process_run(cg_settings, report.agent_count, target_error, True))
    best_run = min(runs, key=lambda run: (not run.has_reached_error, run.seconds))

    measured = best_run.seconds / training_time.wall_seconds
    projected = best_run.seconds / training_time.projected_seconds
    headline = f"{projected:.3g} projected" if report.is_oversubscribed else f"{measured:.3g} measured"
    outcome = "to the same error" if best_run.has_reached_error else "without reaching the same error"
    explanation = (
        f"speed-up {headline}: {format_duration(training_time.projected_seconds)} for the whole run, against "
        f"{format_duration(best_run.seconds)} for one process ({best_run.method}) {outcome}. "
        f"With {training.method} on both, and each selecting its own iteration count, "
        f"t_single/t_distributed = {single_iteration_count:,}/{training.iteration_count:,}"
    )
    return WholeJobSpeedup(
        measured=measured,
        projected=projected,
        network_seconds=training_time.wall_seconds,
        single_process_run=best_run,
        single_iteration_count=single_iteration_count,
        distributed_iteration_count=training.iteration_count,
        time_to_error=compute_time_to_error_speedup(
            report.speedup, single_iteration_count, training.iteration_count, source="the runs themselves"
        ),
        explanation=explanation,
    )


def add_whole_job_speedup(report: Report, settings: Settings, training_time: TrainingTime, network: Network) -> Report:
    """Train again in the root's process alone, and return `report` with the speed-up. Collective.

    Args:
        report: The report of the distributed run, which trained a kernel model.
        settings: Its settings.
        training_time: Its time for reading and training.
        network: Its agents.
    """
    training = report.training
    assert training is not None
    error = training.excess_risk if report.synthetic_problem else report.worst_agent_test_rmse or report.test_rmse
    if error is None:
        return replace(report, notes=[*report.notes, WITHHELD_ERROR_NOTE])
    whole_job = network.run_on_root(
        partial(_measure_whole_job_speedup, settings, report, training, TARGET_ERROR_RATIO * error, training_time)
    )
    return replace(report, speedup=replace(report.speedup, whole_job=whole_job))
