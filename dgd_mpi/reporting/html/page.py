"""The HTML document for one run or a comparison of runs. It contains no script and loads no external resource."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import resources
from xml.etree.ElementTree import Element, SubElement, tostring

from dgd_mpi import __version__
from dgd_mpi.config.settings import GOSSIP_OPTIONS, format_non_default_flags
from dgd_mpi.reporting.html import evaluation, learning_curves, network_plots, plot_style, training
from dgd_mpi.reporting.html.learning_curves import ComparedRun
from dgd_mpi.reporting.html.markup import (
    Content,
    Elements,
    create_element,
    format_aligned_number,
    render_figure,
    render_note,
    render_table,
)
from dgd_mpi.reporting.html.overview import format_agents, get_bytes_sent, render_overview
from dgd_mpi.reporting.html.saved_run import SavedRun
from dgd_mpi.reporting.scores import EXCESS_RISK, ErrorMeasure, format_score, select_primary_error
from dgd_mpi.utils.formatting import format_bytes, format_duration

CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"

# The sections of a run, by heading. A renderer yields nothing if the run has no data for it.
SECTION_RENDERERS: dict[str, Callable[[SavedRun], Elements]] = {
    "Scores": evaluation.render_scores,
    "Model components": evaluation.render_components,
    "Errors by site": evaluation.render_site_errors,
    "Errors over time": evaluation.render_errors_over_time,
    "Permutation importance and effects": evaluation.render_column_importance,
    "Learning curves": training.render_learning_curves,
    "Agents": training.render_agents,
    "Time by phase": training.render_timing,
    "Speed-up": training.render_speedup,
    "Theorem 1": training.render_theory,
}


def _render_run(run: SavedRun) -> Elements:
    yield from render_overview(run.report)
    for heading, render_section in SECTION_RENDERERS.items():
        if contents := list(render_section(run)):
            yield create_element("section", create_element("h2", heading), *contents)


def _format_run_label(run_index: int, run: SavedRun) -> str:
    return f"{run_index + 1}. {run.name}"


def _format_run_anchor(run_index: int) -> str:
    return f"run-{run_index + 1}"


def _render_comparison_row(run_index: int, run: SavedRun) -> list[Content]:
    report, measure = run.report, select_primary_error(run.report)
    method = report.training.method if report.training else report.model_option
    iteration_count = report.training.iteration_count if report.training else 0
    gossip_flags = format_non_default_flags(report.settings, GOSSIP_OPTIONS)
    format_ratio = partial(format_aligned_number, significant_digits=3)
    return [
        create_element("a", _format_run_label(run_index, run), href=f"#{_format_run_anchor(run_index)}"),
        format_agents(report),
        report.graph.topology if report.agent_count > 1 else "",
        create_element("span", method, create_element("small", gossip_flags)),
        create_element("span", format_score(measure.get_value(report)), create_element("small", measure.label)),
        format_score(measure.get_r2(report), format_ratio),
        format_score(iteration_count or None, "{:,}".format),
        format_bytes(get_bytes_sent(report)),
        format_duration(report.timing.job_seconds),
        format_score(report.speedup.measured, format_ratio),
        format_score(report.speedup.predicted, format_ratio),
    ]


def _render_compared_curves(runs: Sequence[SavedRun]) -> Elements:
    """Render one figure for each group of runs that have the same error measure and targets."""
    groups: dict[tuple[ErrorMeasure, tuple[str, ...]], list[ComparedRun]] = {}
    for run_index, run in enumerate(runs):
        if curve := learning_curves.select_primary_curve(run):
            group_key = curve.measure, tuple(run.report.target_names)
            groups.setdefault(group_key, []).append(ComparedRun(run_index, run, curve.history))
    for (measure, target_names), compared_runs in groups.items():
        subject = "the worst agent" if measure is EXCESS_RISK else ", ".join(target_names)
        figure = learning_curves.plot_run_comparison(measure, compared_runs)
        yield render_figure(figure, f"The {measure.label} for {subject}.")


def _render_comparison(runs: Sequence[SavedRun]) -> Elements:
    header = "run", "agents", "graph", "method", "error", "R²", "iterations", "sent", "time", "speed-up", "predicted"
    rows = (_render_comparison_row(run_index, run) for run_index, run in enumerate(runs))
    yield render_table(header, rows, css_class="runs")
    yield create_element("h2", "Learning curves")
    yield from _render_compared_curves(runs)
    calibrated_reports = [
        (_format_run_label(run_index, run), run.report)
        for run_index, run in enumerate(runs)
        if run.report.speedup.predicted
    ]
    if calibrated_reports:
        yield create_element("h2", "Speed-up")
        caption = (
            "Measured against predicted speed-up. The measurement of an oversubscribed run does not test the formula."
        )
        yield render_figure(network_plots.plot_speedup(calibrated_reports), caption)
    yield create_element("h2", "Each run")
    for run_index, run in enumerate(runs):
        yield create_element(
            "details",
            create_element("summary", _format_run_label(run_index, run)),
            create_element("div", *_render_run(run), id=_format_run_anchor(run_index)),
            css_class="run",
        )


def render_page(runs: Sequence[SavedRun]) -> str:
    """Return the HTML document for one of `runs`, or the comparison of several."""
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs compared"
    head = create_element(
        "head",
        create_element("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": CONTENT_SECURITY_POLICY}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        create_element("title", f"dgd_mpi: {title}"),
    )
    SubElement(head, "style").text = resources.files("dgd_mpi.reporting.html").joinpath("page.css").read_text("utf-8")
    with plot_style.use_plot_style():
        contents = list(_render_run(runs[0]) if len(runs) == 1 else _render_comparison(runs))
    footer = render_note(f"Written by dgd_mpi {__version__}.")
    body = create_element("body", create_element("main", create_element("h1", title), *contents, footer))
    return "<!doctype html>\n" + tostring(create_element("html", head, body, lang="en"), "unicode", "html") + "\n"
