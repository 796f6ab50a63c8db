"""Construction of a `BlockSpace`. All agents sum each block's moments, and they take turns to factorise the blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.backend.operators import FactoredFeatures
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.block_space import BlockSpace, BlockTransform, partition_points
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.features.whitening import MU_TO_PENALTY_RATIO, get_norm_matrix_jitter
from dgd_mpi.models.kernel.config import PreconditionerConfig
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array, iter_block_slices

# Relative to the diagonal. In float64 it covers the rounding of the moments and of their factorisation. In float32 it
# bounds the raw weights, and so the rounding error of a score.
RELATIVE_JITTERS = {"float64": 1e-12, "float32": 1e-9}
PROBE_COUNT = 32  # points at which the size and the rounding error of the features are measured


def _sample_probe_inputs(feature_map: KernelMap) -> Array:
    """Return inputs that resemble the rows, and are not landmarks."""
    probes = feature_map.sample_probe_points(PROBE_COUNT)
    return 0.9 * probes + 0.1 * np.roll(probes, 1, axis=0)


def is_float32_sufficient(feature_map: KernelMap, mu: float) -> bool:
    """Return whether the jitter of float32 is below mu R in every direction that early stopping would fit.

    With D landmarks, C is about R^2 / D. A direction is fitted if C exceeds the penalty times R, so if R exceeds the
    penalty times D.
    """
    jitter = RELATIVE_JITTERS["float32"] * np.square(feature_map(_sample_probe_inputs(feature_map))).mean()
    return bool(jitter <= mu * (mu / MU_TO_PENALTY_RATIO * feature_map.feature_count))


@dataclass(frozen=True, eq=False)
class CovarianceSample:
    """The rows and the regulariser of a whitening by C + mu R, as in `dgd_mpi.features.whitening`.

    Attributes:
        dataset: The rows over which C is the mean product of the raw features, after the column transform.
        mu: The weight of the norm matrix R.
        missed_variance: The variance of each linear feature that the sample misses. It may be empty.
    """

    dataset: ShardedDataset
    mu: float
    missed_variance: Array


@dataclass(frozen=True, eq=False)
class BlockSpaceBuilder:
    """Computes the transforms of a block space. No process holds more than one block's square matrix at a time.

    Attributes:
        raw_space: The space without transforms. With a `sample` it has the constant feature.
        sample: None transforms by the norm matrix alone, which gives kernel gradient descent.
        network: The agents.
        config: The sizes of the blocks.
    """

    raw_space: BlockSpace
    sample: CovarianceSample | None
    network: Network
    config: PreconditionerConfig

    def build_space(self) -> BlockSpace:
        """Return the space, whose transforms are identical on all agents. Collective."""
        space, network = self.raw_space, self.network
        if self.sample is None and space.feature_map.kind != "landmarks":  # the norm matrix is the identity
            return space
        pivots, *blocks = network.run_on_root(self._partition_kernel_features)
        dense_indices = np.arange(space.feature_map.kernel_feature_count, space.feature_count)
        shared_indices = np.append(pivots, dense_indices)
        rows_by_block = self._iter_transform_rows(pivots, blocks)
        transforms = [BlockTransform(next(rows_by_block)[None], shared_indices[None], len(shared_indices))]
        if blocks:
            block_size, input_count = len(blocks[0]), len(shared_indices) + len(blocks[0])
            matrices = np.zeros((len(blocks), block_size, input_count), space.precision)
            feature_indices = np.zeros((len(blocks), input_count), int)
            for matrix, indices, block, rows in zip(matrices, feature_indices, blocks, rows_by_block, strict=True):
                matrix[: len(block), : rows.shape[1]] = rows
                indices[: rows.shape[1]] = np.append(shared_indices, block)
            transforms.append(BlockTransform(matrices, feature_indices, space.feature_count - len(shared_indices)))
        return replace(space, transforms=transforms)

    def _partition_kernel_features(self) -> list[Array]:
        """Return the indices of the pivots among the kernel features, and then those of each block."""
        config, feature_map = self.config, self.raw_space.feature_map
        if feature_map.kernel_feature_count <= config.max_dense_feature_count:
            return [np.arange(feature_map.kernel_feature_count)]
        assert isinstance(feature_map, KernelMap)
        blocks = partition_points(feature_map.get_feature_locations()[config.pivot_count :], config.block_size)
        return [np.arange(config.pivot_count), *(config.pivot_count + block for block in blocks)]

    def _iter_transform_rows(self, pivots: Array, blocks: list[Array]) -> Iterator[Array]:
        """Yield the transform of the pivots, and then that of each block. In each round, an agent factorises one."""
        network, all_blocks = self.network, [pivots[:0], *blocks]
        for round_slice in iter_block_slices(len(all_blocks), network.size):
            round_blocks, local_moments = all_blocks[round_slice], {}
            for agent, block in enumerate(round_blocks):
                packed_moments = self._sum_moments(np.append(pivots, block))
                if agent in network.agents:
                    local_moments[agent] = packed_moments
            local_rows = [
                self._factorize_block(pivots, round_blocks[agent], local_moments.pop(agent))
                if agent in local_moments
                else np.empty(0)
                for agent in network.agents
            ]
            yield from network.aggregator.allgather(Purpose.FEATURE_MOMENTS, local_rows)[: len(round_blocks)]

    @cached_property
    def _sample_features(self) -> list[FactoredFeatures]:
        assert self.sample
        return [self.raw_space.factorize_raw_features(shard.inputs) for shard in self.sample.dataset.shards]

    def _sum_moments(self, kernel_indices: Array) -> Array | None:
        """Sum the products of those kernel features and the dense ones over the sample, packed. Collective."""
        if self.sample is None:
            return None
        backend = get_backend()
        operators = (
            backend.bind_feature_operator(features.select_kernel_features(kernel_indices), "float64")
            for features in self._sample_features
        )
        local_moments = (
            backend.pack_lower_triangle(operator.compute_gram_matrix(shard.weights))
            for operator, shard in zip(operators, self.sample.dataset.shards, strict=True)
        )
        return self.network.aggregator.allreduce_sum(Purpose.FEATURE_MOMENTS, local_moments)

    @cached_property
    def _rounding_variance(self) -> float:
        """The mean squared error of a kernel feature in the space's precision, measured between probe points."""
        feature_map = self.raw_space.feature_map
        if not isinstance(feature_map, KernelMap):
            return 0.0
        inputs = _sample_probe_inputs(feature_map)
        return float(np.square(feature_map(inputs, self.raw_space.precision) - feature_map(inputs)).mean())

    def _compute_block_matrix(self, kernel_indices: Array, packed_moments: Array | None) -> Array:
        """Return C + mu R, or R without a sample, for the features at `kernel_indices` and then the dense ones."""
        space, sample, kernel_count = self.raw_space, self.sample, len(kernel_indices)
        norm_matrix = np.eye(kernel_count + space.feature_count - space.feature_map.kernel_feature_count)
        norm_matrix[:kernel_count, :kernel_count] = space.feature_map.compute_norm_block(kernel_indices)
        diagonal = np.arange(len(norm_matrix))
        if sample is None or packed_moments is None:
            map_diagonal = diagonal[: len(diagonal) - (space.center is not None)]
            norm_matrix[map_diagonal, map_diagonal] *= 1 + get_norm_matrix_jitter(space.precision)
            return norm_matrix
        backend = get_backend()
        matrix = backend.mirror_lower_triangle(backend.unpack_lower_triangle(packed_moments))
        matrix /= matrix[-1, -1]  # the summed square of the constant, which is not penalised
        matrix[:-1, :-1] += sample.mu * norm_matrix[:-1, :-1].T
        jitter = RELATIVE_JITTERS[space.precision] * matrix.diagonal()
        # Whitening must not magnify the rounding errors of the features.
        jitter[:kernel_count] += self.config.rounding_safety_factor * self._rounding_variance
        jitter[-1 - len(sample.missed_variance) : -1] += sample.missed_variance
        matrix[diagonal, diagonal] += jitter
        return matrix

    def _factorize_block(self, pivots: Array, block: Array, packed_moments: Array | None) -> Array:
        """Return the rows of L^-1 for `block`, or all if it is empty, where L factorises (pivots, dense, block)."""
        kernel_indices = np.append(pivots, block)
        matrix = self._compute_block_matrix(kernel_indices, packed_moments)
        order = np.r_[: len(pivots), len(kernel_indices) : len(matrix), len(pivots) : len(kernel_indices)]
        rows = get_backend().invert_cholesky_factor(matrix[order][:, order], len(block) or len(matrix))
        return np.ascontiguousarray(rows, self.raw_space.precision)
