"""A blend with a small training budget, for tests that do not depend on the accuracy of the default one."""

from dataclasses import replace

from dgd_mpi.models.blend.config import BlendConfig
from dgd_mpi.models.blend.trainer import BlendTrainer
from dgd_mpi.models.boosting.config import BoostingConfig, DepthSearchConfig
from dgd_mpi.models.kernel.config import REDUCED_KERNEL_CONFIG, KernelConfig

SMALL_SEARCH = replace(
    REDUCED_KERNEL_CONFIG.search, cv_feature_count=32, default_feature_count=32, max_feature_count=32
)
SMALL_KERNEL_CONFIG = KernelConfig(search=SMALL_SEARCH)


def reduce_blend_budget(monkeypatch, max_round_count, kernel_config=SMALL_KERNEL_CONFIG):
    """Make each blend use `kernel_config`, and end its depth search after `max_round_count` rounds."""
    evaluation_rounds = tuple(count for count in DepthSearchConfig().evaluation_rounds if count <= max_round_count)
    config = BlendConfig(
        kernel=kernel_config,
        boosting=BoostingConfig(depth_search=DepthSearchConfig(evaluation_rounds=evaluation_rounds)),
    )
    monkeypatch.setattr(
        "dgd_mpi.models.blend.trainer.create_blend_trainer",
        lambda settings: BlendTrainer(settings.features, settings.objective, config),
    )
