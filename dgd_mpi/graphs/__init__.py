"""Communication graphs, weight rules and validated gossip matrices.

This module holds only names and size limits, so that `--help` can import it without loading NumPy.
"""

TOPOLOGIES = (
    "ring",
    "path",
    "grid",
    "torus",
    "star",
    "complete",
    "hypercube",
    "exponential",
    "expander",
    "erdos-renyi",
    "geometric",
)
DIRECTED_TOPOLOGIES = ("ring", "exponential")
WEIGHT_RULES = ("metropolis", "max-degree", "lazy", "best-constant", "fastest")
DEFAULT_TOPOLOGY = "expander"

MAX_AGENT_COUNT = 32_768
MAX_EDGE_COUNT = 2_500_000
MAX_MATRIX_FILE_AGENT_COUNT = 4_096  # a matrix file is loaded as a dense array
MAX_SEQUENCE_AGENT_COUNT = 1_024  # the gap of a directed graph or a sequence needs dense matrix products
MAX_SEQUENCE_STEP_COUNT = 1_000
MAX_FASTEST_MIXING_AGENT_COUNT = 128
MAX_FASTEST_MIXING_EDGE_COUNT = 1_000
