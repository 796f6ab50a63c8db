"""The limits on this process's memory: those of its container or SLURM allocation, and ulimit."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_PROCESS_CGROUP_PATH, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Both are keyed by controller, which is "" in cgroup v2.
_LIMIT_FILE_NAMES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
# The keys in memory.stat that exclude the page cache, which the kernel reclaims when a cgroup reaches its limit.
_USAGE_KEYS = {"": ("anon", "shmem"), "memory": ("total_rss", "total_shmem")}


class _SharedLimit(NamedTuple):
    """A limit on a group of processes, and their usage, which is 0 if it is unknown."""

    limit_bytes: int
    used_bytes: int


def _read_cgroup_usage(directory: Path, controller: str) -> int:
    with suppress(OSError, ValueError):
        entries = map(str.split, (directory / "memory.stat").read_text().splitlines())
        return sum(int(value) for key, value in entries if key in _USAGE_KEYS[controller])
    return 0


def _read_shared_limits() -> Iterator[_SharedLimit]:
    """Yield the limits of this process's cgroup, of its ancestors and of the SLURM allocation, all of which apply."""
    for line in _PROCESS_CGROUP_PATH.read_text().splitlines() if _PROCESS_CGROUP_PATH.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in _LIMIT_FILE_NAMES:
            process_cgroup = Path(path.lstrip("/"))
            for cgroup in process_cgroup, *process_cgroup.parents:
                directory = _CGROUP_ROOT / controller / cgroup
                # A container may see only its own cgroup, mounted as the root. An unlimited cgroup contains "max".
                with suppress(OSError, ValueError):
                    limit_bytes = int((directory / _LIMIT_FILE_NAMES[controller]).read_text())
                    yield _SharedLimit(limit_bytes, _read_cgroup_usage(directory, controller))
    slurm_megabytes = int(os.environ.get("SLURM_MEM_PER_NODE") or 0) or (
        int(os.environ.get("SLURM_MEM_PER_CPU") or 0) * int(os.environ.get("SLURM_CPUS_ON_NODE") or 0)
    )
    if slurm_megabytes:
        yield _SharedLimit(slurm_megabytes << 20, 0)


def get_memory_limit_bytes() -> int | None:
    """Return the limit of the container or SLURM allocation, or None if there is none."""
    return min((limit.limit_bytes for limit in _read_shared_limits()), default=None)


def get_rlimit_remaining_bytes() -> int | None:
    """Return the additional memory that ulimit -v and -d allow this process to map, or None if it is unlimited."""
    usage = psutil.Process().memory_info()
    remaining_bytes = [
        max(limit - used_bytes, 0)
        for rlimit, used_bytes in ((resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, getattr(usage, "data", 0)))
        if (limit := resource.getrlimit(rlimit)[0]) != resource.RLIM_INFINITY
    ]
    return min(remaining_bytes, default=None)


def get_private_resident_bytes() -> int:
    """Return the resident memory of this process, without the pages of memory-mapped files."""
    usage = psutil.Process().memory_info()
    return int(usage.rss - getattr(usage, "shared", 0))


def get_remaining_memory_bytes() -> int:
    """Return the additional memory that this process can allocate, on the machine and under every limit."""
    process_bytes = get_private_resident_bytes()
    remaining_bytes = [
        psutil.virtual_memory().available,
        get_rlimit_remaining_bytes(),
        *(max(limit_bytes - max(used_bytes, process_bytes), 0) for limit_bytes, used_bytes in _read_shared_limits()),
    ]
    return int(min(byte_count for byte_count in remaining_bytes if byte_count is not None))
