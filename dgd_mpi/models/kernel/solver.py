"""Early stopping by cross-validation, followed by a refit on all rows."""

from collections.abc import Iterator
from functools import partial

from dgd_mpi.errors import InputError
from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.models.kernel.local_baseline import train_local_baseline
from dgd_mpi.models.kernel.planning import plan_by_curvature, plan_by_theorem
from dgd_mpi.models.kernel.problem import KernelProblem, LocalProblem
from dgd_mpi.models.kernel.results import SolverResult
from dgd_mpi.models.kernel.theorem_tuning import TheoremExponents
from dgd_mpi.models.kernel.training_data import TrainingSplits
from dgd_mpi.objectives.risk import GramRisk, Risk
from dgd_mpi.training.checkpoint_migration import verify_first_fold
from dgd_mpi.training.method_selection import TrainingPlan, select_allreduce_plan
from dgd_mpi.training.monitor import Monitor
from dgd_mpi.training.schedule import Scheduler
from dgd_mpi.utils.arrays import Array


class KernelSolver:
    """Solves a `KernelProblem` on the given folds.

    Args:
        problem: Builds the risks and monitors.
        splits: The folds, and the rows of the final model.
        exponents: If given, Theorem 1 fixes the step size and the iteration count.
    """

    def __init__(self, problem: KernelProblem, splits: TrainingSplits, exponents: TheoremExponents | None) -> None:
        self._problem, self._splits, self._config, self._exponents = problem, splits, problem.config, exponents
        self._network = problem.context.network
        self._scheduler = Scheduler(problem.context.loop, problem.config.schedule)
        self._small_sites = splits.full_dataset.find_small_sites(problem.state.model_space.feature_map.feature_count)
        self._local_baseline_iterates: list[Array] = []

    def solve(self) -> SolverResult:
        """Train the model. Unless the iteration count is fixed, the folds choose it and then join in. Collective."""
        scheduler, splits = self._scheduler, self._splits
        first_dataset = splits.folds[0].training if splits.folds else splits.full_dataset
        first = self._problem.build_local_problem(first_dataset)
        if self._exponents:
            plan, theory = plan_by_theorem(self._problem, first, scheduler, self._exponents)
        else:
            is_quadratic = self._problem.training_data.loss.is_quadratic
            sum_plan = select_allreduce_plan(scheduler.loop, scheduler.config, is_quadratic, bool(self._small_sites))
            plan, theory = sum_plan or plan_by_curvature(first, scheduler), None
        self._validate_site_sizes(plan)
        monitor = self._create_monitor(first, 0 if splits.folds else None)
        if self._problem.site_data.is_migrated:
            history = scheduler.loop.supervisor.history
            verify_first_fold(history, monitor.mean_iterates, monitor.validator, self._network)

        self._add_local_baseline(first.risk, monitor)

        fold_spaces = [first.space] if splits.folds else []
        if plan.iteration_count or not splits.folds:
            plan, final_record = scheduler.run_final_stage(plan, first.risk, monitor)
            final_space, fold_records = first.space, [final_record] * len(fold_spaces)
        else:
            later_folds = self._iter_later_folds(fold_spaces)
            plan, fold_records = scheduler.find_stopping_time(plan, first.risk, monitor, later_folds)
            step_size = scheduler.select_step_size(plan, first.risk)
            final = self._extend_to_all_rows(first, plan)
            del first, monitor  # frees their feature rows before those of the full dataset are computed
            final = final or self._problem.build_local_problem(splits.full_dataset)
            plan = scheduler.rescale_iterations(plan, step_size, final.risk)
            plan, final_record = scheduler.run_final_stage(plan, final.risk, self._create_monitor(final))
            final_space = final.space

        mean_iterates = self._problem.state.mean_iterates
        fold_iterates = [mean_iterates[record["sums"]["mean_iterate"]] for record in fold_records]
        return SolverResult(
            plan,
            final_record,
            final_space,
            theory,
            fold_records,
            list(zip(fold_spaces, fold_iterates, strict=True)),
            self._local_baseline_iterates,
            [] if plan.method.totals_only else self._small_sites,
            bool(fold_records) and fold_records[0]["iteration"] == scheduler.get_max_iterations(plan),
        )

    def _validate_site_sizes(self, plan: TrainingPlan) -> None:
        """Raise InputError if `plan` would send the iterate of a site below the minimum subject count."""
        dataset = self._splits.full_dataset
        if not plan.method.totals_only and (agents := dataset.find_small_sites(feature_count=1)):
            names = format_name_list([self._problem.site_data.agent_names[agent] for agent in agents])
            raise InputError(
                f"{plan.method.name} sends each site's iterate, which would reveal the rows of {names}: fewer than "
                f"{dataset.policy.format_min_count()}. Omit the flags that choose the method and its gossip, so that "
                "only masked sums are sent, or give --privacy none if the rows are not confidential."
            )

    def _create_monitor(self, local_problem: LocalProblem, fold_index: int | None = None) -> Monitor:
        """Return a monitor for `local_problem`, with the validation rows of fold `fold_index` if given."""
        is_releasable = local_problem.dataset.find_reportable_agents(self._network.agents)
        is_withheld = self._problem.context.supervisor.disclosure.withholds_errors(local_problem.dataset)
        validation_set = None if fold_index is None else self._splits.folds[fold_index].validation
        return self._problem.create_monitor(local_problem.space, is_releasable, validation_set, is_withheld)

    def _add_local_baseline(self, risk: Risk, monitor: Monitor) -> None:
        """Train the local-only models of the next fold, which has the training `risk` and the `monitor`."""
        config = self._config.local_baseline
        if monitor.validator and config.enabled and self._network.size > 1:
            with self._network.timer.measure_phase("assessment"):
                iterates = train_local_baseline(risk, monitor.validator, self._network, config)
            self._local_baseline_iterates.append(iterates)

    def _iter_later_folds(self, fold_spaces: list[FeatureSpace]) -> Iterator[tuple[Risk, Monitor]]:
        """Yield the risk and monitor of each fold after the first, appending its basis to `fold_spaces`."""
        for fold_index, fold in enumerate(self._splits.folds[1:], 1):
            local_problem = self._problem.build_local_problem(fold.training)
            fold_spaces.append(local_problem.space)
            monitor = self._create_monitor(local_problem, fold_index)
            self._add_local_baseline(local_problem.risk, monitor)
            yield local_problem.risk, monitor

    def _extend_to_all_rows(self, first: LocalProblem, plan: TrainingPlan) -> LocalProblem | None:
        """Return `first` with the other rows added, or None if that is impossible or its basis does not suit them."""
        if self._splits.remaining_dataset is None or not isinstance(first.risk, GramRisk):
            return None
        estimate_curvature = partial(self._scheduler.estimate_lipschitz_constant, plan)
        max_curvature = self._config.preconditioner.max_curvature_ratio * estimate_curvature(first.risk)
        final = self._problem.extend_local_problem(first, self._splits.remaining_dataset, self._splits.full_dataset)
        return final if final and estimate_curvature(final.risk) <= max_curvature else None
