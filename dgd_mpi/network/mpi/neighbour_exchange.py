"""Neighbour exchanges, implemented with MPI neighbourhood collectives on a distributed-graph communicator."""

from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np

from dgd_mpi.errors import DgdError
from dgd_mpi.graphs.matrix import GossipMatrix
from dgd_mpi.network.mpi import MPI
from dgd_mpi.network.mpi.latency import TIMESTAMP_BYTES
from dgd_mpi.network.mpi.transport import MpiTransport
from dgd_mpi.network.mpi.waiters import HANDSHAKE_SLEEP_SECONDS
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.timers import PhaseTimer

_NONBLOCKING_MIX_TAG = 5  # distinct from all other tags on the communicator
MAX_BUSY_WAIT_RANKS_PER_CORE = 4  # up to this ratio a busy-waiting exchange is faster than sleeping and waking
LONG_MESSAGE_BYTES = 1 << 14  # MPI libraries use a different protocol for long messages


class _ExchangeBuffer:
    """Preallocated send and receive buffers for messages with the row length and dtype of `like`.

    Row 0 is the local agent's message, and the neighbours' messages follow in the communicator's order. If
    `has_timestamps`, each message starts with its send timestamp.
    """

    def __init__(self, neighbour_count: int, like: Array, has_timestamps: bool) -> None:
        self.payload_byte_count = like.shape[1] * like.itemsize
        header_bytes = TIMESTAMP_BYTES * has_timestamps
        self.raw_messages = np.zeros((1 + neighbour_count, header_bytes + self.payload_byte_count), np.uint8)
        self.timestamps = self.raw_messages[:, :header_bytes].view(float) if has_timestamps else None
        self.rows = self.raw_messages[:, header_bytes:].view(like.dtype)
        self.local_row = self.rows[:1]
        self.send_buffer = [MPI.buffer(self.raw_messages[0]), MPI.BYTE]
        self.receive_buffer = [MPI.buffer(self.raw_messages[1:].reshape(-1)), MPI.BYTE]
        self.free_list: list[_ExchangeBuffer] = []  # unused buffers of the same layout, for overlapping exchanges


def _generate_test_pattern(agent: int, byte_count: int) -> Array:
    """Return `byte_count` non-zero bytes that vary with `agent` and with the byte offset."""
    return np.resize(((np.arange(251) * 7 + agent) % 251 + 1).astype(np.uint8), byte_count)


class MpiNetwork(MpiTransport):
    """A network with one agent per MPI rank. It takes the arguments of `MpiTransport`; construction is collective."""

    def __init__(
        self,
        world: MPI.Intracomm,
        matrix: GossipMatrix,
        timer: PhaseTimer | None = None,
        delay_seconds: float = 0.0,
        policy: PrivacyPolicy | None = None,
    ) -> None:
        super().__init__(world, matrix, timer, delay_seconds, policy)
        # The neighbour list determines both the order of the received rows and the order of their weights.
        neighbours, self._edge_indices = matrix.graph.get_neighbours(self.rank)
        self._mixing_weights = self._build_weight_row(matrix.edge_weights[self._edge_indices])
        self._exchange_buffers: dict[tuple[int, Any], _ExchangeBuffer] = {}
        self._verify_delivery(
            _ExchangeBuffer(len(neighbours), np.empty((1, LONG_MESSAGE_BYTES), np.uint8), has_timestamps=False)
        )
        self.aggregator.ensure_keys()  # eagerly, so that the key exchange is never recorded as a method's traffic

    @staticmethod
    def _build_weight_row(edge_weights: Array) -> Array:
        return np.concatenate([[1 - edge_weights.sum()], edge_weights])[None]

    def _get_exchange_buffer(self, like: Array) -> _ExchangeBuffer:
        key = like.shape[1], like.dtype
        buffer = self._exchange_buffers.get(key)
        if buffer is None:
            buffer = self._exchange_buffers[key] = _ExchangeBuffer(
                len(self.neighbours), like, self.latency_model.uses_timestamps
            )
            self._verify_delivery(buffer)
        return buffer

    def _should_sleep(self, buffer: _ExchangeBuffer) -> bool:
        """Return whether to sleep during an exchange instead of busy-waiting. The result is equal on all ranks.

        Long messages require busy-waiting, because they progress only while both ranks are inside an MPI call.
        """
        return self.ranks_per_core > MAX_BUSY_WAIT_RANKS_PER_CORE and buffer.payload_byte_count <= LONG_MESSAGE_BYTES

    def _neighbour_allgather(self, buffer: _ExchangeBuffer) -> None:
        if not self._should_sleep(buffer):
            self.comm.Neighbor_allgather(buffer.send_buffer, buffer.receive_buffer)
        else:
            self._sleep_until_complete([self.comm.Ineighbor_allgather(buffer.send_buffer, buffer.receive_buffer)])

    def _sleep_until_complete(self, requests: list[MPI.Request]) -> None:
        self.waiter.notify(self.neighbours)
        self.waiter.wait_all(requests, self.neighbours, HANDSHAKE_SLEEP_SECONDS)
        self.waiter.notify(self.neighbours)  # their sends may not complete until they poll again

    def _verify_delivery(self, buffer: _ExchangeBuffer) -> None:
        """Exchange a test pattern in `buffer`, because an MPI library can report success and deliver nothing."""
        message_bytes = buffer.raw_messages.shape[1]
        buffer.raw_messages[0] = _generate_test_pattern(self.rank, message_bytes)
        with self.timer.suspend_projection():
            self._neighbour_allgather(buffer)
        start_up_phase = self.timer.phases["start-up"]
        start_up_phase.message_count += len(self.neighbours)
        start_up_phase.byte_count += len(self.neighbours) * buffer.payload_byte_count
        for neighbour, received_message in zip(self.neighbours, buffer.raw_messages[1:], strict=True):
            if not np.array_equal(received_message, _generate_test_pattern(neighbour, message_bytes)):
                raise DgdError(
                    f"a test message of {buffer.payload_byte_count} bytes from rank {neighbour} reached rank "
                    f"{self.rank} corrupted, so this MPI installation is unreliable. For MPICH in a container, set "
                    "MPIR_CVAR_CH4_CMA_ENABLE=0"
                )

    def mix_encoded(self, messages: Array, decode: Callable[[Array], Array]) -> Array:
        return self.mix(messages, decode)

    def mix(self, values: Array, decode: Callable[[Array], Array] | None = None) -> Array:
        buffer, timer = self._get_exchange_buffer(values), self.timer
        start_time = timer.read_time()
        buffer.local_row[...] = values
        if buffer.timestamps is None:
            self.comm.Neighbor_allgather(buffer.send_buffer, buffer.receive_buffer)
        else:
            buffer.timestamps[0] = self.latency_model.begin_wait()
            self._neighbour_allgather(buffer)
            self.latency_model.end_wait(
                zip(self.neighbours, buffer.timestamps[1:].tolist(), strict=True), buffer.payload_byte_count
            )
        receive_time = timer.read_time()
        mixed = self._mixing_weights.dot(buffer.rows if decode is None else decode(buffer.rows))
        message_count = len(self.neighbours)
        timer.record_exchange(start_time, receive_time, message_count, message_count * buffer.payload_byte_count)
        return mixed

    def exchange_rows(self, values: Array, receive_mask: Array, send_mask: Array) -> Array:
        buffer = self._get_exchange_buffer(values)
        start_time = self.timer.read_time()
        buffer.local_row[...] = values
        message_bytes = buffer.raw_messages.shape[1]
        displacements = np.arange(len(receive_mask)) * message_bytes
        send_spec = [buffer.send_buffer[0], (send_mask * message_bytes, 0 * displacements), MPI.BYTE]
        receive_spec = [buffer.receive_buffer[0], (receive_mask * message_bytes, displacements), MPI.BYTE]
        if buffer.timestamps is None:
            self.comm.Neighbor_alltoallv(send_spec, receive_spec)
        else:
            buffer.timestamps[0] = self.latency_model.begin_wait()
            self.comm.Neighbor_alltoallv(send_spec, receive_spec)
            self.latency_model.end_wait(
                compress(zip(self.neighbours, buffer.timestamps[1:].tolist(), strict=True), receive_mask),
                buffer.payload_byte_count,
            )
        receive_time = self.timer.read_time()
        received_rows, message_count = buffer.rows[1:][receive_mask], int(np.count_nonzero(send_mask))
        self.timer.record_exchange(start_time, receive_time, message_count, message_count * buffer.payload_byte_count)
        return received_rows

    def start_mix(self, values: Array) -> Callable[[], Array]:
        free_buffers = self._get_exchange_buffer(values).free_list
        if free_buffers:
            buffer = free_buffers.pop()
        else:
            buffer = _ExchangeBuffer(len(self.neighbours), values, self.latency_model.uses_timestamps)
        buffer.local_row[...] = values
        if buffer.timestamps is not None:
            buffer.timestamps[0] = self.latency_model.create_timestamp()
        local_message, *neighbour_messages = buffer.raw_messages
        requests = [
            self.comm.Irecv(message, agent, _NONBLOCKING_MIX_TAG)
            for message, agent in zip(neighbour_messages, self.neighbours, strict=True)
        ]
        requests += [self.comm.Isend(local_message, agent, _NONBLOCKING_MIX_TAG) for agent in self.neighbours]
        exchange_phase = self.timer.phases["exchange"]
        exchange_phase.message_count += len(neighbour_messages)
        exchange_phase.byte_count += len(neighbour_messages) * buffer.payload_byte_count

        def complete_mix() -> Array:
            start_time = self.timer.read_time()
            if buffer.timestamps is None:
                MPI.Request.Waitall(requests)
            else:
                self.latency_model.begin_wait()
                (self._sleep_until_complete if self._should_sleep(buffer) else MPI.Request.Waitall)(requests)
                self.latency_model.end_wait(
                    zip(self.neighbours, buffer.timestamps[1:].tolist(), strict=True), buffer.payload_byte_count
                )
            receive_time = self.timer.read_time()
            mixed = self._mixing_weights.dot(buffer.rows)
            free_buffers.append(buffer)
            self.timer.record_exchange(start_time, receive_time, 0, 0)
            return mixed

        return complete_mix

    def world_allreduce(self, values: Array) -> Array:
        self.timer.current_phase.collective_count += 1
        projected_clock, column_count = self.timer.projected_clock, values.shape[1]
        # One extra entry per rank carries that rank's projected time.
        sums = np.concatenate([values[0], np.zeros(self.size if projected_clock else 0)])
        if projected_clock:
            sums[column_count + self.rank] = projected_clock.stop_clock()
        self.comm.Allreduce(MPI.IN_PLACE, sums)
        if projected_clock:
            hop_seconds = self.latency_model.estimate_max_hop_seconds(values[0].nbytes)
            projected_clock.resume_clock(sums[column_count:].max(), hop_seconds * (self.size - 1).bit_length())
        return sums[:column_count]
