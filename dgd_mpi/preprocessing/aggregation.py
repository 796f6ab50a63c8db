"""Distributed subject counting, which precedes every other column statistic to enforce the minimum cell size."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dgd_mpi.data.subjects import Subjects
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

INITIAL_SAMPLE_ROWS = 256  # most subject counts reach the minimum count in a sample of this size

ShardedColumn = Sequence[Array]  # one column's values at each local agent, with NaN for missing values

_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sample_quasirandom_indices(population_size: int, max_count: int) -> Array:
    """Return at most `max_count` distinct indices in `range(population_size)`, in ascending order.

    The indices follow the golden-ratio sequence, which, unlike a fixed stride, does not alias with periodic data.
    """
    if population_size <= max_count:
        return np.arange(population_size)
    return np.unique((np.arange(max_count) * _INVERSE_GOLDEN_RATIO % 1 * population_size).astype(np.intp))


def hash_strings(strings: Iterable[str]) -> Array:
    """Return a uint64 hash of each of `strings`. Unlike the built-in `hash`, it is the same in every process."""
    digests = (hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in strings)
    return np.frombuffer(b"".join(digests), "<u8")


class SubjectCounter:
    """Counts subjects at the local agents, sums over the network, and applies the minimum cell size.

    A single agent whose whole table is below the minimum count is exempt from it, since it could learn nothing.

    Attributes:
        subjects: The subjects of each local agent's rows.
        site_indices: The indices of `subjects`. A `site_index` argument is one of these, not a global agent index.
        policy: The network's privacy policy, which knows nothing of the exemption.
    """

    def __init__(self, subjects: Sequence[Subjects], network: Network) -> None:
        self.subjects, self.network = subjects, network
        self.site_indices = range(len(subjects))
        self.policy = network.aggregator.policy
        self._is_exempt = network.size == 1 and not self.policy.meets_min_count(
            self.count_subjects_capped(0, np.ones(len(subjects[0]), bool))
        )

    @property
    def min_subject_count(self) -> int:
        """The minimum cell size in effect: the policy's, or 1 for an exempt agent."""
        return 1 if self._is_exempt else self.policy.min_subject_count

    def meets_min_count(self, subject_count: Any) -> Any:
        """Return whether `subject_count`, a number or an array, reaches the minimum cell size in effect."""
        return subject_count > 0 if self._is_exempt else self.policy.meets_min_count(subject_count)

    def count_subjects_capped(self, site_index: int, mask_or_indices: Array) -> float:
        """Return the number of subjects in some rows of one site, capped at the policy's minimum count.

        A sum of capped counts reaches the minimum count exactly when the sum of the full counts does.

        Args:
            site_index: The index of the local agent.
            mask_or_indices: A boolean mask of shape `(row_count,)`, or row indices.
        """
        row_indices = np.flatnonzero(mask_or_indices) if mask_or_indices.dtype == bool else mask_or_indices
        subjects = self.subjects[site_index]
        sample_indices = row_indices[sample_quasirandom_indices(len(row_indices), INITIAL_SAMPLE_ROWS)]
        subject_count = subjects[sample_indices].count_subjects()
        if not self.policy.meets_min_count(subject_count) and len(row_indices) > INITIAL_SAMPLE_ROWS:
            subject_count = subjects[row_indices].count_subjects()
        return min(subject_count, self.policy.min_subject_count)

    def allreduce_sum(self, purpose: Purpose, compute_local_value: Callable[[int], Any]) -> Array:
        """Return the securely aggregated sum of `compute_local_value(site_index)` over all agents. Collective.

        Args:
            purpose: The kind of statistic that the sum discloses.
            compute_local_value: Returns a number or an array-like, with the same shape at every agent.
        """
        return self.network.aggregator.allreduce_sum(
            purpose, [np.asarray(compute_local_value(site_index), np.float64) for site_index in self.site_indices]
        )
