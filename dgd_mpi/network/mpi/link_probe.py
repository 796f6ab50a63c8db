"""Measurement of the latency, bandwidth and clock offset of a rank's links to its neighbours."""

import itertools
import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from dgd_mpi.graphs.matrix import Graph
from dgd_mpi.network.mpi import MPI
from dgd_mpi.network.mpi.waiters import wait_until
from dgd_mpi.utils.timers import PhaseTimer

_PROBE_TAG = 3  # the transport uses the lower tags
_TIMESTAMP_STRUCT = struct.Struct("d")
LATENCY_ROUND_TRIP_COUNT, BANDWIDTH_ROUND_TRIP_COUNT, BANDWIDTH_PROBE_BYTES = 6, 2, 1 << 15


class LinkProfile(NamedTuple):
    """The cost model of one link.

    Attributes:
        latency_seconds: The one-way time of a minimal message.
        seconds_per_byte: The inverse bandwidth.
        clock_offset_seconds: The peer's perf_counter minus this rank's.
    """

    latency_seconds: float = 0.0
    seconds_per_byte: float = 0.0
    clock_offset_seconds: float = 0.0


def partition_into_matchings(graph: Graph) -> list[list[tuple[int, int]]]:
    """Return the edges of `graph` grouped by a greedy edge colouring, so that no agent has two edges in one group."""
    edges_by_colour: dict[int, list[tuple[int, int]]] = defaultdict(list)
    used_colours: dict[int, set[int]] = defaultdict(set)
    for lower_rank, upper_rank in graph.edges.tolist():
        colour = next(
            candidate
            for candidate in itertools.count()
            if candidate not in used_colours[lower_rank] and candidate not in used_colours[upper_rank]
        )
        edges_by_colour[colour].append((lower_rank, upper_rank))
        used_colours[lower_rank].add(colour)
        used_colours[upper_rank].add(colour)
    return list(edges_by_colour.values())


def _measure_intra_host_link() -> LinkProfile:
    """Measure a shared-memory link. Its only cost is CPU time, so a message to self measures it under any load."""

    def measure_cpu_seconds(byte_count: int, repeat_count: int = 20) -> float:
        send_buffer, receive_buffer = bytearray(byte_count), bytearray(byte_count)
        MPI.COMM_SELF.Sendrecv(send_buffer, 0, recvbuf=receive_buffer)
        start_time = time.process_time()
        for _ in range(repeat_count):
            MPI.COMM_SELF.Sendrecv(send_buffer, 0, recvbuf=receive_buffer)
        return (time.process_time() - start_time) / repeat_count

    return LinkProfile(measure_cpu_seconds(1), measure_cpu_seconds(1 << 18) / (1 << 18))


def _measure_inter_host_link(comm: MPI.Comm, peer: int, timer: PhaseTimer) -> LinkProfile:
    """Measure the link to `peer` by a ping-pong of timestamps. Both ranks must call this."""
    is_initiator = comm.Get_rank() < peer

    def send_timestamp(message: bytearray) -> float:
        _TIMESTAMP_STRUCT.pack_into(message, 0, send_time := time.perf_counter())
        wait_until(comm.Isend(message, peer, _PROBE_TAG).Test, backoff_fraction=0.005)
        timer.record_send(len(message))
        return send_time

    def receive_timestamp(message: bytearray) -> float:
        """Receive into `message`, and return the local time of arrival."""
        wait_until(comm.Irecv(message, peer, _PROBE_TAG).Test, backoff_fraction=0.005)
        return time.perf_counter()

    def measure_fastest_round_trip(byte_count: int, round_trip_count: int) -> tuple[float, float]:
        """Return the one-way time and the offset of the peer's clock, in seconds."""
        message, measurements = bytearray(byte_count), []
        if not is_initiator:
            receive_timestamp(message)
        for _ in range(round_trip_count):
            send_time, receive_time = send_timestamp(message), receive_timestamp(message)
            peer_time = _TIMESTAMP_STRUCT.unpack_from(message)[0]
            measurements.append(((receive_time - send_time) / 2, peer_time - (send_time + receive_time) / 2))
        if is_initiator:
            send_timestamp(message)
        return min(measurements)

    latency_seconds, clock_offset_seconds = measure_fastest_round_trip(_TIMESTAMP_STRUCT.size, LATENCY_ROUND_TRIP_COUNT)
    long_message_seconds, _ = measure_fastest_round_trip(BANDWIDTH_PROBE_BYTES, BANDWIDTH_ROUND_TRIP_COUNT)
    seconds_per_byte = max(long_message_seconds - latency_seconds, 0.0) / BANDWIDTH_PROBE_BYTES
    return LinkProfile(latency_seconds, seconds_per_byte, clock_offset_seconds)


def measure_neighbour_links(
    comm: MPI.Comm, graph: Graph, hostnames: Sequence[str], timer: PhaseTimer
) -> dict[int, LinkProfile]:
    """Return the profile of this rank's link to each neighbour, keyed by the neighbour's rank. Collective.

    Args:
        comm: A communicator whose ranks are the agents of `graph`.
        graph: The graph whose edges are measured.
        hostnames: The hostname of each rank.
        timer: Records the probe messages.
    """
    rank = comm.Get_rank()
    profiles = dict.fromkeys(graph.get_neighbours(rank)[0].tolist(), _measure_intra_host_link())
    if any(hostnames[neighbour] != hostnames[rank] for neighbour in profiles):
        for lower_rank, upper_rank in itertools.chain.from_iterable(partition_into_matchings(graph)):
            if rank in (lower_rank, upper_rank) and hostnames[lower_rank] != hostnames[upper_rank]:
                peer = lower_rank + upper_rank - rank
                profiles[peer] = _measure_inter_host_link(comm, peer, timer)
    return profiles
