"""Message latency: injected in real time under --delay, and added to the projected clock."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from dgd_mpi.network.base import Network
from dgd_mpi.network.mpi.link_probe import LinkProfile
from dgd_mpi.utils.timers import sleep_precisely

TIMESTAMP_BYTES = 16

SendTimestamp = Sequence[float]  # a message's send time: on the sender's perf_counter, and on its projected clock


class LatencyModel:
    """Computes message arrival times for one rank of `network`.

    Every MPI call that can block must be enclosed by `begin_wait` and `end_wait`.

    Attributes:
        link_profiles: The link to each neighbour, by rank. All costs are zero until the links are measured.
        uses_timestamps: Whether neighbour exchanges carry timestamps, which only the projected clock and --delay
            need. Equal on all ranks.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self.link_profiles: Mapping[int, LinkProfile] = defaultdict(LinkProfile)
        self.uses_timestamps = True

    def create_timestamp(self) -> SendTimestamp:
        """Return the timestamp for a non-blocking send that starts now."""
        projected_clock = self._network.timer.projected_clock
        return time.perf_counter(), projected_clock.read_time() if projected_clock else 0.0

    def begin_wait(self) -> SendTimestamp:
        """Stop the projected clock, and return the timestamp for a send that starts now."""
        projected_clock = self._network.timer.projected_clock
        return time.perf_counter(), projected_clock.stop_clock() if projected_clock else 0.0

    def end_wait(self, sender_timestamps: Iterable[tuple[int, SendTimestamp]] = (), byte_count: int = 0) -> None:
        """Sleep for any remaining injected delay, and resume the projected clock at the last message's arrival.

        Args:
            sender_timestamps: The sender's rank and the timestamp of each received message.
            byte_count: The size of each message.
        """
        network = self._network
        arrival_time = projected_arrival_time = transfer_seconds = 0.0
        for sender, (send_time, projected_send_time) in sender_timestamps:
            link = self.link_profiles[sender]
            latency_seconds = link.latency_seconds + network.delay_seconds
            arrival_time = max(arrival_time, send_time - link.clock_offset_seconds + latency_seconds)
            projected_arrival_time = max(projected_arrival_time, projected_send_time + latency_seconds)
            transfer_seconds += byte_count * link.seconds_per_byte
        # The sleep is capped because clocks drift, and their offsets are unknown until the links are measured.
        if (
            network.delay_seconds
            and (sleep_seconds := min(arrival_time - time.perf_counter(), network.delay_seconds)) > 0
        ):
            if network.has_dedicated_core:
                sleep_precisely(sleep_seconds, has_dedicated_core=True)
            else:
                time.sleep(sleep_seconds)
        if network.timer.projected_clock:
            network.timer.projected_clock.resume_clock(projected_arrival_time, transfer_seconds)

    def estimate_max_hop_seconds(self, byte_count: int) -> float:
        """Return the time that a message of `byte_count` bytes takes over this rank's slowest link."""
        return max(
            (link.latency_seconds + byte_count * link.seconds_per_byte for link in self.link_profiles.values()),
            default=0.0,
        )
