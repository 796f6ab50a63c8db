"""Training of one model for every scenario that may apply, so that a wrong guess at the groups or time is harmless.

One expert serves the training period, and another the time after it. Each is also measured with the other kind of
groups. New groups get an expert of their own only if that measurement shows that they need one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dgd_mpi.config.settings import Settings
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import FitResult, Predictor
from dgd_mpi.models.model import Model
from dgd_mpi.models.scenarios.predictor import Expert, ScenarioPredictor
from dgd_mpi.models.scenarios.router import ScenarioRouter
from dgd_mpi.models.scenarios.router_fitting import (
    add_group_test,
    add_time_test,
    build_time_weights,
    compute_new_group_fraction,
)
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import HostInfo
from dgd_mpi.pipeline.expert_training import ExpertFit, ExpertTask
from dgd_mpi.pipeline.factories import create_context
from dgd_mpi.pipeline.problem import Problem
from dgd_mpi.pipeline.validation_evaluation import ScenarioEvaluation
from dgd_mpi.schema.validation import SCENARIO_NAMES
from dgd_mpi.splitting.scenario import Scenario
from dgd_mpi.training.hooks import Hooks
from dgd_mpi.training.loop import TrainingLoop

# Of the loss on new groups to that on known ones. Below it, no other model could lower their RMSE by 5%.
MAX_EQUIVALENT_LOSS_RATIO = 1.1
MIN_NOTED_RARE_FRACTION = 0.02


@dataclass(frozen=True, eq=False)
class JobResult:
    """A trained model and its validation.

    Attributes:
        model: Serves all scenarios, with the intervals of each.
        fit_result: The fit of the expert that serves the hardest scenario.
        loop: Holds that fit's history, and the cost of all fits.
        warnings: Sentences on the reliability of its scores.
        evaluations: One for each scenario that was validated, in the order of `Scenario`.
        hardest_evaluation: The one of those that is the report's headline. None if no rows were held out.
    """

    model: Model
    fit_result: FitResult
    loop: TrainingLoop
    warnings: Sequence[str]
    evaluations: list[ScenarioEvaluation]
    hardest_evaluation: ScenarioEvaluation | None


def _get_loss(evaluation: ScenarioEvaluation | None) -> float:
    """Return the mean loss of `evaluation`, or 0 if it has no scores."""
    return evaluation.scores.mean_loss if evaluation and evaluation.scores else 0.0


def _is_probe_harder(fit: ExpertFit) -> bool:
    """Return whether the probe rows of `fit` are of new groups, and have a materially higher loss than its own."""
    probe = fit.probe_evaluation
    has_new_groups = probe is not None and probe.scenario.has_new_groups
    return has_new_groups and _get_loss(probe) > MAX_EQUIVALENT_LOSS_RATIO * _get_loss(fit.evaluation)


class _ScenarioTrainer:
    """Trains the experts one after another. The arguments are those of `fit_model`."""

    def __init__(
        self, problem: Problem, settings: Settings, network: Network, hosts: Sequence[HostInfo], hooks: Hooks
    ) -> None:
        self._problem, self._settings, self._network = problem, settings, network
        self._hosts, self._hooks = hosts, hooks
        self._site_data, self._split_spec = problem.site_data, problem.site_data.split_spec
        self._first_context = create_context(problem, settings, network, hosts, hooks)
        self._fits: dict[Scenario, ExpertFit] = {}

    def train_experts(self) -> tuple[dict[Scenario, ExpertFit], ScenarioRouter]:
        """Return the expert of each scenario that has its own, and the router that tells them apart. Collective."""
        split_spec, encoding, router = self._split_spec, self._site_data.encoding, ScenarioRouter()
        timeline, grouping = split_spec.timeline, split_spec.grouping
        has_groups = split_spec.kind != "random"
        checkpoint = self._first_context.supervisor.resumed_checkpoint
        if split_spec.is_requested or (checkpoint and checkpoint.has_single_split):
            first_scenario = Scenario.NEW_GROUPS if has_groups else Scenario.LIKE_TRAINING
            self._add_expert(Scenario.LATER_PERIOD if timeline else first_scenario, uses_probe=False)
            return self._fits, router

        # If the model cannot tell two scenarios apart, it is selected for the harder one.
        group_name = grouping.column if grouping and split_spec.has_large_groups else None
        can_route_groups = group_name in encoding.input_names
        time_weights = build_time_weights(encoding, timeline) if timeline else router.time_weights
        scenarios = [Scenario.NEW_GROUPS if has_groups and not can_route_groups else Scenario.LIKE_TRAINING]
        if time_weights.any():
            scenarios.append(Scenario.LATER_PERIOD)
        elif timeline and scenarios == [Scenario.LIKE_TRAINING]:
            scenarios = [Scenario.LATER_PERIOD]
        if self._settings.timing.whole_job:  # it compares single runs of a method
            self._add_expert(scenarios[0], uses_probe=False)
            return self._fits, router

        for scenario in scenarios:
            fit = self._add_expert(scenario, uses_probe=True)
            if can_route_groups and fit and self._needs_group_expert(scenario, fit):
                self._add_expert(scenario.toggle_groups(), uses_probe=False)
        dataset = self._site_data.dataset
        with self._network.timer.measure_phase("assessment"):
            if len({scenario.is_later for scenario in self._fits}) > 1:
                router = add_time_test(router, dataset, time_weights, self._network)
            if group_name and any(scenario.toggle_groups() in self._fits for scenario in self._fits):
                router = add_group_test(router, dataset, encoding, group_name, self._network)
        return self._fits, router

    def _needs_group_expert(self, scenario: Scenario, fit: ExpertFit) -> bool:
        """Return whether new groups need another expert than `fit`, which was selected for known ones in `scenario`.

        In a later period they do only if they did in the training period. Without a probe, they are assumed to.
        """
        if scenario.is_later and Scenario.NEW_GROUPS not in self._fits:
            return False
        return fit.probe_evaluation is None or _is_probe_harder(fit)

    def _add_expert(self, scenario: Scenario, uses_probe: bool) -> ExpertFit | None:
        """Train the expert of `scenario`. After the first, one that the rows cannot validate is skipped. Collective."""
        settings, context = self._settings, self._first_context
        task = ExpertTask.from_scenario(scenario, uses_probe, self._site_data, settings, context)
        if self._fits:
            if not task.splitter.can_imitate(task.expert_data.dataset, scenario.is_later):
                return None
            list(self._fits.values())[-1].loop.supervisor.save_final_checkpoint()
            self._hooks.log(f"Training again, for {task.description}")
            context = create_context(
                self._problem, settings, self._network, self._hosts, self._hooks, SCENARIO_NAMES[scenario]
            )
        self._fits[scenario] = task.fit_expert(settings, context)
        return self._fits[scenario]


def _combine_experts(
    fits: dict[Scenario, ExpertFit], router: ScenarioRouter, main_fit: ExpertFit
) -> tuple[Model, FitResult]:
    """Return the model that routes rows to `fits`, and the result of `main_fit` with predictors that do so too."""
    fit_list, fit_result = list(fits.values()), main_fit.fit_result
    # An expert without calibration rows has the intervals of the hardest scenario that has some.
    calibrated = [fit.evaluation for fit in fit_list if fit.evaluation and fit.evaluation.interval_models]
    fallback_models = max(calibrated, key=_get_loss).interval_models if calibrated else []
    interval_models = [(fit.evaluation and fit.evaluation.interval_models) or fallback_models for fit in fit_list]
    model = replace(main_fit.model, interval_models=interval_models if calibrated else [])
    if len(fits) == 1:
        return model, fit_result

    def find_expert_index(scenario: Scenario) -> int:
        """Prefer the scenario's own expert, then that of its period, and then the first."""
        serving_scenarios = [candidate for candidate in (scenario, scenario.toggle_groups()) if candidate in fits]
        return list(fits).index(serving_scenarios[0]) if serving_scenarios else 0

    def build_mixture(main_predictor: Predictor) -> ScenarioPredictor:
        experts = [
            Expert(main_predictor if fit is main_fit else fit.fit_result.predictor, fit.column_indices)
            for fit in fit_list
        ]
        return ScenarioPredictor(router, experts, list(map(find_expert_index, Scenario)))

    gossip = fit_result.gossip
    if gossip and (build_predictor := gossip.build_predictor):
        gossip = replace(gossip, build_predictor=lambda iterate: build_mixture(build_predictor(iterate)))
    predictor = build_mixture(fit_result.predictor)
    return replace(model, predictor=predictor), replace(fit_result, predictor=predictor, gossip=gossip)


def _generate_rare_group_warnings(router: ScenarioRouter, site_data: SiteData, network: Network) -> Iterator[str]:
    """Yield a warning if many training rows are of groups that are too small for `router` to store. Collective."""
    grouping = site_data.split_spec.grouping
    if grouping and len(router.group_indices):
        fraction = compute_new_group_fraction(router, site_data.dataset, network)
        if fraction >= MIN_NOTED_RARE_FRACTION:
            yield (
                f"{fraction:.0%} of the rows have a value of {grouping.column!r} that is too rare to store. New rows "
                "with those values are predicted as new groups, so expect that error for them."
            )


def fit_model(
    problem: Problem, settings: Settings, network: Network, hosts: Sequence[HostInfo], hooks: Hooks
) -> JobResult:
    """Train and validate the model that `settings` ask for. Collective.

    Args:
        problem: The rows of the local agents.
        settings: The run's settings, with the loss resolved.
        network: The agents.
        hosts: The host of each agent.
        hooks: The caller's log function, observer and stop request.
    """
    fits, router = _ScenarioTrainer(problem, settings, network, hosts, hooks).train_experts()
    evaluations: list[ScenarioEvaluation] = []
    candidates = []  # for the hardest scenario
    for scenario, fit in fits.items():
        probe = None if scenario.toggle_groups() in fits else fit.probe_evaluation
        evaluations += filter(None, [fit.evaluation, probe])
        candidates.append((fit, fit.evaluation))
        if probe and fit.evaluation and _is_probe_harder(fit):
            candidates.append((fit, replace(probe, intervals=fit.evaluation.intervals)))
    main_fit, hardest_evaluation = max(candidates, key=lambda candidate: _get_loss(candidate[1]))
    for fit in fits.values():
        if fit is not main_fit:
            main_fit.loop.add_cost(fit.loop)
    model, fit_result = _combine_experts(fits, router, main_fit)
    evaluations.sort(key=lambda evaluation: evaluation.scenario)
    warnings = [*main_fit.warnings, *_generate_rare_group_warnings(router, problem.site_data, network)]
    return JobResult(model, fit_result, main_fit.loop, warnings, evaluations, hardest_evaluation)
