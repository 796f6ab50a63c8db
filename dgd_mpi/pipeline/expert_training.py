"""Training and validation of one expert: a model of the requested type that is selected for one scenario."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.config.settings import Settings
from dgd_mpi.evaluation.notes import generate_fit_warnings
from dgd_mpi.evaluation.scenario_descriptions import describe_scenario
from dgd_mpi.evaluation.target_statistics import compute_target_statistics
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import FitResult, TrainingContext
from dgd_mpi.models.model import Model
from dgd_mpi.models.registry import create_trainer
from dgd_mpi.pipeline.factories import select_model_name
from dgd_mpi.pipeline.validation_evaluation import ScenarioEvaluation, ValidationEvaluator
from dgd_mpi.splitting.scenario import Scenario
from dgd_mpi.splitting.scenario_splits import ScenarioSplits
from dgd_mpi.splitting.splitter import Splitter
from dgd_mpi.training.loop import TrainingLoop
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class ExpertFit:
    """A trained expert.

    Attributes:
        fit_result: Its model, without the fold models.
        model: Its predictor, with the encoding of all columns and the targets' statistics.
        column_indices: The encoded columns that the predictor reads.
        loop: Holds its history and cost.
        warnings: Sentences on the reliability of its scores.
        evaluation: The validation of its scenario. None if no rows were held out.
        probe_evaluation: The validation of the scenario that differs in its groups, if the probe rows allowed one.
    """

    fit_result: FitResult
    model: Model
    column_indices: Array
    loop: TrainingLoop
    warnings: Sequence[str]
    evaluation: ScenarioEvaluation | None = None
    probe_evaluation: ScenarioEvaluation | None = None


def _select_inputs(site_data: SiteData, scenario: Scenario) -> tuple[SiteData, Array]:
    """Return `site_data` without inputs that say nothing about the rows of `scenario`, and the remaining columns."""
    encoding, dataset, timeline = site_data.encoding, site_data.dataset, site_data.split_spec.timeline
    unused_names = [*site_data.split_spec.ambiguous_columns] if scenario.has_new_groups else []
    if timeline and timeline.is_row_index and not scenario.is_later:
        unused_names += timeline.columns
    is_kept = [name not in unused_names for name in encoding.input_names]
    if all(is_kept) or not any(is_kept):
        return site_data, np.arange(dataset.column_count)
    column_indices = np.flatnonzero(np.take(is_kept, encoding.input_indices))
    encoding = replace(encoding, inputs=[spec for spec in encoding.inputs if spec.name not in unused_names])
    dataset = dataset.map_inputs(lambda rows: rows.take(column_indices, axis=1))
    return replace(site_data, encoding=encoding, dataset=dataset), column_indices


@dataclass(frozen=True, eq=False)
class ExpertTask:
    """The rows and the split with which one expert is trained.

    Attributes:
        scenario: The kind of new rows for which the expert is selected.
        site_data: All rows, with all their columns.
        expert_data: The same rows, with the expert's columns, and the split keys and times of its scenario.
        column_indices: The positions of those columns in `site_data`.
        splitter: Assigns the rows to folds.
    """

    scenario: Scenario
    site_data: SiteData
    expert_data: SiteData
    column_indices: Array
    splitter: Splitter

    @classmethod
    def from_scenario(
        cls, scenario: Scenario, uses_probe: bool, site_data: SiteData, settings: Settings, context: TrainingContext
    ) -> "ExpertTask":
        """Split `site_data` for `scenario`, with probe rows if `uses_probe` and `settings` allow them. Collective."""
        network, seed, validation_fraction = context.network, context.seed, settings.hold_out.validation
        # Without a refit the first fold's model is the final one, which would lack the probe rows.
        uses_refit = not (settings.method.iterations or settings.synthetic.source)
        splits = ScenarioSplits(site_data.dataset, site_data.distinct_row_count, site_data.group_keys, network, seed)
        dataset, key_count = splits.prepare_dataset(scenario)
        eligibility = splits.select_eligible_rows(scenario, uses_probe and uses_refit and validation_fraction != 0)
        splitter = Splitter(
            dataset,
            key_count,
            validation_fraction,
            network,
            seed,
            settings.table.plain,
            settings.objective.is_classification,
            uses_refit,
            eligibility,
        )
        return cls(scenario, site_data, *_select_inputs(replace(site_data, dataset=dataset), scenario), splitter)

    @property
    def description(self) -> str:
        """The rows of the scenario, as a noun phrase."""
        return describe_scenario(self.scenario, self.site_data.split_spec)

    def fit_expert(self, settings: Settings, context: TrainingContext) -> ExpertFit:
        """Train the model that `settings` ask for with the services of `context`, and validate it. Collective."""
        site_data, splitter, network, is_plain = self.site_data, self.splitter, context.network, settings.table.plain
        fit_result = create_trainer(select_model_name(settings), settings).fit(self.expert_data, splitter, context)
        with network.timer.measure_phase("assessment"):
            target_statistics = compute_target_statistics(fit_result.loss, site_data.dataset, is_plain, network)
            model = Model(site_data.encoding, fit_result.predictor, target_statistics=target_statistics)
            warnings = [] if is_plain else list(generate_fit_warnings(fit_result, site_data, splitter, network))
            fit = ExpertFit(replace(fit_result, validation=None), model, self.column_indices, context.loop, warnings)
            if fit_result.validation is None:
                return fit
            evaluator = ValidationEvaluator(model, fit_result, fit_result.validation, splitter, site_data, network)
            evaluation = evaluator.evaluate_folds(self.scenario, context.supervisor.disclosure)
            probe_evaluation = evaluator.evaluate_probe(self.scenario.toggle_groups()) if evaluation.scores else None
        return replace(fit, evaluation=evaluation, probe_evaluation=probe_evaluation)
