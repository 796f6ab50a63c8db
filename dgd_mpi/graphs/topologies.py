"""Generators of the built-in topologies. Only lattices and random graphs import NetworkX, which is slow to load."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.graphs import MAX_EDGE_COUNT
from dgd_mpi.graphs.matrix import Graph
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

# The gap of a large random d-regular graph is about 1 - (1 + 2 sqrt(d - 1))/(d + 1). 6 is the smallest degree whose
# gap per message is within 5% of the optimum, and it has twice the gap of degree 4.
EXPANDER_DEGREE = 6
MAX_SAMPLING_ATTEMPTS = 1_000


def build_named_graph(name: str, agent_count: int, seed: int = 0) -> Graph:
    """Build a built-in topology. A degenerate case is renamed: a small expander is "complete", for example.

    Args:
        name: One of `TOPOLOGIES`.
        agent_count: The number of agents.
        seed: The seed of a random topology.
    """
    graph = build_simple_graph(name, agent_count, generate_topology_pairs(name, agent_count, seed))
    if name == "expander" and len(graph.edges) == math.comb(agent_count, 2):
        return replace(graph, name="complete")
    if name in ("grid", "torus") and _compute_lattice_row_count(agent_count) == 1:
        return replace(graph, name="path" if name == "grid" else "ring")
    return graph


def build_simple_graph(name: str, agent_count: int, pairs: Any) -> Graph:
    """Build an undirected graph, dropping self-loops and duplicate edges.

    Args:
        name: The name of the graph in reports and error messages.
        agent_count: The number of agents.
        pairs: Agent indices in any order and direction, array-like with shape (pair_count, 2).
    """
    lower_agents, upper_agents = np.sort(np.asarray(pairs, dtype=np.int64).reshape(-1, 2), axis=1).T
    edge_keys = np.sort((lower_agents * agent_count + upper_agents)[lower_agents != upper_agents])
    edge_keys = edge_keys[np.diff(edge_keys, prepend=-1) > 0]  # np.unique would import numpy.ma, slowing start-up
    _validate_edge_count(name, len(edge_keys))
    return Graph(name, agent_count, np.column_stack(np.divmod(edge_keys, agent_count)))


def _validate_edge_count(graph_name: str, edge_count: int) -> None:
    if edge_count > MAX_EDGE_COUNT:
        raise InputError(
            f"{graph_name}: the graph has {edge_count:,} edges, and the limit is {MAX_EDGE_COUNT:,}; "
            "use a sparser one, such as expander or exponential"
        )


def generate_topology_pairs(name: str, agent_count: int, seed: int) -> Any:
    """Return the adjacent agents of a built-in topology. The arguments are as for `build_named_graph`.

    Returns:
        An array-like with shape (pair_count, 2), which may contain self-loops and duplicates. For
        `DIRECTED_TOPOLOGIES` each pair is (sender, receiver).
    """
    if agent_count == 1:
        return []
    agent_indices = np.arange(agent_count)
    powers_of_two = 2 ** np.arange((agent_count - 1).bit_length())
    if name == "complete" or (name == "expander" and agent_count <= EXPANDER_DEGREE + 1):
        _validate_edge_count(name, math.comb(agent_count, 2))
        return np.column_stack(np.triu_indices(agent_count, 1))
    match name:
        case "ring":
            return _adjacency_list_to_pairs((agent_indices + 1) % agent_count)
        case "path":
            return _adjacency_list_to_pairs(np.minimum(agent_indices + 1, agent_count - 1))
        case "star":
            return _adjacency_list_to_pairs(np.zeros_like(agent_indices))
        case "exponential":
            return _adjacency_list_to_pairs((agent_indices[:, None] + powers_of_two) % agent_count)
        case "hypercube":
            _validate_power_of_two(agent_count)
            return _adjacency_list_to_pairs(agent_indices[:, None] ^ powers_of_two)
        case "grid" | "torus":
            return _generate_lattice_pairs(agent_count, is_periodic=name == "torus")
        case _:
            return _sample_connected_graph(name, agent_count, seed)


def _adjacency_list_to_pairs(neighbours: Array) -> Array:
    """Return the pairs (v, u) for each u in `neighbours[v]`."""
    agent_count = len(neighbours)
    return np.column_stack([np.repeat(np.arange(agent_count), neighbours.size // agent_count), neighbours.ravel()])


def _validate_power_of_two(agent_count: int) -> None:
    if agent_count.bit_count() != 1:
        next_power = 2 ** agent_count.bit_length()
        raise InputError(
            f"a hypercube needs a power of two agents, not {agent_count}; "
            f"use {next_power // 2} or {next_power}, or the exponential topology, which takes any number"
        )


def _compute_lattice_row_count(agent_count: int) -> int:
    return max(divisor for divisor in range(1, math.isqrt(agent_count) + 1) if agent_count % divisor == 0)


def _generate_lattice_pairs(agent_count: int, is_periodic: bool) -> list[tuple[int, int]]:
    """Return the edges of the most nearly square two-dimensional lattice, with agents in row-major order."""
    import networkx as nx

    row_count = _compute_lattice_row_count(agent_count)
    lattice = nx.grid_2d_graph(row_count, agent_count // row_count, periodic=is_periodic)
    return list(nx.convert_node_labels_to_integers(lattice, ordering="sorted").edges)


def _sample_connected_graph(name: str, agent_count: int, seed: int) -> list[tuple[int, int]]:
    """Return the edges of a random graph, using rejection sampling until it is connected."""
    import networkx as nx

    # Erdos-Renyi and geometric graphs become connected at an edge probability of log(n)/n. Twice that leaves a margin.
    edge_probability = 2 * math.log(agent_count) / agent_count
    radius = math.sqrt(edge_probability / math.pi)
    sample_graph = {
        "expander": lambda graph_seed: nx.random_regular_graph(EXPANDER_DEGREE, agent_count, seed=graph_seed),
        "erdos-renyi": lambda graph_seed: nx.fast_gnp_random_graph(agent_count, edge_probability, seed=graph_seed),
        "geometric": lambda graph_seed: nx.random_geometric_graph(agent_count, radius, seed=graph_seed),
    }[name]
    for graph_seed in create_rng(seed, name).integers(2**32, size=MAX_SAMPLING_ATTEMPTS).tolist():
        graph = sample_graph(graph_seed)
        if nx.is_connected(graph):
            return list(graph.edges)
    raise InputError(
        f"none of {MAX_SAMPLING_ATTEMPTS:,} {name} graphs on {agent_count} agents was connected; try another seed"
    )
