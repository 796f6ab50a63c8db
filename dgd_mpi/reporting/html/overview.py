"""The top of a run's page: tiles with the headline numbers, and a list of details."""

from collections.abc import Iterator

from dgd_mpi.reporting.html.markup import Elements, create_element
from dgd_mpi.reporting.scores import (
    COVERAGE,
    EXCESS_RISK,
    RMSE,
    format_score,
    select_metrics,
    select_primary_error,
    select_primary_metric,
    select_primary_split,
)
from dgd_mpi.reporting.summary.evaluation import format_evaluation_entries
from dgd_mpi.reporting.summary.method import format_agent_count, format_method
from dgd_mpi.reporting.summary.model import format_model_entry
from dgd_mpi.reporting.summary.speedup import PROJECTED_LABEL
from dgd_mpi.schema.report import Report
from dgd_mpi.utils.formatting import format_bytes, format_duration


def format_agents(report: Report) -> str:
    """Return the number and kind of the agents in `report`, and whether they were oversubscribed."""
    return format_agent_count(report.agent_count, report.is_simulated) + ", oversubscribed" * report.is_oversubscribed


def get_bytes_sent(report: Report) -> int:
    """Return the bytes sent in the whole job, or in its last stage if `report` is of format 1."""
    return report.timing.byte_count or (report.training.byte_count if report.training else 0)


def _iter_error_tiles(report: Report) -> Iterator[tuple[str, str]]:
    """Yield `(value, label)` for the headline scores."""
    split = select_primary_split(report)
    if split and select_primary_metric(split.scores) is not RMSE:
        for metric in select_metrics(split.scores):
            if metric.get_baseline(split.scores) is not None:
                label = f"{split.name} {metric.label}; baseline {metric.format_baseline(split.scores)}"
                yield metric.format_value(split.scores), label
    else:
        measure = select_primary_error(report)
        yield format_score(measure.get_value(report)), measure.label + ", worst agent" * (measure is EXCESS_RISK)
        if (r2 := measure.get_r2(report)) is not None:
            yield f"{r2:.3f}", "R² on the same rows"
    if split and split.scores.interval_level is not None:
        yield COVERAGE.format_value(split.scores), f"coverage of the {100 * split.scores.interval_level:g}% intervals"


def _iter_cost_tiles(report: Report) -> Iterator[tuple[str, str]]:
    """Yield `(value, label)` for the iterations, the time, the traffic and the speed-up."""
    timing, speedup = report.timing, report.speedup
    if report.training and report.training.iteration_count:
        yield f"{report.training.iteration_count:,}", "iterations"
    yield format_duration(timing.job_seconds), "wall time of the job"
    if report.is_oversubscribed and timing.projected_seconds:
        yield format_duration(timing.projected_seconds), PROJECTED_LABEL
    if byte_count := get_bytes_sent(report):
        yield format_bytes(byte_count), "sent in total" if timing.byte_count else "sent in the last stage"
    if speedup.measured is not None and not report.is_oversubscribed:
        yield f"{speedup.measured:.3g}", f"speed-up; {format_score(speedup.predicted, '{:.3g}'.format)} predicted"


def _iter_run_details(report: Report) -> Iterator[tuple[str, str]]:
    """Yield `(label, text)` for the data, the network, the method, the model, the scores and the notes."""
    rows = f"{sum(report.row_counts):,} rows"
    if problem := report.synthetic_problem:
        exponents = f"r = {problem.source_exponent:g}, gamma = {problem.capacity_exponent:g}"
        yield "Data", f"{rows} of the synthetic problem, {exponents}"
    else:
        yield "Data", f"{rows} from {report.data_path or 'arrays'}"
        yield "Target", ", ".join(report.target_names)
    if report.classes:
        yield "Classes", ", ".join(report.classes) + " (any RMSE is that of the predicted probabilities)"
    network, graph = format_agents(report), report.graph
    if report.agent_count > 1:
        network += (
            f"; {graph.topology} graph, {graph.weight_rule} weights, "
            f"spectral gap {graph.spectral_gap:.3g}, Deg(P) {graph.degree}"
        )
    yield "Network", network
    if report.training:
        yield "Method", format_method(report.training, report.settings)
    yield format_model_entry(report)
    yield from format_evaluation_entries(report)
    for note in report.notes:
        yield "Note", note


def render_overview(report: Report) -> Elements:
    """Render the tiles and the list of details for `report`."""
    tiles = [*_iter_error_tiles(report), *_iter_cost_tiles(report)]
    yield create_element(
        "div", *(create_element("div", create_element("b", value), label) for value, label in tiles), css_class="tiles"
    )
    details = create_element("dl")
    for label, text in _iter_run_details(report):
        details.extend([create_element("dt", label), create_element("dd", text)])
    yield details
