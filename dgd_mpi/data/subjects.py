"""Subjects, the privacy units. Minimum cell sizes count subjects, because one subject can have many rows."""

from dataclasses import dataclass

import numpy as np

from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class Subjects:
    """The subject of each row of one agent.

    A subject with rows at k agents counts 1/k at each, so a count summed over agents is at most the subject count of
    the whole network.

    Attributes:
        ids: Non-negative integers of shape (row_count,). Rows with equal IDs belong to one subject.
        agent_fractions: Shape (row_count,). 1 over the number of agents known to hold rows of the row's subject.
        has_unique_ids: Whether every row is known to have a different subject, which enables fast paths.
    """

    ids: Array
    agent_fractions: Array
    has_unique_ids: bool = False

    @classmethod
    def from_row_count(cls, row_count: int) -> "Subjects":
        """Return one distinct subject for each of `row_count` rows."""
        return cls(np.arange(row_count), np.broadcast_to(1.0, row_count), has_unique_ids=True)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array | slice) -> "Subjects":
        return Subjects(self.ids[rows], self.agent_fractions[rows], self.has_unique_ids)

    def meets_min_count(self, weights: Array | None, policy: PrivacyPolicy) -> bool:
        """Return whether `policy` allows releasing a statistic of these rows alone.

        With `weights`, of shape (row_count,), the effective sample size must meet its minimum too.
        """
        if not policy.meets_min_count(len(self) if self.has_unique_ids else len(np.unique(self.ids))):
            return False
        if weights is None:
            return True
        _, subject_weights, _ = self.compute_weights_by_group(weights, np.zeros(len(self), int))
        return bool(policy.meets_min_effective_count(np.square(subject_weights / subject_weights.sum()).sum()))

    def compute_weights_by_group(self, weights: Array, group_indices: Array) -> tuple[Array, Array, Array]:
        """Compute the mean row weight of each (subject, group) pair that has rows.

        Args:
            weights: Shape (row_count,).
            group_indices: Each row's group, or -1 for none, with shape (row_count,).

        Returns:
            Each pair's group index, mean row weight and agent fraction, as three arrays of shape (pair_count,).
        """
        row_indices = np.flatnonzero(group_indices >= 0)
        if self.has_unique_ids:
            return group_indices[row_indices], weights[row_indices], self.agent_fractions[row_indices]
        group_count = group_indices.max(initial=0) + 1
        pair_keys = self.ids[row_indices].astype(np.int64) * group_count + group_indices[row_indices]
        _, first_indices, pair_indices, row_counts = np.unique(
            pair_keys, return_index=True, return_inverse=True, return_counts=True
        )
        first_rows = row_indices[first_indices]
        mean_weights = np.bincount(pair_indices, weights[row_indices]) / row_counts
        return group_indices[first_rows], mean_weights, self.agent_fractions[first_rows]

    def compute_row_fractions(self) -> Array:
        """Return each row's fraction of its subject, with shape (row_count,).

        Over any subset of rows, the fractions sum to at most the subject count of that subset.
        """
        if self.has_unique_ids:
            return self.agent_fractions
        _, subject_indices, row_counts = np.unique(self.ids, return_inverse=True, return_counts=True)
        return self.agent_fractions / row_counts[subject_indices]

    def count_by_group(self, group_indices: Array, group_count: int) -> Array:
        """Return the subject count of each group, with shape (group_count,).

        `group_indices`, of shape (row_count,), holds each row's group, or -1 for none.
        """
        row_indices = np.flatnonzero(group_indices >= 0)
        if not self.has_unique_ids:
            pair_keys = self.ids[row_indices].astype(np.int64) * group_count + group_indices[row_indices]
            row_indices = row_indices[np.unique(pair_keys, return_index=True)[1]]
        return np.bincount(group_indices[row_indices], self.agent_fractions[row_indices], group_count)

    def count_by_mask(self, masks: Array) -> Array:
        """Return the subject count of each column of `masks`, a boolean array of shape (row_count, mask_count)."""
        if self.has_unique_ids or not len(self):
            return self.agent_fractions @ masks
        order = np.argsort(self.ids, kind="stable")
        subject_starts = np.unique(self.ids[order], return_index=True)[1]
        return self.agent_fractions[order[subject_starts]] @ np.logical_or.reduceat(masks[order], subject_starts)

    def count_subjects(self, row_mask: Array | None = None) -> float:
        """Return the subject count of all rows, or of those that the boolean `row_mask` selects."""
        group_indices = np.zeros(len(self), np.int8) if row_mask is None else row_mask.astype(np.int8) - 1
        return float(self.count_by_group(group_indices, 1)[0])
