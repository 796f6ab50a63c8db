"""The `decomposition` study: Proposition 3's error terms against t, and the network error's components against m."""

from argparse import Namespace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dgd_mpi.errors import InputError
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.studies.agent_sweep import sweep_agent_counts
from dgd_mpi.studies.draws import Draw, compute_theorem_tuning, create_problem_from_flags, format_study_setup
from dgd_mpi.studies.results import (
    ResultRow,
    StudyResult,
    SummaryMetric,
    compute_mean_and_error,
    extract_column,
    extract_estimate,
    fit_log_log_slope,
    format_with_error,
    plot_error_bars,
    validate_slope_sizes,
)
from dgd_mpi.studies.terms import ErrorTerms, error_terms
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.formatting import format_graph_name, format_table

# The run against t takes this multiple of Theorem 1's iterations, to show where the variance starts to dominate.
LONG_RUN_ITERATION_RATIO = 6
# The keys of the next two tables are attributes of `ErrorTerms`, and also CSV columns.
TERM_LABELS = {
    "excess_risk": "excess risk",
    "squared_bias": "squared bias",
    "sample_variance": "sample variance",
    "network_error": "network error",
}
# The label of each component, and its theoretical log-log slope against m.
NETWORK_ERROR_COMPONENTS = {"population_covariance": ("population covariance", -1), "residual": ("residual", -2)}
TERM_NAMES = (*TERM_LABELS, *NETWORK_ERROR_COMPONENTS, "bound")


def _average_over_agents(terms_by_repeat: list[ErrorTerms], term_name: str) -> list[float]:
    return [float(np.mean(getattr(terms, term_name))) for terms in terms_by_repeat]


def _build_summary_row(swept_column: str, samples_per_agent: int, terms_by_repeat: list[ErrorTerms]) -> ResultRow:
    row = {"against": swept_column, "samples_per_agent": samples_per_agent, "iteration": terms_by_repeat[0].iteration}
    for name in TERM_NAMES:
        row |= compute_mean_and_error(name, _average_over_agents(terms_by_repeat, name))
    return row


def _build_agent_rows(runs: list[list[ErrorTerms]]) -> list[ResultRow]:
    """Return one row for each repeat, evaluation step and agent."""
    rows = []
    for repeat_index, run in enumerate(runs):
        for terms in run:
            columns = np.broadcast_arrays(*(getattr(terms, name) for name in TERM_NAMES))
            for agent_index, values in enumerate(np.column_stack(columns).tolist()):
                key_columns = {"repeat": repeat_index, "iteration": terms.iteration, "agent": agent_index}
                rows.append(key_columns | dict(zip(TERM_NAMES, values, strict=True)))
    return rows


def _compute_risk_to_bound_ratios(agent_rows: list[ResultRow]) -> Array:
    return extract_column(agent_rows, "excess_risk") / extract_column(agent_rows, "bound")


def _plot_terms_vs_iteration(axes: Axes, rows: list[ResultRow], theorem_iteration_count: int) -> None:
    for series_index, name in enumerate(TERM_LABELS):
        plot_error_bars(axes, rows, "iteration", name, ms=3, capsize=0, **plot_style.get_series_style(series_index))
    axes.axvline(theorem_iteration_count, color=plot_style.GREY, ls=":")
    axes.set(xlabel="iteration t", ylabel="squared error, mean over agents")
    axes.set_title(f"Proposition 3 along a run (m = {rows[0]['samples_per_agent']:,})")
    plot_style.set_log_scale(axes)


def _plot_risk_to_bound_ratios(axes: Axes, agent_rows: list[ResultRow]) -> None:
    ratios = _compute_risk_to_bound_ratios(agent_rows)
    axes.plot(extract_column(agent_rows, "iteration"), ratios, ".", color=plot_style.COLOURS[0], alpha=0.12, ms=4)
    axes.axhline(1, color=plot_style.GREY, ls="--")
    axes.set(xlabel="iteration t", ylabel="excess risk over its bound", title="Every agent of every repeat")
    axes.set_ylim(0, max(1.15, 1.05 * ratios.max()))
    plot_style.set_log_scale(axes, "x")


def _plot_decomposition(
    iteration_rows: list[ResultRow],
    sample_count_rows: list[ResultRow],
    agent_rows: list[ResultRow],
    slopes: dict[str, ResultRow],
    theorem_iteration_count: int,
) -> Figure:
    figure, (iteration_axes, component_axes, bound_axes) = plot_style.create_subplots(3, width=4.0)
    _plot_terms_vs_iteration(iteration_axes, iteration_rows, theorem_iteration_count)
    legend_handles = [
        plot_style.create_legend_handle(label, **plot_style.get_series_style(series_index))
        for series_index, label in enumerate(TERM_LABELS.values())
    ]
    for series_index, (name, (label, theory_slope)) in enumerate(NETWORK_ERROR_COMPONENTS.items(), len(TERM_LABELS)):
        style = plot_style.get_series_style(series_index)
        plot_error_bars(component_axes, sample_count_rows, "samples_per_agent", name, **style)
        legend_label = f"{label}: slope {slopes[name]['slope']:.2f}, theory {theory_slope}"
        legend_handles.append(plot_style.create_legend_handle(legend_label, **style))
    component_axes.set(xlabel="rows per agent m", ylabel="squared error, mean over agents")
    component_axes.set_title("The network error's two parts")
    plot_style.set_log_scale(component_axes)
    _plot_risk_to_bound_ratios(bound_axes, agent_rows)
    legend_handles += [
        plot_style.create_legend_handle("Theorem 1's t", ls=":"),
        plot_style.create_legend_handle("Proposition 3's limit", ls="--"),
    ]
    plot_style.add_bottom_legend(figure, legend_handles, 4)
    return figure


def _format_term_table(sample_count_rows: list[ResultRow], slopes: dict[str, ResultRow]) -> list[str]:
    term_names = [*TERM_LABELS, *NETWORK_ERROR_COMPONENTS]
    table = [["m", *(name.replace("_", " ") for name in term_names)]]
    for row in sample_count_rows:
        table.append([f"{row['samples_per_agent']:,}", *(f"{row[name]:.2e}" for name in term_names)])
    slope_cells = [format_with_error(slopes[name], "slope", ".2f") for name in NETWORK_ERROR_COMPONENTS]
    table.append(["slope", *[""] * len(TERM_LABELS), *slope_cells])
    return format_table(table)


@sweep_agent_counts
def run_study(flags: Namespace) -> StudyResult:
    """Measure the error terms along one long run, and at Theorem 1's t for each value of `--samples-per-agent`."""
    sample_counts = validate_slope_sizes(flags.samples_per_agent, "--samples-per-agent")
    problem = create_problem_from_flags(flags)
    matrix = gossip_matrix(flags.topology, flags.agents, seed=flags.seed)
    if matrix.sigma2 < 1e-9:
        raise InputError(
            f"--topology {flags.topology} averages exactly in one exchange with --agents {flags.agents}, so it has no "
            "network error; use a sparser graph"
        )
    gossip = Gossip(Simulator(matrix))
    median_index = len(sample_counts) // 2
    median_sample_count = sample_counts[median_index]
    # Every m uses the tuning of the median m, because the orders 1/m and 1/m^2 hold for fixed eta and t.
    tuning = compute_theorem_tuning(problem, matrix, median_sample_count)

    def run_repeats(samples_per_agent: int, iteration_count: int) -> list[list[ErrorTerms]]:
        seeds = range(flags.seed, flags.seed + flags.repeats)
        draws = (Draw.of(problem, flags.agents, samples_per_agent, seed) for seed in seeds)
        return [list(error_terms(draw, gossip, tuning.step_size, iteration_count, growth=1.5)) for draw in draws]

    long_runs = run_repeats(median_sample_count, LONG_RUN_ITERATION_RATIO * tuning.iterations)
    iteration_rows = [
        _build_summary_row("iteration", median_sample_count, list(terms_by_repeat))
        for terms_by_repeat in zip(*long_runs, strict=True)
    ]
    agent_rows = _build_agent_rows(long_runs)

    final_terms = {count: [run[-1] for run in run_repeats(count, tuning.iterations)] for count in sample_counts}
    sample_count_rows = [_build_summary_row("samples_per_agent", count, terms) for count, terms in final_terms.items()]
    slopes = {}
    for name in NETWORK_ERROR_COMPONENTS:
        means = [_average_over_agents(terms, name) for terms in final_terms.values()]
        slopes[name] = fit_log_log_slope(sample_counts, np.transpose(means))

    max_ratio = _compute_risk_to_bound_ratios(agent_rows).max()
    summary_lines = [
        f"{format_study_setup(flags, problem)}; {format_graph_name(flags.topology, matrix.graph.name)}",
        f"Mean over agents after {tuning.iterations:,} iterations of step size {tuning.step_size:.3g} "
        f"(Theorem 1 at m = {median_sample_count:,})",
        *_format_term_table(sample_count_rows, slopes),
        f"In {len(agent_rows):,} per-agent evaluations, the excess risk was at most {max_ratio:.2f} of its bound.",
    ]
    summary_metric = SummaryMetric(
        f"squared error at Theorem 1's t, at m = {median_sample_count:,}",
        {label: extract_estimate(sample_count_rows[median_index], name) for name, label in TERM_LABELS.items()},
    )
    figure = _plot_decomposition(iteration_rows, sample_count_rows, agent_rows, slopes, tuning.iterations)
    rows = iteration_rows + sample_count_rows
    return StudyResult(rows, figure, summary_lines, {"agents": agent_rows}, summary_metric=summary_metric)
