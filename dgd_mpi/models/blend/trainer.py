"""The trainer of the default model: fit the kernel model, then blend it with trees if validation favours them."""

from dataclasses import dataclass, field

from dgd_mpi.backend import get_backend
from dgd_mpi.config.model import FeatureSettings, ObjectiveSettings
from dgd_mpi.config.settings import Settings
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import FitResult, TrainingContext
from dgd_mpi.models.blend.blending import BlendFitter
from dgd_mpi.models.blend.config import BlendConfig
from dgd_mpi.models.boosting.binning import ColumnLayout
from dgd_mpi.models.kernel.config import KernelConfig
from dgd_mpi.models.kernel.trainer import KernelTrainer
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import get_local_host_info
from dgd_mpi.network.memory import validate_available_memory
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.splitter import MAX_FOLDS, Splitter

BYTES_PER_BIN = 2  # one byte in each of the column-major and row-major copies
BYTES_PER_ROW_AND_OUTPUT = 250  # the scores and derivatives of a fold's six boosters, and the loss's temporaries


def _load_tree_passes(network: Network) -> None:
    """Load the compiled tree passes, on the root first. Collective.

    The first run on a machine compiles them. Ranks that share the root's file system then find them in its cache.
    """
    backend = get_backend()
    backend.initialize_compiler()  # the slow part of loading, which all ranks can do concurrently
    network.run_on_root(backend.load_tree_passes)
    backend.load_tree_passes()


@dataclass(frozen=True, eq=False)
class BlendTrainer:
    """Trains the blend on a table. The result is the kernel model alone if no validation rows can select weights."""

    feature_settings: FeatureSettings
    objective_settings: ObjectiveSettings
    config: BlendConfig = field(default_factory=BlendConfig)

    def fit(self, site_data: SiteData, splitter: Splitter, context: TrainingContext) -> FitResult:
        config, network = self.config, context.network
        if not splitter.can_validate or splitter.uses_all_rows:
            return self._create_kernel_trainer(config.kernel).fit(site_data, splitter, context)
        uses_trees = config.boosting.use_standalone_trees or config.boosting.use_residual_boosting
        column_layout = ColumnLayout.from_encoding(site_data.encoding)
        if uses_trees:
            with network.timer.measure_phase("grids"):
                self._prepare_tree_training(site_data.dataset, column_layout, splitter, context)
        kernel_trainer = self._create_kernel_trainer(config.select_kernel_config(site_data.dataset.row_count))
        kernel_result = kernel_trainer.fit(site_data, splitter, context)
        if kernel_result.validation is None or not uses_trees:
            return kernel_result
        with network.timer.measure_phase("grids"):
            return BlendFitter(kernel_result, site_data, column_layout, splitter, context, config).fit()

    def _prepare_tree_training(
        self, dataset: ShardedDataset, column_layout: ColumnLayout, splitter: Splitter, context: TrainingContext
    ) -> None:
        """Load the tree passes and check the boosters' memory, before any time is spent on the kernel. Collective.

        Raises:
            InputError: The boosters would not fit in memory.
        """
        fold_count = min(splitter.evaluation_fold_count, MAX_FOLDS)
        column_count = column_layout.column_count + self.config.boosting.binning.max_oblique_feature_count
        bin_bytes = (fold_count + 1) * BYTES_PER_BIN * column_count  # the final model has bins too
        score_bytes = fold_count * BYTES_PER_ROW_AND_OUTPUT * dataset.output_count
        required_bytes = [row_count * (bin_bytes + score_bytes) for row_count in dataset.row_counts]
        advice = "Use --model kernel, or distribute the agents over more hosts"
        validate_available_memory(required_bytes, context.hosts, "the boosted trees", advice)
        # The compiled passes take a few hundred MB in each process, so what remains is measured once they are loaded.
        network = context.network
        _load_tree_passes(network)
        hosts = network.aggregator.allgather(Purpose.HOSTS, [get_local_host_info()] * len(network.agents))
        validate_available_memory(required_bytes, hosts, "the boosted trees", advice)

    def _create_kernel_trainer(self, kernel_config: KernelConfig) -> KernelTrainer:
        return KernelTrainer(self.feature_settings, self.objective_settings, config=kernel_config)


def create_blend_trainer(settings: Settings) -> BlendTrainer:
    """Return the default model's trainer for `settings`."""
    return BlendTrainer(settings.features, settings.objective)
