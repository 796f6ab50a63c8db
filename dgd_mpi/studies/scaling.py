"""Strong and weak scaling of the training loop and of the whole job, from runs with different rank counts.

A point is the aggregate of one configuration's repeats, as `speedup_runs.aggregate_repeats` returns it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dgd_mpi.reporting.html import plot_style
from dgd_mpi.studies.results import ResultRow, extract_column, group_rows
from dgd_mpi.studies.speedup_runs import CPU_CONTENTION_LABEL, PROJECTED_LABEL, format_point_label
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.formatting import format_duration, format_number, format_table, sanitize_text

SERIES_KEY_COLUMNS = "topology", "delay", "features", "flags"  # constant within a series
FIXED_SIZE_COLUMNS = {"strong": "samples", "weak": "samples_per_agent"}
SCALING_TITLES = {"strong": "Strong scaling", "weak": "Weak scaling"}
DURATION_COLUMNS = {"training loop": "projected_loop_seconds", "whole job": "projected_seconds"}


@dataclass(frozen=True)
class ScalingSeries:
    """One scaling curve.

    Attributes:
        name: The fixed size, and the values that distinguish this series from the others.
        points: The points in ascending order of rank count. The first is the baseline.
    """

    name: str
    points: list[ResultRow]

    def has_cpu_contention(self, point_index: int) -> bool:
        """Return whether other processes slowed the point at `point_index`, or the baseline of its speed-up."""
        return self.points[0]["disturbed"] or self.points[point_index]["disturbed"]

    def compute_speedup(self, duration_column: str) -> Array:
        """Return each point's throughput (rows / `duration_column`) relative to one rank, with shape (point_count,).

        A baseline with several ranks is assumed to scale linearly.
        """
        with np.errstate(all="ignore"):
            throughputs = extract_column(self.points, "samples") / extract_column(self.points, duration_column)
            return throughputs / throughputs[0] * self.points[0]["agents"]


def _group_into_series(points: list[ResultRow], fixed_size_column: str) -> list[ScalingSeries]:
    """Return the series that keep `fixed_size_column` constant and have at least two rank counts."""
    # Sizes are compared to two significant digits, because dividing the rows among the ranks drops a remainder.
    keyed_points = [point | {"rounded_size": f"{point[fixed_size_column]:.2g}"} for point in points]
    groups = [
        sorted(group, key=lambda point: point["agents"])
        for group in group_rows(keyed_points, "rounded_size", *SERIES_KEY_COLUMNS).values()
    ]
    groups = [group for group in groups if group[0]["agents"] < group[-1]["agents"]]
    baselines = [group[0] for group in groups]
    varying_columns = [name for name in SERIES_KEY_COLUMNS if len(group_rows(baselines, name)) > 1]
    label_columns = [fixed_size_column, *varying_columns]
    return [ScalingSeries(format_point_label(group[0], label_columns), group) for group in groups]


def build_scaling_series(points: list[ResultRow]) -> dict[str, list[ScalingSeries]]:
    """Return the series in `points` by scaling type, "strong" or "weak". A type without series is omitted."""
    return {
        scaling_type: all_series
        for scaling_type, fixed_size_column in FIXED_SIZE_COLUMNS.items()
        if (all_series := _group_into_series(points, fixed_size_column))
    }


def plot_scaling(axes: Axes, scaling_type: str, all_series: list[ScalingSeries]) -> None:
    """Plot the speed-up of `all_series` against the rank count on `axes`, under the title of `scaling_type`."""
    all_points = [point for series in all_series for point in series.points]
    rank_counts = sorted({point["agents"] for point in all_points})
    legend_handles = [*axes.plot(rank_counts, rank_counts, color="#cccccc", lw=3, label="linear")]
    is_single_series = len(all_series) == 1
    for series_index, series in enumerate(all_series):
        agent_counts = extract_column(series.points, "agents")
        is_measured = extract_column(series.points, "oversubscribed") == 0
        colour = plot_style.GREY if is_single_series else plot_style.COLOURS[series_index % len(plot_style.COLOURS)]
        axes.plot(agent_counts, extract_column(series.points, "predicted"), "--", color=colour, lw=1.1)
        for duration_index, (duration_name, duration_column) in enumerate(DURATION_COLUMNS.items()):
            style: dict[str, Any] = plot_style.get_series_style(duration_index)
            if not is_single_series:
                style = style | {"color": colour}
            speedups = series.compute_speedup(duration_column)
            # Every point gets a hollow marker, and the measured ones are then filled.
            axes.plot(agent_counts, speedups, mfc="white", ms=6, **style)
            axes.plot(agent_counts[is_measured], speedups[is_measured], ls="none", ms=6, **style)
            label = duration_name if is_single_series else f"{duration_name}, {series.name}"
            legend_handles.append(plot_style.create_legend_handle(label, **style))
    if np.isfinite(extract_column(all_points, "predicted")).any():
        legend_handles.insert(1, plot_style.create_legend_handle("nm / (m + τ + Deg(P))", ls="--"))
    if any(point["oversubscribed"] for point in all_points):
        legend_handles.append(plot_style.create_legend_handle(PROJECTED_LABEL, ls="none", marker="o", mfc="white"))
    title = SCALING_TITLES[scaling_type] + (f" ({all_series[0].name})" if is_single_series else "")
    if any(point["disturbed"] for point in all_points):
        title += f"\n{CPU_CONTENTION_LABEL}"
    axes.set(xlabel="ranks n", ylabel="rows a second, over one rank's", title=title)
    plot_style.set_log_scale(axes)
    axes.set_xticks(rank_counts, list(map(str, rank_counts)))
    axes.set_xticks([], minor=True)
    axes.legend(handles=legend_handles, loc="upper left", fontsize=9 if is_single_series else 7)


def _format_if_finite(value: float) -> str:
    return format_number(value, 3) if np.isfinite(value) else ""


def format_scaling_table(scaling_type: str, series: ScalingSeries) -> list[str]:
    """Return the lines of a table of the durations and speed-ups of `series`, under the title of `scaling_type`."""
    table = [["n", "method", "formula", "loop", "speed-up", "whole job", "speed-up", "error", ""]]
    for point_index, point in enumerate(series.points):
        cells = [str(point["agents"]), sanitize_text(point["method"]), _format_if_finite(point["predicted"])]
        for duration_column in DURATION_COLUMNS.values():
            cells.append(format_duration(point[duration_column]) if point[duration_column] > 0 else "")
            cells.append(_format_if_finite(series.compute_speedup(duration_column)[point_index]))
        notes = ["projected"] if point["oversubscribed"] else []
        if series.has_cpu_contention(point_index):
            notes.append(CPU_CONTENTION_LABEL)
        table.append([*cells, _format_if_finite(point["error"]), ", ".join(notes)])
    return [f"{SCALING_TITLES[scaling_type]} ({series.name})", *format_table(table)]
