"""Plots of a model's errors and effects. Each is drawn from aggregates, and is small enough to read on a phone."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dgd_mpi.reporting.html import plot_style
from dgd_mpi.reporting.html.plot_style import BLUE, GREY, ORANGE
from dgd_mpi.reporting.scores import select_primary_metric, sort_sites_by_error
from dgd_mpi.schema.importance import EffectCurve
from dgd_mpi.schema.scores import PredictionCurve, Scores, TimeCurve

LIGHT_GREY = "#c4c9ce"
MAX_PLOTTED_SITES = 24
MAX_SHORT_LABEL_LENGTH = 20
MAX_HORIZONTAL_LABEL_LENGTH = 24  # of all tick labels together; longer ones are rotated
TIME_TICK_COUNT = 3


def plot_predicted_vs_actual(curve: PredictionCurve, is_classification: bool) -> Figure:
    """Plot the mean target against the mean prediction of `curve`: a calibration plot if `is_classification`."""
    title = f"Probability of {curve.output_name}" if is_classification else curve.output_name
    figure, axes = plot_style.create_small_plot(title, height=3.0)
    predicted, actual, rmse = np.array(curve.predicted), np.array(curve.actual), np.array(curve.rmse)
    limits = [min(predicted.min(), actual.min()), max(predicted.max(), actual.max())]
    handles: list[Any] = axes.plot(predicted, actual, "o-", color=BLUE, ms=3.5, lw=1, label="mean", zorder=3)
    handles += axes.plot(limits, limits, "--", color=GREY, lw=1, label="ideal")
    if is_classification:
        axes.set(xlabel="predicted probability", ylabel="observed frequency")
    else:
        residual_std = np.sqrt(np.maximum(rmse**2 - (actual - predicted) ** 2, 0))
        axes.fill_between(predicted, actual - residual_std, actual + residual_std, color=BLUE, alpha=0.15, lw=0)
        handles.append(Patch(color=BLUE, alpha=0.15, lw=0, label="± 1 s.d."))
        axes.set(xlabel="predicted", ylabel="actual")
    plot_style.set_compact_ticks(axes.xaxis)
    plot_style.set_compact_ticks(axes.yaxis)
    plot_style.add_bottom_legend(figure, handles, 3)
    return figure


def _plot_time_series(curve: TimeCurve, title: str, series: list[tuple[str, list[float], str]]) -> tuple[Figure, Axes]:
    """Plot each `(label, values, colour)` of `series` against the times of `curve`."""
    figure, axes = plot_style.create_small_plot(title, height=3.0)
    handles: list[Any] = []
    for label, values, colour in series:
        handles += axes.plot(curve.positions, values, "o-", color=colour, ms=3, label=label)
    tick_indices = np.unique(np.linspace(0, len(curve.positions) - 1, TIME_TICK_COUNT).round().astype(int))
    axes.set_xticks(
        [curve.positions[index] for index in tick_indices], [curve.time_labels[index] for index in tick_indices]
    )
    axes.set_xlabel(plot_style.escape_label(", ".join(curve.time_columns), plot_style.MAX_SMALL_TITLE_LENGTH))
    plot_style.add_bottom_legend(figure, handles, 2)
    return figure, axes


def plot_errors_over_time(curve: TimeCurve) -> list[Figure]:
    """Return two plots of `curve` over time: the actual and predicted means, and the RMSE."""
    mean_series = [("actual", curve.actual, ORANGE), ("predicted", curve.predicted, BLUE)]
    mean_figure, _ = _plot_time_series(curve, f"{curve.output_name} over time", mean_series)
    error_figure, error_axes = _plot_time_series(curve, "Error over time", [("RMSE", curve.rmse, BLUE)])
    error_axes.set_ylim(0, 1.1 * max(curve.rmse) or 1)
    return [mean_figure, error_figure]


def plot_site_errors(site_scores: dict[str, Scores]) -> Figure:
    """Plot the primary metric of the model and the baseline for the non-empty `site_scores`, largest error first."""
    names, plotted_scores = zip(*sort_sites_by_error(site_scores)[:MAX_PLOTTED_SITES], strict=True)
    metric = select_primary_metric(plotted_scores[0])
    title = "Error by site" + f", the largest {len(names)}" * (len(names) < len(site_scores))
    figure, axes = plot_style.create_small_plot(title, height=1.1 + 0.22 * len(names))
    positions = range(len(names))
    axes.barh(positions, np.array(list(map(metric.get_baseline, plotted_scores)), float), 0.8, color=LIGHT_GREY)
    axes.barh(positions, np.array(list(map(metric.get_value, plotted_scores)), float), 0.45, color=BLUE)
    axes.set_yticks(positions, [plot_style.escape_label(name, MAX_SHORT_LABEL_LENGTH) for name in names])
    axes.set(xlabel=metric.label, ylim=(len(names) - 0.5, -0.5))
    plot_style.set_compact_ticks(axes.xaxis)
    axes.grid(False, axis="y")
    handles = [Patch(color=BLUE, label="model"), Patch(color=LIGHT_GREY, label="baseline")]
    plot_style.add_bottom_legend(figure, handles, 2)
    return figure


def _set_category_ticks(axes: Axes, categories: list[str]) -> None:
    labels = [plot_style.escape_label(category or "(missing)", MAX_SHORT_LABEL_LENGTH) for category in categories]
    is_rotated = sum(map(len, labels)) > MAX_HORIZONTAL_LABEL_LENGTH
    text_style: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_rotated else {}
    axes.set_xticks(range(len(labels)), labels, **text_style)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def plot_effect_curve(curve: EffectCurve, effect_range: tuple[float, float], is_classification: bool) -> Figure:
    """Plot the effect of one column on each output.

    Args:
        curve: The effects of the column.
        effect_range: The minimum and maximum effect over all columns, so that their plots share a scale.
        is_classification: Whether the outputs are probabilities.
    """
    figure, axes = plot_style.create_small_plot(curve.column_name, height=2.6)
    categories = [position for position in curve.positions if isinstance(position, str)]
    positions = range(len(categories)) if categories else curve.positions
    line_style: dict[str, Any] = {"ls": "", "ms": 5} if categories else {"ls": "-", "ms": 3}
    handles: list[Any] = []
    for output_index, (output_name, effects) in enumerate(curve.effects_by_output.items()):
        label = plot_style.escape_label(output_name, MAX_SHORT_LABEL_LENGTH)
        handles += axes.plot(positions, effects, label=label, **plot_style.get_series_style(output_index) | line_style)
    if categories:
        _set_category_ticks(axes, categories)
    else:
        plot_style.set_compact_ticks(axes.xaxis, prefer_integers=True)
    axes.axhline(0, color=GREY, lw=0.8, zorder=1)
    min_effect, max_effect = effect_range
    margin = 0.08 * (max_effect - min_effect) or 1
    axes.set(
        ylabel="change in the " + ("probability" if is_classification else "prediction"),
        ylim=(min_effect - margin, max_effect + margin),
    )
    if len(handles) > 1:
        plot_style.add_bottom_legend(figure, handles, 4)
    return figure
