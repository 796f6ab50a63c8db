"""The gating function: it finds the scenario of an encoded row."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dgd_mpi.data.hashing import hash_uint64
from dgd_mpi.splitting.scenario import Scenario
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.serialization import from_stored_dict, to_stored_dict

BLOOM_HASH_COUNT = 3  # defines what a stored filter means


def compute_bloom_indices(values: Array, bit_count: int) -> Array:
    """Return the filter positions of each of the encoded `values`, with shape (BLOOM_HASH_COUNT, row_count)."""
    with np.errstate(over="ignore"):  # rounding makes a value that was saved in single precision match
        keys = (values + 0.0).astype(np.float32).view(np.uint32)
    return np.array([hash_uint64(keys, salt) % np.uint64(bit_count) for salt in range(BLOOM_HASH_COUNT)], np.intp)


@dataclass(frozen=True, eq=False)
class ScenarioRouter:
    """Tests whether rows are later than the training rows, and whether their groups are new.

    Attributes:
        time_weights: A row's time is its dot product with these. Shape (column_count,), or empty to test no time.
        end_time: The end of the training period, as a scalar array.
        group_indices: The encoded columns of the group's input. Empty to test no group.
        unknown_value: The value of all those columns for an unknown category or a missing number, as a scalar array.
        known_number_filter: If that input is numeric, a Bloom filter of its frequent values. Otherwise empty.
    """

    time_weights: Array = field(default_factory=lambda: np.empty(0))
    end_time: Array = field(default_factory=lambda: np.zeros(()))
    group_indices: Array = field(default_factory=lambda: np.empty(0, int))
    unknown_value: Array = field(default_factory=lambda: np.zeros(()))
    known_number_filter: Array = field(default_factory=lambda: np.empty(0, bool))

    def assign_scenarios(self, rows: Array) -> Array:
        """Return the value of the `Scenario` of each of the encoded `rows`, with shape (row_count,)."""
        scenarios = np.zeros(len(rows), int)
        if len(self.time_weights):
            scenarios[rows @ self.time_weights > self.end_time] |= Scenario.LATER_PERIOD
        if len(self.group_indices):
            values = rows[:, self.group_indices]
            is_known = (values != self.unknown_value).any(axis=1)
            if bit_count := len(self.known_number_filter):
                is_known &= self.known_number_filter[compute_bloom_indices(values[:, 0], bit_count)].all(axis=0)
            scenarios[~is_known] |= Scenario.NEW_GROUPS
        return scenarios

    def to_arrays(self) -> dict[str, Array]:
        """Return the fields by stored key."""
        return to_stored_dict(self)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """Restore a router from the result of `to_arrays`."""
        return from_stored_dict(cls, arrays)
