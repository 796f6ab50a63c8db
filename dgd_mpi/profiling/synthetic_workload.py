"""The synthetic workload of the calibration: generated rows with the shape of the real features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.features.block_space import BlockSpace
from dgd_mpi.features.feature_maps import LinearMap
from dgd_mpi.features.kernel_maps import KernelMap
from dgd_mpi.network.host_info import HostInfo, group_agents_by_machine
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.objectives.operator_risk import OperatorRisk
from dgd_mpi.objectives.risk import Objective, Risk, RowwiseRisk
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

MAX_FREE_MEMORY_FRACTION = 0.25  # of a machine, for the generated rows beyond those that training already held
PATTERN_ROW_COUNT = 64  # the number of distinct random rows, which are repeated


@dataclass(frozen=True)
class SyntheticWorkload:
    """The number and the shape of the rows that each rank generates.

    Attributes:
        row_counts: The number of real rows of each rank.
        feature_count: The number of features of a row.
        output_count: The number of targets of a row.
        precision: The floating-point type of the features.
        loss: The training loss.
        uses_row_gradients: Whether training passed over the rows, instead of using Gram matrices.
        max_bytes: The limit on one process's generated rows. It should exceed the caches, so that the time is linear
            in further rows and can be extrapolated.
        block_space: The basis of training, if it is in blocks. The generated rows are then inputs of its feature map.
    """

    row_counts: Sequence[int]
    feature_count: int
    output_count: int
    precision: str
    loss: Loss
    uses_row_gradients: bool
    max_bytes: float
    block_space: BlockSpace | None = None

    @property
    def _bytes_per_row(self) -> int:
        return self.feature_count * np.dtype(self.precision).itemsize

    @property
    def timed_shard_fraction(self) -> float:
        """The fraction of its rows that each rank times. Below 1 only for very large shards with Gram matrices."""
        if self.uses_row_gradients:
            return 1.0
        return min(1.0, self.max_bytes / (max(self.row_counts) * self._bytes_per_row))

    @property
    def baseline_row_count(self) -> int:
        """The number of rows that the single-process baseline times."""
        return min(sum(self.row_counts), max(self.get_rank_row_count(0), int(self.max_bytes // self._bytes_per_row)))

    def get_rank_row_count(self, rank: int) -> int:
        """Return the number of rows that `rank` times."""
        return max(1, round(self.timed_shard_fraction * self.row_counts[rank]))

    def fits_in_memory(self, hosts: Sequence[HostInfo]) -> bool:
        """Return whether every machine among the ranks' `hosts` has memory for the generated rows."""
        for ranks in group_agents_by_machine(hosts):
            extra_row_count = 0 if self.uses_row_gradients else sum(map(self.get_rank_row_count, ranks))
            if 0 in ranks:
                extra_row_count += self.baseline_row_count - self.get_rank_row_count(0)
            available_bytes = min(hosts[rank].available_memory_bytes for rank in ranks)
            if extra_row_count * self._bytes_per_row > MAX_FREE_MEMORY_FRACTION * available_bytes:
                return False
        return True

    def generate_rows(self, row_count: int) -> Array:
        """Return `row_count` random rows: inputs with a `block_space`, and otherwise features."""
        column_count = self.feature_count
        if self.block_space:
            assert isinstance(self.block_space.feature_map, KernelMap | LinearMap)
            column_count = self.block_space.feature_map.column_count
        pattern_shape = PATTERN_ROW_COUNT, column_count
        pattern = create_rng(0, "stand-in").standard_normal(pattern_shape) / column_count
        blocks = np.empty((-(-row_count // PATTERN_ROW_COUNT), *pattern_shape), self.precision)
        blocks[...] = pattern
        return blocks.reshape(len(blocks) * PATTERN_ROW_COUNT, column_count)[:row_count]

    def create_risk(self, rows: Array) -> Risk:
        """Return one agent's risk on the generated `rows`, with constant targets that are valid for every loss."""
        objective = Objective(1, len(rows), 0.0, self.loss)
        targets = np.full((len(rows), self.output_count), 1 / (1 + self.output_count))
        if self.block_space:
            return OperatorRisk(objective, self.block_space, [rows], [targets])
        return RowwiseRisk(objective, [rows], [targets])

    def create_baseline_risk(self, rows: Array) -> Risk:
        """Return the risk of the single process on the generated `rows`.

        If its time is extrapolated, it omits a block basis, whose fixed cost would be scaled up with the rows.
        """
        if self.block_space and len(rows) < sum(self.row_counts):
            return replace(self, block_space=replace(self.block_space, transforms=())).create_risk(rows)
        return self.create_risk(rows)
