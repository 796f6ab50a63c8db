"""The lifecycle of an MPI job: launch checks, deadlock-free error handling, and the world collectives they need."""

import hashlib
import math
import os
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn

import numpy as np

from dgd_mpi import __version__
from dgd_mpi.comm.launcher import LAUNCHER_MISMATCH_MESSAGE, validate_world_size
from dgd_mpi.errors import DgdError, InputError, RelayedError
from dgd_mpi.graphs.matrix import GossipMatrix
from dgd_mpi.network.mpi import MPI
from dgd_mpi.network.mpi.collectives import allgather_values, broadcast_value
from dgd_mpi.network.mpi.neighbour_exchange import MpiNetwork
from dgd_mpi.network.mpi.waiters import wait_until
from dgd_mpi.network.mpi.watchdog import Watchdog
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.utils.files import ERROR_LOG_TEMPLATE
from dgd_mpi.utils.timers import PhaseTimer, ProjectedClock

ERROR_GRACE_PERIOD_SECONDS = 10.0  # how long a rank that raised a DgdError waits for the other ranks to raise one too


def get_mpi_library_version() -> str:
    """Return the name and version of the loaded MPI library."""
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def has_thread_multiple() -> bool:
    """Return whether several threads may call MPI concurrently, which the watchdog requires."""
    return MPI.Query_thread() == MPI.THREAD_MULTIPLE


def get_validated_comm_world() -> MPI.Intracomm:
    """Return COMM_WORLD, after checking that its size equals the number of processes that the launcher started."""
    size = MPI.COMM_WORLD.Get_size()
    validate_world_size(
        size, f"{get_mpi_library_version()} reports a world size of {size}: {LAUNCHER_MISMATCH_MESSAGE}"
    )
    return MPI.COMM_WORLD


def _redact_error_text(text: str, error: BaseException | None) -> str:
    """Return `text` with the cell values redacted that `error`, or any exception chained to it, quotes."""
    while error is not None:
        if isinstance(error, InputError):
            text = text.replace(str(error), error.redacted_message)
        error = error.__cause__ or error.__context__
    return text


class World:
    """A context manager that all ranks exit together. Construction is collective.

    A DgdError that every rank raises propagates on every rank. Any other failure aborts the job, because the other
    ranks would deadlock.

    Args:
        comm: The job's communicator, which is duplicated.
        timer: Records time and traffic. Defaults to a new timer with a projected clock.

    Attributes:
        log_directory: If set, `abort` also writes its message there, because launchers can lose a rank's last output.
        reporting_rank: After exit, the lowest rank that raised an error other than a RelayedError, or else 0.
    """

    def __init__(self, comm: MPI.Intracomm, timer: PhaseTimer | None = None) -> None:
        self.timer = timer or PhaseTimer(projected_clock=ProjectedClock())
        with self.timer.suspend_projection():
            self.comm, self._exit_comm = comm.Dup(), comm.Dup()
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self.log_directory: Path | None = None
        self.reporting_rank = 0
        self._min_failed_rank = np.zeros(1, np.int64)  # an attribute, because MPI may write to it after a timeout
        self._cleanup_callbacks: list[Callable[[], None]] = []

    def __enter__(self) -> "World":
        return self

    def __exit__(self, error_type: object, error: BaseException | None, error_traceback: TracebackType | None) -> None:
        if error is None:
            self._wait_at_exit_barrier(False, math.inf)
        elif self.size > 1 and not isinstance(error, DgdError):
            is_expected = isinstance(error, OSError | KeyboardInterrupt)
            text = str(error) or "interrupted" if is_expected else "".join(traceback.format_exception(error))
            self.abort(text, error=error)
        elif isinstance(error, DgdError) and not self._wait_at_exit_barrier(
            not isinstance(error, RelayedError), ERROR_GRACE_PERIOD_SECONDS
        ):
            self.abort(str(error), error.exit_status, error)
        for cleanup in reversed(self._cleanup_callbacks):
            cleanup()
        self.comm.Free()
        self._exit_comm.Free()

    def _wait_at_exit_barrier(self, has_local_error: bool, timeout: float) -> bool:
        """Set `reporting_rank`, and return whether all ranks reached the barrier within `timeout` seconds."""
        self._min_failed_rank[0] = self.rank if has_local_error else self.size
        is_complete = wait_until(self._exit_comm.Iallreduce(MPI.IN_PLACE, self._min_failed_rank, MPI.MIN).Test, timeout)
        self.reporting_rank = int(self._min_failed_rank[0]) % self.size
        return is_complete

    def abort(self, reason: str, exit_status: int = 1, error: BaseException | None = None) -> NoReturn:
        """Report a failure and terminate all ranks.

        Args:
            reason: The message for stderr and the log file.
            exit_status: The job's exit status.
            error: The exception behind `reason`. Except on rank 0, the cell values that it quotes are not logged.
        """
        text = f"dgd_mpi: rank {self.rank} on {socket.gethostname()}: {reason}\n"
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
            if self.log_directory and self.log_directory.is_dir():
                # The directory belongs to rank 0, but other sites may reach it through a shared file system.
                log_text = _redact_error_text(text, error) if self.rank else text
                (self.log_directory / ERROR_LOG_TEMPLATE.format(self.rank)).write_text(log_text)
        finally:
            time.sleep(0.2)  # let the launcher forward stderr
            MPI.COMM_WORLD.Abort(exit_status)
            os._exit(exit_status)

    def validate_consistent_settings(self, settings: Mapping[str, Any]) -> None:
        """Raise InputError on all ranks if they differ in `settings` or in their software versions. Collective."""
        local_values = {name: repr(value) for name, value in settings.items()} | {
            "the dgd_mpi version": __version__,
            "the numpy version": ".".join(np.__version__.split(".")[:2]),
            "the MPI library": MPI.get_vendor()[0],
        }
        digest = hashlib.sha256(repr(sorted(local_values.items())).encode()).digest()[:16]
        self.timer.current_phase.collective_count += 2
        with self.timer.suspend_projection():
            wait_until(self.comm.Ibarrier().Test)  # some ranks may still be importing
            digests = allgather_values(self.comm, digest)
        other_rank = next((rank for rank, rank_digest in enumerate(digests) if rank_digest != digests[0]), None)
        if other_rank is not None:
            root_values = broadcast_value(self.comm, local_values)
            other_values = broadcast_value(self.comm, local_values, other_rank)
            name = next(name for name in root_values | other_values if root_values.get(name) != other_values.get(name))
            raise InputError(
                f"the ranks disagree on {name}: rank 0 has {root_values.get(name)}, "
                f"rank {other_rank} has {other_values.get(name)}"
            )

    def create_network(
        self,
        build_matrix: Callable[[int], GossipMatrix],
        stall_timeout: float,
        delay_seconds: float = 0.0,
        policy: PrivacyPolicy | None = None,
    ) -> MpiNetwork:
        """Return a network over all ranks, which is closed when the context exits. Collective.

        Args:
            build_matrix: Called on rank 0 with the number of agents. An InputError from it is raised on all ranks.
            stall_timeout: The watchdog's timeout in seconds; 0 disables the watchdog.
            delay_seconds: The artificial latency added to every message.
            policy: The aggregator's privacy policy. Defaults to `PrivacyPolicy()`.
        """
        matrix_or_error: GossipMatrix | InputError | None = None
        if self.rank == 0:
            try:
                matrix_or_error = build_matrix(self.size)
            except InputError as error:
                matrix_or_error = error
        with self.timer.suspend_projection():
            wait_until(self.comm.Ibarrier().Test)
            matrix = broadcast_value(self.comm, matrix_or_error)
        self.timer.current_phase.collective_count += 3  # including the creation of the graph communicator
        if isinstance(matrix, InputError):
            raise matrix
        network = MpiNetwork(self.comm, matrix, self.timer, delay_seconds, policy)
        self._cleanup_callbacks.append(network.close)
        if stall_timeout and self.size > 1 and has_thread_multiple():
            with self.timer.suspend_projection():
                self._cleanup_callbacks.append(Watchdog(self.comm, network, stall_timeout, self.abort).close)
        return network


@contextmanager
def open_command_world() -> Iterator[World]:
    """Yield the launched `World`. A DgdError propagates only on its `reporting_rank`; other ranks exit silently."""
    world = World(get_validated_comm_world())
    try:
        with world:
            yield world
    except DgdError as error:
        if world.rank != world.reporting_rank:
            # MPI_Finalize blocks this rank until the reporting rank has printed the error.
            raise SystemExit(error.exit_status) from None
        raise
