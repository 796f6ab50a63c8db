"""A ping-pong benchmark of the latency and bandwidth of each graph edge."""

import operator
import time
from typing import Any

from dgd_mpi.network.mpi import MPI
from dgd_mpi.network.mpi.link_probe import partition_into_matchings
from dgd_mpi.network.mpi.neighbour_exchange import MpiNetwork
from dgd_mpi.network.mpi.waiters import wait_until
from dgd_mpi.privacy.purposes import Purpose

_ECHO_TAG = 4  # distinct from the tags that the network uses on this communicator
MIN_MESSAGE_BYTES, MAX_MESSAGE_BYTES = 8, 1 << 22
MIN_ROUND_TRIP_COUNT, MAX_ROUND_TRIP_COUNT = 3, 200  # per message size
TIMEOUT_SECONDS = 0.03  # per message size; it applies after MIN_ROUND_TRIP_COUNT round trips


def _wait_for_request(request: MPI.Request, status: MPI.Status | None = None) -> None:
    wait_until(lambda: request.Test(status), backoff_fraction=0.005)


def _echo_messages(comm: MPI.Comm, peer_rank: int) -> None:
    """Send each message from `peer_rank` back to it, until an empty message arrives."""
    buffer, status = memoryview(bytearray(MAX_MESSAGE_BYTES)), MPI.Status()
    while True:
        _wait_for_request(comm.Irecv(buffer, peer_rank, _ECHO_TAG), status)
        if not status.Get_count():
            return
        _wait_for_request(comm.Isend(buffer[: status.Get_count()], peer_rank, _ECHO_TAG))


def _measure_one_way_seconds(comm: MPI.Comm, peer_rank: int, byte_count: int) -> float:
    """Return half the minimum round-trip time. The minimum is used because other load can only add time."""
    message, reply = bytes(byte_count), bytearray(byte_count)
    round_trip_seconds: list[float] = []
    while len(round_trip_seconds) < MIN_ROUND_TRIP_COUNT or (
        len(round_trip_seconds) < MAX_ROUND_TRIP_COUNT and sum(round_trip_seconds) < TIMEOUT_SECONDS
    ):
        start_time = time.perf_counter()
        receive_request = comm.Irecv(reply, peer_rank, _ECHO_TAG)
        _wait_for_request(comm.Isend(message, peer_rank, _ECHO_TAG))
        _wait_for_request(receive_request)
        round_trip_seconds.append(time.perf_counter() - start_time)
    return min(round_trip_seconds) / 2


def _measure_link(comm: MPI.Comm, peer_rank: int) -> dict[str, float]:
    """Return the latency and bandwidth of the link to `peer_rank`, which must be running `_echo_messages`."""
    latency_seconds = _measure_one_way_seconds(comm, peer_rank, MIN_MESSAGE_BYTES)
    byte_count, one_way_seconds = 1 << 12, 0.0
    # Increase the message size until the transfer time dominates the latency.
    while byte_count < MAX_MESSAGE_BYTES and one_way_seconds < 4 * latency_seconds + TIMEOUT_SECONDS:
        byte_count *= 4
        one_way_seconds = _measure_one_way_seconds(comm, peer_rank, byte_count)
    comm.Send(b"", peer_rank, _ECHO_TAG)
    transfer_seconds = max(one_way_seconds - latency_seconds, one_way_seconds / 10)
    return {"delay_seconds": latency_seconds, "bytes_per_second": byte_count / transfer_seconds}


def measure_edges(network: MpiNetwork) -> list[dict[str, Any]]:
    """Measure every edge of the graph of `network`, one matching at a time. Collective.

    Returns:
        On every rank, one dict per edge with "ranks", "delay_seconds" and "bytes_per_second", sorted by "ranks".
    """
    local_measurements = []
    for matching in partition_into_matchings(network.matrix.graph):
        network.aggregator.allreduce_max(Purpose.PROGRESS, [0])  # a barrier between matchings
        for lower_rank, higher_rank in matching:
            if network.rank == lower_rank:
                link = _measure_link(network.comm, higher_rank)
                local_measurements.append({"ranks": [lower_rank, higher_rank]} | link)
            elif network.rank == higher_rank:
                _echo_messages(network.comm, lower_rank)
    measurements = network.aggregator.allreduce(Purpose.PROGRESS, [local_measurements], operator.add)
    return sorted(measurements, key=lambda edge: edge["ranks"])
