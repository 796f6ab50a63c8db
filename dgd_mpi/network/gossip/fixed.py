"""The `Gossip` interface that methods use, and the gossip protocols that apply one fixed symmetric matrix."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.graphs.matrix import IncidentEdges
from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.participation import PartialParticipation
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

METHOD_COUNTER_PREFIX = "count "  # the namespace of a method's counters among the keys of `Gossip.state`


@dataclass(frozen=True, eq=False)
class ActiveEdges:
    """The edges that one exchange uses. Each array has one entry for each of `Gossip.incident_edges`.

    Attributes:
        receive_mask: Whether the neighbour's row is received.
        send_mask: Whether the local agent's row is sent.
        weights: The mixing weight of the neighbour's row, if it is received.
    """

    receive_mask: Array
    send_mask: Array
    weights: Array


class Gossip:
    """The network as a method sees it. This base class mixes by one exchange with the gossip matrix P.

    Array arguments have shape (local_agent_count, column_count).

    Args:
        network: The network that carries the messages.
        seed: The seed of `random` and of any random edge selection.

    Attributes:
        size: The number of agents in the network.
        agents: The agent index of each row.
        has_fixed_matrix: Whether every `mix` applies the same symmetric matrix, to up-to-date rows.
        lowest: A lower bound on the eigenvalues of the operator that `mix` applies.
        gap: The spectral gap of that operator; an estimate if it varies over time.
        degree: Deg(P), summed over the exchanges of an average `mix`.
        longest_step: The value of eta * L at which equation (3) is safely stable.
        is_directed: Whether some edges have no reverse edge.
        has_varying_edges: Whether the edges change between consecutive exchanges, even within a step.
        min_push_sum_mass: The minimum mass of any agent under repeated `push` calls, if all start with 1.
        participation: The schedule of inactive agents, or None if all agents are active in every iteration.
        tracked_mix_count: The number of `mix` and `push` calls, counted only by protocols that assume one per step.
        state: The arrays that a checkpoint must store, each with one row per local agent.
    """

    def __init__(self, network: Network, seed: int = 0) -> None:
        self.network, self.seed = network, seed
        self.size = network.size
        self.agents = network.agents
        matrix = network.matrix
        self.has_fixed_matrix = True
        self.lowest = matrix.smallest_eigenvalue
        self.gap = matrix.gap
        self.degree = float(matrix.degree)
        self.longest_step = 1.0
        self.is_directed = False
        self.has_varying_edges = False
        self.min_push_sum_mass = 1.0
        self.participation: PartialParticipation | None = None
        self.tracked_mix_count = 0
        self.state: dict[str, Array] = {}

    def mix(self, values: Array) -> Array:
        """Return each local agent's weighted average of its own and its neighbours' rows of `values`. Collective."""
        return self.network.mix(values)

    def damped_mix(self, values: Array) -> Array:
        """Return `mix(values)`, with the minimum extra self-weight that removes negative eigenvalues. Collective."""
        mixed = self.mix(values)
        if self.lowest < -1e-9:
            mixed -= self.lowest * values
            mixed /= 1 - self.lowest
        return mixed

    def push(self, values: Array) -> Array:
        """Mix `values` by a column-stochastic matrix, which preserves their sum on any graph. Collective."""
        return self.mix(values)

    def push_pull(self, pushed: Array, pulled: Array) -> tuple[Array, Array]:
        """Return `push(pushed)` and `mix(pulled)`, in one message and without negative eigenvalues. Collective."""
        pushed, pulled = np.hsplit(self.damped_mix(np.hstack([pushed, pulled])), [pushed.shape[1]])
        return pushed, pulled

    def messages(self, values: Array) -> list[dict[int, Array]]:
        """Exchange the rows of `values` with neighbours, without averaging. Collective.

        Returns:
            For each local agent, the rows that it received, keyed by the sender's agent index.
        """
        active_edges = self.select_active_edges()
        received_rows = self.network.exchange_rows(values, active_edges.receive_mask, active_edges.send_mask)
        rows_by_sender: list[dict[int, Array]] = [{} for _ in self.agents]
        for row_index, sender, row in zip(
            self.edge_row_indices[active_edges.receive_mask],
            self.incident_edges.neighbour_indices[active_edges.receive_mask],
            received_rows,
            strict=True,
        ):
            rows_by_sender[row_index][int(sender)] = row
        return rows_by_sender

    @cached_property
    def incident_edges(self) -> IncidentEdges:
        """The edges of the local agents, ordered by agent and then by neighbour."""
        return self.network.matrix.graph.get_incident_edges(self.agents)

    @cached_property
    def edge_row_indices(self) -> Array:
        """For each incident edge, the row index of its local agent."""
        return self.incident_edges.agent_indices - self.agents[0]

    def select_active_edges(self) -> ActiveEdges:
        """Return the edges of the next exchange. A time-varying protocol advances its schedule on each call."""
        all_edges = np.ones(len(self.incident_edges), bool)
        return ActiveEdges(all_edges, all_edges, self.network.matrix.edge_weights[self.incident_edges.edge_indices])

    def wait_for_pending_messages(self) -> None:
        """Wait for all messages in flight. Afterwards `state` is complete, and other network operations are allowed."""

    def settled(self, iterates: Array) -> Array:
        """Return `iterates` with all stale messages mixed in, for the `output` of a method that sends its iterates."""
        return iterates

    def total(self, values: Array) -> Array:
        """Return the securely aggregated sum of all agents' rows of `values`, over the spanning tree. Collective."""
        with self.network.timer.measure_phase("exchange"):
            return self.network.allreduce_sum(values)

    def world_allreduce(self, values: Array) -> Array:
        """Return the sum of all agents' rows of `values` by a world collective, ignoring the graph. Collective."""
        network = self.network
        network.aggregator.record_release(Purpose.ITERATES, "site", "open", "all")  # any rank may relay a summand
        with network.timer.measure_phase("exchange"):
            network.inject_delay(math.ceil(math.log2(self.size)))
            # The MPI library chooses the algorithm, so record the lower bound of 2 (n - 1) rows in total.
            for agent in network.agents:
                network.timer.record_send(values[0].nbytes * 2 * bool(agent))
            return network.world_allreduce(values)

    def count(self, counter: str) -> int:
        """Call `increment_counter` for a method's `counter`, whose name cannot collide with the protocol's counters."""
        return self.increment_counter(METHOD_COUNTER_PREFIX + counter)

    def increment_counter(self, counter_name: str) -> int:
        """Return 0, 1, 2, ... on successive calls with the same `counter_name`. Checkpoints preserve the count."""
        call_counts = self.state.setdefault(counter_name, np.zeros(len(self.network.agents), int))
        call_counts += 1
        return int(call_counts[0]) - 1

    def random(self) -> list[np.random.Generator]:
        """Return a new generator for each local agent, determined by the seed, the agent and the number of calls."""
        call_index = self.increment_counter("streams")
        return [create_rng(self.seed, "method", agent, call_index) for agent in self.agents]


class MixOnlyGossip(Gossip):
    """A protocol whose `mix` is not a single plain exchange, so that it does not support `messages`."""

    def select_active_edges(self) -> ActiveEdges:
        raise InputError(
            "this method reads each neighbour's message, which the selected gossip protocol does not support; "
            "declare `uses_links = True` in its class to have the incompatible flags reported"
        )


class GossipWrapper(MixOnlyGossip):
    """A protocol that delegates its exchanges to the `inner` protocol, and shares its state."""

    def __init__(self, inner: Gossip) -> None:
        super().__init__(inner.network, inner.seed)
        self.inner, self.has_fixed_matrix, self.participation = inner, inner.has_fixed_matrix, inner.participation
        self.lowest, self.gap, self.degree, self.state = inner.lowest, inner.gap, inner.degree, inner.state


class MultiRoundGossip(GossipWrapper):
    """Multi-step consensus: each `mix` calls the `inner` protocol k = `round_count` times, which applies P^k."""

    def __init__(self, inner: Gossip, round_count: int) -> None:
        super().__init__(inner)
        self.round_count = round_count
        if inner.has_fixed_matrix:
            self.lowest = min(min(inner.lowest, 0) ** round_count, 0)
        self.gap = 1 - (1 - inner.gap) ** round_count
        self.degree *= round_count

    def mix(self, values: Array) -> Array:
        for _ in range(self.round_count):
            values = self.inner.mix(values)
        self.tracked_mix_count = self.inner.tracked_mix_count // self.round_count
        return values


class ChebyshevGossip(MixOnlyGossip):
    """Chebyshev acceleration (Scaman et al., 2017): the degree-k polynomial in P that minimises disagreement.

    The polynomial is T_k(S(P)) / T_k(S(1)), where S maps [lambda_n, lambda_2] onto [-1, 1]. The degree k is
    `round_count`, which defaults to ceil(1 / sqrt(gap)).
    """

    def __init__(self, network: Network, round_count: int | None = None, seed: int = 0) -> None:
        super().__init__(network, seed)
        lambda_n, lambda_2 = network.matrix.smallest_eigenvalue, network.matrix.second_eigenvalue
        self._spectrum_centre = (lambda_2 + lambda_n) / 2
        self._spectral_radius = max((lambda_2 - lambda_n) / 2 / (1 - self._spectrum_centre), 1e-12)  # 1 / S(1)
        self.round_count = round_count or math.ceil(round(self.gap**-0.5, 9))
        contraction_factor = 1 / math.cosh(min(self.round_count * math.acosh(1 / self._spectral_radius), 700))
        self.lowest, self.gap = -contraction_factor, 1 - contraction_factor
        self.degree *= self.round_count

    def _apply_shifted_matrix(self, values: Array) -> Array:
        return (self.network.mix(values) - self._spectrum_centre * values) / (1 - self._spectrum_centre)

    def mix(self, values: Array) -> Array:
        previous, current, weight = values, self._apply_shifted_matrix(values), 2.0
        for _ in range(self.round_count - 1):
            weight = 1 / (1 - self._spectral_radius**2 * weight / 4)
            previous, current = current, previous + weight * (self._apply_shifted_matrix(current) - previous)
        return current
