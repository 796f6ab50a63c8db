"""A heartbeat failure detector. It aborts a job with a frozen rank or a broken link, which launchers do not detect.

A thread on each rank sends heartbeats to its neighbours. A slow rank still sends them, so a long computation does not
cause a timeout. The exception is a call into scipy's LAPACK, which holds the GIL, so the timeout is extended by the
estimated duration of the job's largest such call.
"""

import socket
import threading
from collections.abc import Callable

from dgd_mpi.network.mpi import MPI
from dgd_mpi.network.mpi.collectives import allgather_neighbour_values
from dgd_mpi.network.mpi.neighbour_exchange import MpiNetwork

_HEARTBEAT_TAG, _SHUTDOWN_TAG = 1, 2
MIN_FLOPS_PER_SECOND = 5e9  # about a tenth of one core's LAPACK throughput


class Watchdog:
    """Monitors this rank's neighbours from a background thread. Construction is collective.

    Args:
        world: The job's communicator, which is duplicated for the heartbeats.
        network: The network whose neighbours are monitored.
        timeout: The number of seconds without a heartbeat after which a neighbour has failed.
        on_failure: Called with a description of the failure. It must abort the job.
    """

    def __init__(
        self, world: MPI.Intracomm, network: MpiNetwork, timeout: float, on_failure: Callable[[str], None]
    ) -> None:
        self._comm = world.Dup()
        self._network, self._neighbours, self._timeout = network, network.neighbours, timeout
        self._hostnames = allgather_neighbour_values(network.comm, socket.gethostname())
        self._heartbeat_interval_seconds = min(timeout / 5, 2.0)
        # Time is counted in this rank's heartbeats, so suspending and resuming the whole job causes no timeout.
        self._missed_heartbeat_counts = dict.fromkeys(self._neighbours, 0)
        self._send_requests: list[MPI.Request] = []
        self._on_failure = on_failure
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_heartbeat_loop, daemon=True)
        self._thread.start()

    def _send_to_neighbours(self, tag: int) -> None:
        self._send_requests = [request for request in self._send_requests if not request.Test()]
        self._send_requests += [self._comm.Isend(b"", neighbour, tag) for neighbour in self._neighbours]

    def _receive_heartbeats(self) -> None:
        status = MPI.Status()
        while self._comm.Iprobe(status=status):
            self._comm.Recv(bytearray(), status.source, status.tag)
            if status.tag == _SHUTDOWN_TAG:
                del self._missed_heartbeat_counts[status.source]
            else:
                self._missed_heartbeat_counts[status.source] = 0

    def _check_timeouts(self) -> None:
        self._receive_heartbeats()
        timeout = self._timeout + self._network.max_lapack_call_flops / MIN_FLOPS_PER_SECOND
        for neighbour in self._missed_heartbeat_counts:
            if self._missed_heartbeat_counts[neighbour] * self._heartbeat_interval_seconds >= timeout:
                self._on_failure(
                    f"its neighbour, rank {neighbour} on {self._hostnames[neighbour]}, has sent no heartbeat for "
                    f"{timeout:.0f} s: that process is frozen, or its host or link is down. Continue with --resume"
                )
            self._missed_heartbeat_counts[neighbour] += 1

    def _run_heartbeat_loop(self) -> None:
        try:
            while not self._stop_event.wait(self._heartbeat_interval_seconds):
                self._send_to_neighbours(_HEARTBEAT_TAG)
                self._check_timeouts()
        except MPI.Exception as error:
            self._on_failure(f"MPI could not exchange heartbeats with ranks {self._neighbours}: {error}")

    def close(self) -> None:
        """Stop the thread and drain all heartbeats in flight. Collective; call it after all ranks have finished."""
        self._stop_event.set()
        self._thread.join()
        self._send_to_neighbours(_SHUTDOWN_TAG)
        for neighbour in list(self._missed_heartbeat_counts):
            status = MPI.Status()
            while status.tag != _SHUTDOWN_TAG:
                self._comm.Recv(bytearray(), neighbour, status=status)
        MPI.Request.Waitall(self._send_requests)
        self._comm.Free()
