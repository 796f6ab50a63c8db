"""The summary's lines on wall time and network traffic."""

from collections.abc import Iterator

from dgd_mpi.reporting.scores import format_score
from dgd_mpi.reporting.summary.layout import format_entry
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.timing import PhaseTiming, Timing
from dgd_mpi.utils.formatting import format_bytes, format_duration, format_quantity, format_table

TRAFFIC_HEADER = ("round trips", "messages", "bytes")
IMBALANCE_HEADER = ("rank", "max/mean")


def format_traffic_cells(phase: PhaseTiming) -> tuple[str, str, str]:
    """Return the table cells of `phase` under `TRAFFIC_HEADER`. A cell is empty if there was no such traffic."""
    round_trips = f"{phase.round_trip_count:,}" if phase.round_trip_count else ""
    if not phase.message_count:
        return round_trips, "", ""
    return round_trips, f"{phase.message_count:,}", format_bytes(phase.byte_count)


def format_imbalance_cells(phase: PhaseTiming) -> tuple[str, str]:
    """Return the table cells of `phase` under `IMBALANCE_HEADER`."""
    return str(phase.slowest_rank), f"{phase.imbalance:.2f}"


def _format_projection_cells(phase: PhaseTiming) -> tuple[str, str]:
    busy_rank_count = (phase.work_seconds or 0) / (phase.projected_seconds or 1)
    return format_score(phase.projected_seconds, format_duration), f"{busy_rank_count:.1f}"


def _build_phase_rows(phases: list[PhaseTiming], is_projected: bool) -> list[tuple[str, ...]]:
    rank_header = ("projected", "ranks busy") if is_projected else IMBALANCE_HEADER
    rows: list[tuple[str, ...]] = [("phase", "slowest", *rank_header, *TRAFFIC_HEADER)]
    for phase in phases:
        rank_cells = _format_projection_cells(phase) if is_projected else format_imbalance_cells(phase)
        rows.append((phase.name, format_duration(phase.seconds), *rank_cells, *format_traffic_cells(phase)))
    return rows


def _format_job_time(timing: Timing, is_projected: bool) -> str:
    text = f"{format_duration(timing.job_seconds)} for the whole job"
    if is_projected:
        projected_time = format_score(timing.projected_seconds, format_duration)
        text += f", with oversubscribed cores. Projected for one core per rank: {projected_time}"
        if timing.loop_iteration_count:
            text += f", of which {format_score(timing.projected_loop_seconds, format_duration)} in the training loop"
    elif timing.has_cpu_contention:
        wait_time = format_score(timing.core_wait_seconds, format_duration)
        text += f". A rank waited {wait_time} for a core, so CPU contention makes these times unreliable"
    return text


def _format_traffic(timing: Timing) -> str:
    collectives = f"{format_quantity(timing.world_collective_count, 'world collective')} in training"
    if timing.byte_count is None or timing.message_count is None or timing.round_trip_count is None:  # format 1
        return collectives
    return (
        f"{format_bytes(timing.byte_count)} in {format_quantity(timing.message_count, 'message')} for the whole job, "
        f"with {format_quantity(timing.round_trip_count, 'round trip')} over the spanning tree and {collectives}"
    )


def format_timing_lines(report: Report) -> Iterator[str]:
    """Yield the phase table, the job's time and traffic, and the straggler. A simulated `report` gets no table."""
    timing = report.timing
    per_iteration = ""
    if timing.loop_iteration_count:
        per_iteration = (
            f" ({format_duration(timing.iteration_seconds)} per iteration over {timing.loop_iteration_count:,})"
        )
    if report.is_simulated:
        text = f"{format_duration(timing.job_seconds)}{per_iteration}. Simulated, so no tau or speed-up"
        yield "\n" + format_entry("Time", text)
        if timing.message_count:
            yield format_entry("Traffic", _format_traffic(timing))
        return
    is_projected = report.is_oversubscribed and timing.projected_seconds is not None
    yield f"\nTime by phase{per_iteration}"
    yield from format_table(_build_phase_rows(timing.phases, is_projected))
    yield ""
    yield format_entry("Time", _format_job_time(timing, is_projected))
    yield format_entry("Traffic", _format_traffic(timing))
    if straggler := timing.straggler:
        site = report.sites[straggler.rank]
        yield format_entry(
            "Straggler",
            f"rank {straggler.rank} on {site.hostname}, with {site.row_count:,} rows, "
            f"took {straggler.slowdown:.1f} times as long as the others to compute its gradients",
        )
