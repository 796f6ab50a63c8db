"""Wait strategies for MPI requests. MPI's own waits spin, which starves working ranks on oversubscribed cores."""

import math
import os
import secrets
import select
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from dgd_mpi.network.mpi import MPI
from dgd_mpi.network.mpi.collectives import allgather_neighbour_values

SPIN_SECONDS, MAX_SLEEP_SECONDS = 2e-4, 5e-3
DEDICATED_CORE_SPIN_SECONDS, DEDICATED_CORE_SLEEP_SECONDS = 0.25, 5e-5
NOTIFY_TIMEOUT_SECONDS = 0.05  # poll again after this time, in case MPI needs a call that no notification triggers
# The shorter timeout for when such a call is likely: without single-copy transfers, a row is sent in several steps.
HANDSHAKE_SLEEP_SECONDS = 3e-3
POLLS_PER_SLEEP = 32  # MPI may receive only a few kilobytes per poll


def wait_until(
    predicate: Callable[[], bool],
    timeout: float = math.inf,
    backoff_fraction: float = 0.05,
    spin_seconds: float = SPIN_SECONDS,
    max_sleep_seconds: float = MAX_SLEEP_SECONDS,
) -> bool:
    """Poll `predicate` with backoff, and return whether it became true before the timeout.

    Args:
        predicate: The condition to wait for.
        timeout: The maximum wait in seconds.
        backoff_fraction: Each sleep as a fraction of the elapsed time, which bounds the relative wake-up latency.
        spin_seconds: How long to poll before the first sleep.
        max_sleep_seconds: The maximum duration of one sleep.
    """
    start_time = time.perf_counter()
    while not predicate():
        elapsed_seconds = time.perf_counter() - start_time
        if elapsed_seconds > timeout:
            return False
        if elapsed_seconds < spin_seconds:
            os.sched_yield()
        else:
            time.sleep(min(elapsed_seconds * backoff_fraction, max_sleep_seconds))
    return True


def _poll_requests(requests: list[MPI.Request]) -> bool:
    return any(MPI.Request.Testall(requests) for _ in range(POLLS_PER_SLEEP))


class Waiter:
    """Waits by polling with backoff. The wake-up latency compounds over the hops of a tree."""

    def wait_all(
        self, requests: list[MPI.Request], peers: Sequence[int], sleep_seconds: float = NOTIFY_TIMEOUT_SECONDS
    ) -> None:
        """Wait until all `requests` complete.

        Args:
            requests: Pending sends or receives of short messages.
            peers: The ranks at the other ends of the requests.
            sleep_seconds: The initial timeout for a notification, if the waiter supports notifications.
        """
        wait_until(lambda: _poll_requests(requests))

    def send_and_wait(self, start_sends: Callable[[], list[MPI.Request]], receivers: Sequence[int]) -> None:
        """Call `start_sends`, which posts messages of any length to `receivers`, and wait for its requests.

        A long message progresses only while both ranks are inside an MPI call.
        """
        MPI.Request.Waitall(start_sends())

    def notify(self, neighbours: Iterable[int]) -> None:
        """Wake `neighbours` after an operation that they may be waiting for."""

    def close(self) -> None:
        """Release the waiter's resources."""


class BusyWaiter(Waiter):
    """Busy-waits, for a rank with a dedicated core. The wake-up latency is at most microseconds."""

    def wait_all(
        self, requests: list[MPI.Request], peers: Sequence[int], sleep_seconds: float = NOTIFY_TIMEOUT_SECONDS
    ) -> None:
        wait_until(
            lambda: MPI.Request.Testall(requests),
            spin_seconds=DEDICATED_CORE_SPIN_SECONDS,
            max_sleep_seconds=DEDICATED_CORE_SLEEP_SECONDS,
        )


class BlockingWaiter(Waiter):
    """Blocks until a neighbour on the same host sends a notification, for ranks that share cores.

    MPI has no call that sleeps, so a notification is an empty datagram on a Unix socket in the abstract namespace,
    which only Linux has. It merely triggers another poll, so a lost or spurious one affects only the timing.

    Construction is collective over `comm`.
    """

    def __init__(self, comm: MPI.Distgraphcomm) -> None:
        self._notify_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify_socket.setblocking(False)
        local_address = f"\0dgd_mpi-{secrets.token_hex(16)}"
        with suppress(OSError):
            self._notify_socket.bind(local_address)
        self._poller = select.poll()
        self._poller.register(self._notify_socket, select.POLLIN)
        addresses = allgather_neighbour_values(comm, local_address)
        self._peer_addresses = {
            peer: address for peer, address in addresses.items() if self._send_notification(address)
        }

    def _send_notification(self, address: str) -> bool:
        """Send a notification, and return whether `address` is reachable."""
        try:
            self._notify_socket.sendto(b"", address)
        except BlockingIOError:
            pass  # the buffer is full of unread notifications
        except OSError:
            return False
        return True

    def notify(self, neighbours: Iterable[int]) -> None:
        for neighbour in neighbours:
            if neighbour in self._peer_addresses:
                self._send_notification(self._peer_addresses[neighbour])

    def _can_be_notified(self, peers: Sequence[int]) -> bool:
        return all(peer in self._peer_addresses for peer in peers)

    def _discard_notifications(self) -> None:
        while self._poller.poll(0):
            self._notify_socket.recv(1)

    def _sleep_until_notified(self, requests: list[MPI.Request], sleep_seconds: float = NOTIFY_TIMEOUT_SECONDS) -> bool:
        """Sleep until `requests` complete or a notification arrives, and return whether they completed."""
        while not _poll_requests(requests):
            if self._poller.poll(sleep_seconds * 1e3):
                return False
            sleep_seconds = min(2 * sleep_seconds, NOTIFY_TIMEOUT_SECONDS)
        return True

    def wait_all(
        self, requests: list[MPI.Request], peers: Sequence[int], sleep_seconds: float = NOTIFY_TIMEOUT_SECONDS
    ) -> None:
        self._discard_notifications()  # even without a wait, because unread notifications fill the senders' buffers
        if not self._can_be_notified(peers):
            super().wait_all(requests, peers)
            return
        while not self._sleep_until_notified(requests, sleep_seconds):
            self._discard_notifications()

    def send_and_wait(self, start_sends: Callable[[], list[MPI.Request]], receivers: Sequence[int]) -> None:
        """Sleep until the sends complete, or until the receiver of a long message signals that it is receiving."""
        self._discard_notifications()
        requests = start_sends()
        self.notify(receivers)
        if self._can_be_notified(receivers):
            self._sleep_until_notified(requests)
        MPI.Request.Waitall(requests)

    def close(self) -> None:
        self._notify_socket.close()
