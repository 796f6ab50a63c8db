"""The automatic kernel trainer: search for features, whiten them, and stop early on validation rows."""

from dataclasses import dataclass, field, replace

from dgd_mpi.config.model import FeatureSettings, ObjectiveSettings
from dgd_mpi.features.extrapolation import LinearExtrapolator
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import FitResult, TrainingContext
from dgd_mpi.models.kernel.checkpoint import KernelState, restore_or_create_state
from dgd_mpi.models.kernel.config import KernelConfig
from dgd_mpi.models.kernel.extrapolation import fit_linear_extrapolator, select_score_bounds
from dgd_mpi.models.kernel.feature_growth import FeatureGrower
from dgd_mpi.models.kernel.memory import MemoryPlanner
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.models.kernel.problem import KernelProblem
from dgd_mpi.models.kernel.results import build_fit_result
from dgd_mpi.models.kernel.search.model_space import ModelSpace, ModelSpaceSelector, resolve_feature_count
from dgd_mpi.models.kernel.solver import KernelSolver
from dgd_mpi.models.kernel.theorem_tuning import TheoremExponents
from dgd_mpi.models.kernel.training_data import TrainingData, prepare_training_data
from dgd_mpi.models.kernel.validation import build_validation_result
from dgd_mpi.objectives.factory import create_loss, fit_target_scale
from dgd_mpi.splitting.splitter import Fold, Splitter
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class KernelTrainer:
    """Trains the kernel model on a table. With `exponents`, Theorem 1 replaces the whitening and early stopping."""

    feature_settings: FeatureSettings
    objective_settings: ObjectiveSettings
    exponents: TheoremExponents | None = None
    config: KernelConfig = field(default_factory=KernelConfig)

    def fit(self, site_data: SiteData, splitter: Splitter, context: TrainingContext) -> FitResult:
        network, config = context.network, self.config
        target_scale = fit_target_scale(self.objective_settings, False, site_data, network)
        loss = create_loss(self.objective_settings, site_data, target_scale, network)
        with network.timer.measure_phase("features"):
            training_data = prepare_training_data(
                site_data, target_scale, loss, splitter, network, context.seed, config
            )
            if config.max_training_row_count:
                training_data = training_data.subsample_training_rows(
                    config.max_training_row_count, config.min_subsample_ratio
                )
            state = self._select_features(site_data, training_data, splitter, context)
            if site_data.is_migrated:
                state.verify_column_count(training_data.full_dataset.column_count)
            folds = self._select_folds(training_data, state, splitter, context)
            column_transform = state.model_space.column_transform
            splits = training_data.build_splits(folds, column_transform, config.upper_bound_sample_row_count)
        with network.timer.measure_phase("assessment"):
            context.supervisor.disclosure.decide_release([fold.validation for fold in folds])
            score_bounds = self._select_score_bounds(training_data, state.model_space)
        problem = KernelProblem(
            context,
            site_data,
            training_data,
            state,
            self.objective_settings,
            config,
            self.feature_settings.precision,
            has_intercept=True,
            score_bounds=score_bounds,
        )
        solution = KernelSolver(problem, splits, self.exponents).solve()
        result = build_fit_result(problem, solution, lambda model: self._fit_extrapolator(problem, model))
        if not folds:
            return result
        with network.timer.measure_phase("assessment"):
            validation = build_validation_result(solution, splits, training_data, config.ridge_baseline, score_bounds)
        return replace(result, validation=validation)

    def _select_features(
        self, site_data: SiteData, training_data: TrainingData, splitter: Splitter, context: TrainingContext
    ) -> KernelState:
        """Run the search, or restore its result, checking memory before and after it."""
        settings, dataset, search_config = self.feature_settings, training_data.full_dataset, self.config.search
        if self.objective_settings.find_gram_incompatible_flag():
            # Features grow only where a Gram matrix makes the cost of an iteration independent of the row count.
            search_config = replace(search_config, max_feature_count=search_config.default_feature_count)
        mixture_config = replace(search_config.mixture, rows_per_point=site_data.rows_per_point)
        search_config = replace(search_config, mixture=mixture_config)
        feature_kind = settings.resolve_feature_kind(False)
        default_count = resolve_feature_count(
            settings, search_config, feature_kind, dataset.column_count, dataset.row_count
        )
        planner = MemoryPlanner(training_data, self.objective_settings, settings.precision, self.config, context)
        planner.validate_feature_count(default_count)
        selector = ModelSpaceSelector(
            settings=settings,
            search_config=search_config,
            feature_kind=feature_kind,
            uses_whitening=not self.exponents,
            transform_targets=training_data.transform_targets,
            is_serially_dependent=splitter.time_cutoff is not None or site_data.split_spec.kind == "runs",
            sampler=training_data.sampler,
            calendar_day_indices=training_data.calendar_day_indices,
            network=context.network,
            seed=context.seed,
            loss=training_data.loss,
        )
        folds = training_data.folds if splitter.can_validate else []

        def select_model_space() -> ModelSpace:
            model_space = selector.select_model_space(dataset, folds)
            if folds and selector.uses_whitening:
                grower = FeatureGrower(folds[0], training_data.sampler, settings.precision, self.config)
                model_space = grower.grow_features(model_space)
            return planner.select_basis(model_space)

        return restore_or_create_state(context, select_model_space)

    def _select_folds(
        self, training_data: TrainingData, state: KernelState, splitter: Splitter, context: TrainingContext
    ) -> list[Fold]:
        """Return the folds on which the model is trained and validated."""
        if splitter.uses_all_rows:
            return []
        has_fixed_length = context.loop.method_settings.iterations or self.exponents
        if has_fixed_length or state.model_space.hyperparameters.has_fold_leakage:
            return training_data.folds[:1]
        return training_data.folds[: splitter.evaluation_fold_count]

    def _select_score_bounds(self, training_data: TrainingData, model_space: ModelSpace) -> Array | None:
        config = self.config.extrapolation
        is_enabled = config.use_score_bounds and model_space.hyperparameters.is_cross_validated
        if not (is_enabled and training_data.loss.link == "identity" and model_space.feature_map.feature_count):
            return None
        return select_score_bounds(training_data, model_space, config, self.config.search.ridge)

    def _fit_extrapolator(self, problem: KernelProblem, predictor: KernelPredictor) -> LinearExtrapolator | None:
        model_space, training_data = problem.state.model_space, problem.training_data
        feature_map, column_transform = model_space.feature_map, model_space.column_transform
        config = self.config.extrapolation
        is_enabled = config.enabled and model_space.hyperparameters.is_cross_validated
        if not (is_enabled and column_transform and isinstance(feature_map, KernelMap)):
            return None
        sample = training_data.sampler(training_data.full_dataset, config.sample_row_count)
        return fit_linear_extrapolator(
            predictor, feature_map, sample.map_inputs(column_transform), problem.context.network, config
        )
