"""Selection of the step size and, by early stopping, of the iteration count.

With validation rows and no fixed iteration count, a run has these stages, each of which starts from the same w:

    "stopping"      Trains on the first fold until the validation loss reaches a plateau.
    "slower"        Repeats it with a smaller step, if the best iteration came before the agents had converged.
    "fold 2", ...   Train on the other folds, so that all folds select the iteration count together.
    "trial"         Tests, under --method auto, whether equation (3) matches the bias-corrected method.
    "training"      Trains on all rows. Any other run has only this stage.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from dgd_mpi.config.model import DEFAULT_FEATURE_COUNT
from dgd_mpi.features.whitening import MU_TO_PENALTY_RATIO
from dgd_mpi.methods import METHODS
from dgd_mpi.objectives.minibatch import compute_minibatch_smoothness
from dgd_mpi.objectives.risk import Risk, RowPassRisk
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.training.config import ScheduleConfig
from dgd_mpi.training.loop import Stage, TrainingLoop
from dgd_mpi.training.method_selection import SelectionReason, TrainingPlan
from dgd_mpi.training.monitor import (
    EvaluationRecord,
    Monitor,
    compute_mean_iterate_loss,
    find_first_near_best,
    has_plateaued,
    merge_fold_records,
    select_best_record,
)
from dgd_mpi.utils.arrays import Array


class Scheduler:
    """Completes a `TrainingPlan` and runs its stages. Every method that takes a risk is collective.

    Args:
        loop: Runs the stages, and holds the user's flags.
        config: The hyperparameters.
    """

    def __init__(self, loop: TrainingLoop, config: ScheduleConfig) -> None:
        self.loop, self.network, self.config = loop, loop.network, config
        self._gossip = loop.create_gossip()
        self._smoothness_cache: WeakKeyDictionary[Risk, dict[bool, float]] = WeakKeyDictionary()

    def get_max_iterations(self, plan: TrainingPlan) -> int:
        """Return the iteration limit of early stopping with the method of `plan`."""
        return self.config.max_momentum_iterations if plan.method.momentum else self.config.max_iterations

    def select_step_size(self, plan: TrainingPlan, risk: Risk) -> float:
        """Return the step size of `plan` on `risk`, or 0 if its method takes none."""
        if plan.step_size or not plan.method.takes_step:
            return plan.step_size or 0.0
        smoothness = self.estimate_smoothness(risk, plan.method.totals_only)
        return min(plan.method.safe_step(smoothness, self._gossip), plan.max_step_size)

    def estimate_smoothness(self, risk: Risk, is_pooled: bool = False, is_coarse: bool = False) -> float:
        """Return the smoothness constant L, the largest eigenvalue of the Hessian. The first estimate is cached.

        Args:
            risk: The risks of the local agents.
            is_pooled: Whether to return L of the mean of all agents' risks, instead of the largest L of any agent.
            is_coarse: Whether to use fewer iterations of the power method, which saves round trips.
        """
        cache, network, config = self._smoothness_cache.setdefault(risk, {}), self.network, self.config

        def average_over_agents(directions: Array) -> Array:
            return np.tile(network.allreduce_mean(directions), (len(directions), 1))

        if is_pooled not in cache:
            iteration_count = config.coarse_power_iterations if is_coarse else config.power_iterations
            with network.timer.measure_phase("features"):
                if is_pooled:
                    local_smoothness = risk.estimate_smoothness(average_over_agents, iteration_count)
                else:
                    local_smoothness = risk.estimate_smoothness(iteration_count=iteration_count)
                if self.loop.batch_size and isinstance(risk, RowPassRisk):
                    local_smoothness = local_smoothness + compute_minibatch_smoothness(risk, self.loop.batch_size)
                cache[is_pooled] = float(network.aggregator.allreduce_max(Purpose.CURVATURE, local_smoothness)) or 1.0
        return cache[is_pooled]

    def estimate_lipschitz_constant(self, plan: TrainingPlan, risk: Risk) -> float:
        """Return the smoothness of `risk` that applies to the method of `plan`: coarse, if no step size needs it."""
        return self.estimate_smoothness(risk, plan.method.totals_only, is_coarse=not plan.method.takes_step)

    def find_stopping_time(
        self, plan: TrainingPlan, risk: Risk, monitor: Monitor, remaining_folds: Iterable[tuple[Risk, Monitor]]
    ) -> tuple[TrainingPlan, list[EvaluationRecord]]:
        """Select the iteration count by early stopping. This may also select equation (3), or reduce the step size.

        Args:
            plan: A plan without an iteration count.
            risk: The risk of the first fold's training rows.
            monitor: Evaluates iterates on that fold's validation rows.
            remaining_folds: The same for each other fold. It is consumed one fold at a time.

        Returns:
            The completed plan, and each fold's record at its iteration count.
        """
        config = self.config
        plan, first_records = self._search_iteration_count(plan, risk, monitor)
        fold_histories = [first_records]
        max_iterations, growth = max(first_records[-1]["iteration"], 1), self._get_evaluation_growth(plan)
        for fold_number, fold in enumerate(remaining_folds, 2):
            # With a stopping test, the progress line presents `max_iterations` as a limit.
            stage = self._create_stage(f"fold {fold_number}", plan, *fold, max_iterations, growth, lambda _: False)
            fold_histories.append(self.loop.run_stage(stage))
        records = merge_fold_records(fold_histories)
        if not plan.method.takes_step:  # its first steps fit the largest eigenvalues, which other rows would change
            late_records = [record for record in records if record["iteration"] >= config.min_adaptive_iterations]
            records = late_records or records[-1:]
        selected_record = find_first_near_best(records, config.early_stopping_loss_ratio)
        plan = replace(plan, iteration_count=max(selected_record["iteration"], 1))
        fold_records = selected_record["folds"]
        if config.try_dgd and plan.reason in (SelectionReason.EXACT_ON_ANY_GRAPH, SelectionReason.EXACT_AVERAGE):
            plan, trial_record = self._run_dgd_trial(plan, records, risk, monitor)
            fold_records = [trial_record or fold_records[0], *fold_records[1:]]
        return plan, fold_records

    def rescale_iterations(self, plan: TrainingPlan, reference_step_size: float, risk: Risk) -> TrainingPlan:
        """Lengthen `plan` if `risk` needs a smaller step than `reference_step_size`, which early stopping used."""
        step_size = self.select_step_size(plan, risk)
        if not plan.iteration_count or step_size * self.config.step_size_tolerance_ratio >= reference_step_size:
            return plan
        iteration_count = math.ceil(plan.iteration_count * reference_step_size / step_size)
        return replace(plan, iteration_count=min(iteration_count, self.config.max_iterations))

    def run_final_stage(
        self, plan: TrainingPlan, risk: Risk, monitor: Monitor
    ) -> tuple[TrainingPlan, EvaluationRecord]:
        """Train the final model on `risk`, evaluated by `monitor`.

        Returns:
            `plan` with the step size and the iteration count that were used, and the last record.
        """
        iteration_count = plan.iteration_count or self._select_default_iterations(plan, risk)
        growth = self.config.final_evaluation_growth
        if monitor.callback:  # only in this stage, where the evaluation steps decide nothing
            growth = min(growth, self.config.observer_evaluation_growth)
        stage = self._create_stage("training", plan, risk, monitor, iteration_count, growth)
        last_record = self.loop.run_stage(stage)[-1]
        return replace(plan, iteration_count=last_record["iteration"], step_size=stage.step_size), last_record

    def _create_stage(
        self,
        name: str,
        plan: TrainingPlan,
        risk: Risk,
        monitor: Monitor,
        max_iterations: int,
        evaluation_growth: float,
        should_stop: Callable[[Sequence[EvaluationRecord]], bool] | None = None,
    ) -> Stage:
        return Stage(
            name=name,
            method=plan.method,
            step_size=self.select_step_size(plan, risk),
            max_iterations=max_iterations,
            risk=risk,
            monitor=monitor,
            evaluation_growth=evaluation_growth,
            max_intermediate_error_ratio=self.config.max_intermediate_error_ratio,
            max_final_error_ratio=self.config.max_final_error_ratio,
            should_stop=should_stop,
        )

    def _get_evaluation_growth(self, plan: TrainingPlan) -> float:
        """Return the ratio of consecutive evaluated iterations during early stopping."""
        return self.config.coarse_evaluation_growth if plan.method.takes_step else self.config.fine_evaluation_growth

    def _estimate_mixing_time(self, plan: TrainingPlan) -> float:
        """Estimate the iterations after which the agents agree."""
        return self.config.mixing_time_factor * (1 / self._gossip.gap - 1) if plan.method.gossips else 0

    def _estimate_settling_time(self, plan: TrainingPlan) -> float:
        """Estimate the iterations after which the agents agree and momentum no longer overshoots."""
        momentum = plan.method.momentum
        return max(self._estimate_mixing_time(plan), self.config.momentum_settling_factor * momentum / (1 - momentum))

    def _estimate_required_iterations(self, plan: TrainingPlan, risk: Risk) -> float:
        """Estimate the iterations that regularise like the ridge penalty from which the whitening was derived."""
        return MU_TO_PENALTY_RATIO * (1 - plan.method.momentum) / self.select_step_size(plan, risk)

    def _select_default_iterations(self, plan: TrainingPlan, risk: Risk) -> int:
        """Return the iteration count of a run that has neither a fixed count nor validation rows."""
        config = self.config
        if config.default_iterations:
            return config.default_iterations
        if not plan.method.takes_step:
            if plan.reason is SelectionReason.REQUESTED:
                return config.default_adaptive_iterations
            return math.isqrt(MU_TO_PENALTY_RATIO)  # conjugate gradients need the square root of the gradient steps
        min_iterations = config.default_settling_multiple * self._estimate_settling_time(plan)
        iteration_count = math.ceil(max(self._estimate_required_iterations(plan, risk), min_iterations))
        return min(iteration_count, self.get_max_iterations(plan))

    def _run_until_plateau(self, name: str, plan: TrainingPlan, risk: Risk, monitor: Monitor) -> list[EvaluationRecord]:
        config = self.config
        # Momentum needs iterations to build up, and information needs iterations to cross the graph.
        warmup_iterations = config.plateau_warmup_factor / (1 - plan.method.momentum) + self._estimate_mixing_time(plan)
        min_iterations = max(config.min_plateau_iterations, warmup_iterations)

        def should_stop(records: Sequence[EvaluationRecord]) -> bool:
            return has_plateaued(records, min_iterations, config.plateau_loss_ratio)

        max_iterations, growth = self.get_max_iterations(plan), self._get_evaluation_growth(plan)
        return self.loop.run_stage(self._create_stage(name, plan, risk, monitor, max_iterations, growth, should_stop))

    def _search_iteration_count(
        self, plan: TrainingPlan, risk: Risk, monitor: Monitor
    ) -> tuple[TrainingPlan, list[EvaluationRecord]]:
        """Train on the first fold until a plateau. Return the plan that was last tried, and its records."""
        config = self.config
        records = self._run_until_plateau("stopping", plan, risk, monitor)
        if plan.step_size:
            return plan, records
        settling_ratio = self._estimate_settling_time(plan) / max(select_best_record(records)["iteration"], 1)
        if config.retry_with_smaller_step and settling_ratio > 1:
            # The best iteration precedes the settling time, so it is unreliable. As in Theorem 1, reach the same
            # product of step size and iteration count in more and smaller steps.
            max_step_size = self.select_step_size(plan, risk) / (config.retry_settling_multiple * settling_ratio)
            plan = replace(plan, max_step_size=max_step_size)
            records = self._run_until_plateau("slower", plan, risk, monitor)
        return plan, records

    def _compute_dgd_iteration_budget(self, risk: Risk) -> float:
        """Return the iterations that equation (3) may take without momentum.

        An iteration on a Gram matrix costs the square of the feature count, and more agents do not make it cheaper.
        """
        return self.config.dgd_iteration_budget * min(1, (DEFAULT_FEATURE_COUNT + 1) / risk.coefficient_shape[2]) ** 2

    def _run_dgd_trial(
        self, plan: TrainingPlan, records: Sequence[EvaluationRecord], risk: Risk, monitor: Monitor
    ) -> tuple[TrainingPlan, EvaluationRecord | None]:
        """Test whether equation (3) reaches the validation loss of `records` on the first fold.

        Returns:
            Its plan and its record at that plan's iteration count if it does. Otherwise `plan` and None.
        """
        config, loss_ratio = self.config, self.config.dgd_trial_loss_ratio
        target_loss = loss_ratio * select_best_record(records)["folds"][0]["validation_loss"]
        reference_count = find_first_near_best(records, loss_ratio)["iteration"]
        momentum = plan.method.momentum
        count_without_momentum = reference_count / (1 - momentum)  # momentum beta multiplies a step by 1 / (1 - beta)
        is_momentum_requested = self.loop.method_settings.momentum is not None
        if not is_momentum_requested and count_without_momentum <= self._compute_dgd_iteration_budget(risk):
            reference_count, momentum = math.ceil(count_without_momentum), 0.0
        trial_plan = replace(plan, method=METHODS["dgd"](momentum), reason=SelectionReason.DGD_TRIAL_PASSED)
        if trial_plan.method == plan.method:
            return plan, None

        # The loss may reach the target early by chance, so the trial continues in case it does so again.
        min_pass_iteration = reference_count / config.dgd_trial_pass_divisor
        # At a constant step size, the disagreement of equation (3) does not shrink after the agents have mixed.
        mixed_iteration = max(
            config.dgd_trial_mixing_multiple * self._estimate_mixing_time(trial_plan),
            reference_count / config.dgd_trial_fail_divisor,
        )

        def select_passing_records(trial_records: Sequence[EvaluationRecord]) -> list[EvaluationRecord]:
            return [record for record in trial_records if record["validation_loss"] <= target_loss]

        def is_decided(trial_records: Sequence[EvaluationRecord]) -> bool:
            last_record = trial_records[-1]
            has_passed = bool(select_passing_records(trial_records)) and last_record["iteration"] >= min_pass_iteration
            agents_disagree = last_record["validation_loss"] > loss_ratio * compute_mean_iterate_loss(last_record)
            return has_passed or (agents_disagree and last_record["iteration"] > mixed_iteration)

        max_iterations = math.ceil(config.dgd_trial_length_factor * reference_count) + config.dgd_trial_extra_iterations
        growth = config.coarse_evaluation_growth
        stage = self._create_stage("trial", trial_plan, risk, monitor, max_iterations, growth, is_decided)
        if passing_records := select_passing_records(self.loop.run_stage(stage)):
            return replace(trial_plan, iteration_count=passing_records[-1]["iteration"]), passing_records[-1]
        if plan.reason is SelectionReason.EXACT_ON_ANY_GRAPH:
            return replace(plan, reason=SelectionReason.DGD_TRIAL_FAILED), None
        return plan, None
