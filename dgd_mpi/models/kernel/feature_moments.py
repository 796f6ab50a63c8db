"""Second moments of a feature map over the rows of all agents. The root needs them for ridge fits and whitening."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.features.deflation import fit_deflation
from dgd_mpi.features.feature_maps import FeatureMap
from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

# The number of probe points from which a basis for float32 is computed.
MIN_PROBE_COUNT, MAX_PROBE_COUNT = 96, 252
# The rounding error of a summand that is sent in 32 bits, relative to the largest entry of the sum.
FIXED_POINT_EPSILON = 2.0**-30


def supports_float32(feature_map: FeatureMap) -> bool:
    """Return whether `feature_map` has enough kernel features for the deflation that float32 requires."""
    return isinstance(feature_map, KernelMap) and feature_map.kernel_feature_count >= MIN_PROBE_COUNT


@dataclass(frozen=True, eq=False)
class ScaledBasis:
    """A basis in which moments lose little to rounding. It depends only on the map, so every agent computes its own.

    Attributes:
        space: The centred features, which in float32 are also deflated.
        feature_scales: Their approximate magnitudes, with shape (map_feature_count,). Moments are sent in these units,
            so that all of them keep the same number of significant bits.
    """

    space: FeatureSpace
    feature_scales: Array

    @classmethod
    def from_feature_map(cls, feature_map: FeatureMap, precision: str = "float64") -> Self:
        """Return the basis for computing the moments of `feature_map` in `precision`, "float32" or "float64"."""
        scales = np.ones(feature_map.feature_count)
        if not isinstance(feature_map, KernelMap):
            return cls(FeatureSpace(feature_map, np.zeros(feature_map.feature_count), precision=precision), scales)
        probe_count = int(np.clip(feature_map.feature_count // 3, MIN_PROBE_COUNT, MAX_PROBE_COUNT))
        probe_features = feature_map(feature_map.sample_probe_points(probe_count))
        space = FeatureSpace(feature_map, probe_features.mean(axis=0), precision=precision)
        if precision == "float64":
            return cls(space, scales)
        probe_features -= space.center
        deflation = fit_deflation(probe_features)
        pivot_count, kernel_count = len(deflation), feature_map.kernel_feature_count
        mean_squares = np.square(probe_features - probe_features[:, :pivot_count] @ deflation).mean(axis=0)
        scales[:pivot_count] = np.sqrt(mean_squares[:pivot_count].max(initial=0) + 1e-14)
        if kernel_count > pivot_count:
            scales[pivot_count:kernel_count] = np.sqrt(mean_squares[pivot_count:kernel_count].mean() + 1e-14)
        return cls(replace(space, deflation=deflation), scales)

    def reduce_moments(self, dataset: ShardedDataset, network: Network) -> Array | None:
        """Return the mean products of (features, 1, targets) over `dataset` on the root, or None. Collective.

        The matrix is square, of size map_feature_count + 1 + output_count. Its diagonal is raised by the rounding
        error, so that it is positive semidefinite.
        """
        backend, space, feature_count = get_backend(), self.space, self.space.feature_map.feature_count
        units = np.append(self.feature_scales, np.ones(1 + dataset.output_count)).astype(space.precision)

        def compute_packed_moments(shard: Shard) -> Array:
            products = space.compute_raw_moments(shard.inputs, shard.targets, shard.weights)
            products = products.astype(units.dtype, copy=False)
            products /= units
            products /= units[:, None]
            return backend.pack_lower_triangle(products)

        packed_sum = network.aggregator.reduce_sum(Purpose.FEATURE_MOMENTS, map(compute_packed_moments, dataset.shards))
        if packed_sum is None:
            return None
        matrix = backend.mirror_lower_triangle(backend.unpack_lower_triangle(packed_sum))
        # A securely aggregated sum is rounded relative to its largest entry.
        epsilon = np.finfo(float).eps if space.precision == "float64" else FIXED_POINT_EPSILON * network.size**0.5
        matrix[np.diag_indices(feature_count)] += epsilon * len(matrix) ** 0.5 * matrix.diagonal().max()
        total_weight = matrix[feature_count, feature_count]  # the summed square of the constant
        units = units / np.sqrt(total_weight or 1)
        matrix *= units[:, None]
        matrix *= units
        return matrix
