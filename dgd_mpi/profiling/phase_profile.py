"""The profile of a job by phase, from each rank's timer: the phase table, timing.csv and the trace."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from dgd_mpi.schema.timing import PhaseTiming, Straggler
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.timers import PhaseStatistics

PHASE_ORDER = ("start-up", "reading", "search", "features", "gradient", "exchange", "weighted sum", "check-ins")
LOOP_PHASES = ("gradient", "exchange", "weighted sum", "check-ins", "checkpoints")
CALIBRATION_PHASE = "calibration"
# A straggler's gradient time exceeds the median of the other ranks by all three of these margins.
MIN_STRAGGLER_SLOWDOWN = 1.5
MIN_STRAGGLER_LOOP_FRACTION = 0.2
MIN_STRAGGLER_SECONDS = 0.02

PhasesByName = Mapping[str, PhaseStatistics]  # of one rank
TraceSpan = tuple[str, float, float]  # the phase name, the start time and the end time


def _list_phase_names(rank_phases: Sequence[PhasesByName]) -> list[str]:
    """Return the phases of all ranks: those of `PHASE_ORDER`, then the rest alphabetically, then "other"."""
    names = {name for phases in rank_phases for name in phases}
    remaining_names = sorted(names - set(PHASE_ORDER), key=lambda name: (name == "other", name))
    return [name for name in PHASE_ORDER if name in names] + remaining_names


def _get_phase_by_rank(rank_phases: Sequence[PhasesByName], phase_name: str) -> list[PhaseStatistics]:
    return [phases.get(phase_name, PhaseStatistics()) for phases in rank_phases]


def _get_phase_seconds(rank_phases: Sequence[PhasesByName], phase_name: str) -> Array:
    return np.array([phase.seconds for phase in _get_phase_by_rank(rank_phases, phase_name)])


def subtract_phase_totals(later: PhasesByName, earlier: PhasesByName) -> PhaseStatistics:
    """Return everything that was recorded between the snapshots `earlier` and `later`, as one phase."""

    def sum_fields(phases: PhasesByName) -> list[Any]:
        return [sum(values) for values in zip(*map(astuple, phases.values()), strict=True)]

    totals = zip(sum_fields(later), sum_fields(earlier), strict=True)
    return PhaseStatistics(*(later_total - earlier_total for later_total, earlier_total in totals))


def compute_loop_seconds(rank_phases: Sequence[PhasesByName]) -> float:
    """Return the longest projected time that a rank of `rank_phases` spent in the training loop."""
    return max(sum(phases[name].projected_seconds for name in LOOP_PHASES if name in phases) for phases in rank_phases)


def count_round_trips(phases: Iterable[PhaseStatistics]) -> int:
    """Return the number of round trips in one rank's `phases`. Each is a pass up the spanning tree and a pass down."""
    return (sum(phase.tree_pass_count for phase in phases) + 1) // 2


def list_job_phases(phases: PhasesByName) -> list[PhaseStatistics]:
    """Return one rank's `phases` without the calibration, which follows the job."""
    return [phase for name, phase in phases.items() if name != CALIBRATION_PHASE]


def _summarize_phase(rank_phases: Sequence[PhasesByName], phase_name: str) -> PhaseTiming:
    phase_by_rank = _get_phase_by_rank(rank_phases, phase_name)
    seconds = _get_phase_seconds(rank_phases, phase_name)
    return PhaseTiming(
        name=phase_name,
        seconds=float(seconds.max()),
        slowest_rank=int(seconds.argmax()),
        imbalance=float(seconds.max() / seconds.mean()) if seconds.any() else 1.0,
        projected_seconds=max(phase.projected_seconds for phase in phase_by_rank),
        work_seconds=sum(phase.work_seconds for phase in phase_by_rank) or None,
        round_trip_count=count_round_trips(phase_by_rank[:1]),
        message_count=sum(phase.message_count for phase in phase_by_rank),
        byte_count=sum(phase.byte_count for phase in phase_by_rank),
        world_collective_count=max(phase.collective_count for phase in phase_by_rank),
    )


def build_phase_table(rank_phases: Sequence[PhasesByName]) -> list[PhaseTiming]:
    """Return the slowest rank, the imbalance and the traffic of each phase in `rank_phases`."""
    return [_summarize_phase(rank_phases, name) for name in _list_phase_names(rank_phases)]


def detect_straggler(rank_phases: Sequence[PhasesByName]) -> Straggler | None:
    """Return the rank of `rank_phases` whose gradients are slow enough to delay the training loop, if any."""
    gradient_seconds = _get_phase_seconds(rank_phases, "gradient")
    if len(gradient_seconds) < 2:
        return None
    slowest_rank = int(gradient_seconds.argmax())
    max_seconds = gradient_seconds[slowest_rank]
    median_seconds = float(np.median(np.delete(gradient_seconds, slowest_rank)))
    loop_seconds = (gradient_seconds + _get_phase_seconds(rank_phases, "exchange")).max()
    min_excess_seconds = max(MIN_STRAGGLER_LOOP_FRACTION * loop_seconds, MIN_STRAGGLER_SECONDS)
    if max_seconds < MIN_STRAGGLER_SLOWDOWN * median_seconds or max_seconds - median_seconds < min_excess_seconds:
        return None
    return Straggler(rank=slowest_rank, slowdown=float(max_seconds / max(median_seconds, 1e-12)))


def estimate_waiting_seconds(
    rank_phases: Sequence[PhasesByName], iteration_count: int, exchange_seconds: float
) -> float:
    """Return the longest time that a rank waited for slower neighbours: its exchange time beyond the calibrated one.

    Args:
        rank_phases: The phases of each rank.
        iteration_count: The number of iterations in all stages.
        exchange_seconds: The calibrated time of one iteration's exchange.
    """
    max_seconds = max(phase.projected_seconds for phase in _get_phase_by_rank(rank_phases, "exchange"))
    return max(max_seconds - iteration_count * exchange_seconds, 0.0)


def build_rank_phase_rows(rank_phases: Sequence[PhasesByName], host_names: Sequence[str]) -> list[dict[str, Any]]:
    """Return the rows of timing.csv, one for each rank and phase. Both arguments have an entry for each rank."""
    phase_names = _list_phase_names(rank_phases)
    rows = []
    for rank, phases in enumerate(rank_phases):
        for name in phase_names:
            phase = phases.get(name, PhaseStatistics())
            rows.append(
                {
                    "rank": rank,
                    "host": host_names[rank],
                    "phase": name,
                    "seconds": phase.seconds,
                    "messages": phase.message_count,
                    "bytes": phase.byte_count,
                    "collectives": phase.collective_count,
                    "tree_passes": phase.tree_pass_count,
                    "projected_seconds": phase.projected_seconds,
                    "work_seconds": phase.work_seconds,
                }
            )
    return rows


def build_chrome_trace(rank_spans: Sequence[Sequence[TraceSpan]], host_names: Sequence[str]) -> dict[str, Any]:
    """Return the content of trace.json, in Chrome's trace event format.

    Args:
        rank_spans: Each rank's spans, in seconds on a common clock.
        host_names: Each rank's host.
    """
    origin_time = min(start_time for spans in rank_spans for _, start_time, _ in spans)
    events: list[dict[str, Any]] = []
    for rank, spans in enumerate(rank_spans):
        track = {"pid": rank + 1, "tid": rank + 1}
        track_name = f"rank {rank} on {host_names[rank]}"
        events.append({"ph": "M", "name": "process_name", **track, "args": {"name": track_name}})
        for name, start_time, end_time in sorted(spans, key=lambda span: (span[1], -span[2])):  # outer spans first
            start_ns, end_ns = round((start_time - origin_time) * 1e9), round((end_time - origin_time) * 1e9)
            events.append({"ph": "X", "name": name, **track, "ts": start_ns / 1e3, "dur": (end_ns - start_ns) / 1e3})
    return {"traceEvents": events, "displayTimeUnit": "ms"}
