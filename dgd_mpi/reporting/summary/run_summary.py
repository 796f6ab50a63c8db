"""The text summary that is printed at the end of a run."""

from collections.abc import Mapping
from typing import Any

from dgd_mpi.reporting.summary.evaluation import format_evaluation_lines, format_score_tables
from dgd_mpi.reporting.summary.layout import LABEL_WIDTH, format_entry, label_first_line
from dgd_mpi.reporting.summary.method import format_method, format_theory_lines
from dgd_mpi.reporting.summary.model import format_component_table, format_model_entry
from dgd_mpi.reporting.summary.privacy import format_privacy
from dgd_mpi.reporting.summary.speedup import format_speedup_lines
from dgd_mpi.reporting.summary.timing import format_timing_lines
from dgd_mpi.schema.report import Report

MAX_LISTED_COLUMNS = 6


def _format_importances(report: Report) -> str:
    columns = report.importances[:MAX_LISTED_COLUMNS]
    return ", ".join(f"{column.name} {column.importance:.0%}" for column in columns) + " (permutation importance)"


def format_summary(stored_report: Mapping[str, Any]) -> str:
    """Return the summary of a run. `stored_report` is the content of its report.json, in any supported format."""
    report = Report.from_dict(stored_report)
    lines = list(format_evaluation_lines(report))
    if report.training:
        lines.append(format_entry("Method", format_method(report.training, report.settings)))
    lines.append(format_entry(*format_model_entry(report)))
    if report.training and report.training.theory:
        lines += format_theory_lines(report.training.theory)
    if report.importances:
        lines.append(format_entry("Importance", _format_importances(report)))
    if report.privacy:
        lines.append(format_entry("Privacy", format_privacy(report.privacy)))
    lines += (format_entry(label, note) for label, note in label_first_line("Notes", report.notes))
    lines += format_component_table(report)
    lines += format_score_tables(report)
    lines += format_timing_lines(report)
    lines += format_speedup_lines(report)
    if report.output_directory:
        lines.append("Saved in".ljust(LABEL_WIDTH) + report.output_directory)  # not wrapped, so that it can be copied
    return "\n".join(lines)
