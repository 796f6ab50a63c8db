"""A decorator that repeats a study for each value of `--agents` and merges the results."""

from argparse import Namespace
from collections.abc import Callable
from functools import wraps

import numpy as np
from matplotlib.figure import Figure

from dgd_mpi.reporting.html import plot_style
from dgd_mpi.studies.results import ResultRow, StudyResult, extract_column, group_rows, plot_error_bars

StudyFunction = Callable[[Namespace], StudyResult]


def _plot_metric_vs_agents(rows: list[ResultRow], metric_label: str) -> Figure:
    figure, (axes,) = plot_style.create_subplots(1, width=6.5)
    legend_handles = []
    for series_index, ((series_name,), series_rows) in enumerate(group_rows(rows, "series").items()):
        style = plot_style.get_series_style(series_index)
        plot_error_bars(axes, series_rows, "agents", "value", **style)
        label = plot_style.escape_label(series_name)
        is_missing = np.isnan(extract_column(series_rows, "value"))
        if is_missing.any():
            missing_counts = ", ".join(f"{count:,.0f}" for count in extract_column(series_rows, "agents")[is_missing])
            label += f" (none at n = {missing_counts})"
        legend_handles.append(plot_style.create_legend_handle(label, **style))
    axes.set(xlabel="agents n", title=metric_label[0].upper() + metric_label[1:])
    plot_style.set_log_scale(axes, "xy" if np.any(extract_column(rows, "value") > 0) else "x")
    agent_counts = sorted({row["agents"] for row in rows})
    axes.set_xticks(agent_counts, [f"{count:,}" for count in agent_counts])
    axes.set_xticks([], minor=True)
    plot_style.add_bottom_legend(figure, legend_handles, 3)
    return figure


def _merge_results(results_by_agent_count: dict[int, StudyResult]) -> StudyResult:
    """Concatenate the tables with an "agents" column, and plot the summary metric as the main figure."""
    rows: list[ResultRow] = []
    metric_rows: list[ResultRow] = []
    extra_tables = {"against-n": metric_rows}
    summary_lines: list[str] = []
    for agent_count, result in results_by_agent_count.items():
        assert result.summary_metric
        metric = result.summary_metric
        key_columns: ResultRow = {"agents": agent_count}
        rows += [key_columns | row for row in result.rows]
        for table_name, table_rows in result.extra_tables.items():
            extra_tables.setdefault(table_name, []).extend(key_columns | row for row in table_rows)
        metric_rows.extend(key_columns | {"series": name} | estimate for name, estimate in metric.series.items())
        summary_lines += [f"n = {agent_count:,}", *result.summary_lines, ""]
    extra_figures = {f"n{agent_count}": result.figure for agent_count, result in results_by_agent_count.items()}
    figure = _plot_metric_vs_agents(metric_rows, metric.label)
    return StudyResult(rows, figure, summary_lines, extra_tables, extra_figures)


def sweep_agent_counts(study_function: StudyFunction) -> StudyFunction:
    """Wrap `study_function`, which expects one integer in `flags.agents`, so that it accepts a list."""

    @wraps(study_function)
    def run_sweep(flags: Namespace) -> StudyResult:
        # The largest count runs first, because it is the most likely to exceed a limit.
        agent_counts = sorted(set(flags.agents), reverse=True)
        results = {count: study_function(Namespace(**vars(flags) | {"agents": count})) for count in agent_counts}
        if len(agent_counts) == 1:
            return results[agent_counts[0]]
        return _merge_results(dict(reversed(results.items())))

    return run_sweep
