"""Gossip on a user-supplied sequence of graphs, and on directed graphs."""

import numpy as np

from dgd_mpi.graphs.matrix import GraphSequence
from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.fixed import ActiveEdges, Gossip
from dgd_mpi.network.gossip.time_varying import TimeVaryingGossip
from dgd_mpi.utils.arrays import Array


class GraphSequenceGossip(TimeVaryingGossip):
    """Gossip that cycles through the graphs of `graph_sequence`, each with its own Metropolis weights."""

    def __init__(self, network: Network, seed: int, graph_sequence: GraphSequence) -> None:
        super().__init__(network, seed)
        self._arcs_by_step, self.has_varying_edges = graph_sequence.arcs_by_step, len(graph_sequence.arcs_by_step) > 1
        self._active_edges_by_step: dict[int, ActiveEdges] = {}
        self.lowest = min(2 / graph_sequence.degree - 1, 0)  # Gershgorin's bound, from the minimum self-weight

    def _build_active_edges(self, arcs: Array) -> ActiveEdges:
        agents, neighbours = self.incident_edges.agent_indices, self.incident_edges.neighbour_indices
        arc_ids = arcs @ [self.size, 1]
        receive_mask, send_mask = np.isin([neighbours * self.size + agents, agents * self.size + neighbours], arc_ids)
        in_degrees = np.bincount(arcs[:, 1], minlength=self.size)
        return ActiveEdges(receive_mask, send_mask, 1 / (1 + np.maximum(in_degrees[agents], in_degrees[neighbours])))

    def select_active_edges(self) -> ActiveEdges:
        step_index = self.increment_counter("exchanges") % len(self._arcs_by_step)
        if step_index not in self._active_edges_by_step:
            self._active_edges_by_step[step_index] = self._build_active_edges(self._arcs_by_step[step_index])
        return self._active_edges_by_step[step_index]


class DirectedGossip(TimeVaryingGossip):
    """Gossip with weights that need no symmetry, because each agent computes them from its own active edges.

    `push` splits an agent's row equally among itself and its out-neighbours, so its matrix is column-stochastic. `mix`
    pulls the unweighted mean over the agent and its in-neighbours, so its matrix is row-stochastic.

    Args:
        inner: The protocol that selects the active edges.
        min_push_sum_mass: The minimum mass of any agent under repeated `push` calls, if all start with 1.
    """

    def __init__(self, inner: Gossip, min_push_sum_mass: float) -> None:
        super().__init__(inner.network, inner.seed)
        self.inner, self.state, self.participation = inner, inner.state, inner.participation
        self.min_push_sum_mass = min_push_sum_mass
        self.is_directed, self.has_varying_edges = True, inner.has_varying_edges
        self.lowest, self.gap, self.degree = 0.0, inner.gap, inner.degree

    def select_active_edges(self) -> ActiveEdges:
        return self.inner.select_active_edges()

    def _count_edges_with_self_loop(self, edge_mask: Array) -> Array:
        return 1 + np.bincount(self.edge_row_indices[edge_mask], minlength=len(self.agents))[:, None]

    def push_pull(self, pushed: Array, pulled: Array) -> tuple[Array, Array]:
        self.tracked_mix_count += self.has_varying_edges
        active_edges = self.select_active_edges()
        message = np.hstack([pushed / self._count_edges_with_self_loop(active_edges.send_mask), pulled])
        received_rows = self.network.exchange_rows(message, active_edges.receive_mask, active_edges.send_mask)
        sums = message + self.sum_received_rows(received_rows, active_edges)
        pushed, pulled = np.hsplit(sums, [pushed.shape[1]])
        return pushed, pulled / self._count_edges_with_self_loop(active_edges.receive_mask)

    def push(self, values: Array) -> Array:
        return self.push_pull(values, values[:, :0])[0]

    def mix(self, values: Array) -> Array:
        return self.push_pull(values[:, :0], values)[1]
