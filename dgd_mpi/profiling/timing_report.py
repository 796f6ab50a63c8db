"""The timing and speed-up sections of a run's report, from the timers of all ranks and the calibration."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dgd_mpi.config.runtime import TimingSettings
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.models.base import FitResult
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import HostInfo, compute_max_ranks_per_core
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.profiling import phase_profile
from dgd_mpi.profiling.calibration import CalibrationIntervals
from dgd_mpi.profiling.speedup import (
    CalibrationTimings,
    DelayMetrics,
    compute_delay_metrics,
    compute_speedup_metrics,
    compute_time_to_error_speedup,
)
from dgd_mpi.profiling.speedup_benchmark import SpeedupBenchmark, create_speedup_benchmark
from dgd_mpi.schema.speedup import Speedup
from dgd_mpi.schema.theory import TheoremTuning
from dgd_mpi.schema.timing import Timing
from dgd_mpi.schema.training import TrainingSummary
from dgd_mpi.training.loop import TrainingLoop
from dgd_mpi.utils.timers import PhaseStatistics, PhaseTimer

CPU_CONTENTION_REMARK = "However, other processes contended for the cores, so these values and causes are unreliable."


@dataclass(frozen=True)
class TimingReport:
    """The performance measurements of a run.

    Attributes:
        timing: The report's timing section.
        speedup: Its speed-up section.
        rank_phase_rows: The rows of timing.csv.
        trace: The content of trace.json, under --trace.
    """

    timing: Timing
    speedup: Speedup
    rank_phase_rows: list[dict[str, Any]]
    trace: dict[str, Any] | None


@dataclass(frozen=True)
class _RankTimingRecord:
    """The measurements that one rank sends to the root."""

    job_seconds: float
    projected_seconds: float
    phases: dict[str, PhaseStatistics]
    trace_spans: list[phase_profile.TraceSpan]
    loop_seconds: float
    core_wait_seconds: float
    calibration_intervals: CalibrationIntervals | None = None


def _create_rank_record(timer: PhaseTimer, loop: TrainingLoop | None) -> _RankTimingRecord:
    job_seconds, projected_seconds = timer.get_elapsed_seconds(), timer.get_projected_seconds()
    phases = timer.snapshot_phases()
    clock_offset = time.time() - timer.read_time()  # the time of day is the only clock that hosts have in common
    trace_spans = [(name, start + clock_offset, end + clock_offset) for name, start, end in timer.trace_spans or ()]
    loop_seconds = loop.elapsed_seconds if loop else 0.0
    return _RankTimingRecord(
        job_seconds, projected_seconds, phases, trace_spans, loop_seconds, timer.get_core_wait_seconds()
    )


def _add_calibration_phase(
    record: _RankTimingRecord, benchmark: SpeedupBenchmark, timer: PhaseTimer
) -> _RankTimingRecord:
    """Run `benchmark`, and add all of its time and traffic to `record` as one phase, including its exchanges."""
    intervals = benchmark.measure_intervals()
    phase = phase_profile.subtract_phase_totals(timer.snapshot_phases(), record.phases)
    phases = record.phases | {phase_profile.CALIBRATION_PHASE: phase}
    return replace(record, calibration_intervals=intervals, phases=phases)


def _build_timing(
    records: Sequence[_RankTimingRecord],
    timer: PhaseTimer,
    loop: TrainingLoop | None,
    is_simulated: bool,
    detects_straggler: bool,
) -> Timing:
    """Return the timing section without the fields that need the calibration."""
    rank_phases = [record.phases for record in records]
    rank_job_phases = list(map(phase_profile.list_job_phases, rank_phases))
    loop_seconds = max(record.loop_seconds for record in records)
    job_seconds = projected_seconds = records[0].job_seconds
    iteration_count, collective_count = (loop.iteration_count, loop.collective_count) if loop else (0, 0)
    if timer.projected_clock:
        projected_seconds = max(record.projected_seconds for record in records)
    return Timing(
        sample_seconds=None,
        exchange_seconds=None,
        tau=None,
        waiting_seconds=None,
        iteration_seconds=loop_seconds / max(iteration_count, 1),
        loop_iteration_count=iteration_count,
        job_seconds=job_seconds,
        loop_seconds=loop_seconds,
        projected_seconds=None if is_simulated else projected_seconds,
        projected_loop_seconds=None if is_simulated else phase_profile.compute_loop_seconds(rank_phases),
        core_wait_seconds=max(record.core_wait_seconds for record in records),
        message_count=sum(phase.message_count for phases in rank_job_phases for phase in phases),
        byte_count=sum(phase.byte_count for phases in rank_job_phases for phase in phases),
        round_trip_count=phase_profile.count_round_trips(rank_job_phases[0]),
        world_collective_count=collective_count,
        straggler=phase_profile.detect_straggler(rank_phases) if detects_straggler else None,
        phases=phase_profile.build_phase_table(rank_phases),
    )


def _add_delay_metrics(
    timing: Timing, delay: DelayMetrics, rank_phases: Sequence[phase_profile.PhasesByName]
) -> Timing:
    waiting_seconds = None
    if len(rank_phases) > 1:
        waiting_seconds = phase_profile.estimate_waiting_seconds(
            rank_phases, timing.loop_iteration_count, delay.exchange_seconds
        )
    return replace(
        timing,
        sample_seconds=delay.sample_seconds,
        exchange_seconds=delay.exchange_seconds,
        tau=delay.tau,
        waiting_seconds=waiting_seconds,
        sample_seconds_quartiles=delay.sample_seconds_quartiles,
        exchange_seconds_quartiles=delay.exchange_seconds_quartiles,
    )


def _get_applicable_theory(training: TrainingSummary | None, loop: TrainingLoop) -> TheoremTuning | None:
    """Return Theorem 1's tuning if the run used its method, step size and iteration count, as its error bound needs."""
    if training is None or training.theory is None:
        return None
    if training.momentum or loop.method_settings.find_set_flag("step_size", "step_decay"):
        return None
    is_applicable = training.method == "dgd" and training.iteration_count == training.theory.iteration_count
    return training.theory if is_applicable else None


def _create_empty_speedup(reason: str) -> Speedup:
    return Speedup(predicted=None, measured=None, projected=None, explanation=reason)


def _build_speedup(
    benchmark: SpeedupBenchmark,
    timings: CalibrationTimings,
    timing: Timing,
    ranks_per_core: float,
    training: TrainingSummary | None,
) -> Speedup:
    straggler_rank = timing.straggler.rank if timing.straggler else None
    speedup = benchmark.add_provenance(compute_speedup_metrics(timings, ranks_per_core, straggler_rank))
    if ranks_per_core > 1 and benchmark.workload.timed_shard_fraction < 1:
        speedup = replace(speedup, measured=None)  # the wall time on shared cores cannot be extrapolated to more rows
    if ranks_per_core <= 1 and timing.has_cpu_contention:
        speedup = replace(speedup, explanation=f"{speedup.explanation} {CPU_CONTENTION_REMARK}")
    if theory := _get_applicable_theory(training, benchmark.loop):
        time_to_error = compute_time_to_error_speedup(
            speedup, theory.single_machine_iteration_count, theory.iteration_count, source="Theorem 1"
        )
        speedup = replace(speedup, time_to_error=time_to_error)
    return speedup


def build_timing_report(
    settings: TimingSettings,
    loop: TrainingLoop,
    fit_result: FitResult,
    dataset: ShardedDataset,
    hosts: Sequence[HostInfo],
    is_simulated: bool,
) -> TimingReport | None:
    """End the job's timing and run the calibration. Return the result on the root, and None elsewhere. Collective.

    Args:
        settings: The flags of the calibration and the trace.
        loop: The training loop, after its last stage.
        fit_result: The trained model.
        dataset: The rows of the run.
        hosts: The host of each agent.
        is_simulated: Whether the agents run in one process, which leaves nothing to calibrate.
    """
    benchmark: SpeedupBenchmark | str  # or the reason why there is none
    if is_simulated:
        benchmark = "The agents were simulated."
    elif fit_result.gossip is None:
        benchmark = "The model was not trained by gossip."
    else:
        benchmark = create_speedup_benchmark(settings, loop, fit_result.gossip.workload, dataset, hosts)
    return summarize_timers(settings, loop.network, hosts, is_simulated, benchmark, loop, fit_result.metrics)


def summarize_timers(
    settings: TimingSettings,
    network: Network,
    hosts: Sequence[HostInfo],
    is_simulated: bool,
    benchmark: SpeedupBenchmark | str,
    loop: TrainingLoop | None = None,
    training: TrainingSummary | None = None,
) -> TimingReport | None:
    """Do the work of `build_timing_report`, which describes the other arguments. Collective.

    Args:
        network: The agents, whose timers are summarised.
        benchmark: The calibration to run, or the reason why there is none.
        loop: None if the job had no training loop.
        training: The trainer's section of the report, if any.
    """
    local_record = _create_rank_record(network.timer, loop)
    if isinstance(benchmark, SpeedupBenchmark):
        local_record = _add_calibration_phase(local_record, benchmark, network.timer)
    records = [local_record] if is_simulated else network.aggregator.gather(Purpose.PROGRESS, [local_record])
    if records is None:
        return None

    rank_phases = [record.phases for record in records]
    ranks_per_core = compute_max_ranks_per_core(hosts)
    # On shared cores the scheduler makes ranks look slow, so only an injected straggler is detected there.
    detects_straggler = ranks_per_core <= 1 or bool(settings.straggler)
    timing = _build_timing(records, network.timer, loop, is_simulated, detects_straggler)
    if isinstance(benchmark, str):
        speedup = _create_empty_speedup(benchmark)
    else:
        rank_intervals = [record.calibration_intervals for record in records if record.calibration_intervals]
        timings = benchmark.aggregate_timings(rank_intervals)
        if timings.is_below_clock_resolution():
            speedup = _create_empty_speedup("The gradient is too short to time at this machine's clock resolution.")
        else:
            timing = _add_delay_metrics(timing, compute_delay_metrics(timings), rank_phases)
            speedup = _build_speedup(benchmark, timings, timing, ranks_per_core, training)

    host_names = [host.hostname for host in hosts]
    trace = None
    if settings.trace:
        trace = phase_profile.build_chrome_trace([record.trace_spans for record in records], host_names)
    return TimingReport(timing, speedup, phase_profile.build_rank_phase_rows(rank_phases, host_names), trace)
