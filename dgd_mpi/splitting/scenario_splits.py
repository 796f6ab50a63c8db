"""The validation split of each scenario.

A split's validation rows select a model for one scenario. It can also withhold probe rows from all its folds, which
measure the same model with new groups instead of known ones, or the reverse. A later period is never a probe: without
it, a model would be selected on a biased part of the rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.network.base import Network
from dgd_mpi.splitting.row_keys import SplitKeys
from dgd_mpi.splitting.scenario import Scenario
from dgd_mpi.splitting.splitter import (
    DEFAULT_VALIDATION_FRACTION,
    MAX_VALIDATION_ROWS,
    RowEligibility,
    assign_folds_by_key,
    compute_draw_count,
)
from dgd_mpi.utils.arrays import Array

PROBE_GROUP_FRACTION = 0.2
PROBE_ROW_FRACTION = 0.1
MIN_PROBE_ROW_COUNT = 60  # the error of a smaller probe is too noisy to be worth the rows that it takes from the folds
# For new groups in a later period, only the latest rows of the held-out groups validate, so more groups are held out.
LATER_VALIDATION_GROUP_FRACTION = 1 / 3
PROBE_SEED_OFFSET = 2  # the folds use the run's seed, and the calibration rows the next


@dataclass(frozen=True, eq=False)
class ScenarioSplits:
    """Prepares the arguments of a `Splitter` for any scenario.

    Attributes:
        dataset: All rows, with the split keys of duplicates, and with times if a later period is validated.
        distinct_row_count: The number of those keys over all agents.
        group_keys: The split keys of groups or contiguous blocks, or None if there are neither.
        network: The agents that hold the dataset.
        seed: The run's seed.
    """

    dataset: ShardedDataset
    distinct_row_count: int
    group_keys: SplitKeys | None
    network: Network
    seed: int

    def prepare_dataset(self, scenario: Scenario) -> tuple[ShardedDataset, int]:
        """Return the rows with the split keys and times that `scenario` is split by, and the number of those keys."""
        shards, key_count = self.dataset.shards, self.distinct_row_count
        if not scenario.is_later:
            shards = [replace(shard, times=None) for shard in shards]
        if scenario is Scenario.NEW_GROUPS:
            assert self.group_keys
            shards = [replace(shard, split_keys=keys) for shard, keys in zip(shards, self.group_keys.keys, strict=True)]
            key_count = self.group_keys.count
        return replace(self.dataset, shards=shards), key_count

    def select_eligible_rows(self, scenario: Scenario, uses_probe: bool) -> RowEligibility | None:
        """Return the rows that may train and validate the folds of `scenario`, or None for all rows. Collective.

        With `uses_probe`, the rows that may do neither are the probe, if it would be large enough.
        """
        if self.group_keys is None:
            return None
        if scenario is Scenario.BOTH:
            is_held_out = self._sample_keys(self.group_keys, LATER_VALIDATION_GROUP_FRACTION)
            return RowEligibility([~mask for mask in is_held_out], is_held_out)
        keys, fraction = self.group_keys, PROBE_GROUP_FRACTION
        if scenario.has_new_groups:
            keys = SplitKeys([np.asarray(shard.split_keys) for shard in self.dataset.shards], self.distinct_row_count)
            fraction = min(PROBE_ROW_FRACTION, MAX_VALIDATION_ROWS / self.dataset.row_count)
        scored_fraction = fraction * (DEFAULT_VALIDATION_FRACTION if scenario.is_later else 1)
        if not uses_probe or scored_fraction * self.dataset.row_count < MIN_PROBE_ROW_COUNT:
            return None
        is_eligible = [~mask for mask in self._sample_keys(keys, fraction)]
        return RowEligibility(is_eligible, is_eligible)

    def _sample_keys(self, keys: SplitKeys, fraction: float) -> list[Array]:
        """Return each local agent's mask of the rows of about `fraction` of the `keys`. Collective."""
        fold_indices = assign_folds_by_key(
            keys.keys, fraction, 1, compute_draw_count(keys.count), self.network, self.seed + PROBE_SEED_OFFSET
        )
        return [indices == 0 for indices in fold_indices]
