"""Plots of the network: values by agent on the communication graph, time by rank, and speed-up."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from dgd_mpi.reporting.html import plot_style
from dgd_mpi.reporting.html.saved_run import SavedRun
from dgd_mpi.reporting.scores import list_site_errors
from dgd_mpi.reporting.summary.speedup import PROJECTED_LABEL
from dgd_mpi.schema.problem import GraphSummary
from dgd_mpi.schema.report import Report
from dgd_mpi.utils.arrays import Array

MAX_GRAPH_AGENTS = 128  # more agents are drawn as a heat map, since their edges would be illegible
MAX_LABELLED_AGENTS = 36
MAX_VECTOR_EDGES = 999  # more edges are rasterised, which limits the size of the SVG
CIRCULAR_LAYOUT_TOPOLOGIES = "ring", "path", "complete", "exponential"
LOOP_PHASES = "gradient", "exchange", "weighted sum", "check-ins"


class _AgentQuantity(NamedTuple):
    title: str
    label: str
    values: Array  # shape (agent_count,); NaN where withheld
    colour_map: str


def _compute_graph_layout(agent_count: int, graph: GraphSummary) -> Array:
    """Return the agents' coordinates in [-1, 1], with shape `(agent_count, 2)`."""
    layout_graph = nx.empty_graph(agent_count)
    layout_graph.add_edges_from(graph.edges)
    is_circular = graph.topology in CIRCULAR_LAYOUT_TOPOLOGIES or agent_count <= 5
    compute_layout = nx.circular_layout if is_circular else nx.kamada_kawai_layout
    return np.array(list(compute_layout(layout_graph).values()))


def _compute_colour_limits(values: Array) -> dict[str, Any]:
    """Return `vmin` and `vmax` at least 1% apart, so that values that differ only by rounding get one colour."""
    minimum, maximum = float(np.nanmin(values)), float(np.nanmax(values))
    padding = max(0.01 * (maximum or 1) - (maximum - minimum), 0) / 2
    return {"vmin": minimum - padding, "vmax": maximum + padding}


def _plot_graph_values(axes: Axes, positions: Array, edges: Array, quantity: _AgentQuantity) -> ScalarMappable:
    """Draw the graph with each node coloured by its value."""
    is_rasterized = len(edges) > MAX_VECTOR_EDGES
    axes.add_collection(
        LineCollection(list(positions[edges]), colors="#b5b5b5", lw=0.8, zorder=1, rasterized=is_rasterized)
    )
    is_labelled = len(positions) <= MAX_LABELLED_AGENTS
    nodes = axes.scatter(
        positions[:, 0],
        positions[:, 1],
        s=200 if is_labelled else 60,
        c=quantity.values,
        cmap=quantity.colour_map,
        plotnonfinite=True,
        edgecolors="#555555",
        linewidths=0.5,
        **_compute_colour_limits(quantity.values),
    )
    if is_labelled:
        is_dark = np.asarray(nodes.norm(quantity.values)) > 0.6
        for agent_index, (x, y) in enumerate(positions):
            colour = "white" if is_dark[agent_index] else "black"
            axes.text(x, y, str(agent_index), ha="center", va="center_baseline", size=8, color=colour)
    axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal")
    return nodes


def _plot_heatmap(axes: Axes, quantity: _AgentQuantity) -> ScalarMappable:
    """Draw the values in a square grid, row by row from agent 0."""
    values = quantity.values
    column_count = math.isqrt(len(values) - 1) + 1
    tiles = np.pad(values, (0, -len(values) % column_count), constant_values=np.nan).reshape(-1, column_count)
    return axes.imshow(tiles, cmap=quantity.colour_map, interpolation="none", **_compute_colour_limits(values))


def _select_agent_quantities(run: SavedRun) -> list[_AgentQuantity]:
    """Return the error and the gradient time, and the row counts if they differ or nothing else is known."""
    report, quantities = run.report, []
    if measures := list_site_errors(report):
        errors = np.array([measures[0].get_site_value(site.metrics) for site in report.sites], float)
        quantities.append(_AgentQuantity("Error", measures[0].label, errors, "Oranges"))
    if not report.is_simulated and np.any(run.phase_seconds.get("gradient", 0)):
        milliseconds = 1e3 * run.phase_seconds["gradient"]
        quantities.append(_AgentQuantity("Time", "milliseconds spent on gradients", milliseconds, "Blues"))
    if not quantities or max(report.row_counts) > min(report.row_counts) + 1:
        quantities.append(_AgentQuantity("Size", "rows", np.array(report.row_counts, float), "Greens"))
    return quantities


def plot_agent_metrics(run: SavedRun) -> Iterator[Figure]:
    """Yield a plot by agent for each of the error, the gradient time and the row count of `run`."""
    agent_count, graph = run.report.agent_count, run.report.graph
    positions = _compute_graph_layout(agent_count, graph) if agent_count <= MAX_GRAPH_AGENTS else None
    for quantity in _select_agent_quantities(run):
        figure, axes = plot_style.create_small_plot(quantity.title, height=3.0)
        if positions is None:
            mappable = _plot_heatmap(axes, quantity)
        else:
            mappable = _plot_graph_values(axes, positions, np.array(graph.edges), quantity)
        axes.set_axis_off()
        figure.colorbar(mappable, ax=axes, label=quantity.label, shrink=0.8)
        yield figure


def plot_rank_phases(run: SavedRun) -> Figure:
    """Plot each rank's time in the training loop of the MPI `run`, stacked by phase."""
    figure, (axes,) = plot_style.create_subplots(1, width=6.5, height=2.6)
    rank_count = run.report.agent_count
    bottom, handles = np.zeros(rank_count), []
    for colour, phase in zip(plot_style.COLOURS, LOOP_PHASES, strict=False):
        top = bottom + 1e3 * run.phase_seconds.get(phase, 0)
        if rank_count <= MAX_GRAPH_AGENTS:
            axes.bar(range(rank_count), top - bottom, bottom=bottom, color=colour)
        else:
            axes.stairs(top, np.arange(rank_count + 1) - 0.5, baseline=bottom, fill=True, color=colour)
        handles.append(Patch(color=colour, label=phase))
        bottom = top
    axes.set(xlabel="rank", ylabel="milliseconds", title="The training loop on each rank")
    axes.set_xlim(-0.6, rank_count - 0.4)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(False, axis="x")
    plot_style.add_bottom_legend(figure, handles, 4)
    return figure


def _select_observed_speedup(report: Report) -> tuple[float | None, str, str]:
    """Return the speed-up to compare with the predicted one, with its label and colour."""
    if not report.is_oversubscribed:
        return report.speedup.measured, "measured", plot_style.BLUE
    if report.speedup.projected:
        return report.speedup.projected, PROJECTED_LABEL, plot_style.GREEN
    return report.speedup.measured, "measured, oversubscribed", plot_style.COLOURS[5]


def plot_speedup(labelled_reports: Sequence[tuple[str, Report]]) -> Figure:
    """Plot the predicted and the observed speed-up for each `(label, report)` of `labelled_reports`."""
    run_count = len(labelled_reports)
    figure, (axes,) = plot_style.create_subplots(1, width=6.5 if run_count == 1 else 9, height=1.1 + 0.5 * run_count)
    handles_by_label: dict[str, Patch] = {}

    def draw_bar(position: float, speedup: float | None, label: str, colour: str) -> None:
        if speedup is not None:
            axes.bar_label(axes.barh(position, speedup, 0.36, color=colour), fmt="%.3g", padding=3)
            handles_by_label[label] = Patch(color=colour, label=label)

    for run_index, (_, report) in enumerate(labelled_reports):
        draw_bar(run_index - 0.19, report.speedup.predicted, "predicted: nm / (m + τ + Deg(P))", plot_style.GREY)
        draw_bar(run_index + 0.19, *_select_observed_speedup(report))
    axes.set_yticks(range(run_count), [plot_style.escape_label(label) for label, _ in labelled_reports])
    axes.set(xlabel="speed-up of one iteration over one process", ylim=(run_count - 0.5, -0.5))
    axes.margins(x=0.12)
    axes.grid(False, axis="y")
    plot_style.add_bottom_legend(figure, list(handles_by_label.values()), 3)
    return figure
