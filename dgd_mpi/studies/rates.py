"""The `rates` study: Theorem 1's convergence rate, as excess risk against N = nm, with and without gossip."""

import math
from argparse import Namespace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.studies.draws import Draw, compute_theorem_tuning
from dgd_mpi.studies.rate_sweeps import RateSweep, build_rate_sweeps
from dgd_mpi.studies.results import (
    ResultRow,
    StudyResult,
    bootstrap_statistic,
    compute_mean_and_error,
    extract_column,
    fit_log_log_slope,
    format_with_error,
    group_rows,
    plot_error_bars,
    scale_estimate,
)
from dgd_mpi.theory.tuning import Tuning, conditions, rate_exponent
from dgd_mpi.utils.formatting import format_graph_name, format_quantity, format_table

# For each variant NAME, the CSV column of its slope and its label. Its excess risk is in the column NAME_risk.
RUN_VARIANTS = {
    "worst_agent": ("slope", "gossip, Theorem 1's iterations"),
    "single_machine": ("single_machine_slope", "one machine with all rows"),
    "hurried": ("hurried_slope", "gossip, one machine's iterations"),
    "alone": ("alone_slope", "no communication"),
}
MAX_SUBPLOT_COLUMNS = 2
# The local-only baseline's step size starts at this fraction of the single machine's, and grows geometrically to it.
INITIAL_STEP_SIZE_RATIO = 2**-10
STEP_SIZE_GROWTH_FACTOR = 2**0.25


def _compute_local_only_risk(draw: Draw, tuning: Tuning) -> float:
    """Return the mean excess risk of agents that never communicate, with oracle early stopping.

    The step size starts small, because the best stopping time for few rows can be within one single-machine step.
    """
    max_step_size = tuning.single_machine_step_size
    step_size = INITIAL_STEP_SIZE_RATIO * max_step_size
    iterates = draw.local_risk.create_zero_iterates()
    min_risk = float(draw.problem.compute_excess_risk(iterates).mean())
    for _ in range(100 * (tuning.single_machine_iterations + 1)):
        iterates = draw.local_risk.take_gradient_step(iterates, step_size)
        risk = float(draw.problem.compute_excess_risk(iterates).mean())
        if risk > min_risk:
            break
        min_risk = risk
        step_size = min(STEP_SIZE_GROWTH_FACTOR * step_size, max_step_size)
    return min_risk


def _compute_variant_risks(draw: Draw, gossip: Gossip, tuning: Tuning) -> list[float]:
    """Return the excess risk of each variant, in the order of `RUN_VARIANTS`."""
    return [
        draw.compute_worst_agent_risk(gossip, tuning.step_size, tuning.iterations),
        draw.compute_single_machine_risk(tuning),
        draw.compute_worst_agent_risk(gossip, tuning.single_machine_step_size, tuning.single_machine_iterations),
        _compute_local_only_risk(draw, tuning),
    ]


def _run_sweep(flags: Namespace, sweep: RateSweep) -> list[ResultRow]:
    """Return one row for each size of `sweep`. Every row also holds the slopes of the whole sweep."""
    problem = sweep.problem
    seeds = range(flags.seed, flags.seed + flags.repeats)
    # Build every matrix and tuning first, so that an invalid size fails before any run.
    matrices = [gossip_matrix(flags.topology, n, seed=flags.seed) for n, _ in sweep.sizes]
    tunings = [compute_theorem_tuning(problem, matrix, m) for matrix, (_, m) in zip(matrices, sweep.sizes, strict=True)]
    rows = []
    risks_by_size = []  # shape (size_count, repeat_count, variant_count)
    for (agent_count, samples_per_agent), matrix, tuning in zip(sweep.sizes, matrices, tunings, strict=True):
        gossip = Gossip(Simulator(matrix))
        draws = (Draw.of(problem, agent_count, samples_per_agent, seed) for seed in seeds)
        risks = np.array([_compute_variant_risks(draw, gossip, tuning) for draw in draws])
        hypotheses = conditions(agent_count, samples_per_agent, matrix.gap, problem.source, problem.capacity)
        row: ResultRow = {
            "source": problem.source,
            "capacity": problem.capacity,
            "sweep": sweep.name,
            "dimension": problem.dimension,
            "noise": problem.noise,
            "graph": matrix.graph.name,
            "agents": agent_count,
            "samples_per_agent": samples_per_agent,
            "rows": agent_count * samples_per_agent,
            "iterations": tuning.iterations,
            "step_size": tuning.step_size,
            "single_machine_iterations": tuning.single_machine_iterations,
            "conditions_hold": all(hypothesis.holds for hypothesis in hypotheses),
        }
        for name, variant_risks in zip(RUN_VARIANTS, risks.T, strict=True):
            row |= compute_mean_and_error(f"{name}_risk", variant_risks)
        rows.append(row | bootstrap_statistic("ratio", lambda mean: float(mean[0] / mean[1]), risks))
        risks_by_size.append(risks)
    slopes = {"theory_slope": rate_exponent(problem.source, problem.capacity)}
    for (slope_column, _), variant_risks in zip(RUN_VARIANTS.values(), np.transpose(risks_by_size), strict=True):
        slope_estimate = fit_log_log_slope(extract_column(rows, "rows"), variant_risks)
        slopes |= scale_estimate(slope_estimate, "slope", 1, slope_column)
    return [row | slopes for row in rows]


def _group_by_sweep(rows: list[ResultRow]) -> list[list[ResultRow]]:
    return list(group_rows(rows, "source", "capacity", "sweep").values())


def _format_sweep_title(sweep_rows: list[ResultRow], gamma_symbol: str) -> str:
    first_row, last_row = sweep_rows[0], sweep_rows[-1]
    title = f"r = {first_row['source']:g}, {gamma_symbol} = {first_row['capacity']:g}: {first_row['sweep']}"
    if first_row["agents"] != last_row["agents"]:
        title += f", n from {first_row['agents']:,} to {last_row['agents']:,}"
    return title


def _format_condition_count(sweep_rows: list[ResultRow]) -> str:
    satisfied_count = sum(row["conditions_hold"] for row in sweep_rows)
    return f"Theorem 1's conditions hold at {satisfied_count} of {len(sweep_rows)} points"


def _plot_sweep(axes: Axes, sweep_rows: list[ResultRow]) -> None:
    first_row, last_row = sweep_rows[0], sweep_rows[-1]
    for series_index, (name, (slope_column, _)) in enumerate(RUN_VARIANTS.items()):
        style = plot_style.get_series_style(series_index)
        plot_error_bars(axes, sweep_rows, "rows", f"{name}_risk", **style)
        axes.annotate(
            f"{first_row[slope_column]:.2f}",
            (last_row["rows"], last_row[f"{name}_risk"]),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
            color=style["color"],
        )
    # The theorem gives only the slope, so the intercept of its line is fitted to the worst agent's risks.
    row_counts = extract_column(sweep_rows, "rows")
    theory_rates = row_counts ** first_row["theory_slope"]
    scale = np.exp(np.log(extract_column(sweep_rows, "worst_agent_risk") / theory_rates).mean())
    axes.plot(row_counts, scale * theory_rates, "--", color=plot_style.GREY, lw=1.1)
    axes.set(xlabel="rows in all, nm", ylabel="excess risk")
    subtitle = f"{_format_condition_count(sweep_rows)}; its slope is {first_row['theory_slope']:.2f}"
    axes.set_title(f"{_format_sweep_title(sweep_rows, plot_style.GAMMA)}\n{subtitle}", size=9.5)
    plot_style.set_log_scale(axes)
    axes.set_xlim(right=last_row["rows"] * (last_row["rows"] / first_row["rows"]) ** 0.15)  # room for the slope labels


def _plot_rates(rows: list[ResultRow]) -> Figure:
    sweeps = _group_by_sweep(rows)
    column_count = min(len(sweeps), MAX_SUBPLOT_COLUMNS)
    row_count = math.ceil(len(sweeps) / MAX_SUBPLOT_COLUMNS)
    figure = Figure((5.2 * column_count, 3.9 * row_count), layout="constrained")
    for sweep_index, sweep_rows in enumerate(sweeps):
        left_axes = figure.axes[-1] if sweep_index % column_count else None
        _plot_sweep(figure.add_subplot(row_count, column_count, sweep_index + 1, sharey=left_axes), sweep_rows)
    legend_handles = [
        plot_style.create_legend_handle(label, **plot_style.get_series_style(series_index))
        for series_index, (_, label) in enumerate(RUN_VARIANTS.values())
    ]
    legend_handles.append(plot_style.create_legend_handle("Theorem 1's slope", ls="--", lw=1.1))
    plot_style.add_bottom_legend(figure, legend_handles, 3)
    return figure


def _format_sweep_table(sweep_rows: list[ResultRow]) -> list[str]:
    first_row, last_row = sweep_rows[0], sweep_rows[-1]
    table = [("run", "slope", "risk / one machine's", "iterations at largest nm")]
    for name, (slope_column, label) in RUN_VARIANTS.items():
        ratios = extract_column(sweep_rows, f"{name}_risk") / extract_column(sweep_rows, "single_machine_risk")
        iteration_count = last_row["iterations" if name == "worst_agent" else "single_machine_iterations"]
        iterations = "optimal" if name == "alone" else f"{iteration_count:,}"
        slope = format_with_error(first_row, slope_column, ".3f")
        table.append((label, slope, f"{ratios[0]:.2f} to {ratios[-1]:.2f}", iterations))
    title = _format_sweep_title(sweep_rows, "gamma")
    return [
        "",
        f"{title}; dimension {first_row['dimension']}, noise {first_row['noise']:.3g}",
        f"{_format_condition_count(sweep_rows)}. Its slope is {first_row['theory_slope']:.3f}.",
        *format_table(table),
    ]


def run_study(flags: Namespace) -> StudyResult:
    """Fit the slope of the excess risk against nm for each pair of `--exponents`."""
    sweeps = [sweep for exponents in dict.fromkeys(flags.exponents) for sweep in build_rate_sweeps(flags, *exponents)]
    rows = [row for sweep in sweeps for row in _run_sweep(flags, sweep)]
    graph_names = format_graph_name(flags.topology, " or ".join(dict.fromkeys(row["graph"] for row in rows)))
    summary_lines = [f"Excess risk against nm: {graph_names}, {format_quantity(flags.repeats, 'repeat')}"]
    for sweep_rows in _group_by_sweep(rows):
        summary_lines += _format_sweep_table(sweep_rows)
    return StudyResult(rows, _plot_rates(rows), summary_lines)
