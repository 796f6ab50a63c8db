"""The spanning-tree collectives, implemented with MPI point-to-point messages."""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dgd_mpi.comm.codec import decode_message, encode_message
from dgd_mpi.comm.transport import T, list_subtree_agents
from dgd_mpi.errors import MalformedMessageError
from dgd_mpi.graphs.matrix import GossipMatrix
from dgd_mpi.network.base import Network
from dgd_mpi.network.mpi import MPI
from dgd_mpi.network.mpi.latency import LatencyModel
from dgd_mpi.network.mpi.link_probe import measure_neighbour_links
from dgd_mpi.network.mpi.waiters import BlockingWaiter, BusyWaiter, Waiter
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.utils.arrays import Array, iter_block_slices
from dgd_mpi.utils.timers import PhaseTimer

HEADER_TAG, PAYLOAD_TAG = 1, 2
MAX_CHUNK_BYTES = 1 << 30  # Open MPI fails on a message of 2 GiB or more
EAGER_LIMIT_BYTES = 2048  # MPI libraries send messages up to this size without a rendezvous with the receiver
_HEADER_STRUCT = struct.Struct("qdd")  # the payload length in bytes, and the send timestamp


class MpiTransport(Network):
    """A transport with one agent per MPI rank. Construction is collective.

    Args:
        world: A communicator with one rank for each agent of `matrix`.
        matrix: The gossip matrix P, with its graph.
        timer: Records time and traffic; None creates a new timer.
        delay_seconds: The artificial latency added to every message.
        policy: The aggregator's privacy policy; None selects `PrivacyPolicy()`.

    Attributes:
        rank: This process's rank, which is also its agent index.
        neighbours: The ranks of its neighbours, in ascending order.
        comm: The distributed-graph communicator.
        waiter: The strategy for waiting on requests.
        latency_model: Computes message arrival times, for --delay and the projected clock.
        ranks_per_core: The maximum ratio of ranks to cores on any machine.
    """

    def __init__(
        self,
        world: MPI.Intracomm,
        matrix: GossipMatrix,
        timer: PhaseTimer | None,
        delay_seconds: float,
        policy: PrivacyPolicy | None,
    ) -> None:
        self.rank = world.Get_rank()
        super().__init__(matrix, range(self.rank, self.rank + 1), timer, policy)
        self.delay_seconds, self.latency_model = delay_seconds, LatencyModel(self)
        self.waiter, self.ranks_per_core = Waiter(), 1.0  # replaced by `configure_placement`
        graph = matrix.graph
        self.neighbours: list[int] = graph.get_neighbours(self.rank)[0].tolist()
        with self.timer.suspend_projection():
            self.comm = world.Create_dist_graph_adjacent(self.neighbours, self.neighbours, reorder=False)
        self._children = graph.tree_children[self.rank]
        self._parent = next((agent for agent in self.neighbours if self.rank in graph.tree_children[agent]), None)

    def close(self) -> None:
        """Release the waiter and the communicator. Collective."""
        self.waiter.close()
        self.comm.Free()

    def configure_placement(self, hostnames: Sequence[str], ranks_per_core: float) -> None:
        self.ranks_per_core, self.has_dedicated_core = ranks_per_core, ranks_per_core <= 1
        self.latency_model.uses_timestamps = bool(self.delay_seconds) or not self.has_dedicated_core
        if self.has_dedicated_core:
            self.timer.projected_clock = None
        with self.timer.measure_phase("start-up"), self.timer.suspend_projection():
            self.waiter.close()
            self.waiter = BusyWaiter() if self.has_dedicated_core else BlockingWaiter(self.comm)
            if self.latency_model.uses_timestamps:
                self.latency_model.link_profiles = measure_neighbour_links(
                    self.comm, self.matrix.graph, hostnames, self.timer
                )

    def _send_message(self, message: bytes | memoryview, receivers: Sequence[int]) -> None:
        if not receivers:
            return
        payload = memoryview(message)
        header = _HEADER_STRUCT.pack(len(payload), *self.latency_model.begin_wait())
        tagged_buffers = [
            (header, HEADER_TAG),
            *((payload[chunk], PAYLOAD_TAG) for chunk in iter_block_slices(len(payload), MAX_CHUNK_BYTES)),
        ]
        self.waiter.send_and_wait(
            lambda: [self.comm.Isend(buffer, rank, tag) for rank in receivers for buffer, tag in tagged_buffers],
            receivers,
        )
        for _ in receivers:
            self.timer.record_send(len(payload))
        self.latency_model.end_wait()

    def _receive_message(self, sender: int) -> memoryview:
        self.latency_model.begin_wait()
        header = bytearray(_HEADER_STRUCT.size)
        self.waiter.wait_all([self.comm.Irecv(header, sender, HEADER_TAG)], [sender])
        byte_count, *timestamp = _HEADER_STRUCT.unpack(header)
        payload = np.empty(byte_count, np.uint8).data
        requests = [
            self.comm.Irecv(payload[chunk], sender, PAYLOAD_TAG)
            for chunk in iter_block_slices(byte_count, MAX_CHUNK_BYTES)
        ]
        if byte_count > EAGER_LIMIT_BYTES:
            self.waiter.notify([sender])
        MPI.Request.Waitall(requests)
        self.latency_model.end_wait([(sender, timestamp)], byte_count)
        return payload

    def _record_tree_pass(self) -> None:
        self.timer.current_phase.tree_pass_count += self.size > 1

    def reduce(self, local_values: Iterable[T], combine: Callable[[T, T], T]) -> T | None:
        self._record_tree_pass()
        (partial_result,) = local_values
        for child in self._children:
            partial_result = combine(partial_result, decode_message(self._receive_message(child), child))
        if self._parent is None:
            return partial_result
        self._send_message(encode_message(partial_result), [self._parent])
        return None

    def broadcast(self, value: Any) -> Any:
        self._record_tree_pass()
        if self._parent is None:
            if self._children:
                self._send_message(encode_message(value), self._children)
            return value
        message = self._receive_message(self._parent)
        self._send_message(message, self._children)
        return decode_message(message, self._parent)

    def scatter(self, values: Sequence[T] | None) -> list[T]:
        self._record_tree_pass()
        if self._parent is None:
            values_by_agent = dict(enumerate(values or ()))
        else:
            values_by_agent = decode_message(self._receive_message(self._parent), self._parent)
        for child in self._children:
            subtree_agents = list_subtree_agents(self.matrix.graph.tree_children, child)
            self._send_message(encode_message({agent: values_by_agent[agent] for agent in subtree_agents}), [child])
        return [values_by_agent[self.rank]]

    def reduce_buffer(self, local_values: Iterable[Array], combine: Callable[[Array, Array], Array]) -> Array | None:
        self._record_tree_pass()
        (partial_result,) = local_values
        for child in self._children:
            message = self._receive_message(child)
            if len(message) != partial_result.nbytes:
                raise MalformedMessageError.from_cause(
                    child, f"it has {len(message)} bytes, but {partial_result.nbytes} were expected"
                )
            partial_result = combine(partial_result, np.frombuffer(message, partial_result.dtype))
        if self._parent is None:
            return partial_result
        self._send_message(partial_result.data.cast("B"), [self._parent])
        return None

    def broadcast_buffer(self, value: Any, like: Array) -> Array:
        self._record_tree_pass()
        if self._parent is not None:
            value = np.frombuffer(self._receive_message(self._parent), like.dtype)
        self._send_message(value.data.cast("B"), self._children)
        return value
