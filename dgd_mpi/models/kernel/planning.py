"""The choice of the method, step size and iteration count before the first iteration."""

from dgd_mpi.data.moments import has_heterogeneous_sites
from dgd_mpi.features.whitening import MU_TO_PENALTY_RATIO
from dgd_mpi.models.kernel.problem import KernelProblem, LocalProblem
from dgd_mpi.models.kernel.theorem_tuning import TheoremExponents, compute_kappa_squared, tune_plan
from dgd_mpi.schema.theory import TheoremTuning
from dgd_mpi.training.method_selection import (
    TrainingPlan,
    select_initial_plan,
    select_paper_plan,
)
from dgd_mpi.training.schedule import Scheduler


def plan_by_theorem(
    problem: KernelProblem, local_problem: LocalProblem, scheduler: Scheduler, exponents: TheoremExponents
) -> tuple[TrainingPlan, TheoremTuning]:
    """Return the plan with Theorem 1's step size and iteration count, and the report's theory section. Collective."""
    network, dataset = scheduler.network, local_problem.dataset
    plan = select_paper_plan(scheduler.loop)
    with network.timer.measure_phase("features"):
        kappa_squared = compute_kappa_squared(problem.context.synthetic, local_problem.space, dataset, network)
        gossip = scheduler.loop.create_gossip()
        max_step_size = scheduler.select_step_size(plan, local_problem.risk)
        return tune_plan(plan, exponents, kappa_squared, dataset.row_count, gossip, max_step_size)


def plan_by_curvature(local_problem: LocalProblem, scheduler: Scheduler) -> TrainingPlan:
    """Return a plan that suits the graph, the sites and the curvature of their risks. Collective.

    Args:
        local_problem: The risks of the first training set.
        scheduler: Estimates their curvature.
    """
    loop, network, risk = scheduler.loop, scheduler.network, local_problem.risk
    with network.timer.measure_phase("features"):
        return select_initial_plan(
            loop,
            scheduler.config,
            are_sites_heterogeneous=lambda: has_heterogeneous_sites(local_problem.dataset, network, loop.seed),
            estimate_condition_number=lambda: MU_TO_PENALTY_RATIO * scheduler.estimate_smoothness(risk),
        )
