"""The page's sections on the model: scores, blend components, errors by site and over time, and importances."""

from dgd_mpi.privacy.policy import get_stored_run_policy
from dgd_mpi.reporting.html import score_plots
from dgd_mpi.reporting.html.markup import (
    Elements,
    render_bar,
    render_collapsible_table,
    render_gallery,
    render_note,
    render_table,
)
from dgd_mpi.reporting.html.saved_run import SavedRun
from dgd_mpi.reporting.scores import get_baseline_name, list_scored_splits, select_metrics, select_primary_split
from dgd_mpi.reporting.summary.metrics import build_confusion_rows, build_site_rows, describe_confusion_matrix
from dgd_mpi.reporting.summary.model import build_component_rows, format_blend_error


def render_scores(run: SavedRun) -> Elements:
    """Render the scores of `run` beside the baseline's, predicted against actual, and the confusion matrix."""
    split = select_primary_split(run.report)
    if split is None:
        return
    scores, rows_name = split.scores, f"{split.name} rows"
    metrics = [metric for metric in select_metrics(scores) if metric.get_baseline(scores) is not None]
    yield render_table(
        [f"on the {rows_name}", *(metric.label for metric in metrics)],
        [
            ["the model", *(metric.format_value(scores) for metric in metrics)],
            [get_baseline_name(scores), *(metric.format_baseline(scores) for metric in metrics)],
        ],
    )
    if curves := scores.prediction_curves:
        title = "Calibration" if scores.is_classification else "Predicted against actual"
        caption = f"{title}. Each point is the mean of the {rows_name} in one bin of predictions."
        figures = [score_plots.plot_predicted_vs_actual(curve, scores.is_classification) for curve in curves]
        yield render_gallery(figures, caption)
    if confusion_rows := build_confusion_rows(scores):
        yield render_table(confusion_rows[0], confusion_rows[1:])
        yield render_note(f"{describe_confusion_matrix(rows_name)}.")


def render_components(run: SavedRun) -> Elements:
    """Render the table of the blend components of `run`."""
    if run.report.blend_components:
        header, *rows = build_component_rows(run.report)
        yield render_table(header, rows)
        yield render_note(
            f"{format_blend_error(run.report)}. The model is the weighted sum of its components. "
            '"grids" are boosted oblivious trees, and "grids on the kernel" are boosted from the kernel model.'
        )


def render_site_errors(run: SavedRun) -> Elements:
    """Render the scores of `run` by site, on the first split that has any."""
    split = next((split for split in list_scored_splits(run.report) if split.site_scores), None)
    if split is None or run.report.agent_count == 1:
        return
    caption = (
        f"Each site's error on its local {split.name} rows. "
        f"The baseline predicts {get_baseline_name(split.scores)} of all training rows."
    )
    if len(split.site_scores) < run.report.agent_count:
        min_count = get_stored_run_policy().format_min_count()
        caption += f" A site is omitted if its error would describe fewer than {min_count}."
    yield render_gallery([score_plots.plot_site_errors(split.site_scores)], caption)
    header, *rows = build_site_rows(split.site_scores)
    yield render_collapsible_table(header, rows)


def render_errors_over_time(run: SavedRun) -> Elements:
    """Render the errors of `run` over time, on the first split whose rows have times."""
    for split in list_scored_splits(run.report):
        if split.scores.time_curve:
            caption = (
                f"The {split.name} rows over time, in bins of about equal size. "
                "A growing gap between the means indicates drift."
            )
            yield render_gallery(score_plots.plot_errors_over_time(split.scores.time_curve), caption)
            return


def render_column_importance(run: SavedRun) -> Elements:
    """Render the permutation importances and the effect curves of `run`."""
    report = run.report
    if report.importances:
        max_importance = report.importances[0].importance or 1
        rows = [
            (column.name, render_bar(column.importance / max_importance, f"{column.importance:.1%}"))
            for column in report.importances
        ]
        yield render_collapsible_table(("column", "importance"), rows)
        yield render_note("Each column's fraction of the squared change in the predictions when it is permuted.")
    if curves := report.effect_curves:
        all_effects = [effect for curve in curves for effects in curve.effects_by_output.values() for effect in effects]
        effect_range = min(all_effects), max(all_effects)
        figures = [score_plots.plot_effect_curve(curve, effect_range, bool(report.classes)) for curve in curves]
        caption = (
            f"Effect curves. The change in the prediction of {', '.join(curves[0].effects_by_output)} with one column, "
            "while the others are fixed. They describe the model, and need not be causal. A category that is "
            "stored as a hash is labelled by its frequency: rank 1 has the most rows."
        )
        yield render_gallery(figures, caption)
