"""Federated gradient boosting of oblivious trees. See docs/trees.md.

Each site proposes splits from its own rows, and the leaf values are computed from securely aggregated sums.
"""

# Stage names in the history, progress lines and checkpoints.
SEARCH_STAGE = "grids search"
FINAL_STAGE = "grids"
BOOSTING_STAGES = (SEARCH_STAGE, FINAL_STAGE)
