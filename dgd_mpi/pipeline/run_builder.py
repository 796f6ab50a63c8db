"""Assembly of a `Run` and its report after training. docs/files.md describes the report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dgd_mpi import __version__
from dgd_mpi.config.settings import Settings
from dgd_mpi.data.synthetic import Synthetic
from dgd_mpi.evaluation.scenario_descriptions import build_scenario_report
from dgd_mpi.graphs.matrix import GossipMatrix
from dgd_mpi.io.output_directory import REPORT_FORMAT_VERSION
from dgd_mpi.methods import METHODS
from dgd_mpi.models.base import FitResult
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import HostInfo, compute_max_ranks_per_core
from dgd_mpi.pipeline.fit_evaluation import FitEvaluation, evaluate_fit
from dgd_mpi.pipeline.problem import Problem
from dgd_mpi.pipeline.scenario_training import JobResult
from dgd_mpi.pipeline.whole_job_speedup import add_whole_job_speedup, compute_training_time
from dgd_mpi.privacy.aggregator import Aggregator
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.profiling.timing_report import TimingReport, build_timing_report
from dgd_mpi.reporting.run import Run
from dgd_mpi.schema.privacy import PrivacySummary
from dgd_mpi.schema.problem import GraphSummary, SyntheticProblem
from dgd_mpi.schema.report import Report
from dgd_mpi.schema.sites import SiteMetrics, SiteReport
from dgd_mpi.splitting.inference import SplitSpec
from dgd_mpi.utils.arrays import Array

MAX_REPORTED_EDGES = 20_000


def _describe_synthetic_problem(synthetic: Synthetic) -> SyntheticProblem:
    return SyntheticProblem(
        dimension=synthetic.dimension,
        source_exponent=synthetic.source,
        capacity_exponent=synthetic.capacity,
        noise_std=synthetic.noise,
    )


def describe_graph(matrix: GossipMatrix, degree_per_step: float) -> GraphSummary:
    """Return the report's section on `matrix`, for a gossip protocol with `degree_per_step`."""
    return GraphSummary(
        topology=matrix.graph.name,
        weight_rule=matrix.weight_rule,
        sigma2=matrix.sigma2,
        spectral_gap=matrix.gap,
        degree=matrix.degree,
        degree_per_step=degree_per_step,
        edges=matrix.graph.edges.tolist() if len(matrix.graph.edges) <= MAX_REPORTED_EDGES else None,
    )


def describe_privacy(level: str, subject_column: str | None, aggregator: Aggregator) -> PrivacySummary:
    """Return the report's section on the releases of `aggregator`, given --privacy and the column of the subjects."""
    return PrivacySummary(
        level=level,
        unit="group" if subject_column else "row",
        unit_column=subject_column,
        min_subject_count=aggregator.policy.min_subject_count,
        budget=None,
        purposes=aggregator.release_log.group_by_purpose(),
    )


def _add_validation(report: Report, job_result: JobResult, split_spec: SplitSpec) -> Report:
    """Return `report` with the scores of every scenario, and the details of the hardest."""
    hardest = job_result.hardest_evaluation
    if hardest is None:
        return report
    scores_by_scenario = {evaluation.scenario: evaluation.scores for evaluation in job_result.evaluations}
    has_new_categories = hardest.scenario.has_new_groups and split_spec.ambiguous_columns
    known_scores = scores_by_scenario.get(hardest.scenario.toggle_groups()) if has_new_categories else None
    return replace(
        report,
        hold_out=hardest.hold_out,
        validation_row_counts=hardest.validation_row_counts,
        validation_scores=hardest.scores,
        baselines=hardest.baselines,
        intervals=hardest.intervals,
        scenarios=[
            build_scenario_report(scenario, split_spec, scores) for scenario, scores in scores_by_scenario.items()
        ],
        known_category_rmse=known_scores.rmse if known_scores else None,
    )


def _build_report(
    job_result: JobResult,
    problem: Problem,
    settings: Settings,
    hosts: Sequence[HostInfo],
    evaluation: FitEvaluation,
    timing_report: TimingReport,
) -> Report:
    """Return the root's report, which has the metrics of all sites."""
    site_data = problem.site_data
    row_counts, is_simulated = site_data.dataset.row_counts, bool(settings.network.simulate)
    site_entries = zip(site_data.agent_names, hosts, row_counts, evaluation.site_metrics, strict=True)
    report = Report(
        format_version=REPORT_FORMAT_VERSION,
        package_version=__version__,
        agent_count=len(row_counts),
        is_simulated=is_simulated,
        is_oversubscribed=not is_simulated and compute_max_ranks_per_core(hosts) > 1,
        synthetic_problem=_describe_synthetic_problem(problem.synthetic) if problem.synthetic else None,
        target_names=site_data.encoding.target_names,
        classes=site_data.encoding.classes,
        row_counts=row_counts,
        validation_row_counts=[0] * len(row_counts),
        hold_out=None,
        skipped_row_count=site_data.skipped_row_count,
        graph=describe_graph(job_result.loop.network.matrix, job_result.loop.create_gossip().degree),
        validation_rmse=None,
        validation_r2=None,
        baselines=None,
        validation_scores=None,
        intervals=None,
        test_rmse=None,
        worst_agent_test_rmse=evaluation.worst_agent_test_rmse,
        test_scores=evaluation.test_scores,
        training=evaluation.training,
        importances=evaluation.importances,
        effect_curves=evaluation.effect_curves,
        notes=evaluation.notes,
        privacy=describe_privacy(
            settings.privacy.privacy, site_data.encoding.subject_column, job_result.loop.network.aggregator
        ),
        sites=[
            SiteReport(name=name, hostname=host.hostname, row_count=row_count, metrics=metrics)
            for name, host, row_count, metrics in site_entries
        ],
        timing=timing_report.timing,
        speedup=timing_report.speedup,
        settings=settings.to_keywords(),
    )
    return copy_top_level_scores(_add_validation(report, job_result, site_data.split_spec))


def copy_top_level_scores(report: Report) -> Report:
    """Return `report` with the fields that repeat its main validation and test scores, unless those are withheld."""
    if scores := report.validation_scores:
        report = replace(
            report,
            validation_rmse=scores.rmse,
            validation_r2=scores.r2,
            validation_rmse_by_target=scores.rmse_by_target,
        )
    if scores := report.test_scores:
        report = replace(
            report,
            test_rmse=scores.rmse,
            test_row_count=scores.row_count,
            test_r2=scores.r2,
            test_accuracy=scores.accuracy,
            test_auc=scores.auc,
            test_log_loss=scores.log_loss,
        )
    return report


def _remove_site_metrics(report: Report) -> Report:
    return replace(report, sites=[replace(site, metrics=SiteMetrics()) for site in report.sites])


def _gather_iterates(fit_result: FitResult, network: Network) -> Array:
    """Return the final iterates of all agents on the root, and the local ones elsewhere. Collective."""
    row_count = network.size if network.is_root else len(network.agents)
    if not fit_result.gossip:
        return np.empty((row_count, 0))
    local_iterates = fit_result.gossip.iterates
    if fit_result.metrics and METHODS[fit_result.metrics.method].totals_only:  # all agents hold the same iterate
        return np.tile(local_iterates[0], (row_count, 1))
    all_iterates = network.aggregator.gather(Purpose.ITERATES, local_iterates)
    return local_iterates if all_iterates is None else np.array(all_iterates)


def build_run(
    job_result: JobResult, problem: Problem, settings: Settings, network: Network, hosts: Sequence[HostInfo]
) -> Run:
    """Evaluate and profile a trained model, and return the finished run. Collective.

    Args:
        job_result: The trained model, directly after training.
        problem: The rows of the run.
        settings: The run's settings, with the loss resolved.
        network: The agents.
        hosts: The host of each agent.
    """
    fit_result, loop = job_result.fit_result, job_result.loop
    training_time = compute_training_time(network.timer)
    with network.timer.measure_phase("assessment"):
        iterates = _gather_iterates(fit_result, network)
        evaluation = evaluate_fit(job_result, iterates, problem, settings, network)
    is_simulated = bool(settings.network.simulate)
    timing_report = build_timing_report(
        settings.timing, loop, fit_result, problem.site_data.dataset, hosts, is_simulated
    )
    root_report = shared_report = None
    if timing_report:
        root_report = _build_report(job_result, problem, settings, hosts, evaluation, timing_report)
        shared_report = _remove_site_metrics(root_report)  # what a site sent to the root goes to no other rank
    shared_report, history = network.broadcast((shared_report, loop.supervisor.get_public_history()))
    report = root_report or shared_report
    assert report is not None
    if settings.timing.whole_job:
        report = add_whole_job_speedup(report, settings, training_time, network)
    rank_timings, trace = (timing_report.rank_phase_rows, timing_report.trace) if timing_report else ([], None)
    return Run(evaluation.model, report.to_dict(), history, iterates, rank_timings, trace)
