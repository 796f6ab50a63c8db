"""The kernel problem without preprocessing: unscaled targets, and a feature map that the flags alone determine."""

from dgd_mpi.config.model import FeatureSettings, ObjectiveSettings
from dgd_mpi.features.feature_maps import LinearMap
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import TrainingContext
from dgd_mpi.models.kernel.checkpoint import restore_or_create_state
from dgd_mpi.models.kernel.config import KernelConfig
from dgd_mpi.models.kernel.memory import MemoryPlanner
from dgd_mpi.models.kernel.problem import KernelProblem
from dgd_mpi.models.kernel.search.fixed_feature_map import create_fixed_kernel
from dgd_mpi.models.kernel.search.model_space import KernelHyperparameters, ModelSpace, resolve_feature_count
from dgd_mpi.models.kernel.search.search_data import SearchData
from dgd_mpi.models.kernel.training_data import prepare_training_data
from dgd_mpi.objectives.factory import create_loss, fit_target_scale
from dgd_mpi.splitting.splitter import Splitter


def build_fixed_problem(
    feature_settings: FeatureSettings,
    objective_settings: ObjectiveSettings,
    config: KernelConfig,
    site_data: SiteData,
    splitter: Splitter,
    context: TrainingContext,
) -> KernelProblem:
    """Return the problem on all rows of `site_data`, with the features that `feature_settings` name. Collective."""
    network, seed = context.network, context.seed
    feature_kind = feature_settings.resolve_feature_kind(context.synthetic is not None)
    target_scale = fit_target_scale(objective_settings, True, site_data, network)
    loss = create_loss(objective_settings, site_data, target_scale, network)
    with network.timer.measure_phase("features"):
        training_data = prepare_training_data(site_data, target_scale, loss, splitter, network, seed, config)
        dataset, sampler = training_data.full_dataset, training_data.sampler

        def build_model_space() -> ModelSpace:
            if feature_kind == "linear":
                return ModelSpace(KernelHyperparameters(), LinearMap(dataset.column_count))
            sample = SearchData.from_sample(sampler(dataset, config.search.sample_row_count), sampler.blank_row)
            kernel = create_fixed_kernel(
                feature_settings, config.search, feature_kind, sample, dataset.row_count, network, seed
            )
            gamma = feature_settings.gamma or kernel.kernel_spec.compute_gamma()
            return ModelSpace(KernelHyperparameters(kernel.kernel_spec.kernel, gamma), kernel.build_feature_map())

        feature_count = resolve_feature_count(
            feature_settings, config.search, feature_kind, dataset.column_count, dataset.row_count
        )
        precision = feature_settings.precision
        planner = MemoryPlanner(training_data, objective_settings, precision, config, context)
        planner.validate_feature_count(feature_count)
        state = restore_or_create_state(context, lambda: planner.select_basis(build_model_space()))
    return KernelProblem(
        context, site_data, training_data, state, objective_settings, config, precision, has_intercept=False
    )
