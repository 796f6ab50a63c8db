"""Sentences and tables for `Scores`, shared by the run summary, the HTML report and `evaluate`."""

from collections.abc import Iterator, Mapping
from typing import Any

from dgd_mpi.privacy.policy import get_stored_run_policy
from dgd_mpi.reporting.scores import (
    COVERAGE,
    R2,
    format_score,
    get_baseline_name,
    select_metrics,
    sort_sites_by_error,
)
from dgd_mpi.schema.scores import EvaluationReport, Scores
from dgd_mpi.utils.formatting import format_quantity, format_table, sanitize_text

MAX_LISTED_SITES = 16
MAX_LISTED_CLASSES = 8
MAX_NAME_LENGTH = 50


def format_model_scores(scores: Scores) -> str:
    """Return the model's `scores` and the row count as one line, followed by the RMSE of each of several targets."""
    values = ", ".join(
        f"{metric.label} {metric.format_value(scores)}"
        for metric in select_metrics(scores)
        if metric.get_value(scores) is not None
    )
    by_target = "".join(f"; {name} {format_score(rmse)}" for name, rmse in (scores.rmse_by_target or {}).items())
    return f"{values} on {format_quantity(scores.row_count, 'row')}{by_target}"


def format_baseline_scores(scores: Scores) -> str:
    """Return the constant baseline's `scores` as a sentence."""
    values = ", ".join(
        f"{metric.label} {metric.format_baseline(scores)}"
        for metric in select_metrics(scores)
        if metric.get_baseline(scores) is not None
    )
    return f"Predicting {get_baseline_name(scores)} gives {values}"


def format_score_lines(scores: Scores) -> Iterator[str]:
    """Yield one line each for the model, the baseline and the prediction intervals in `scores`."""
    yield format_model_scores(scores)
    yield format_baseline_scores(scores)
    if scores.interval_level is not None:
        yield (
            f"The {100 * scores.interval_level:g}% intervals have coverage {COVERAGE.format_value(scores)} "
            f"and mean width {format_score(scores.interval_width)}"
        )


def build_confusion_rows(scores: Scores) -> list[list[str]]:
    """Return the confusion matrix of `scores` as table rows with a header, or no rows if it has none."""
    if not scores.confusion_matrix or not scores.classes:
        return []
    labels = [sanitize_text(label)[:MAX_NAME_LENGTH] for label in scores.classes]
    withheld_text = f"<{get_stored_run_policy().min_subject_count}"
    rows = [["actual", *labels]]
    for label, weights in zip(labels, scores.confusion_matrix, strict=True):
        rows.append([label, *(format_score(weight, missing_text=withheld_text) for weight in weights)])
    return rows


def describe_confusion_matrix(rows_name: str) -> str:
    """Return the caption of a confusion matrix. `rows_name` names the scored rows, such as "test rows"."""
    return f"Confusion matrix of the {rows_name}, with a column for each predicted class"


def format_confusion_matrix(scores: Scores, rows_name: str) -> Iterator[str]:
    """Yield the caption for `rows_name` and the confusion matrix of `scores`, unless it has too many classes."""
    rows = build_confusion_rows(scores)
    if 0 < len(rows) <= MAX_LISTED_CLASSES + 1:
        yield "\n" + describe_confusion_matrix(rows_name)
        yield from format_table(rows)


def build_site_rows(site_scores: dict[str, Scores]) -> list[list[str]]:
    """Return a header and a table row for each site in the non-empty `site_scores`.

    The primary metric is followed by its baseline. More than `MAX_LISTED_SITES` sites are sorted by descending error.
    """
    first_scores = next(iter(site_scores.values()))
    primary_metric, *other_metrics = [metric for metric in select_metrics(first_scores) if metric is not R2]
    if first_scores.interval_coverage is not None:
        other_metrics.append(COVERAGE)
    sites = sort_sites_by_error(site_scores) if len(site_scores) > MAX_LISTED_SITES else site_scores.items()
    rows = [["site", "rows", primary_metric.label, "baseline", *(metric.label for metric in other_metrics)]]
    for name, scores in sites:
        rows.append(
            [
                format_site_name(name),
                f"{scores.row_count:,}",
                primary_metric.format_value(scores),
                primary_metric.format_baseline(scores),
                *(metric.format_value(scores) for metric in other_metrics),
            ]
        )
    return rows


def format_site_name(name: str) -> str:
    """Return the end of `name`, which distinguishes file paths, without control characters."""
    return sanitize_text(name)[-MAX_NAME_LENGTH:]


def format_site_table_title(listed_site_count: int, site_count: int, rows_name: str) -> str:
    """Return the title of a table of scores on `rows_name`, for `listed_site_count` of `site_count` sites."""
    title = f"Each site, on its local {rows_name}"
    if listed_site_count < site_count:
        title += f" (sites with at least {get_stored_run_policy().format_min_count()})"
    return title


def format_site_scores(site_scores: dict[str, Scores], site_count: int, rows_name: str) -> Iterator[str]:
    """Yield the title and the lines of the table of scores by site.

    Args:
        site_scores: The scores by site name, without the sites whose scores are withheld.
        site_count: The number of all sites.
        rows_name: The name of the scored rows, such as "test rows".
    """
    if not site_scores:
        return
    if len(site_scores) > MAX_LISTED_SITES:
        listed_sites = f"{MAX_LISTED_SITES} of {len(site_scores):,} sites"
        yield f"\nThe {listed_sites} with the largest error on their local {rows_name}"
    else:
        yield "\n" + format_site_table_title(len(site_scores), site_count, rows_name)
    yield from format_table(build_site_rows(site_scores)[: MAX_LISTED_SITES + 1])


def format_evaluation(stored_scores: Mapping[str, Any]) -> str:
    """Return the text output of `evaluate`. `stored_scores` is the stored form of an `EvaluationReport`."""
    evaluation = EvaluationReport.from_dict(stored_scores)
    lines = [sanitize_text(line) for line in format_score_lines(evaluation.overall)]
    lines += format_confusion_matrix(evaluation.overall, "rows")
    site_count = len(evaluation.site_scores)
    if site_count > 1:
        released_scores = {name: scores for name, scores in evaluation.site_scores.items() if scores}
        lines += format_site_scores(released_scores, site_count, "rows")
    return "\n".join(lines)
