"""Data structures for the communication graph and the gossip matrix P, of which every rank holds a copy.

Importing this module loads NumPy but not SciPy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class IncidentEdges:
    """The (agent, neighbour) pairs of a set of agents, ordered by agent and then by neighbour.

    Attributes:
        agent_indices: The agent of each pair, with shape (pair_count,).
        neighbour_indices: The neighbour of each pair, with shape (pair_count,).
        edge_indices: The row of `Graph.edges` of each pair, with shape (pair_count,).
    """

    agent_indices: Array
    neighbour_indices: Array
    edge_indices: Array

    def __len__(self) -> int:
        return len(self.edge_indices)


@dataclass(frozen=True, eq=False)
class Graph:
    """A simple undirected graph on agents 0..n-1.

    Attributes:
        name: The name of the topology, or the path of the file that defines it.
        agent_count: The number of vertices, n.
        edges: Integer pairs (u, v) with u < v, in lexicographic order, with shape (edge_count, 2).
    """

    name: str
    agent_count: int
    edges: Array

    @cached_property
    def _csr_adjacency(self) -> tuple[Array, Array, Array]:
        """The adjacency structure in CSR form: row offsets, neighbour indices and edge indices."""
        agent_indices = self.edges.T[::-1].ravel()
        neighbour_indices = self.edges.T.ravel()
        # The edges are sorted, so a stable sort leaves each agent's neighbours in ascending order.
        order = np.argsort(agent_indices, kind="stable")
        offsets = np.searchsorted(agent_indices[order], np.arange(self.agent_count + 1))
        return offsets, neighbour_indices[order], order % max(len(self.edges), 1)

    @cached_property
    def neighbour_counts(self) -> Array:
        """The degree of each agent, with shape (agent_count,)."""
        return np.bincount(self.edges.ravel(), minlength=self.agent_count)

    def get_neighbours(self, agent: int) -> tuple[Array, Array]:
        """Return the neighbours of `agent` in ascending order, and the index in `edges` of the edge to each."""
        offsets, neighbour_indices, edge_indices = self._csr_adjacency
        agent_slice = slice(offsets[agent], offsets[agent + 1])
        return neighbour_indices[agent_slice], edge_indices[agent_slice]

    def get_incident_edges(self, agent_indices: Sequence[int]) -> IncidentEdges:
        """Return the edges incident to `agent_indices`. An edge between two of these agents appears twice."""
        neighbours_by_agent, edges_by_agent = zip(*map(self.get_neighbours, agent_indices), strict=True)
        return IncidentEdges(
            np.repeat(agent_indices, list(map(len, neighbours_by_agent))),
            np.concatenate(neighbours_by_agent),
            np.concatenate(edges_by_agent),
        )

    @cached_property
    def tree_children(self) -> dict[int, list[int]]:
        """The children of each agent in the breadth-first spanning tree rooted at agent 0.

        Parents precede their children. An unreachable agent has no entry.
        """
        children_by_agent: dict[int, list[int]] = {}
        is_visited = np.arange(self.agent_count) == 0
        queue = [0]
        for agent in queue:
            neighbours = self.get_neighbours(agent)[0]
            children_by_agent[agent] = neighbours[~is_visited[neighbours]].tolist()
            is_visited[neighbours] = True
            queue += children_by_agent[agent]
        return children_by_agent

    @cached_property
    def tree_depth(self) -> int:
        """The largest distance from agent 0 to another agent, in hops."""
        depths = {0: 0}
        for agent, children in self.tree_children.items():
            depths.update(dict.fromkeys(children, depths[agent] + 1))
        return max(depths.values())

    def compute_self_weights(self, edge_weights: Array) -> Array:
        """Return the diagonal that makes each row of a symmetric matrix sum to 1, with shape (agent_count,).

        Args:
            edge_weights: The off-diagonal entry for each row of `edges`, with shape (edge_count,).
        """
        return 1 - np.bincount(self.edges.ravel(), np.repeat(edge_weights, 2), self.agent_count)

    def to_sparse_matrix(self, edge_weights: Array) -> Any:
        """Return the symmetric matrix with `edge_weights` and unit row sums, as a SciPy CSR array."""
        from scipy.sparse import csr_array

        lower_agents, upper_agents = self.edges.T
        all_agents = np.arange(self.agent_count)
        values = np.concatenate([edge_weights, edge_weights, self.compute_self_weights(edge_weights)])
        row_indices = np.r_[lower_agents, upper_agents, all_agents]
        column_indices = np.r_[upper_agents, lower_agents, all_agents]
        return csr_array((values, (row_indices, column_indices)), shape=(self.agent_count, self.agent_count))

    def to_dense_matrix(self, edge_weights: Array) -> Array:
        """Return the symmetric matrix with `edge_weights` and unit row sums, with shape (agent_count, agent_count)."""
        matrix = np.diag(self.compute_self_weights(edge_weights).astype(float))
        lower_agents, upper_agents = self.edges.T
        matrix[lower_agents, upper_agents] = matrix[upper_agents, lower_agents] = edge_weights
        return matrix


@dataclass(frozen=True, eq=False)
class GossipMatrix:
    """The gossip matrix P: symmetric, with unit row sums, zero between non-adjacent agents, and with sigma2 < 1.

    Attributes:
        graph: The sparsity pattern of P.
        weight_rule: The name of the weight rule, or the path of the matrix file.
        edge_weights: P[u, v] for each row of `graph.edges`, with shape (edge_count,).
        second_eigenvalue: lambda_2, or 0 for a single agent.
        smallest_eigenvalue: lambda_n, or 0 for a single agent.
    """

    graph: Graph
    weight_rule: str
    edge_weights: Array
    second_eigenvalue: float
    smallest_eigenvalue: float

    @property
    def agent_count(self) -> int:
        return self.graph.agent_count

    @property
    def sigma2(self) -> float:
        """The second largest eigenvalue modulus."""
        return max(abs(self.second_eigenvalue), abs(self.smallest_eigenvalue))

    @property
    def gap(self) -> float:
        """The spectral gap, 1 - sigma2."""
        return 1 - self.sigma2

    @property
    def damping(self) -> float:
        """The largest s <= 1 for which I + s (P - I) has no negative eigenvalue."""
        return 1 / (1 - min(self.smallest_eigenvalue, 0))

    @property
    def damped_gap(self) -> float:
        """The spectral gap of I + damping * (P - I)."""
        return min(self.damping * (1 - self.second_eigenvalue), 1.0)

    @property
    def degree(self) -> int:
        """Deg(P): the maximum number of non-zero entries in a row, including the diagonal."""
        has_self_weight = np.abs(self.graph.compute_self_weights(self.edge_weights)) > 1e-12
        return int((self.graph.neighbour_counts + has_self_weight).max())

    def dense(self) -> Array:
        """Return P as a dense array, with shape (agent_count, agent_count)."""
        return self.graph.to_dense_matrix(self.edge_weights)

    def get_fingerprint_arrays(self) -> list[Array]:
        """Return arrays that identify the mixing operator, as input to a hash."""
        return [self.graph.edges.astype(np.int64), self.edge_weights.round(12)]


@dataclass(frozen=True, eq=False)
class GraphSequence(GossipMatrix):
    """A directed graph, or a periodic sequence of graphs.

    `graph` is the undirected union of all steps; the set-up phase uses its edges in both directions. There is no single
    matrix, so `second_eigenvalue` is that of a fixed matrix with the same mixing time.

    Attributes:
        arcs_by_step: For each step of the period, the (sender, receiver) pairs, with shape (arc_count, 2).
        is_directed: Whether an arc may lack its reverse.
        min_push_sum_mass: The smallest push-sum weight that any agent reaches when all start from 1.
    """

    arcs_by_step: list[Array]
    is_directed: bool
    min_push_sum_mass: float

    @property
    def degree(self) -> int:
        return 1 + max(int(np.bincount(arcs[:, 1], minlength=1).max()) for arcs in self.arcs_by_step)

    def get_fingerprint_arrays(self) -> list[Array]:
        return [np.array([len(arcs) for arcs in self.arcs_by_step], np.int64), *self.arcs_by_step]
