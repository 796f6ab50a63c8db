"""A check that a job fits in memory, made before any large allocation."""

from collections import Counter
from collections.abc import Sequence

from dgd_mpi.errors import InputError
from dgd_mpi.network.host_info import HostInfo


def _list_memory_pools(host: HostInfo) -> list[tuple[tuple[object, ...], int | None, str]]:
    """Return (key, available bytes, description) for each of an agent's memory pools. A shared pool has one key."""
    return [
        (("machine", host.machine_id), host.free_memory_bytes, ""),
        (("host", host.hostname), host.memory_limit_bytes, " under the limit of the container or allocation"),
        (
            ("process", host.hostname, host.process_id),
            host.rlimit_remaining_bytes,
            " to one process under ulimit -v and -d",
        ),
    ]


def validate_available_memory(
    required_bytes: Sequence[int], hosts: Sequence[HostInfo], purpose: str, advice: str
) -> None:
    """Check the agents' memory requirements, summed over the agents that share a machine or a limit.

    Args:
        required_bytes: The requirement of each agent.
        hosts: The host of each agent.
        purpose: What the memory is for, as a noun phrase for the error message.
        advice: The remedy that ends the error message.

    Raises:
        InputError: If a sum exceeds the available memory.
    """
    required_by_pool: Counter[tuple[object, ...]] = Counter()
    for byte_count, host in zip(required_bytes, hosts, strict=True):
        required_by_pool.update({key: byte_count for key, _, _ in _list_memory_pools(host)})
    for host in hosts:
        for key, available_bytes, description in _list_memory_pools(host):
            if available_bytes is not None and required_by_pool[key] > available_bytes:
                raise InputError(
                    f"the agents on {host.hostname} need about {required_by_pool[key] / 1e9:,.1f} GB for {purpose}, "
                    f"and {available_bytes / 1e9:,.1f} GB is available{description}. {advice}"
                )
