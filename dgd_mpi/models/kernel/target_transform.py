"""The transform of the targets for the search and the target encoding, which use least squares under every loss."""

from collections.abc import Callable

import numpy as np

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.models.kernel.config import TargetTransformConfig
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import HuberLoss, Loss
from dgd_mpi.preprocessing.target_scaling import TargetScale
from dgd_mpi.utils.arrays import Array


def fit_target_transform(
    loss: Loss, dataset: ShardedDataset, network: Network, config: TargetTransformConfig
) -> Callable[[Array], Array]:
    """Return an elementwise map to targets whose squared errors rank models roughly as `loss` does. Collective.

    Args:
        loss: The Huber loss clips the targets, and a log link takes their standardised logarithm.
        dataset: The rows, with standardised targets. The map takes targets on the same scale.
        network: The agents that hold the rows.
        config: The clip bound, and the offset of the logarithm.
    """
    if config.enabled and isinstance(loss, HuberLoss):
        return lambda targets: np.clip(targets, -config.huber_clip_bound, config.huber_clip_bound)
    if not config.enabled or loss.link != "log":
        return lambda targets: targets

    def compute_log_targets(targets: Array) -> Array:
        return np.log(targets + config.log_offset)

    log_scale = TargetScale.fit_standard(dataset.map_targets(compute_log_targets), network)
    return lambda targets: log_scale.standardize_targets(compute_log_targets(targets))
