"""Conversion of finished MPI runs into rows of the `speedup` study, and aggregation of their repeats into points."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dgd_mpi.cli.runner import log_error
from dgd_mpi.config.settings import GOSSIP_OPTIONS, format_non_default_flags
from dgd_mpi.errors import InputError
from dgd_mpi.graphs import DEFAULT_TOPOLOGY
from dgd_mpi.io.output_directory import REPORT_FILE, read_report
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.section import SchemaError
from dgd_mpi.schema.speedup import Speedup
from dgd_mpi.studies.results import ResultRow, extract_column, group_rows
from dgd_mpi.utils.formatting import format_duration, format_quantity

# Runs that agree in all of these columns are repeats of one point.
POINT_KEY_COLUMNS = (
    "agents",
    "samples_per_agent",
    "topology",
    "delay",
    "features",
    "hosts",
    "method",
    "flags",
    "oversubscribed",
)
# The options whose non-default values form the "flags" column.
DISTINGUISHING_OPTIONS = (
    *("data", "target", "model", "method", "momentum", "iterations", "gradient", "batch_size", "loss", "precision"),
    *(*GOSSIP_OPTIONS, "weights", "straggler"),
)
# The speed-up that is compared with the formula: projected if the run was oversubscribed, and otherwise measured.
OBSERVED_SPEEDUP_COLUMN = "found"
MEDIAN_COLUMNS = (
    *("sample_seconds", "exchange_seconds", "tau", "job_seconds", "projected_seconds", "projected_loop_seconds"),
    *("predicted", "measured", OBSERVED_SPEEDUP_COLUMN, "error"),
)
CPU_CONTENTION_LABEL = "CPU contention"
PROJECTED_LABEL = "projected for one core per rank"


def _extract_speedup_columns(speedup: Speedup, is_oversubscribed: bool) -> ResultRow:
    measured_quartiles = speedup.measured_quartiles or (None, None)
    projected_quartiles = speedup.projected_quartiles or (None, None)
    observed_quartiles = projected_quartiles if is_oversubscribed else measured_quartiles
    return {
        "predicted": speedup.predicted,
        "measured": speedup.measured,
        "projected": speedup.projected,
        "measured_low": measured_quartiles[0],
        "measured_high": measured_quartiles[1],
        OBSERVED_SPEEDUP_COLUMN: speedup.projected if is_oversubscribed else speedup.measured,
        f"{OBSERVED_SPEEDUP_COLUMN}_low": observed_quartiles[0],
        f"{OBSERVED_SPEEDUP_COLUMN}_high": observed_quartiles[1],
        "source": speedup.source,
        "core_bound": speedup.core_bound,
        "extrapolated": speedup.is_extrapolated,
        "verdict": speedup.verdict,
    }


def _get_topology_name(report: Report) -> str:
    """Return the name of the run's graph. A small expander is a complete graph, but stays in the expander series."""
    if report.graph.topology == "complete":
        return report.settings["topology"] or DEFAULT_TOPOLOGY
    return report.graph.topology


def _load_run_row(run_directory: str | Path) -> ResultRow:
    try:
        report = Report.from_dict(read_report(run_directory))
    except SchemaError as error:
        raise InputError(f"{Path(run_directory, REPORT_FILE)} is corrupt: {error}") from error
    if report.is_simulated:
        raise InputError(f"{run_directory} has no measured speed-up: it was simulated")
    if report.training is None:
        raise InputError(f"{run_directory} has no measured speed-up: its model was not trained by gossip")
    timing = report.timing
    option_names = [name for name in DISTINGUISHING_OPTIONS if name in report.settings]  # older reports lack some
    return {
        "run": str(run_directory),
        "agents": report.agent_count,
        "samples_per_agent": max(report.row_counts),
        "samples": sum(report.row_counts),
        "topology": _get_topology_name(report),
        "delay": report.settings["delay"],
        "features": report.training.features.feature_count,
        "hosts": len({site.hostname for site in report.sites}),
        "method": report.training.method,
        "flags": format_non_default_flags(report.settings, option_names).replace("--", ""),
        "oversubscribed": report.is_oversubscribed,
        "degree": report.graph.degree_per_step,
        "error": report.training.excess_risk or report.test_rmse or report.validation_rmse,
        "sample_seconds": timing.sample_seconds,
        "exchange_seconds": timing.exchange_seconds,
        "tau": timing.tau,
        "job_seconds": timing.job_seconds,
        # With one core per rank the projection is the wall time, which reports of format 1 also have.
        "projected_seconds": timing.projected_seconds if report.is_oversubscribed else timing.job_seconds,
        "projected_loop_seconds": timing.projected_loop_seconds,
        "disturbed": not report.is_oversubscribed and timing.has_cpu_contention,
        **_extract_speedup_columns(report.speedup, report.is_oversubscribed),
    }


def load_run_rows(directories: Iterable[str | Path]) -> list[ResultRow]:
    """Return one row for each finished MPI run in `directories`, sorted by `POINT_KEY_COLUMNS`.

    Any other directory is skipped with a warning, so that one failed job does not invalidate a sweep.

    Raises:
        InputError: No directory contains a finished MPI run.
    """
    rows = []
    for run_directory in directories:
        try:
            rows.append(_load_run_row(run_directory))
        except InputError as error:
            log_error(f"{error}; skipped")
    if not rows:
        raise InputError("none of these directories contains a finished MPI run")
    if contended_run_count := sum(row["disturbed"] for row in rows):
        log_error(
            f"other processes competed for the cores in {format_quantity(contended_run_count, 'run')}, "
            "so every speed-up derived from those timings is unreliable"
        )
    return sorted(rows, key=lambda row: [row[name] for name in POINT_KEY_COLUMNS])


def _aggregate_point(runs: list[ResultRow]) -> ResultRow:
    point = runs[0] | {name: float(np.median(extract_column(runs, name))) for name in MEDIAN_COLUMNS}
    observed_speedup = point[OBSERVED_SPEEDUP_COLUMN]
    min_first_quartile = extract_column(runs, f"{OBSERVED_SPEEDUP_COLUMN}_low").min()
    max_third_quartile = extract_column(runs, f"{OBSERVED_SPEEDUP_COLUMN}_high").max()
    return point | {
        "disturbed": any(run["disturbed"] for run in runs),
        "runs": len(runs),
        "lower_error": max(observed_speedup - min_first_quartile, 0),
        "upper_error": max(max_third_quartile - observed_speedup, 0),
    }


def aggregate_repeats(rows: list[ResultRow]) -> list[ResultRow]:
    """Merge the `rows` that agree in `POINT_KEY_COLUMNS` into one point each.

    Returns:
        Rows with the medians of `MEDIAN_COLUMNS` (NaN if a value is missing), and the number of repeats in "runs".
        "lower_error" and "upper_error" are the distances from the observed speed-up to the lowest first quartile and
        the highest third quartile of any repeat.
    """
    return [_aggregate_point(runs) for runs in group_rows(rows, *POINT_KEY_COLUMNS).values()]


def format_point_label(point: ResultRow, column_names: Iterable[str]) -> str:
    """Format the values of `point` in `column_names` as a legend label."""
    labels = {
        "agents": f"n = {point['agents']}",
        "samples_per_agent": f"m = {point['samples_per_agent']:,}",
        "samples": f"{point['samples']:,} rows",
        "topology": plot_style.escape_label(point["topology"]),
        "delay": f"delay {format_duration(point['delay'])}" if point["delay"] else "no added delay",
        "features": f"{point['features']:,} features",
        "hosts": format_quantity(point["hosts"], "host"),
        "method": plot_style.escape_label(point["method"]),
        "flags": plot_style.escape_label(point["flags"]) or "default flags",
    }
    return ", ".join(labels[name] for name in column_names)
