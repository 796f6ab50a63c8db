"""The network simulator, which runs all agents in one process without MPI."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dgd_mpi.graphs.matrix import GossipMatrix, Graph, IncidentEdges
from dgd_mpi.network.simulated_transport import SimulatedTransport
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.timers import PhaseTimer, sleep_precisely

MAX_DENSE_AGENT_COUNT = 32  # up to this size a dense matrix product is faster than a sparse one


class Simulator(SimulatedTransport):
    """A network in which all agents are local. It records the messages and bytes that they would send.

    Args:
        matrix: The gossip matrix P, with its graph.
        timer: Records time and traffic. Defaults to a new timer.
        policy: The aggregator's privacy policy. Defaults to `PrivacyPolicy()`.
    """

    def __init__(
        self, matrix: GossipMatrix, timer: PhaseTimer | None = None, policy: PrivacyPolicy | None = None
    ) -> None:
        super().__init__(matrix, range(matrix.agent_count), timer, policy)
        graph = matrix.graph
        is_dense = graph.agent_count <= MAX_DENSE_AGENT_COUNT or len(graph.edges) > graph.agent_count**2 / 20
        self._mixing_matrix = (graph.to_dense_matrix if is_dense else graph.to_sparse_matrix)(matrix.edge_weights)
        self._messages_per_exchange = 2 * len(graph.edges)

    @cached_property
    def _incident_edges(self) -> IncidentEdges:
        return self.matrix.graph.get_incident_edges(self.agents)

    def _simulate_exchange(self, compute_result: Callable[[], Array], message_count: int, message_bytes: int) -> Array:
        start_time = self.timer.read_time()
        self.inject_delay(min(message_count, 1))
        receive_time = self.timer.read_time()
        result = compute_result()
        self.timer.record_exchange(start_time, receive_time, message_count, message_count * message_bytes)
        return result

    def mix(self, values: Array) -> Array:
        return self._simulate_exchange(
            lambda: self._mixing_matrix @ values, self._messages_per_exchange, values[0].nbytes
        )

    def mix_encoded(self, messages: Array, decode: Callable[[Array], Array]) -> Array:
        return self._simulate_exchange(
            lambda: self._mixing_matrix @ decode(messages), self._messages_per_exchange, messages[0].nbytes
        )

    def exchange_rows(self, values: Array, receive_mask: Array, send_mask: Array) -> Array:
        senders = self._incident_edges.neighbour_indices[receive_mask]
        return self._simulate_exchange(lambda: values[senders], len(senders), values[0].nbytes)

    def start_mix(self, values: Array) -> Callable[[], Array]:
        timer, sent_values = self.timer, values.copy()
        start_time = timer.read_time()
        timer.record_exchange(
            start_time, start_time, self._messages_per_exchange, self._messages_per_exchange * values[0].nbytes
        )
        arrival_time = start_time + self.delay_seconds * (self.size > 1)

        def complete_mix() -> Array:
            wait_start_time = timer.read_time()
            sleep_precisely(arrival_time - wait_start_time)
            receive_time = timer.read_time()
            result = self._mixing_matrix @ sent_values
            timer.record_exchange(wait_start_time, receive_time, 0, 0)
            return result

        return complete_mix

    def world_allreduce(self, values: Array) -> Array:
        self.timer.current_phase.collective_count += 1
        return values.sum(axis=0)


def create_single_agent_network(timer: PhaseTimer | None = None, policy: PrivacyPolicy | None = None) -> Simulator:
    """Return a network with one agent and no edges. `timer` and `policy` are as in `Simulator`."""
    matrix = GossipMatrix(Graph("single", 1, np.empty((0, 2), int)), "none", np.empty(0), 0.0, 0.0)
    return Simulator(matrix, timer, policy)
