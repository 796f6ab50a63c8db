"""Construction and validation of directed and time-varying graphs, with an estimate of their mixing rate."""

import itertools
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import breadth_first_order

from dgd_mpi.errors import InputError
from dgd_mpi.graphs import DIRECTED_TOPOLOGIES, MAX_SEQUENCE_AGENT_COUNT, TOPOLOGIES
from dgd_mpi.graphs.gossip import (
    ZERO_TOLERANCE,
    resolve_file_argument,
    validate_agent_count_and_seed,
    validate_connected,
)
from dgd_mpi.graphs.matrix import GraphSequence
from dgd_mpi.graphs.readers import read_agent_pairs, read_graph_sequence
from dgd_mpi.graphs.topologies import build_simple_graph, generate_topology_pairs
from dgd_mpi.graphs.weights import compute_metropolis_weights
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

POWER_ITERATION_COUNT = 8
CONSENSUS_TOLERANCE = 1e-6  # a smaller disagreement is neglected in the mixing time
PUSH_SUM_STEP_COUNT = 1_000  # simulated, in addition to one period, to estimate the smallest push-sum weight


def build_graph_sequence(topology: str, agent_count: int, is_directed: bool, is_sequence: bool) -> GraphSequence:
    """Build and validate a directed graph, or a periodic sequence of graphs.

    >>> round(build_graph_sequence("ring", 4, is_directed=True, is_sequence=False).sigma2, 3)
    0.707

    Args:
        topology: One of `DIRECTED_TOPOLOGIES`, or the path of an edge list or a sequence file.
        agent_count: The number of agents.
        is_directed: Whether a pair (u, v) means only that u sends to v.
        is_sequence: Whether `topology` is a sequence file.

    Raises:
        InputError: An argument or the file is invalid, or the union of the steps is not strongly connected or does not
            mix.
    """
    validate_agent_count_and_seed(agent_count, 0)
    if agent_count > MAX_SEQUENCE_AGENT_COUNT:
        raise InputError(
            f"a directed graph or a sequence can have up to {MAX_SEQUENCE_AGENT_COUNT:,} agents, not {agent_count:,}"
        )
    pairs_by_step = _load_pairs_by_step(topology, agent_count, is_directed, is_sequence)
    arcs_by_step = [_to_unique_arcs(pairs, is_directed) for pairs in pairs_by_step]
    all_arcs = np.concatenate(arcs_by_step)
    graph = build_simple_graph(topology, agent_count, all_arcs)
    validate_connected(graph, topology)
    _validate_strongly_connected(topology, agent_count, all_arcs)
    build_matrix = _build_push_matrix if is_directed else _build_metropolis_matrix
    matrices = [build_matrix(arcs, agent_count) for arcs in arcs_by_step]
    gap = _estimate_effective_gap(matrices, agent_count)
    min_push_sum_mass = _estimate_min_push_sum_mass(matrices, agent_count) if is_directed else 1.0
    if min(gap, min_push_sum_mass) <= ZERO_TOLERANCE:
        raise InputError(f"{topology}: some agents receive a negligible weight; add edges that lead to them")
    return GraphSequence(
        graph=graph,
        weight_rule="equal shares" if is_directed else "metropolis",
        edge_weights=compute_metropolis_weights(graph),
        second_eigenvalue=1 - gap,
        smallest_eigenvalue=0.0,
        arcs_by_step=arcs_by_step,
        is_directed=is_directed,
        min_push_sum_mass=min_push_sum_mass,
    )


def _load_pairs_by_step(topology: str, agent_count: int, is_directed: bool, is_sequence: bool) -> list[Any]:
    if is_sequence:
        return read_graph_sequence(resolve_file_argument(topology, "topology", TOPOLOGIES), agent_count, is_directed)
    if topology in DIRECTED_TOPOLOGIES:
        return [generate_topology_pairs(topology, agent_count, 0)]
    return [read_agent_pairs(resolve_file_argument(topology, "directed topology", DIRECTED_TOPOLOGIES), agent_count)]


def _to_unique_arcs(pairs: Any, is_directed: bool) -> Array:
    """Return the distinct (sender, receiver) pairs in sorted order. An undirected edge gives both directions."""
    arcs = np.array(pairs, np.int64).reshape(-1, 2)
    return np.unique(arcs if is_directed else np.vstack([arcs, arcs[:, ::-1]]), axis=0)


def _build_adjacency_matrix(arcs: Array, agent_count: int) -> Any:
    """Return the sparse matrix with a 1 at [sender, receiver] for each arc."""
    return csr_array((np.ones(len(arcs)), (arcs[:, 0], arcs[:, 1])), shape=(agent_count, agent_count))


def _validate_strongly_connected(graph_name: str, agent_count: int, arcs: Array) -> None:
    adjacency = _build_adjacency_matrix(arcs, agent_count)
    for matrix, path_template in (adjacency, "from agent 0 to agent {}"), (adjacency.T, "from agent {} to agent 0"):
        reachable_agents = breadth_first_order(matrix, 0, return_predecessors=False)
        unreachable_agents = np.setdiff1d(np.arange(agent_count), reachable_agents)
        if len(unreachable_agents):
            raise InputError(
                f"{graph_name}: no path leads {path_template.format(unreachable_agents[0])}; in a directed graph, "
                "every agent must reach every other. A line 'u v' means that u sends to v"
            )


def _build_push_matrix(arcs: Array, agent_count: int) -> Any:
    """Return the column-stochastic matrix that splits each agent's value equally among itself and its receivers."""
    in_adjacency = _build_adjacency_matrix(arcs, agent_count).T + diags_array(np.ones(agent_count))
    return in_adjacency @ diags_array(1 / in_adjacency.sum(axis=0))


def _build_metropolis_matrix(arcs: Array, agent_count: int) -> Any:
    graph = build_simple_graph("", agent_count, arcs)
    return graph.to_sparse_matrix(compute_metropolis_weights(graph))


def _estimate_effective_gap(matrices: list[Any], agent_count: int) -> float:
    """Estimate 1 / sum_k ||P_k ... P_1 (I - 11'/n)|| for periodic `matrices`. For a fixed P this is 1 - sigma2."""
    disagreement_operator = np.eye(agent_count) - 1 / agent_count
    start_vector = create_rng(0, "timetable").standard_normal(agent_count)
    mixing_time = 0.0
    for matrix in matrices:
        spectral_norm, start_vector = _estimate_spectral_norm(disagreement_operator, start_vector)
        if spectral_norm < CONSENSUS_TOLERANCE:
            return 1 / max(mixing_time, 1)
        mixing_time += spectral_norm
        disagreement_operator = matrix @ disagreement_operator
    # The later periods form a geometric series whose ratio is the spectral radius of one period.
    spectral_radius = np.abs(np.linalg.eigvals(disagreement_operator)).max()
    return float(min((1 - spectral_radius) / mixing_time, 1))


def _estimate_spectral_norm(matrix: Array, start_vector: Array) -> tuple[float, Array]:
    """Return the spectral norm by power iteration, and a warm start for a similar matrix."""
    vector = start_vector
    for _ in range(POWER_ITERATION_COUNT):
        vector = matrix.T @ (matrix @ vector)
        vector /= max(float(np.linalg.norm(vector)), 1e-300)
    # Perturb the warm start, because the next matrix may have `vector` in its null space.
    return float(np.linalg.norm(matrix @ vector)), vector + 0.1 * np.roll(start_vector, 1)


def _estimate_min_push_sum_mass(matrices: list[Any], agent_count: int) -> float:
    masses = np.ones(agent_count)
    min_mass = 1.0
    for matrix in itertools.islice(itertools.cycle(matrices), PUSH_SUM_STEP_COUNT + len(matrices)):
        masses = matrix @ masses
        min_mass = min(min_mass, float(masses.min()))
    return min_mass
