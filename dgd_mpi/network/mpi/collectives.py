"""Collectives on Python values. They replace mpi4py's lower-case methods, which unpickle what they receive."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from dgd_mpi.comm.codec import decode_message, encode_message
from dgd_mpi.comm.transport import T
from dgd_mpi.network.mpi import MPI


def broadcast_value(comm: MPI.Intracomm, value: T | None, root: int = 0) -> T:
    """Return the `value` of the rank `root` on every rank of `comm`. Collective."""
    is_root = comm.Get_rank() == root
    message = encode_message(value if is_root else None)
    byte_count = np.array([len(message)], np.intc)
    comm.Bcast(byte_count, root)
    if not is_root:
        message = np.empty(byte_count[0], np.uint8).data
    comm.Bcast([message, MPI.BYTE], root)
    return cast(T, value) if is_root else decode_message(message, root)


def _exchange_values(
    value: T, senders: Sequence[int], gather_fixed: Callable[..., None], gather_variable: Callable[..., None]
) -> list[T]:
    """Send `value` and return those of `senders`: their lengths by `gather_fixed`, then by `gather_variable`."""
    message = encode_message(value)
    byte_counts = np.zeros(len(senders), np.intc)
    gather_fixed(np.array([len(message)], np.intc), byte_counts)
    received_bytes = np.empty(byte_counts.sum(), np.uint8)
    gather_variable([message, MPI.BYTE], [received_bytes, byte_counts.tolist(), MPI.BYTE])
    return [
        decode_message(received_bytes[end - byte_count : end].tobytes(), sender)
        for sender, byte_count, end in zip(senders, byte_counts, np.cumsum(byte_counts), strict=True)
    ]


def allgather_values(comm: MPI.Intracomm, value: T) -> list[T]:
    """Return the `value` of every rank of `comm`, in rank order. Collective."""
    return _exchange_values(value, range(comm.Get_size()), comm.Allgather, comm.Allgatherv)


def allgather_neighbour_values(comm: MPI.Distgraphcomm, value: T) -> dict[int, T]:
    """Return the `value` of each neighbour of this rank in `comm`, by rank. Collective."""
    neighbours = comm.Get_dist_neighbors()[0]
    values = _exchange_values(value, neighbours, comm.Neighbor_allgather, comm.Neighbor_allgatherv)
    return dict(zip(neighbours, values, strict=True))
