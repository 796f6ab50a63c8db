"""The `methods` study: test error against iterations, bytes and seconds, for arbitrary methods and settings.

A setting is one value of `--compare`: a string of `train` flags.
"""

import tempfile
from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dgd_mpi.cli.flags import build_settings
from dgd_mpi.cli.runner import log, log_error
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import DivergenceError
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.studies.agent_sweep import sweep_agent_counts
from dgd_mpi.studies.results import (
    ResultRow,
    StudyResult,
    SummaryMetric,
    compute_mean_and_error,
    extract_column,
    extract_estimate,
    format_with_error,
    group_rows,
    plot_error_bars,
)
from dgd_mpi.studies.train_test_split import write_train_test_split
from dgd_mpi.studies.trials import parse_trial_settings, run_trial
from dgd_mpi.utils.formatting import format_bytes, format_duration, format_quantity, format_table, sanitize_text

COST_LABELS = {
    "iteration": "iterations",
    "bytes": "bytes sent by all agents",
    "seconds": "seconds (agents simulated in turn)",
}
# The y axis ends at this multiple of the largest error of a stable run, which leaves room to see a run diverge.
Y_LIMIT_FACTOR = 30


def _run_repeat(
    base_settings: Settings, flag_strings: list[str], repeat_index: int
) -> tuple[list[ResultRow], set[str]]:
    """Run every setting on the same data. Return a row for each evaluation step, and the settings that diverged."""
    rows = []
    diverged_settings = set()
    with tempfile.TemporaryDirectory(prefix="dgd-mpi-") as split_directory:
        settings = base_settings.replace_values(seed=base_settings.run.seed + repeat_index)
        if settings.table.data and not settings.table.test:
            settings = settings.replace_values(**write_train_test_split(settings, Path(split_directory)))
        for flag_string in flag_strings:
            if settings.table.data:
                log(f"repeat {repeat_index + 1}: {sanitize_text(flag_string)}")
            trial_rows, divergence_error = run_trial(parse_trial_settings(flag_string, settings))
            rows += [{"setting": flag_string, "repeat": repeat_index} | row for row in trial_rows]
            if divergence_error:
                log_error(f"--compare {flag_string!r}: {divergence_error}")
                diverged_settings.add(flag_string)
    return rows, diverged_settings


def _summarize_setting(rows: list[ResultRow], reference_errors: dict[int, float]) -> ResultRow:
    """Average one setting's final values over repeats. `reference_errors` are the first setting's, by repeat."""
    runs = list(group_rows(rows, "repeat").values())
    final_rows = [run[-1] for run in runs]
    summary = {"setting": rows[0]["setting"], "method": "/".join(sorted({row["method"] for row in final_rows}))}
    for name in ("error", *COST_LABELS, "job_bytes", "job_round_trips"):
        summary |= compute_mean_and_error(name, extract_column(final_rows, name))
    byte_counts = [sum(stage_rows[-1]["bytes"] for stage_rows in group_rows(run, "stage").values()) for run in runs]
    summary |= compute_mean_and_error("bytes_of_all_stages", byte_counts)
    error_ratios = [row["error"] / reference_errors[row["repeat"]] for row in final_rows]
    return summary | compute_mean_and_error("error_over_first", error_ratios)


def _summarize_settings(rows: list[ResultRow]) -> list[ResultRow]:
    setting_groups = list(group_rows(rows, "setting").values())
    if not setting_groups:
        return []
    reference_runs = group_rows(setting_groups[0], "repeat")
    reference_errors = {repeat_index: run[-1]["error"] for (repeat_index,), run in reference_runs.items()}
    return [_summarize_setting(setting_rows, reference_errors) for setting_rows in setting_groups]


def _plot_mean_curve(
    axes: Axes, rows: list[ResultRow], summary: ResultRow, cost_column: str, series_index: int
) -> None:
    """Plot the mean error at the evaluation steps that all repeats share, followed by the mean final error."""
    repeat_count = len(group_rows(rows, "repeat"))
    # The cost is a median, because one stall of the process would shift the mean of the seconds.
    points = [
        {cost_column: np.median(extract_column(step_rows, cost_column))}
        | compute_mean_and_error("error", extract_column(step_rows, "error"))
        for step_rows in group_rows(rows, "iteration").values()
        if len(step_rows) == repeat_count
    ]
    points = [point for point in [*points, summary] if point[cost_column] > 0]  # the axis is logarithmic
    if not points:
        return
    style = plot_style.get_series_style(series_index)
    costs = extract_column(points, cost_column)
    errors = extract_column(points, "error")
    standard_errors = np.nan_to_num(extract_column(points, "error_se"))
    axes.plot(costs, errors, color=style["color"], lw=1.2)
    axes.fill_between(costs, errors - standard_errors, errors + standard_errors, color=style["color"], alpha=0.12, lw=0)
    plot_error_bars(axes, [summary], cost_column, "error", ms=6, zorder=3, **style)


def _plot_diverged_curve(axes: Axes, rows: list[ResultRow], cost_column: str, colour: str) -> None:
    """Plot the last stage of the first repeat that diverged."""
    diverged_runs = list(group_rows((row for row in rows if row["diverged"]), "repeat").values())
    if not diverged_runs:
        return
    run = diverged_runs[0]
    points = [row for row in run if row["stage"] == run[-1]["stage"] and row[cost_column] > 0]
    if points:
        axes.plot(extract_column(points, cost_column), extract_column(points, "error"), ":", color=colour, lw=1.6)


def _limit_y_axis(axes: Axes, rows: list[ResultRow]) -> None:
    """Cap the y axis if a run diverged, because its errors would flatten all other curves."""
    evaluated_rows = [row for row in rows if "error" in row]
    stable_errors = [row["error"] for row in evaluated_rows if not row["diverged"]]
    if len(stable_errors) < len(evaluated_rows):
        upper_limit = Y_LIMIT_FACTOR * max(stable_errors or [evaluated_rows[0]["error"]])
        axes.set_ylim(0.7 * extract_column(evaluated_rows, "error").min(), upper_limit)


def _plot_method_comparison(
    rows: list[ResultRow], summaries: list[ResultRow], diverged_settings: list[str], metric_name: str
) -> Figure:
    figure, subplots = plot_style.create_subplots(3, width=3.9)
    rows_by_setting = group_rows(rows, "setting")
    legend_handles = []
    for series_index, summary in enumerate(summaries):
        training_rows = [row for row in rows_by_setting[summary["setting"],] if row["stage"] == "training"]
        for axes, cost_column in zip(subplots, COST_LABELS, strict=True):
            _plot_mean_curve(axes, training_rows, summary, cost_column, series_index)
        label = plot_style.escape_label(summary["setting"]) + ("" if summary["bytes"] else " (sends nothing)")
        legend_handles.append(plot_style.create_legend_handle(label, **plot_style.get_series_style(series_index)))
    for series_index, flag_string in enumerate(diverged_settings, len(summaries)):
        colour = plot_style.get_series_style(series_index)["color"]
        for axes, cost_column in zip(subplots, COST_LABELS, strict=True):
            _plot_diverged_curve(axes, rows_by_setting.get((flag_string,), []), cost_column, colour)
        label = f"{plot_style.escape_label(flag_string)} (diverged)"
        legend_handles.append(plot_style.create_legend_handle(label, ls=":", color=colour))
    _limit_y_axis(subplots[0], rows)
    for axes, cost_label in zip(subplots, COST_LABELS.values(), strict=True):
        if axes is not subplots[0]:
            axes.sharey(subplots[0])
        axes.set(xlabel=cost_label, ylabel=f"worst agent's {metric_name}")
        plot_style.set_log_scale(axes, "xy" if axes.lines else "y")
    plot_style.add_bottom_legend(figure, legend_handles)
    return figure


def _format_summary_table(summaries: list[ResultRow], metric_name: str, repeat_count: int) -> list[str]:
    table = [("setting", metric_name, "ratio to first", "iterations", "bytes", "seconds", "job bytes", "round trips")]
    for summary in summaries:
        method_suffix = "" if summary["method"] in summary["setting"] else f" ({summary['method']})"
        table.append(
            (
                sanitize_text(summary["setting"]) + method_suffix,
                format_with_error(summary, "error", ".4g"),
                format_with_error(summary, "error_over_first", ".3f"),
                f"{summary['iteration']:,.0f}",
                format_bytes(summary["bytes"]),
                format_duration(summary["seconds"]),
                format_bytes(summary["job_bytes"]),
                f"{summary['job_round_trips']:,.0f}",
            )
        )
    return [
        f"The worst agent at the end of training, as a mean over {format_quantity(repeat_count, 'repeat')}",
        *format_table(table),
        "Iterations, bytes and seconds cover the last stage. The last two columns cover the whole job, with set-up.",
        "The agents are simulated: seconds are summed over all agents, and include no network time.",
    ]


@sweep_agent_counts
def run_study(flags: Namespace) -> StudyResult:
    """Train every setting of `--compare` in each repeat, and compare the errors and costs."""
    base_settings = build_settings(flags).replace_values(simulate=flags.agents)
    flag_strings = list(dict.fromkeys(flag_string.strip() or "auto" for flag_string in flags.compare))
    for flag_string in flag_strings:
        parse_trial_settings(flag_string, base_settings)  # validate every setting before the first run

    rows: list[ResultRow] = []
    divergence_counts: Counter[str] = Counter()
    for repeat_index in range(flags.repeats):
        repeat_rows, diverged_in_repeat = _run_repeat(base_settings, flag_strings, repeat_index)
        rows += repeat_rows
        divergence_counts.update(diverged_in_repeat)
    if not rows:
        raise DivergenceError(
            "every setting diverged before its first evaluation step; give a smaller --step-size, or omit it"
        )

    diverged_settings = [flag_string for flag_string in flag_strings if divergence_counts[flag_string]]
    # A setting that diverged in any repeat gets no summary: a mean over its other repeats has survivorship bias.
    summaries = _summarize_settings([row for row in rows if row["setting"] not in diverged_settings])
    metric_name = "test RMSE" if base_settings.table.data else "excess risk"
    summary_lines = _format_summary_table(summaries, metric_name, flags.repeats) if summaries else []
    summary_lines += [
        f"Diverged in {divergence_counts[flag_string]} of {flags.repeats}: {sanitize_text(flag_string)}"
        for flag_string in diverged_settings
    ]
    final_errors = {summary["setting"]: extract_estimate(summary, "error") for summary in summaries}
    final_errors |= {flag_string: {"value": None, "value_se": None} for flag_string in diverged_settings}
    summary_metric = SummaryMetric(f"worst agent's {metric_name}", final_errors)
    figure = _plot_method_comparison(rows, summaries, diverged_settings, metric_name)
    return StudyResult(rows, figure, summary_lines, {"summary": summaries}, summary_metric=summary_metric)
