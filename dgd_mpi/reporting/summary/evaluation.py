"""The summary's lines on validation and test scores, overall and by site."""

from collections.abc import Iterator
from typing import NamedTuple

from dgd_mpi.reporting.scores import (
    ACCURACY,
    R2,
    RMSE,
    format_score,
    select_comparison_metric,
    select_primary_metric,
    select_primary_split,
)
from dgd_mpi.reporting.summary.layout import format_entry, label_first_line
from dgd_mpi.reporting.summary.metrics import (
    MAX_LISTED_SITES,
    format_baseline_scores,
    format_confusion_matrix,
    format_model_scores,
    format_score_lines,
    format_site_name,
    format_site_scores,
    format_site_table_title,
)
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.sites import ComparedErrors, SiteReport
from dgd_mpi.utils.formatting import format_quantity, format_table

LOCAL_ONLY_ERROR_RATIO = 0.98  # a local-only model counts as better below this multiple of the shared model's error


def _format_rmse_and_r2(rmse: float | None, r2: float | None) -> str:
    return f"RMSE {format_score(rmse)}" + ("" if r2 is None else f", R^2 {format_score(r2, R2.formatter)}")


def _format_validation_lines(report: Report) -> Iterator[str]:
    """Yield the scores, the split and the baselines. A report of format 1 has only the RMSE and R^2."""
    scores, hold_out = report.validation_scores, report.hold_out
    row_count = hold_out.row_count if hold_out else sum(report.validation_row_counts)
    if scores:
        yield format_model_scores(scores)
    elif report.validation_rmse is not None:
        yield f"{_format_rmse_and_r2(report.validation_rmse, report.validation_r2)} on {row_count:,} rows"
    elif report.is_validation_withheld:
        yield f"The scores on {format_quantity(row_count, 'row')} are withheld for privacy"
    if hold_out:
        yield hold_out.explanation[:1].upper() + hold_out.explanation[1:]
    if scores and select_primary_metric(scores) is not RMSE:
        yield format_baseline_scores(scores)
    elif baselines := report.baselines:
        ridge_text = (
            "" if baselines.ridge_rmse is None else f" and ridge regression {format_score(baselines.ridge_rmse)}"
        )
        yield f"On the same rows, the mean has RMSE {format_score(baselines.mean_rmse)}{ridge_text}"
    if report.scenarios is None and report.known_category_rmse is not None:
        yield (
            "These scores are for unseen categories. For categories seen in training, "
            f"the RMSE is {format_score(report.known_category_rmse)}"
        )


def _format_scenario_lines(report: Report) -> Iterator[str]:
    """Yield the error of each scenario and the flags that settle it, if there are several."""
    scenarios = report.scenarios or []
    if len(scenarios) < 2:
        return
    yield "The model serves all of these. The flags train for one alone"
    for scenario in scenarios:
        error = "Withheld"
        if scenario.scores:
            metric = select_primary_metric(scenario.scores)
            error = f"{metric.label[:1].upper()}{metric.label[1:]} {metric.format_value(scenario.scores)}"
        yield f"{error} for {scenario.description}" + (f" ({scenario.flags})" if scenario.flags else "")


def _format_test_lines(report: Report) -> Iterator[str]:
    """Yield the test scores, if any. A report of format 1 has only the top-level ones."""
    if report.test_rmse is None:
        return
    if report.test_scores:
        yield from format_score_lines(report.test_scores)
    else:
        text = _format_rmse_and_r2(report.test_rmse, report.test_r2)
        if report.test_accuracy is not None:
            text += f", accuracy {format_score(report.test_accuracy, ACCURACY.formatter)}"
        yield f"{text} on {format_score(report.test_row_count, '{:,}'.format)} rows"
    # The two are equal if all agents share one model, as in a blend.
    if report.worst_agent_test_rmse not in (None, report.test_rmse) and report.agent_count > 1:
        yield f"The worst agent's iterate has RMSE {format_score(report.worst_agent_test_rmse)}"


def format_evaluation_entries(report: Report) -> Iterator[tuple[str, str]]:
    """Yield `(label, text)` for the validation, test and interval results of `report`.

    The label is empty where an entry continues the previous one.
    """
    yield from label_first_line("Validation", _format_validation_lines(report))
    yield from label_first_line("Scenarios", _format_scenario_lines(report))
    yield from label_first_line("Test", _format_test_lines(report))
    if report.intervals:
        yield "Intervals", f"conformal, from {report.intervals.row_count:,} calibration rows; see predict --interval"


def format_evaluation_lines(report: Report) -> Iterator[str]:
    """Yield the first lines of the summary of `report`, which give its errors."""
    training = report.training
    if training and training.excess_risk is not None:
        estimator = "exact" if training.features.kind == "linear" else "estimated on new samples"
        yield format_entry(
            "Result", f"excess risk {format_score(training.excess_risk)} at the worst agent ({estimator})"
        )
    elif training and report.validation_rmse is None:
        remark = "" if report.is_validation_withheld else "; there are no validation rows"
        yield format_entry("Training", f"RMSE {format_score(training.training_rmse)}{remark}")
    for label, text in format_evaluation_entries(report):
        yield format_entry(label, text)


def format_score_tables(report: Report) -> Iterator[str]:
    """Yield the confusion matrix, the local-only baselines and the test scores by site, where `report` has them."""
    split = select_primary_split(report)
    if split:
        yield from format_confusion_matrix(split.scores, f"{split.name} rows")
    yield from _format_local_baseline_table(report)
    if split and split.name == "test":
        yield from format_site_scores(split.site_scores, report.agent_count, "test rows")


def format_gain(gain: float) -> str:
    """Return a site's `gain` over its local-only model as a percentage. It has no lower bound."""
    return f"{gain:+.1%}" if gain > -1 else "below -100%"


class _SiteComparison(NamedTuple):
    """A `site`, its number of validation rows, and the `errors` on them."""

    site: SiteReport
    row_count: int
    errors: ComparedErrors


def _list_site_comparisons(report: Report) -> list[_SiteComparison]:
    """Return the sites that have both errors. Format 1 has no scores by site, and validates on one fold."""
    comparisons = []
    for site, first_fold_row_count in zip(report.sites, report.validation_row_counts, strict=True):
        scores, errors = site.metrics.validation_scores, site.metrics.compared_errors
        if errors:
            comparisons.append(_SiteComparison(site, scores.row_count if scores else first_fold_row_count, errors))
    return comparisons


def _format_local_baseline_advice(report: Report, comparisons: list[_SiteComparison]) -> Iterator[str]:
    """Yield a line if the local-only models are better at most of all sites, and also on average over the rows."""
    better_count = sum(errors.local_only < LOCAL_ONLY_ERROR_RATIO * errors.shared for _, _, errors in comparisons)
    total_gain = sum(row_count * (errors.local_only - errors.shared) for _, row_count, errors in comparisons)
    if better_count > report.agent_count / 2 and total_gain < 0:
        has_tunable_size = report.training and report.training.features.kind != "linear" and not report.blend_components
        advice = " A larger --n-features may help." if has_tunable_size else ""
        yield f"  The local-only model is better at {better_count:,} of the {report.agent_count:,} sites.{advice}"


def _format_local_baseline_table(report: Report) -> Iterator[str]:
    """Yield the table that compares the model's validation error at each site with that of a local-only model."""
    listed = comparisons = _list_site_comparisons(report)
    if not comparisons:
        return
    if len(comparisons) > MAX_LISTED_SITES:
        listed = sorted(comparisons, key=lambda comparison: comparison.errors.shared, reverse=True)[:MAX_LISTED_SITES]
        title = f"The {MAX_LISTED_SITES} sites with the largest error on their local validation rows"
    else:
        title = format_site_table_title(len(comparisons), report.agent_count, "validation rows")
    yield f"\n{title}" + ". The local-only model has no trees" * bool(report.blend_components)

    label = select_comparison_metric(report).label
    rows: list[tuple[str, ...]] = [("site", "rows", label, f"local-only {label}", "gain")]
    for site, row_count, errors in listed:
        gain = format_score(site.metrics.collaboration_gain, format_gain)
        rows.append((format_site_name(site.name), f"{row_count:,}", *map(format_score, errors), gain))
    yield from format_table(rows)
    yield from _format_local_baseline_advice(report, comparisons)
