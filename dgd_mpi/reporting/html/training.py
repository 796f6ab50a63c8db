"""The page's sections on training: learning curves, agents, time by phase, speed-up and Theorem 1."""

from collections.abc import Callable, Iterator

from dgd_mpi.reporting.html import learning_curves, network_plots
from dgd_mpi.reporting.html.markup import (
    MAX_EXPANDED_ROWS,
    Content,
    Elements,
    create_element,
    format_aligned_number,
    render_bar,
    render_collapsible_table,
    render_figure,
    render_gallery,
    render_note,
    render_table,
)
from dgd_mpi.reporting.html.saved_run import SavedRun
from dgd_mpi.reporting.scores import RMSE, format_score, list_site_errors, select_comparison_metric
from dgd_mpi.reporting.summary.evaluation import format_gain
from dgd_mpi.reporting.summary.method import format_prescribed_iterations
from dgd_mpi.reporting.summary.speedup import format_iteration_scope, format_tau
from dgd_mpi.reporting.summary.timing import (
    IMBALANCE_HEADER,
    TRAFFIC_HEADER,
    format_imbalance_cells,
    format_traffic_cells,
)
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.sites import SiteMetrics
from dgd_mpi.utils.formatting import format_duration, format_quantity

MIN_GAIN_BAR_SCALE = 0.1  # the smallest gain that can fill a bar

_SiteColumns = dict[str, Callable[[SiteMetrics], float | None]]  # the getter of each table column, by its header


def render_learning_curves(run: SavedRun) -> Elements:
    """Render the learning curves of `run`."""
    plotted_stages = learning_curves.select_plotted_stages(run)
    if not plotted_stages:
        return
    caption = "Error at each evaluation step of each stage."
    if len(plotted_stages) < len(run.stage_histories):
        caption += " Only the first fold is plotted."
    if learning_curves.has_disagreement(run):
        caption += " Disagreement is the iterates' root mean square distance from their mean, over the mean's norm."
    elif learning_curves.uses_gossip(run) and run.report.agent_count > 1:
        caption += " All agents had the same iterate throughout, so there is no disagreement to plot."
    yield render_gallery(learning_curves.plot_learning_curves(run), caption)


def _iter_agent_rows(report: Report, error_columns: _SiteColumns, has_gain: bool) -> Iterator[list[Content]]:
    """Yield a table row for each agent. If the table is collapsed, sort by the first error, in descending order."""
    indexed_sites = list(enumerate(report.sites))
    if len(indexed_sites) > MAX_EXPANDED_ROWS:
        get_sort_error = next(iter(error_columns.values()))
        indexed_sites.sort(key=lambda item: -(get_sort_error(item[1].metrics) or 0))
    gain_scale = max(MIN_GAIN_BAR_SCALE, *(min(abs(site.metrics.collaboration_gain or 0), 1) for site in report.sites))
    for agent_index, site in indexed_sites:
        agent_name = f"agent {agent_index}"
        row: list[Content] = [site.name if site.name == agent_name else f"{site.name} ({agent_name})"]
        if not report.is_simulated:
            row.append(site.hostname)
        row.append(f"{site.row_count:,}")
        row += [format_score(get_error(site.metrics), format_aligned_number) for get_error in error_columns.values()]
        if has_gain:
            gain = site.metrics.collaboration_gain
            row.append("" if gain is None else render_bar(max(gain, -1) / gain_scale, format_gain(gain)))
        yield row


def _render_agent_table(report: Report) -> Elements:
    measures = list_site_errors(report)
    if not measures:
        return
    error_columns: _SiteColumns = {measure.label: measure.get_site_value for measure in measures}
    has_gain = any(site.metrics.collaboration_gain is not None for site in report.sites)
    metric = select_comparison_metric(report)
    if has_gain and metric is RMSE:
        error_columns["local-only RMSE"] = lambda metrics: metrics.local_only_rmse
    elif has_gain:
        error_columns[f"validation {metric.label}"] = lambda metrics: (
            metrics.validation_scores.loss if metrics.validation_scores else None
        )
        error_columns[f"local-only {metric.label}"] = lambda metrics: metrics.local_only_loss
    header = ["site", *["host"] * (not report.is_simulated), "rows", *error_columns, *["gain"] * has_gain]
    yield render_collapsible_table(header, list(_iter_agent_rows(report, error_columns, has_gain)))

    notes = []
    if report.agent_count > MAX_EXPANDED_ROWS:
        notes.append(f"The sites with the largest {measures[0].label} come first.")
    if has_gain:
        notes.append(
            f"Validation {metric.label} is the shared model's on the site's validation rows. Local-only {metric.label} "
            "is that of a kernel model trained on that site only, and gain is the fraction of it that the shared model "
            "removes."
        )
    if notes:
        yield render_note(" ".join(notes))


def render_agents(run: SavedRun) -> Elements:
    """Render the plots and the table by agent, if `run` has several agents."""
    if run.report.agent_count == 1:
        return
    caption = "Each agent on the graph. The colour scale spans only the values of these agents."
    if run.report.agent_count > network_plots.MAX_GRAPH_AGENTS:
        caption = "One tile for each agent, row by row from agent 0. There are too many to draw the edges."
    yield render_gallery(network_plots.plot_agent_metrics(run), caption)
    yield from _render_agent_table(run.report)


def _format_timing_note(report: Report) -> str:
    timing, sentences = report.timing, []
    if timing.loop_iteration_count:
        iteration_time = format_duration(timing.iteration_seconds)
        sentences.append(f"An iteration took {iteration_time}, over {timing.loop_iteration_count:,} in all stages.")
    if report.is_simulated:
        sentences.append("The agents were simulated in one process, so their times add up and there is no speed-up.")
    else:
        sentences.append(f"Training used {format_quantity(timing.world_collective_count, 'world collective')}.")
    if straggler := timing.straggler:
        sentences.append(
            f"Rank {straggler.rank} was a straggler: its gradients took {straggler.slowdown:.1f} times the others'."
        )
    return " ".join(sentences)


def render_timing(run: SavedRun) -> Elements:
    """Render the time and traffic of `run` by phase, and each rank's time in the training loop."""
    report, phases = run.report, run.report.timing.phases
    has_several_ranks = not report.is_simulated and report.agent_count > 1
    max_seconds = max(phase.seconds for phase in phases) or 1
    time_header = ("slowest", *IMBALANCE_HEADER) if has_several_ranks else ("time",)
    rows: list[list[Content]] = []
    for phase in phases:
        time_bar = render_bar(phase.seconds / max_seconds, format_duration(phase.seconds))
        imbalance_cells = format_imbalance_cells(phase) if has_several_ranks else ()
        rows.append([phase.name, time_bar, *imbalance_cells, *format_traffic_cells(phase)])
    yield render_table(["phase", *time_header, *TRAFFIC_HEADER], rows)
    yield render_note(_format_timing_note(report))
    if has_several_ranks and report.timing.loop_iteration_count:
        caption = "Each rank's time in the training loop. The exchange phase includes waiting for neighbours."
        yield render_figure(network_plots.plot_rank_phases(run), caption)


def render_speedup(run: SavedRun) -> Elements:
    """Render the speed-up of `run`, or the reason why an MPI run has none."""
    report, timing, speedup = run.report, run.report.timing, run.report.speedup
    if speedup.predicted is not None:
        caption = (
            f"The speed-up of {format_iteration_scope(report)}, not of the whole job. τ = {format_tau(timing)}: "
            f"an exchange took {format_score(timing.exchange_seconds, format_duration)} "
            f"and one sample's gradient {format_score(timing.sample_seconds, format_duration)}."
        )
        if speedup.is_extrapolated:
            caption += f" Extrapolated from {format_score(speedup.timed_row_fraction, '{:.1%}'.format)} of the rows."
        figure = network_plots.plot_speedup([(format_quantity(report.agent_count, "rank"), report)])
        yield render_figure(figure, caption)
        yield create_element("p", speedup.explanation or "")
    elif not report.is_simulated:
        yield create_element("p", speedup.explanation or "Calibration was disabled, so there is no τ and no speed-up.")
    if speedup.whole_job:
        yield create_element("p", f"The whole job: {speedup.whole_job.explanation}")


def render_theory(run: SavedRun) -> Elements:
    """Render the iteration counts and the conditions of Theorem 1, if `run` used its tuning."""
    if run.report.training and (theory := run.report.training.theory):
        yield create_element("p", f"It {format_prescribed_iterations(theory)}. Its conditions:")
        rows = [(condition.statement, "holds" if condition.holds else "fails") for condition in theory.conditions]
        yield render_table(("condition", "in this run"), rows)
