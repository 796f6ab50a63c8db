"""The algorithm of Richards and Rebeschini (2019): fixed features, Theorem 1's schedule, equation (3).

It serves the synthetic problem and --plain. There is no scaling, search, whitening or validation.
"""

from dataclasses import dataclass

from dgd_mpi.config.model import FeatureSettings, ObjectiveSettings
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import FitResult, TrainingContext
from dgd_mpi.models.kernel.config import PAPER_KERNEL_CONFIG, KernelConfig
from dgd_mpi.models.kernel.fixed_features import build_fixed_problem
from dgd_mpi.models.kernel.planning import plan_by_curvature, plan_by_theorem
from dgd_mpi.models.kernel.results import SolverResult, build_fit_result
from dgd_mpi.models.kernel.theorem_tuning import TheoremExponents
from dgd_mpi.splitting.splitter import Splitter
from dgd_mpi.training.schedule import Scheduler


@dataclass(frozen=True, eq=False)
class PaperTrainer:
    """Trains on the columns as they are. `exponents` are the user's; the synthetic problem knows its own."""

    feature_settings: FeatureSettings
    objective_settings: ObjectiveSettings
    exponents: TheoremExponents | None = None
    config: KernelConfig = PAPER_KERNEL_CONFIG

    def fit(self, site_data: SiteData, splitter: Splitter, context: TrainingContext) -> FitResult:
        # Fixed features, and each agent's risk on its own m rows.
        problem = build_fixed_problem(
            self.feature_settings, self.objective_settings, self.config, site_data, splitter, context
        )
        local_problem = problem.build_local_problem(problem.training_data.full_dataset)

        # Theorem 1 gives eta and t. Without its exponents, the step is the largest safe one.
        synthetic, scheduler = context.synthetic, Scheduler(context.loop, self.config.schedule)
        exponents = TheoremExponents(synthetic.source, synthetic.capacity) if synthetic else self.exponents
        if exponents:
            plan, theory = plan_by_theorem(problem, local_problem, scheduler, exponents)
        else:
            plan, theory = plan_by_curvature(local_problem, scheduler), None

        # t iterations of the plan's method. By Theorem 1's plan that is equation (3), in methods/dgd.py.
        monitor = problem.create_monitor(local_problem.space, is_releasable=[True] * len(context.network.agents))
        plan, final_record = scheduler.run_final_stage(plan, local_problem.risk, monitor)
        return build_fit_result(problem, SolverResult(plan, final_record, local_problem.space, theory))
