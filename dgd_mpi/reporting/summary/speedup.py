"""The summary's lines on the communication delay tau and the speed-up."""

from collections.abc import Iterator
from functools import partial

from dgd_mpi.reporting.scores import format_score
from dgd_mpi.reporting.summary.layout import format_entry
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.speedup import Speedup, TimeToErrorSpeedup
from dgd_mpi.schema.timing import Timing
from dgd_mpi.utils.formatting import format_duration, format_number

PROJECTED_LABEL = "projected for one core per rank"


def format_tau(timing: Timing) -> str:
    """Return the communication delay in `timing`, with its unit."""
    return f"{format_score(timing.tau, partial(format_number, significant_digits=3))} samples"


def format_iteration_scope(report: Report) -> str:
    """Return what the speed-up in `report` was measured on, as a noun phrase."""
    return "one iteration of the kernel component" if report.blend_components else "one iteration"


def _format_duration_with_iqr(seconds: float | None, quartiles: list[float] | None) -> str:
    """Return the duration, followed by half its interquartile range as a percentage."""
    text = format_score(seconds, format_duration)
    if quartiles:
        lower_quartile, upper_quartile = quartiles
        text += f" (+-{(upper_quartile - lower_quartile) / 2 / (seconds or 1):.0%})"
    return text


def _format_delay(timing: Timing) -> str:
    exchange_time = _format_duration_with_iqr(timing.exchange_seconds, timing.exchange_seconds_quartiles)
    sample_time = _format_duration_with_iqr(timing.sample_seconds, timing.sample_seconds_quartiles)
    text = f"tau = {format_tau(timing)}: an exchange takes {exchange_time} and a sample's gradient {sample_time}"
    if timing.waiting_seconds is not None:
        text += f". Waiting for slower neighbours took a further {format_duration(timing.waiting_seconds)} in total"
    return text


def _format_speedup_values(speedup: Speedup | TimeToErrorSpeedup, is_oversubscribed: bool) -> str:
    values_by_label = {
        "measured": speedup.measured,
        PROJECTED_LABEL: speedup.projected if is_oversubscribed else None,
        "predicted": speedup.predicted,
    }
    return ", ".join(f"{value:.3g} {label}" for label, value in values_by_label.items() if value)


def _format_iteration_speedup(report: Report) -> str:
    formula = "nm/(m + tau + Deg(P))"
    if report.staleness:
        formula = f"nm/max(m + Deg(P), (tau + Deg(P))/{report.staleness})"
    return (
        f"Of {format_iteration_scope(report)}, over one process with all rows: "
        f"{_format_speedup_values(report.speedup, report.is_oversubscribed)} by {formula}. "
        f"{report.speedup.explanation or ''}"
    )


def _format_timing_source(speedup: Speedup) -> str:
    if speedup.source == "training loop":
        text = "The ranks were timed in this run's training loop, and the single process on a synthetic workload."
    else:
        text = "Both were timed after training, on equation (3) with a synthetic workload."
    if speedup.is_extrapolated:
        subject = "The single-process time was" if speedup.timed_shard_fraction == 1 else "Both times were"
        fraction = format_score(speedup.timed_row_fraction, "{:.1%}".format)
        text += f" {subject} extrapolated from {fraction} of the rows (see --calibration-memory)."
    return text


def _format_overall_speedup(report: Report) -> str:
    """Return the speed-up to the same error, or else how the speed-up of an iteration differs from it."""
    speedup, timing = report.speedup, report.timing
    time_to_error = (speedup.whole_job and speedup.whole_job.time_to_error) or speedup.time_to_error
    if time_to_error:
        return (
            "Of all iterations to the same error, with t_single/t_distributed = "
            f"{time_to_error.single_iteration_count:,}/{time_to_error.distributed_iteration_count:,} "
            f"from {time_to_error.source}: {_format_speedup_values(time_to_error, report.is_oversubscribed)}."
        )
    text = "This is not the whole job's speed-up"
    if timing.projected_seconds and timing.projected_loop_seconds is not None:  # None in format 1
        text += f": the training loop took {timing.projected_loop_seconds / timing.projected_seconds:.0%} of the job"
    if report.blend_components:
        text += ", and boosting is not included"
    return f"{text}. For that, compare Time with that of the same rows on one rank."


def format_speedup_lines(report: Report) -> Iterator[str]:
    """Yield the delay and the speed-ups in `report`, or the reason why an MPI run has none."""
    speedup = report.speedup
    if speedup.predicted is not None:
        is_projected = report.is_oversubscribed and report.timing.projected_seconds is not None
        yield format_entry("Delay", "projected " * is_projected + _format_delay(report.timing))
        yield format_entry("Speed-up", _format_iteration_speedup(report))
        yield format_entry("", _format_timing_source(speedup))
        yield format_entry("", _format_overall_speedup(report))
    elif not report.is_simulated and speedup.explanation:
        yield format_entry("Speed-up", f"Not measured. {speedup.explanation}")
    if speedup.whole_job:
        yield format_entry("Whole job", speedup.whole_job.explanation)
