"""The `regime` study: whether the extra iterations that a graph costs vanish as m grows (the big-data regime)."""

from argparse import Namespace

from matplotlib.figure import Figure

from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.studies.agent_sweep import sweep_agent_counts
from dgd_mpi.studies.draws import compute_theorem_tuning, create_problem_from_flags, format_study_setup, sample_draws
from dgd_mpi.studies.iteration_budget import sweep_iteration_counts
from dgd_mpi.studies.results import (
    ResultRow,
    StudyResult,
    SummaryMetric,
    extract_column,
    extract_estimate,
    format_with_error,
    group_rows,
    plot_error_bars,
    scale_estimate,
)
from dgd_mpi.theory.tuning import exp_or_infinity, format_count, log_big_data_terms
from dgd_mpi.utils.formatting import format_graph_name, format_table

THRESHOLD_LABELS = {
    "same_iterations_threshold": "m for Theorem 1 ratio 1",
    "big_data_threshold": "big-data threshold",
}


def _plot_iteration_ratios(rows: list[ResultRow], flags: Namespace) -> Figure:
    figure, (measured_axes, theorem_axes) = plot_style.create_subplots(2)
    theorem_axes.sharey(measured_axes)
    legend_handles = []
    for series_index, (graph_key, graph_rows) in enumerate(group_rows(rows, "topology", "graph").items()):
        style = plot_style.get_series_style(series_index)
        plot_error_bars(measured_axes, graph_rows, "samples_per_agent", "ratio", **style)
        sample_counts = extract_column(graph_rows, "samples_per_agent")
        theorem_axes.plot(sample_counts, extract_column(graph_rows, "theorem_ratio"), "--", **style)
        label = f"{plot_style.escape_label(format_graph_name(*graph_key))}, gap {graph_rows[0]['gap']:.2g}"
        legend_handles.append(plot_style.create_legend_handle(label, **style))
    measured_axes.set_title(f"Measured: to {flags.within:g} times the single machine's risk")
    theorem_axes.set_title(f"What Theorem 1 asks for ({flags.agents:,} agents)")
    for axes in measured_axes, theorem_axes:
        axes.set(xlabel="rows per agent m", ylabel="iterations over the single machine's")
        plot_style.set_log_scale(axes)
    plot_style.add_bottom_legend(figure, legend_handles, 4)
    return figure


def _format_ratio_table(rows: list[ResultRow]) -> list[str]:
    rows_by_graph = group_rows(rows, "topology", "graph")
    table = [["m", *(format_graph_name(*graph_key) for graph_key in rows_by_graph)]]
    for (samples_per_agent,), size_rows in group_rows(rows, "samples_per_agent").items():
        ratios = [f"{format_with_error(row, 'ratio', '.2f')} ({row['theorem_ratio']:.1f})" for row in size_rows]
        table.append([f"{samples_per_agent:,}", *ratios])
    for column, label in THRESHOLD_LABELS.items():
        table.append([label, *(format_count(graph_rows[0][column]) for graph_rows in rows_by_graph.values())])
    return format_table(table)


@sweep_agent_counts
def run_study(flags: Namespace) -> StudyResult:
    """Measure the iterations to reach the risk ratio `--within`, for each topology and each m."""
    problem = create_problem_from_flags(flags)
    matrices = {topology: gossip_matrix(topology, flags.agents, seed=flags.seed) for topology in flags.topology}
    rows = []
    for samples_per_agent in sorted(set(flags.samples_per_agent)):
        draws = sample_draws(flags, problem, samples_per_agent)
        for topology, matrix in matrices.items():
            tuning = compute_theorem_tuning(problem, matrix, samples_per_agent)
            sweep = sweep_iteration_counts(draws, Gossip(Simulator(matrix)), tuning, flags.within)
            iteration_estimate = sweep.estimate_min_iterations()
            log_thresholds = log_big_data_terms(flags.agents, matrix.gap, flags.source, flags.capacity)
            rows.append(
                {
                    "topology": topology,
                    "graph": matrix.graph.name,
                    "gap": matrix.gap,
                    "agents": flags.agents,
                    "samples_per_agent": samples_per_agent,
                    **iteration_estimate,
                    "single_machine_iterations": tuning.single_machine_iterations,
                    **scale_estimate(iteration_estimate, "iterations", 1 / tuning.single_machine_iterations, "ratio"),
                    "theorem_iterations": tuning.iterations,
                    "theorem_ratio": tuning.iterations / tuning.single_machine_iterations,
                    "same_iterations_threshold": exp_or_infinity(log_thresholds[0]),
                    "big_data_threshold": exp_or_infinity(max(log_thresholds)),
                }
            )
    summary_lines = [
        format_study_setup(flags, problem),
        f"Iterations to {flags.within:g} times the single machine's risk, divided by its iterations "
        "(Theorem 1's ratio in brackets)",
        *_format_ratio_table(rows),
    ]
    max_sample_count = max(flags.samples_per_agent)
    final_rows = [row for row in rows if row["samples_per_agent"] == max_sample_count]
    summary_metric = SummaryMetric(
        f"iterations over the single machine's, at m = {max_sample_count:,}",
        {row["topology"]: extract_estimate(row, "ratio") for row in final_rows},
    )
    return StudyResult(rows, _plot_iteration_ratios(rows, flags), summary_lines, summary_metric=summary_metric)
