"""The report of a run under --epsilon. It holds only settings, times and what the budget paid for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dgd_mpi import __version__
from dgd_mpi.config.settings import Settings
from dgd_mpi.io.output_directory import REPORT_FORMAT_VERSION
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import HostInfo, compute_max_ranks_per_core
from dgd_mpi.pipeline.run_builder import copy_top_level_scores, describe_graph, describe_privacy
from dgd_mpi.profiling.timing_report import TimingReport
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.scores import Scores
from dgd_mpi.schema.sites import SiteMetrics, SiteReport
from dgd_mpi.schema.validation import HoldOut, IntervalCalibration, ValidationBaselines
from dgd_mpi.utils.formatting import format_quantity


@dataclass(frozen=True, eq=False)
class PrivateResult:
    """What a differentially private run released.

    Attributes:
        model: The model, with its intervals and the budget spent.
        agent_names: One for each agent.
        unit_counts: The noisy number of units at each agent.
        validation_fraction: The probability that a unit was held out.
        validation_scores: None if nothing was held out, or if noise would dominate the scores.
        test_scores: The same for --test.
        lost_release_count: The releases that a crash interrupted, and that were not drawn again.
        notes: The trainer's sentences for the summary.
    """

    model: Model
    agent_names: list[str]
    unit_counts: list[int]
    validation_fraction: float
    validation_scores: Scores | None
    test_scores: Scores | None
    lost_release_count: int
    notes: list[str]


def _format_notes(result: PrivateResult, settings: Settings) -> Iterator[str]:
    yield from result.notes
    counted = "groups, not rows" if result.model.encoding.subject_column else "rows"
    yield f"All counts and scores are noisy, and the counts are of {counted}. The scores clip the largest errors."
    for is_expected, scores, name in (
        (result.validation_fraction, result.validation_scores, "validation"),
        (settings.table.test, result.test_scores, "test"),
    ):
        if is_expected and not scores:
            yield f"There are too few {name} rows to score at this epsilon."
    if result.lost_release_count:
        yield f"{format_quantity(result.lost_release_count, 'release')} had been interrupted, and counted as empty."


def build_private_report(
    result: PrivateResult, settings: Settings, network: Network, hosts: Sequence[HostInfo], timing_report: TimingReport
) -> Report:
    """Return the report of `result`. The other arguments are as in `run_builder.build_run`. Not collective."""
    model, scores, is_simulated = result.model, result.validation_scores, bool(settings.network.simulate)
    group_column = model.encoding.subject_column
    validation_counts = [round(result.validation_fraction * count) for count in result.unit_counts]
    validation_count = scores.row_count if scores else sum(validation_counts)
    hold_out = HoldOut(
        kind="group" if group_column else "random",
        columns=[group_column] if group_column else [],
        fold_count=1,
        explanation=f"about {result.validation_fraction:.0%} of the {'groups' if group_column else 'rows'}, at random",
        row_count=validation_count,
    )
    intervals = None
    if model.interval_models:
        max_level = min(interval_model.max_calibrated_level for interval_model in model.interval_models[0])
        intervals = IntervalCalibration(
            row_count=validation_count, subject_count=validation_count, max_calibrated_level=max_level
        )
    privacy = describe_privacy(settings.privacy.privacy, group_column, network.aggregator)
    report = Report(
        format_version=REPORT_FORMAT_VERSION,
        package_version=__version__,
        agent_count=network.size,
        is_simulated=is_simulated,
        is_oversubscribed=not is_simulated and compute_max_ranks_per_core(hosts) > 1,
        synthetic_problem=None,
        target_names=model.target_names,
        classes=model.classes,
        row_counts=result.unit_counts,
        validation_row_counts=validation_counts,
        hold_out=hold_out if result.validation_fraction else None,
        skipped_row_count=0,
        graph=describe_graph(network.matrix, network.matrix.degree),
        validation_rmse=None,
        validation_r2=None,
        baselines=ValidationBaselines(mean_rmse=scores.baseline.rmse, ridge_rmse=None) if scores else None,
        validation_scores=scores,
        intervals=intervals,
        test_rmse=None,
        worst_agent_test_rmse=result.test_scores.rmse if result.test_scores else None,
        test_scores=result.test_scores,
        training=None,
        importances=[],
        effect_curves=[],
        notes=list(_format_notes(result, settings)),
        privacy=replace(privacy, budget=model.privacy_budget, min_subject_count=0),
        sites=[
            SiteReport(name=name, hostname=host.hostname, row_count=count, metrics=SiteMetrics())
            for name, host, count in zip(result.agent_names, hosts, result.unit_counts, strict=True)
        ],
        timing=timing_report.timing,
        speedup=timing_report.speedup,
        settings=settings.to_keywords(),
    )
    return copy_top_level_scores(report)
