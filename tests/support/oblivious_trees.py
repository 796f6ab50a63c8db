"""Random oblivious trees, and a direct implementation of their leaf lookup."""

import numpy as np


def sample_splits(rng, tree_count, depth, column_count):
    """Return random (column, offset, mask) triples, with shape (tree_count, depth, 3)."""
    shape = tree_count, depth
    columns = rng.integers(column_count, size=shape)
    offsets = rng.integers(256, size=shape)
    masks = 1 << rng.integers(9, size=shape)
    return np.stack([columns, offsets, masks], axis=2).astype(np.int32)


def compute_leaf_indices(bins, splits):
    """Return the leaf of each row of `bins`, of shape (column_count, row_count), in the tree with `splits`."""
    branch_bits = [(bins[column].astype(int) + offset) // mask % 2 for column, offset, mask in splits]
    return np.array([int("".join(map(str, row_bits)), 2) for row_bits in zip(*branch_bits, strict=True)])
