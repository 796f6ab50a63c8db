"""The `protocols` study: the cost of equation (3), of Appendix A's protocol, and of multi-step gossip.

Multi-step gossip mixes to approximate consensus in every iteration.
"""

import math
from argparse import Namespace
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.methods import METHODS, Method
from dgd_mpi.network.gossip.fixed import ChebyshevGossip, Gossip, MultiRoundGossip
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.studies.agent_sweep import sweep_agent_counts
from dgd_mpi.studies.draws import (
    DGD_METHOD,
    compute_theorem_tuning,
    create_problem_from_flags,
    format_study_setup,
    sample_draws,
)
from dgd_mpi.studies.iteration_budget import sweep_iteration_counts
from dgd_mpi.studies.results import (
    ResultRow,
    StudyResult,
    SummaryMetric,
    bootstrap_statistic,
    extract_estimate,
    format_with_error,
    group_rows,
    plot_error_bars,
    scale_estimate,
)
from dgd_mpi.theory.runtime import estimate_consensus_rounds
from dgd_mpi.utils.formatting import format_graph_name, format_table

MIN_PLOTTED_ITERATION_RATIO = 2.8  # every curve extends to at least this multiple of the single machine's iterations
COST_COLUMNS = "iterations", "messages"


def _create_protocols(network: Simulator) -> dict[str, tuple[Method, Gossip, int]]:
    """Return the method, the mixing operator and the gossip rounds per iteration of each protocol, by name."""
    round_count = math.ceil(round(estimate_consensus_rounds(network.matrix.gap), 9))
    chebyshev_gossip = ChebyshevGossip(network)
    return {
        "equation (3)": (DGD_METHOD, Gossip(network), 1),
        "Appendix A": (METHODS["appendix-a"](), Gossip(network), 1),
        "multi-step": (DGD_METHOD, MultiRoundGossip(Gossip(network), round_count), round_count),
        "multi-step, Chebyshev": (DGD_METHOD, chebyshev_gossip, chebyshev_gossip.round_count),
    }


def _plot_protocol_costs(rows: Sequence[ResultRow], target_risk_ratio: float) -> Figure:
    figure, subplots = plot_style.create_subplots(2)
    legend_handles = []
    rows_by_protocol = group_rows(rows, "protocol", "rounds")
    for series_index, ((name, round_count), protocol_rows) in enumerate(rows_by_protocol.items()):
        style = plot_style.get_series_style(series_index)
        for axes, cost_column in zip(subplots, COST_COLUMNS, strict=True):
            plot_error_bars(axes, protocol_rows, cost_column, "ratio", **style)
        label = f"{name} ({round_count} rounds)" if round_count > 1 else name
        legend_handles.append(plot_style.create_legend_handle(label, **style))
    for axes, cost_column in zip(subplots, COST_COLUMNS, strict=True):
        axes.axhline(target_risk_ratio, color=plot_style.GREY, ls=":")
        axes.set(xlabel=f"{cost_column} of a whole run", ylabel="worst agent's risk / single machine's")
        axes.set_title(f"The cost in {cost_column}")
        plot_style.set_log_scale(axes)
    legend_handles.append(plot_style.create_legend_handle("the goal", ls=":"))
    plot_style.add_bottom_legend(figure, legend_handles, 3)
    return figure


def _format_cost_table(rows: Sequence[ResultRow]) -> list[str]:
    table = [("protocol", "rounds", "iterations", "messages")]
    for (name, round_count), protocol_rows in group_rows(rows, "protocol", "rounds").items():
        iterations = format_with_error(protocol_rows[0], "iterations_to_goal", ",.0f")
        messages = format_with_error(protocol_rows[0], "messages_to_goal", ",.0f")
        table.append((name, str(round_count), iterations, messages))
    return format_table(table)


@sweep_agent_counts
def run_study(flags: Namespace) -> StudyResult:
    """Measure the iterations and messages that each protocol needs to reach the risk ratio `--within`."""
    problem = create_problem_from_flags(flags)
    matrix = gossip_matrix(flags.topology, flags.agents, seed=flags.seed)
    tuning = compute_theorem_tuning(problem, matrix, flags.samples_per_agent)
    draws = sample_draws(flags, problem, flags.samples_per_agent)
    min_iterations = int(MIN_PLOTTED_ITERATION_RATIO * tuning.single_machine_iterations)
    rows = []
    for name, (method, gossip, round_count) in _create_protocols(Simulator(matrix)).items():
        sweep = sweep_iteration_counts(draws, gossip, tuning, flags.within, method, min_iterations)
        messages_per_iteration = 2 * len(matrix.graph.edges) * round_count
        iteration_estimate = sweep.estimate_min_iterations()
        costs_to_target = scale_estimate(iteration_estimate, "iterations", 1, "iterations_to_goal")
        costs_to_target |= scale_estimate(iteration_estimate, "iterations", messages_per_iteration, "messages_to_goal")
        for column_index, iteration_count in enumerate(sweep.iteration_counts, 1):
            row: ResultRow = {"protocol": name, "rounds": round_count}
            row |= {"iterations": iteration_count, "messages": messages_per_iteration * iteration_count}
            risk_pairs = np.take(sweep.excess_risks, [column_index, 0], axis=1)  # worst agent, single machine
            row |= bootstrap_statistic("ratio", lambda mean: float(mean[0] / mean[1]), risk_pairs)
            rows.append(row | costs_to_target)
    graph_name = format_graph_name(flags.topology, matrix.graph.name)
    summary_lines = [
        f"{format_study_setup(flags, problem)}; {graph_name}, m = {flags.samples_per_agent:,}",
        f"The cost to reach {flags.within:g} times the risk that a single machine has after its "
        f"{tuning.single_machine_iterations:,} iterations",
        *_format_cost_table(rows),
    ]
    summary_metric = SummaryMetric(
        "messages to the goal", {row["protocol"]: extract_estimate(row, "messages_to_goal") for row in rows}
    )
    return StudyResult(rows, _plot_protocol_costs(rows, flags.within), summary_lines, summary_metric=summary_metric)
