"""The tree shapes that the search compares on a dataset of a given size."""

from dataclasses import dataclass

import numpy as np

from dgd_mpi.models.boosting.config import TreeShapeConfig


@dataclass(frozen=True)
class TreeShape:
    """The structure of one booster's trees.

    Attributes:
        depth: The number of splits of a tree.
        trees_per_round: The number of trees that are fitted to the same residuals and averaged.
        bitmask_split_fraction: The fraction of the candidates that are bit-mask splits.
        max_bitmask_shift: A bit-mask split reads one of this many leading bits of the bin index, most often the first.
    """

    depth: int
    trees_per_round: int
    bitmask_split_fraction: float
    max_bitmask_shift: int


def build_tree_shapes(subject_count: float, config: TreeShapeConfig) -> list[TreeShape]:
    """Return the shape of each depth candidate of `config`, for a dataset with `subject_count` subjects."""
    target_depth = np.log2(max(subject_count, 1) / config.target_leaf_subject_count)
    bitmask_fraction = 0.0
    if config.use_bitmask_splits:
        bitmask_fraction = float(
            np.interp(subject_count, config.bitmask_subject_count_range, config.bitmask_fraction_range)
        )
    shapes = []
    for candidate in config.depth_candidates:
        depth = int(np.clip(target_depth, candidate.min_depth, candidate.max_depth))
        has_large_leaves = subject_count / 2**depth >= config.large_leaf_subject_count
        trees_per_round = config.large_leaf_trees_per_round if has_large_leaves else config.trees_per_round
        shapes.append(TreeShape(depth, trees_per_round, bitmask_fraction, candidate.max_bitmask_shift))
    return shapes
