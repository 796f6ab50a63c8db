"""The network interface: neighbour exchanges on a graph, in addition to the transport's collective operations."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from dgd_mpi.comm.transport import T, Transport
from dgd_mpi.errors import InputError, RelayedError
from dgd_mpi.graphs.matrix import GossipMatrix
from dgd_mpi.privacy.aggregator import Aggregator
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.timers import PhaseTimer, sleep_precisely


def _catch_input_error(function: Callable[[], Any]) -> tuple[Any, InputError | None]:
    try:
        return function(), None
    except InputError as error:
        return None, error


def _get_redacted_message(error: InputError | None) -> str | None:
    return None if error is None else error.redacted_message


def _raise_if_failed(local_error: InputError | None, relayed_message: str | None) -> None:
    if local_error is not None:
        raise local_error
    if relayed_message is not None:
        raise RelayedError(relayed_message)


class Network(Transport):
    """Agents connected by a graph. Every operation except `world_allreduce` uses only the graph's edges.

    A `values` argument has shape (local_agent_count, column_count).

    Args:
        matrix: The gossip matrix P, with its graph.
        agents: The indices of the local agents.
        timer: Records time and traffic. Defaults to a new timer.
        policy: The aggregator's privacy policy. Defaults to `PrivacyPolicy()`.

    Attributes:
        aggregator: The collective operations through which all statistics must be sent.
        has_dedicated_core: Whether no other rank competes for this rank's core.
        delay_seconds: The artificial latency added to every message.
        max_lapack_call_flops: The cost of the job's largest LAPACK call, during which a rank sends no heartbeat.
    """

    def __init__(
        self, matrix: GossipMatrix, agents: range, timer: PhaseTimer | None = None, policy: PrivacyPolicy | None = None
    ) -> None:
        super().__init__(matrix.agent_count, agents)
        self.matrix = matrix
        self.aggregator = Aggregator(self, policy or PrivacyPolicy())
        self.timer = timer or PhaseTimer()
        self.has_dedicated_core = False
        self.delay_seconds = 0.0
        self.max_lapack_call_flops = 0.0

    def configure_placement(self, hostnames: Sequence[str], ranks_per_core: float) -> None:
        """Adapt to the agents' `hostnames` and the maximum `ranks_per_core`. Collective; a no-op in the simulator."""

    @abstractmethod
    def mix(self, values: Array) -> Array:
        """Return a new array whose row for agent v is sum_u P[v, u] * (agent u's row of `values`). Collective."""

    @abstractmethod
    def mix_encoded(self, messages: Array, decode: Callable[[Array], Array]) -> Array:
        """Return `mix(decode(messages))`, sending only the encoded rows. Collective."""

    @abstractmethod
    def exchange_rows(self, values: Array, receive_mask: Array, send_mask: Array) -> Array:
        """Exchange rows with neighbours over a subset of the edges, without averaging. Collective.

        Args:
            values: The row that each local agent sends.
            receive_mask: For each of `graph.get_incident_edges(agents)`, whether the neighbour's row is received.
            send_mask: For each of those edges, whether the local agent's row is sent.

        Returns:
            The received rows in edge order, with shape (receive_mask.sum(), column_count).
        """

    @abstractmethod
    def start_mix(self, values: Array) -> Callable[[], Array]:
        """Start a non-blocking `mix(values)`. Collective.

        Returns:
            A function that waits for the neighbours' rows and returns the weighted sum. Each such function must be
            called exactly once, oldest first, and before any other kind of network operation.
        """

    @abstractmethod
    def world_allreduce(self, values: Array) -> Array:
        """Return the sum of all agents' rows by a world collective, for the centralised baseline only. Collective."""

    def allreduce_mean(self, values: Array) -> Array:
        """Return the securely aggregated mean of all agents' rows of `values`. Collective."""
        return self.allreduce_sum(values) / self.size

    def allreduce_sum(self, values: Array) -> Array:
        """Return the securely aggregated sum of all agents' rows of `values`. Collective."""
        return self.aggregator.allreduce_sum(Purpose.ITERATES, values)

    def run_with_error_propagation(self, function: Callable[[], T]) -> T:
        """Call `function` in every process and return its local result. If any process fails, all raise. Collective.

        Raises:
            InputError: The original error, in each process where `function` raised one.
            RelayedError: In the other processes, with the redacted message of the lowest failed agent.
        """
        result, error = _catch_input_error(function)
        local_failures = [(self.agents[0], error.redacted_message)] if error else []
        failures = self.aggregator.allreduce(
            Purpose.PROGRESS, [local_failures] * len(self.agents), lambda left, right: sorted(left + right)[:1]
        )
        _raise_if_failed(error, failures[0][1] if failures else None)
        return result

    def run_on_root(self, function: Callable[[], T]) -> T:
        """Call `function` on the root while the other processes sleep, and broadcast its result. Collective.

        An InputError propagates as in `run_with_error_propagation`.
        """
        result, error = _catch_input_error(lambda: function() if self.is_root else None)
        result, relayed_message = self.broadcast((result, _get_redacted_message(error)))
        _raise_if_failed(error, relayed_message)
        return result

    def inject_delay(self, hop_count: int = 1) -> None:
        """Sleep for the artificial latency of `hop_count` consecutive messages."""
        if self.delay_seconds and self.size > 1:
            with self.timer.suspend_projection(self.delay_seconds * hop_count):
                sleep_precisely(self.delay_seconds * hop_count, self.has_dedicated_core)
