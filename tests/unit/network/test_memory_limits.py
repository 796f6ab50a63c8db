"""Reading a host's memory limits, and validating allocations against them."""

import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.network import host_info
from dgd_mpi.network.memory import validate_available_memory
from dgd_mpi.utils import memory_limits

from support.launcher_variables import isolate_environment


@pytest.mark.parametrize(
    ("process_cgroups", "limit_files", "expected"),
    [
        pytest.param(
            "0::/job/step/task",
            {"job/memory.max": 500, "job/step/memory.max": 700, "job/step/task/memory.max": "max"},
            500,
            id="v2-nested",
        ),
        pytest.param(
            "4:memory:/a/b\n1:cpu:/c\n0::/", {"memory/a/b/memory.limit_in_bytes": 300, "c/memory.max": 1}, 300, id="v1"
        ),
        pytest.param("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": 200}, 200, id="v1-container"),
        pytest.param("0::/job", {"job/memory.max": "max", "other/memory.max": 100}, None, id="unlimited"),
    ],
)
def test_memory_limit_is_minimum_over_ancestor_cgroups(monkeypatch, tmp_path, process_cgroups, limit_files, expected):
    isolate_environment(monkeypatch, {})
    for name, content in (limit_files | {"cgroup": process_cgroups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory_limits, "_PROCESS_CGROUP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(memory_limits, "_CGROUP_ROOT", tmp_path)
    assert host_info.get_local_host_info().memory_limit_bytes == expected


def test_validate_available_memory_applies_ulimit_per_process():
    first, second = (host_info.HostInfo("host", "machine", frozenset([0]), 90, None, pid, 10) for pid in (1, 2))
    validate_available_memory([6, 6], [first, second], "rows", "Use less")
    with pytest.raises(InputError, match="to one process under ulimit"):
        validate_available_memory([6, 6], [first, first], "rows", "Use less")
