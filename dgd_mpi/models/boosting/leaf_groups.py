"""Groups of merged leaves, each of which meets the minimum subject count and gets one value."""

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.utils.arrays import Array


class LeafGroups:
    """The merged leaves of one booster's trees in one round.

    Attributes:
        group_indices: Each leaf's group within its tree, shape (tree_count, leaf_count).
        group_counts: The number of groups of each tree.
        group_offsets: The index of each tree's first group among the groups of all trees.
        total_group_count: The number of groups of all trees.
    """

    def __init__(self, is_split_allowed: Array) -> None:
        """Number the groups. `is_split_allowed` is the result of `TreePasses.mark_allowed_splits`."""
        self.group_indices = np.empty(is_split_allowed.shape, np.uint16)
        self.group_counts = np.empty(len(is_split_allowed), np.int64)
        get_backend().fill_group_indices(is_split_allowed, self.group_indices, self.group_counts)
        self.group_offsets = np.cumsum(self.group_counts) - self.group_counts
        self.total_group_count = int(self.group_counts.sum())
