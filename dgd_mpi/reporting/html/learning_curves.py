"""Learning curves from history.csv: of one run by stage, and of several runs together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dgd_mpi.models import boosting
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.reporting.html.plot_style import BLUE, GREEN, ORANGE
from dgd_mpi.reporting.html.saved_run import SavedRun, StageHistory
from dgd_mpi.reporting.scores import ERROR_MEASURES, ErrorMeasure
from dgd_mpi.utils.arrays import Array

STAGE_TITLES = {
    "stopping": "Early stopping",
    "totals": "Early stopping, secure aggregation",
    "slower": "Early stopping, smaller step size",
    "trial": "Trial of equation (3)",
    "training": "Training the model",
    boosting.SEARCH_STAGE: "Boosting: depth search",
    boosting.FINAL_STAGE: "Boosting: final training",
}
DISAGREEMENT_TITLE = "Disagreement in training"
ZERO_TOLERANCE = 1e-12  # smaller values are treated as zero
POINT_MARKER_STYLE: dict[str, Any] = {"marker": "o", "ms": 2.5}


class LearningCurve(NamedTuple):
    """An error `measure`, and the `history` of a stage that recorded it."""

    measure: ErrorMeasure
    history: StageHistory


class ComparedRun(NamedTuple):
    """A `run` on a comparison page, with its zero-based `run_index` there and the `history` to plot."""

    run_index: int
    run: SavedRun
    history: StageHistory


def _set_axis_scales(axes: Axes) -> None:
    """Make the x axis logarithmic, and also the y axis if the errors span more than a factor of 4."""
    min_error, max_error = axes.dataLim.intervaly
    plot_style.set_log_scale(axes, "xy" if 0 < 4 * min_error < max_error else "x")


def _plot_stage(axes: Axes, history: StageHistory, has_several_agents: bool) -> list[Any]:
    """Plot the errors that a stage recorded, and return the legend handles."""
    iterations = history["iteration"].clip(min=1)
    if "excess_risk" in history:
        label, error_column = "excess risk" + " of the worst agent" * has_several_agents, "excess_risk"
        min_column, max_column = "least_excess_risk", "excess_risk"
    else:
        label, error_column = "training", "training_rmse"
        min_column, max_column = "least_training_rmse", "greatest_training_rmse"
    handles: list[Any] = []
    if error_column in history:
        handles += axes.plot(iterations, history[error_column], color=BLUE, label=label, **POINT_MARKER_STYLE)
    if has_several_agents and min_column in history and max_column in history:
        axes.fill_between(iterations, history[min_column], history[max_column], color=BLUE, alpha=0.18, lw=0)
        handles.append(Patch(color=BLUE, alpha=0.18, lw=0, label="best to worst agent"))
    if "validation_rmse" in history:
        handles += axes.plot(
            iterations, history["validation_rmse"], color=ORANGE, label="validation", **POINT_MARKER_STYLE
        )
    farthest_rmse = history.get("farthest_agent_validation_rmse")
    if (
        has_several_agents
        and farthest_rmse is not None
        and not np.allclose(farthest_rmse, history.get("validation_rmse", 0), atol=0)
    ):
        handles += axes.plot(
            iterations, farthest_rmse, "--", color=ORANGE, lw=1, label="validation, agent farthest from the mean"
        )
    return handles


def uses_gossip(run: SavedRun) -> bool:
    """Return whether each agent had its own iterate in the final stage of `run`."""
    return "disagreement" in run.stage_histories.get("training", {})


def has_disagreement(run: SavedRun) -> bool:
    """Return whether the agents' iterates ever differed in the final stage of `run`."""
    return uses_gossip(run) and bool(run.stage_histories["training"]["disagreement"].max() > ZERO_TOLERANCE)


def _plot_positive_points(axes: Axes, x: Array, y: Array, **line_style: Any) -> None:
    """Plot the points that logarithmic axes can show."""
    is_positive = (x > 0) & (y > ZERO_TOLERANCE)
    if is_positive.any():
        axes.plot(x[is_positive], y[is_positive], **line_style)


def _plot_disagreement(axes: Axes, styled_runs: Sequence[tuple[SavedRun, dict[str, Any]]]) -> None:
    for run, line_style in styled_runs:
        history = run.stage_histories["training"]
        _plot_positive_points(axes, history["iteration"], history["disagreement"], **line_style)
    axes.set(xlabel="iteration", ylabel="relative distance from the mean")
    plot_style.set_log_scale(axes)


def select_plotted_stages(run: SavedRun) -> dict[str, StageHistory]:
    """Return the histories of `run` by stage, without the later folds, which only repeat a stage on other rows."""
    return {stage: history for stage, history in run.stage_histories.items() if "fold " not in stage}


def _format_stage_title(stage: str, run: SavedRun) -> str:
    if stage == "training" and run.report.blend_components:
        return "Training the kernel model"
    return STAGE_TITLES.get(stage, stage.capitalize())


def plot_learning_curves(run: SavedRun) -> list[Figure]:
    """Return a plot for each stage of `run`, all with the same error range, and a plot of the disagreement."""
    figures, stage_axes = [], []
    for stage, history in select_plotted_stages(run).items():
        figure, axes = plot_style.create_small_plot(_format_stage_title(stage, run), height=2.8)
        plot_style.add_bottom_legend(figure, _plot_stage(axes, history, run.report.agent_count > 1), 1)
        axes.set_xlabel("round" if stage in boosting.BOOSTING_STAGES else "iteration")
        axes.set_ylabel("excess risk" if run.report.synthetic_problem else "RMSE")
        figures.append(figure)
        stage_axes.append(axes)
    limit_points = [(1, error) for axes in stage_axes for error in axes.dataLim.intervaly]
    for axes in stage_axes:
        axes.update_datalim(limit_points, updatex=False)
        axes.autoscale_view()
        _set_axis_scales(axes)
    if has_disagreement(run):
        figure, axes = plot_style.create_small_plot(DISAGREEMENT_TITLE, height=2.8)
        _plot_disagreement(axes, [(run, {"color": GREEN, **POINT_MARKER_STYLE})])
        figures.append(figure)
    return figures


def select_primary_curve(run: SavedRun) -> LearningCurve | None:
    """Return the most informative error in the history of `run`, from the last stage that recorded it.

    The trial of equation (3) is skipped if the run then selected another method.
    """
    histories = [
        history
        for stage, history in select_plotted_stages(run).items()
        if stage != "trial" or (run.report.training and run.report.training.method == "dgd")
    ]
    for measure in ERROR_MEASURES:
        for history in reversed(histories):
            if measure.history_column in history:
                return LearningCurve(measure, history)
    return None


def plot_run_comparison(measure: ErrorMeasure, compared_runs: Sequence[ComparedRun]) -> Figure:
    """Plot the error `measure` of `compared_runs` against iterations and traffic, and plot their disagreement."""
    cost_axes = [("iteration", "iteration", "Error against iterations")]  # history column, axis label, title
    if any(run.report.training and run.report.training.byte_count for _, run, _ in compared_runs):
        cost_axes.append(("bytes", "bytes sent", "Error against traffic"))
    disagreeing_runs = [
        (run, plot_style.get_series_style(run_index) | {"ms": 3})
        for run_index, run, _ in compared_runs
        if has_disagreement(run)
    ]
    subplot_count = len(cost_axes) + bool(disagreeing_runs)
    figure, subplots = plot_style.create_subplots(subplot_count, width=min(6.5, 11 / subplot_count), height=3.3)
    for axes, (cost_column, cost_label, title) in zip(subplots, cost_axes, strict=False):
        for run_index, _, history in compared_runs:
            if cost_column in history:
                line_style = plot_style.get_series_style(run_index)
                _plot_positive_points(axes, history[cost_column], history[measure.history_column], ms=3, **line_style)
        axes.set(xlabel=cost_label, ylabel=measure.label, title=title)
        if axes.lines:
            _set_axis_scales(axes)
    if disagreeing_runs:
        _plot_disagreement(subplots[-1], disagreeing_runs)
        subplots[-1].set_title(DISAGREEMENT_TITLE)
    handles = [
        plot_style.create_legend_handle(
            f"{run_index + 1}. {plot_style.escape_label(run.name)}", **plot_style.get_series_style(run_index)
        )
        for run_index, run, _ in compared_runs
    ]
    plot_style.add_bottom_legend(figure, handles)
    return figure
