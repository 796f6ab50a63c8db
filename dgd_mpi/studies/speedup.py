"""The `speedup` study: the per-iteration speed-up of MPI runs against nm / (m + tau + Deg(P)), and their scaling."""

from argparse import Namespace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dgd_mpi.errors import InputError
from dgd_mpi.profiling.speedup import SPEEDUP_RELATIVE_TOLERANCE
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.studies.mpi_launcher import launch_runs
from dgd_mpi.studies.results import ResultRow, StudyResult, extract_column, group_rows
from dgd_mpi.studies.scaling import ScalingSeries, build_scaling_series, format_scaling_table, plot_scaling
from dgd_mpi.studies.speedup_runs import (
    CPU_CONTENTION_LABEL,
    OBSERVED_SPEEDUP_COLUMN,
    POINT_KEY_COLUMNS,
    PROJECTED_LABEL,
    aggregate_repeats,
    format_point_label,
    load_run_rows,
)
from dgd_mpi.utils.formatting import format_duration, format_number, format_table, sanitize_text

AXIS_LABELS = {"agents": "ranks n", "samples_per_agent": "rows per rank m"}
TOLERANCE_BAND_COLOUR = "#ececec"


def _plot_observed_speedup(axes: Axes, points: list[ResultRow], x_column: str, style: dict[str, Any]) -> None:
    """Plot the speed-ups with error bars, using filled markers if measured and hollow ones if projected."""
    for (is_oversubscribed,), group in group_rows(points, "oversubscribed").items():
        axes.errorbar(
            extract_column(group, x_column),
            extract_column(group, OBSERVED_SPEEDUP_COLUMN),
            (extract_column(group, "lower_error"), extract_column(group, "upper_error")),
            ls="none",
            ms=6,
            mfc="white" if is_oversubscribed else style["color"],
            lw=1,
            **style,
        )


def _select_series_columns(points: list[ResultRow], x_column: str) -> list[str]:
    """Return the columns that identify a series: those that vary independently of `x_column`, and a constant size.

    With a fixed total of rows, m is a function of n, and is therefore not selected.
    """
    x_value_count = len(group_rows(points, x_column))
    varying_columns = [
        name
        for name in POINT_KEY_COLUMNS
        if name != "oversubscribed" and len(group_rows(points, x_column, name)) > x_value_count
    ]
    return varying_columns + [name for name in AXIS_LABELS if name != x_column and len(group_rows(points, name)) == 1]


def _plot_identity_band(axes: Axes, points: list[ResultRow]) -> None:
    """Plot the line observed = predicted, and the tolerance band around it."""
    speedups = np.r_[extract_column(points, "predicted"), extract_column(points, OBSERVED_SPEEDUP_COLUMN)]
    limits = np.array([speedups.min() / 1.4, speedups.max() * 1.4])
    lower_edge = limits * (1 - SPEEDUP_RELATIVE_TOLERANCE)
    upper_edge = limits * (1 + SPEEDUP_RELATIVE_TOLERANCE)
    axes.fill_between(limits, lower_edge, upper_edge, color=TOLERANCE_BAND_COLOUR, zorder=0)
    axes.plot(limits, limits, "--", color=plot_style.GREY, lw=1.1)


def _plot_iteration_speedup(figure: Figure, parity_axes: Axes, size_axes: Axes, points: list[ResultRow]) -> None:
    """Plot the observed speed-up against the predicted one, and both against n or m, whichever has more values."""
    x_column = max(AXIS_LABELS, key=lambda name: len(group_rows(points, name)))
    series_columns = _select_series_columns(points, x_column)
    legend_handles: list[Any] = []
    for series_index, series_points in enumerate(group_rows(points, *series_columns).values()):
        style = plot_style.get_series_style(series_index)
        _plot_observed_speedup(parity_axes, series_points, "predicted", style)
        _plot_observed_speedup(size_axes, series_points, x_column, style)
        predicted = extract_column(series_points, "predicted")
        size_axes.plot(extract_column(series_points, x_column), predicted, "--_", color=style["color"], ms=12, lw=1.1)
        label = format_point_label(series_points[0], series_columns) or "measured"
        legend_handles.append(plot_style.create_legend_handle(label, ls="none", **style))
    _plot_identity_band(parity_axes, points)
    parity_axes.set(xlabel="predicted: nm / (m + τ + Deg(P))", ylabel="measured or projected")
    parity_axes.set_title("Speed-up of one iteration")
    size_axes.set(xlabel=AXIS_LABELS[x_column], ylabel="speed-up", title="Measured (points) and predicted (dashes)")
    plot_style.set_log_scale(parity_axes)
    plot_style.set_log_scale(size_axes)
    sizes = sorted({point[x_column] for point in points})
    ticks = sizes[:: 1 + len(sizes) // 8]
    size_axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    size_axes.set_xticks([], minor=True)
    band_label = f"within {SPEEDUP_RELATIVE_TOLERANCE:.0%} of predicted"
    legend_handles.append(Patch(color=TOLERANCE_BAND_COLOUR, label=band_label))
    if any(point["oversubscribed"] for point in points):
        legend_handles.append(plot_style.create_legend_handle(PROJECTED_LABEL, ls="none", marker="o", mfc="white"))
    plot_style.add_bottom_legend(figure, legend_handles, 3)


def _plot_speedup_study(calibrated_points: list[ResultRow], series_by_type: dict[str, list[ScalingSeries]]) -> Figure:
    """Plot the scaling curves in the top row, and the per-iteration speed-up in the bottom row."""
    subplot_rows = [list(series_by_type), ["parity", "size"] if calibrated_points else []]
    mosaic = [names * (2 // len(names)) for names in subplot_rows if names]  # a single subplot spans both columns
    figure = Figure((9.2, 3.8 * len(mosaic)), layout="constrained")
    subplots = figure.subplot_mosaic(mosaic)  # type: ignore[arg-type]
    for scaling_type, all_series in series_by_type.items():
        plot_scaling(subplots[scaling_type], scaling_type, all_series)
    if calibrated_points:
        _plot_iteration_speedup(figure, subplots["parity"], subplots["size"], calibrated_points)
    return figure


def _format_point_notes(point: ResultRow, varying_columns: list[str]) -> str:
    notes = [sanitize_text(point[name]) for name in varying_columns]
    notes.append("oversubscribed: projected" if point["oversubscribed"] else "measured")
    if point["disturbed"]:
        notes.append(CPU_CONTENTION_LABEL)
    if point["extrapolated"]:
        notes.append("extrapolated")
    if point["source"] != "training loop":
        notes.append("synthetic workload")
    return ", ".join(filter(None, notes))


def _format_speedup_table(points: list[ResultRow]) -> list[str]:
    table = [
        ["topology", "n", "hosts", "m", "features", "delay", "runs", "tau", "predicted", "observed", "difference", ""]
    ]
    varying_columns = [name for name in ("method", "flags") if len(group_rows(points, name)) > 1]
    for point in points:
        table.append(
            [
                sanitize_text(point["topology"]),
                *(f"{point[name]:,}" for name in ("agents", "hosts", "samples_per_agent", "features")),
                format_duration(point["delay"]),
                str(point["runs"]),
                *(format_number(point[name], 3) for name in ("tau", "predicted", OBSERVED_SPEEDUP_COLUMN)),
                f"{point[OBSERVED_SPEEDUP_COLUMN] / point['predicted'] - 1:+.0%}",
                _format_point_notes(point, varying_columns),
            ]
        )
    return ["Speed-up of one iteration, with gradients from rows (medians over the runs)", *format_table(table)]


def run_study(flags: Namespace) -> StudyResult:
    """Launch the MPI runs, or read those of `--from-runs`, and report their speed-up and scaling."""
    rows = load_run_rows(flags.from_runs or launch_runs(flags))
    points = aggregate_repeats(rows)
    calibrated_points = [point for point in points if np.isfinite(point[OBSERVED_SPEEDUP_COLUMN])]
    series_by_type = build_scaling_series(points)
    if not calibrated_points and not series_by_type:
        raise InputError(
            "these runs have no measured speed-up, and no two of them differ only in the number of ranks; "
            "each run's summary says why it has none"
        )
    tables = [_format_speedup_table(calibrated_points)] if calibrated_points else []
    for scaling_type, all_series in series_by_type.items():
        tables += [format_scaling_table(scaling_type, series) for series in all_series]
    summary_lines = [line for table in tables for line in ["", *table]][1:]
    return StudyResult(rows, _plot_speedup_study(calibrated_points, series_by_type), summary_lines)
