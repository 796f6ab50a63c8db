"""Selection and formatting of scores, shared by the text summary and the HTML report.

A score that is withheld for privacy, or that does not apply, is None in the schema. `format_score` is the one place
where such a value becomes text.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dgd_mpi.schema.report import Report
from dgd_mpi.schema.scores import Scores
from dgd_mpi.schema.sites import SiteMetrics
from dgd_mpi.utils.formatting import format_number

MISSING_SCORE_TEXT = "n/a"


def format_score(
    value: float | None, formatter: Callable[[float], str] = format_number, *, missing_text: str = MISSING_SCORE_TEXT
) -> str:
    """Return `formatter(value)`, or `missing_text` if `value` is withheld or absent."""
    return missing_text if value is None else formatter(value)


@dataclass(frozen=True)
class Metric:
    """One field of `Scores`, with its presentation.

    Attributes:
        label: The name in sentences and table headers.
        get_value: Returns the model's score.
        get_baseline: Returns the score of the constant baseline.
        formatter: Formats a value of the metric.
    """

    label: str
    get_value: Callable[[Scores], float | None]
    get_baseline: Callable[[Scores], float | None] = lambda scores: None
    formatter: Callable[[float], str] = format_number

    def format_value(self, scores: Scores) -> str:
        """Format the model's score in `scores`."""
        return format_score(self.get_value(scores), self.formatter)

    def format_baseline(self, scores: Scores) -> str:
        """Format the baseline's score in `scores`."""
        return format_score(self.get_baseline(scores), self.formatter)


RMSE = Metric("RMSE", lambda scores: scores.rmse, lambda scores: scores.baseline.rmse)
MAE = Metric("MAE", lambda scores: scores.mae, lambda scores: scores.baseline.mae)
DEVIANCE = Metric("deviance", lambda scores: scores.deviance, lambda scores: scores.baseline.deviance)
LOG_LOSS = Metric("log loss", lambda scores: scores.log_loss, lambda scores: scores.baseline.log_loss)
AUC = Metric("AUC", lambda scores: scores.auc, lambda scores: scores.baseline.auc, "{:.4f}".format)
ACCURACY = Metric("accuracy", lambda scores: scores.accuracy, lambda scores: scores.baseline.accuracy, "{:.2%}".format)
R2 = Metric("R^2", lambda scores: scores.r2, formatter="{:.4f}".format)
COVERAGE = Metric("coverage", lambda scores: scores.interval_coverage, formatter="{:.1%}".format)


def select_metrics(scores: Scores) -> list[Metric]:
    """Return the metrics to display for `scores`, with the primary metric first.

    A classifier gets no RMSE or R^2, which would be those of its probabilities and so mislead.
    """
    if scores.is_classification:
        return [LOG_LOSS, AUC, ACCURACY]
    return [RMSE, R2, MAE] if scores.deviance is None else [DEVIANCE, RMSE, R2, MAE]


def select_primary_metric(scores: Scores) -> Metric:
    """Return the metric that matches the loss behind `scores`. Lower is better."""
    return select_metrics(scores)[0]


def select_table_metric(report: Report, stored_losses: Iterable[float | None]) -> Metric:
    """Return the metric of a table of validation errors: the run's own, or the RMSE if there are no `stored_losses`.

    Reports up to format 2 have only the RMSE of their components and local-only models.
    """
    if report.validation_scores and any(loss is not None for loss in stored_losses):
        return select_primary_metric(report.validation_scores)
    return RMSE


def select_comparison_metric(report: Report) -> Metric:
    """Return the metric of `SiteMetrics.compared_errors` in `report`."""
    return select_table_metric(report, (site.metrics.local_only_loss for site in report.sites))


def get_baseline_name(scores: Scores) -> str:
    """Return what the constant baseline of `scores` predicts, as a noun phrase."""
    return "the class priors" if scores.is_classification else "the mean"


def sort_sites_by_error(site_scores: dict[str, Scores]) -> list[tuple[str, Scores]]:
    """Return the items of `site_scores` in descending order of the primary metric."""
    return sorted(site_scores.items(), key=lambda item: -(select_primary_metric(item[1]).get_value(item[1]) or 0))


class ScoredSplit(NamedTuple):
    """The scores of a run on its test rows or on its validation rows.

    Attributes:
        name: "test" or "validation".
        scores: The scores over all sites.
        site_scores: The scores by site name, without the sites that have none.
    """

    name: str
    scores: Scores
    site_scores: dict[str, Scores]


def list_scored_splits(report: Report) -> list[ScoredSplit]:
    """Return the splits for which `report` has scores, with the test split first."""
    splits = []
    if report.test_scores:
        site_scores = {site.name: site.metrics.test_scores for site in report.sites if site.metrics.test_scores}
        splits.append(ScoredSplit("test", report.test_scores, site_scores))
    if report.validation_scores:
        site_scores = {
            site.name: site.metrics.validation_scores for site in report.sites if site.metrics.validation_scores
        }
        splits.append(ScoredSplit("validation", report.validation_scores, site_scores))
    return splits


def select_primary_split(report: Report) -> ScoredSplit | None:
    """Return the test split of `report` if it has scores, or else the validation split if it has."""
    return next(iter(list_scored_splits(report)), None)


@dataclass(frozen=True)
class ErrorMeasure:
    """An error that is reported for the whole run, for each site and over the iterations.

    Attributes:
        label: The name in sentences, table headers and axis labels.
        history_column: The name of its column in history.csv.
        get_value: Returns the error of the whole run.
        get_site_value: Returns the error at one site.
        get_r2: Returns R^2 on the same rows.
    """

    label: str
    history_column: str
    get_value: Callable[[Report], float | None]
    get_site_value: Callable[[SiteMetrics], float | None]
    get_r2: Callable[[Report], float | None] = lambda report: None


EXCESS_RISK = ErrorMeasure(
    "excess risk",
    "excess_risk",
    lambda report: report.training.excess_risk if report.training else None,
    lambda site: site.excess_risk,
)
TEST_RMSE = ErrorMeasure(
    "test RMSE",
    "test_rmse",
    lambda report: report.test_rmse,
    lambda site: site.test_rmse,
    lambda report: report.test_r2,
)
VALIDATION_RMSE = ErrorMeasure(
    "validation RMSE",
    "validation_rmse",
    lambda report: report.validation_rmse,
    lambda site: site.validation_rmse,
    lambda report: report.validation_r2,
)
TRAINING_RMSE = ErrorMeasure(
    "training RMSE",
    "training_rmse",
    lambda report: report.training.training_rmse if report.training else None,
    lambda site: site.training_rmse,
)
ERROR_MEASURES = (EXCESS_RISK, TEST_RMSE, VALIDATION_RMSE, TRAINING_RMSE)  # the most informative first


def select_primary_error(report: Report) -> ErrorMeasure:
    """Return the most informative error that `report` has a value for."""
    return next((measure for measure in ERROR_MEASURES if measure.get_value(report) is not None), TRAINING_RMSE)


def list_site_errors(report: Report) -> list[ErrorMeasure]:
    """Return the errors that at least one site of `report` has a value for, with the most informative first."""
    return [
        measure
        for measure in ERROR_MEASURES
        if any(measure.get_site_value(site.metrics) is not None for site in report.sites)
    ]
