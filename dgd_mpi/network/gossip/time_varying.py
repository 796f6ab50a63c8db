"""Time-varying gossip, in which the mixing matrix changes from call to call.

Each agent computes the state of its incident edges from the seed, so no global schedule is built or sent.
"""

from dataclasses import replace

import numpy as np

from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.fixed import ActiveEdges, Gossip, GossipWrapper
from dgd_mpi.network.gossip.participation import PartialParticipation
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import sample_uniform_at


class TimeVaryingGossip(Gossip):
    """The base class of protocols that define each exchange by overriding `select_active_edges`."""

    def __init__(self, network: Network, seed: int) -> None:
        super().__init__(network, seed)
        self.has_fixed_matrix, self.has_varying_edges = False, True

    def sum_received_rows(self, rows: Array, active_edges: ActiveEdges) -> Array:
        """Return each local agent's sum of `rows`, which has one row for each receiving edge of `active_edges`."""
        local_agent_count, column_count = len(self.agents), rows.shape[1]
        if local_agent_count == 1:
            return rows.sum(axis=0, keepdims=True)
        flat_indices = self.edge_row_indices[active_edges.receive_mask, None] * column_count + np.arange(column_count)
        return np.bincount(flat_indices.ravel(), rows.ravel(), local_agent_count * column_count).reshape(
            local_agent_count, column_count
        )

    def mix(self, values: Array) -> Array:
        self.tracked_mix_count += self.has_varying_edges
        active_edges = self.select_active_edges()
        receive_mask = active_edges.receive_mask
        received_rows = self.network.exchange_rows(values, receive_mask, active_edges.send_mask)
        differences = received_rows - values[self.edge_row_indices[receive_mask]]
        return values + self.sum_received_rows(active_edges.weights[receive_mask, None] * differences, active_edges)


class UnreliableGossip(TimeVaryingGossip):
    """Gossip with random link failures and partial participation.

    The weight of a dropped edge is added to the self-weights of its endpoints.

    Args:
        inner: The protocol whose edges are dropped.
        failure_probability: The probability that a link fails in an exchange.
        inactive_probability: The probability that an agent is inactive in an iteration, which drops all its edges.
    """

    def __init__(self, inner: Gossip, failure_probability: float, inactive_probability: float) -> None:
        super().__init__(inner.network, inner.seed)
        self.inner, self.failure_probability, self.state = inner, failure_probability, inner.state
        self.has_varying_edges = inner.has_varying_edges or failure_probability > 0
        self.participation = PartialParticipation(inner.seed, inactive_probability) if inactive_probability else None
        edge_probability = (1 - failure_probability) * (1 - inactive_probability) ** 2
        self.lowest, self.gap = inner.lowest, inner.gap * edge_probability
        self.degree = 1 + (inner.degree - 1) * edge_probability

    def select_active_edges(self) -> ActiveEdges:
        active_edges, edges = self.inner.select_active_edges(), self.incident_edges
        draws = sample_uniform_at(self.seed, "link failures", self.increment_counter("failures"), edges.edge_indices)
        is_available = draws >= self.failure_probability
        if self.participation:
            endpoints = np.array([edges.agent_indices, edges.neighbour_indices])
            is_available &= self.participation.sample_active_mask(endpoints).all(axis=0)
        return replace(
            active_edges,
            receive_mask=active_edges.receive_mask & is_available,
            send_mask=active_edges.send_mask & is_available,
        )


class PairwiseGossip(TimeVaryingGossip):
    """Randomised pairwise gossip: the synchronous form of Boyd et al. (2006), which averages over a random matching.

    Every edge draws a random number, and is matched if that is the maximum at both of its endpoints. An agent therefore
    needs only the draws of its own and its neighbours' edges.
    """

    def __init__(self, network: Network, seed: int) -> None:
        super().__init__(network, seed)
        # At degree d an edge is matched once in 2d - 1 calls, with weight 1/2 where P has about 1/(d + 1). The gap of
        # the expected matrix is the decay rate of the squared disagreement, which is twice that of the disagreement.
        max_degree = max(network.matrix.graph.neighbour_counts.max(), 1)
        self.gap *= float((max_degree + 1) / (4 * (2 * max_degree - 1)))
        self.lowest, self.degree = 0.0, min(self.degree, 2.0)
        edges = self.incident_edges
        nearby_agents = np.union1d(self.agents, edges.neighbour_indices)
        nearby_edges = network.matrix.graph.get_incident_edges(nearby_agents.tolist())
        self._nearby_edge_indices = nearby_edges.edge_indices
        self._agent_edge_offsets = np.flatnonzero(np.diff(nearby_edges.agent_indices, prepend=-1))
        self._endpoint_indices = np.searchsorted(nearby_agents, [edges.agent_indices, edges.neighbour_indices])
        self._pair_weights = np.full(len(edges), 0.5)

    def select_active_edges(self) -> ActiveEdges:
        draws = sample_uniform_at(self.seed, "pairs", self.increment_counter("exchanges"), self._nearby_edge_indices)
        max_draws = np.maximum.reduceat(draws, self._agent_edge_offsets)
        # Draws are distinct, so two agents have the same maximum only if it is the draw of the edge between them.
        is_matched = max_draws[self._endpoint_indices[0]] == max_draws[self._endpoint_indices[1]]
        return ActiveEdges(is_matched, is_matched, self._pair_weights)


class OnePeerExponentialGossip(TimeVaryingGossip):
    """The one-peer exponential graph (Assran et al., 2019): agent v averages with agent v - 2^k, cycling over k."""

    def __init__(self, network: Network, seed: int) -> None:
        super().__init__(network, seed)
        self.period = max((self.size - 1).bit_length(), 1)
        self.lowest, self.gap, self.degree = 0.0, 1 / self.period, min(self.degree, 2.0)

    def select_active_edges(self) -> ActiveEdges:
        peer_offset = 1 << self.increment_counter("exchanges") % self.period
        offsets = (self.incident_edges.agent_indices - self.incident_edges.neighbour_indices) % self.size
        return ActiveEdges(offsets == peer_offset, offsets == self.size - peer_offset, np.full(len(offsets), 0.5))


class LocalStepsGossip(GossipWrapper):
    """Local steps: only one `mix` in every `local_step_count` calls the `inner` protocol; the others return a copy."""

    def __init__(self, inner: Gossip, local_step_count: int) -> None:
        super().__init__(inner)
        self.local_step_count, self.has_fixed_matrix = local_step_count, False
        self.gap /= local_step_count
        self.degree = 1 + (self.degree - 1) / local_step_count

    def mix(self, values: Array) -> Array:
        self.tracked_mix_count += 1
        if self.increment_counter("steps") % self.local_step_count == self.local_step_count - 1:
            return self.inner.mix(values)
        return values.copy()
