"""Construction and validation of a gossip matrix from a topology and a weight rule, or from the user's files."""

import os
from pathlib import Path

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.graphs import DEFAULT_TOPOLOGY, MAX_AGENT_COUNT, TOPOLOGIES, WEIGHT_RULES
from dgd_mpi.graphs.matrix import GossipMatrix, Graph
from dgd_mpi.graphs.readers import ROUNDING_TOLERANCE, read_edge_list, read_weight_matrix
from dgd_mpi.graphs.spectrum import compute_extreme_eigenvalues
from dgd_mpi.graphs.topologies import build_named_graph, build_simple_graph
from dgd_mpi.graphs.weights import WEIGHT_FUNCTIONS
from dgd_mpi.utils.arrays import Array

ZERO_TOLERANCE = 1e-12  # a weight or a spectral gap this small is treated as rounding error
MAX_LISTED_AGENT_COUNT = 10  # in an error message


def gossip_matrix(topology: str | None, agents: int, weights: str = "metropolis", seed: int = 0) -> GossipMatrix:
    """Build and validate the gossip matrix P of a connected graph.

    >>> round(gossip_matrix("ring", 4).sigma2, 3)
    0.333

    Args:
        topology: One of `TOPOLOGIES`, or the path of an edge list. None selects the sparsity pattern of the matrix
            file if `weights` is one, and `DEFAULT_TOPOLOGY` otherwise.
        agents: The number of agents.
        weights: One of `WEIGHT_RULES`, or the path of a matrix file.
        seed: The seed of a random topology.

    Raises:
        InputError: An argument or a file is invalid, the graph is not connected, or the matrix does not mix.
    """
    validate_agent_count_and_seed(agents, seed)
    if weights in WEIGHT_RULES:
        graph = _resolve_topology(DEFAULT_TOPOLOGY if topology is None else topology, int(agents), seed)
        validate_connected(graph, graph.name)
        return _build_validated_matrix(graph, weights, WEIGHT_FUNCTIONS[weights](graph))
    matrix = read_weight_matrix(resolve_file_argument(weights, "weight rule", WEIGHT_RULES), agents)
    graph = build_simple_graph(str(weights), agents, np.argwhere(np.triu(np.abs(matrix) > ZERO_TOLERANCE)))
    if topology is not None:
        graph = _resolve_topology(topology, int(agents), seed)
        _validate_sparsity_pattern(matrix, graph, weights)
    lower_agents, upper_agents = graph.edges.T
    row_sum_error = np.abs(matrix.sum(axis=1) - 1).max()
    # Only the edge weights are kept: the diagonal is recomputed so that the rows sum to 1 exactly.
    return _build_validated_matrix(graph, str(weights), matrix[lower_agents, upper_agents], row_sum_error)


def validate_agent_count_and_seed(agent_count: int, seed: int) -> None:
    """Raise `InputError` if `agent_count` is out of range or `seed` is negative."""
    if not 1 <= agent_count <= MAX_AGENT_COUNT:
        raise InputError(f"the number of agents must be from 1 to {MAX_AGENT_COUNT:,}, not {agent_count:,}")
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")


def _resolve_topology(topology: str, agent_count: int, seed: int) -> Graph:
    if topology in TOPOLOGIES:
        return build_named_graph(topology, agent_count, seed)
    return read_edge_list(resolve_file_argument(topology, "topology", TOPOLOGIES), agent_count)


def resolve_file_argument(argument: str, argument_kind: str, builtin_names: tuple[str, ...]) -> Path:
    """Return the path of the file that `argument` names.

    Args:
        argument: A flag value that is not a built-in name.
        argument_kind: What the flag selects, such as "topology". Used in the error message.
        builtin_names: The alternatives that the error message lists.

    Raises:
        InputError: The path does not exist, or is a directory.
    """
    if not os.path.exists(argument) or os.path.isdir(argument):
        raise InputError(
            f"'{argument}' is neither a {argument_kind} nor a file; give a file or one of {', '.join(builtin_names)}"
        )
    return Path(argument)


def _build_validated_matrix(
    graph: Graph, weight_rule: str, edge_weights: Array, row_sum_error: float = 0.0
) -> GossipMatrix:
    """Drop the edges of zero weight, and check that the remaining matrix is connected and mixes."""
    is_nonzero = np.abs(edge_weights) > ZERO_TOLERANCE
    if not is_nonzero.all():
        graph = Graph(graph.name, graph.agent_count, graph.edges[is_nonzero])
        edge_weights = edge_weights[is_nonzero]
    validate_connected(graph, weight_rule)
    matrix = GossipMatrix(graph, weight_rule, edge_weights, *compute_extreme_eigenvalues(graph, edge_weights))
    _validate_mixing(matrix, row_sum_error)
    return matrix


def validate_connected(graph: Graph, source_name: str) -> None:
    """Raise `InputError`, prefixed with `source_name`, if `graph` is not connected."""
    unreachable_agents = [str(agent) for agent in range(graph.agent_count) if agent not in graph.tree_children]
    if not unreachable_agents:
        return
    agent_list = ", ".join(unreachable_agents[:MAX_LISTED_AGENT_COUNT])
    if len(unreachable_agents) > MAX_LISTED_AGENT_COUNT:
        agent_list += f" and {len(unreachable_agents) - MAX_LISTED_AGENT_COUNT:,} more"
    agent_clause = f"agent {agent_list} is" if len(unreachable_agents) == 1 else f"agents {agent_list} are"
    raise InputError(
        f"{source_name}: the graph is not connected: {agent_clause} unreachable from agent 0; "
        f"add edges so that all of agents 0 to {graph.agent_count - 1} are connected"
    )


def _validate_sparsity_pattern(matrix: Array, graph: Graph, source_name: str) -> None:
    """Raise `InputError` if `matrix` has a non-zero weight between agents that are not adjacent in `graph`."""
    is_off_graph = np.triu(np.abs(matrix) > ZERO_TOLERANCE, 1)
    lower_agents, upper_agents = graph.edges.T
    is_off_graph[lower_agents, upper_agents] = False
    if is_off_graph.any():
        row, column = np.argwhere(is_off_graph)[0]
        raise InputError(
            f"{source_name}: P[{row}, {column}] is {matrix[row, column]:g}, but {graph.name} has no edge between "
            "those agents; set it to zero, or omit --topology to derive the graph from the matrix"
        )


def _validate_mixing(matrix: GossipMatrix, row_sum_error: float) -> None:
    """Raise `InputError` unless -1 < lambda_n and lambda_2 < 1."""
    # Rounding in a matrix file can shift an eigenvalue of -1 twice: through the edges and the recomputed diagonal.
    if matrix.smallest_eigenvalue <= -1 + 2 * row_sum_error + ZERO_TOLERANCE:
        # A connected, non-negative matrix has the eigenvalue -1 only if it is bipartite with a zero diagonal.
        self_weights = matrix.graph.compute_self_weights(matrix.edge_weights)
        if matrix.edge_weights.min() > 0 and np.abs(self_weights).max() <= ROUNDING_TOLERANCE:
            cause = "the graph is bipartite and no agent has a self weight, so the values oscillate"
        else:
            cause = f"its smallest eigenvalue is {matrix.smallest_eigenvalue:.6g}, and must be above -1"
        remedy = "move weight to the diagonal, as (I + P)/2 does"
    elif matrix.second_eigenvalue >= 1 - ZERO_TOLERANCE:
        cause = f"its second eigenvalue is {matrix.second_eigenvalue:.6g}, and must be below 1"
        remedy = "increase the edge weights that are negative or nearly zero"
    else:
        return
    raise InputError(f"{matrix.weight_rule}: the matrix does not mix: {cause}; {remedy}")
