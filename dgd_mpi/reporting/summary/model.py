"""The summary's lines on the feature map and on the components of a blend."""

from collections.abc import Iterator

from dgd_mpi.reporting.scores import RMSE, Metric, format_score, select_table_metric
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.training import FeatureSummary
from dgd_mpi.utils.formatting import format_number, format_table


def _format_features(features: FeatureSummary) -> str:
    if not features.feature_count:
        return "the mean, since no model of the columns had a lower validation error"
    text = f"{features.feature_count:,} {features.kind.removesuffix('s')} features"
    if features.kind != "linear":
        text += f", {features.kernel} kernel"
        if features.gamma is not None:
            text += f", gamma {format_number(features.gamma, 3)}"
        if features.metric != "euclidean":
            text += ", learned metric"
        if features.has_linear_trend:
            text += ", linear trend"
    gradient_source = {"gram": "Gram matrices", "recompute": "recomputed features"}.get(
        features.gradient_source, "rows"
    )
    return f"{text}; {features.precision}, gradients from {gradient_source}"


def format_model_entry(report: Report) -> tuple[str, str]:
    """Return the label and the text that describe the kernel model of `report`, or else name its model type."""
    if report.privacy and report.privacy.budget:
        return "Model", "differentially private boosted trees"
    if report.training is None:
        return "Model", report.model_option
    return "Kernel" if report.blend_components else "Model", _format_features(report.training.features)


def _select_component_metric(report: Report) -> Metric:
    return select_table_metric(report, (component.validation_loss for component in report.blend_components))


def build_component_rows(report: Report) -> list[tuple[str, str, str, str]]:
    """Return a header and a table row for each blend component of `report`.

    A report of format 2 can hold the components' errors although the blend's are withheld. They are not shown.
    """
    metric = _select_component_metric(report)
    rows = [("component", "weight", f"component {metric.label}", "size")]
    feature_count = report.training.features.feature_count if report.training else 0
    for component in report.blend_components:
        if component.tree_count is None:
            size = f"{feature_count:,} features"
        else:
            size = f"{component.tree_count:,} trees of depth {component.tree_depth}"
        error = component.validation_rmse if metric is RMSE else component.validation_loss
        error_text = format_score(None if report.is_validation_withheld else error)
        rows.append((component.name, f"{component.weight:.0%}", error_text, size))
    return rows


def format_blend_error(report: Report) -> str:
    """Return the validation error of the blend in `report` as a sentence, without its full stop."""
    metric, scores = _select_component_metric(report), report.validation_scores
    error = report.validation_rmse if metric is RMSE or not scores else metric.get_value(scores)
    return f"The blend's validation {metric.label} is {format_score(error, missing_text='withheld')}"


def format_component_table(report: Report) -> Iterator[str]:
    """Yield the title and the lines of the table of blend components, if `report` has any."""
    if report.blend_components:
        yield f"\nModel components. {format_blend_error(report)}"
        yield from format_table(build_component_rows(report))
