"""The memory limit on the rows that are read."""

import gzip

import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io import memory
from dgd_mpi.io.readers import text
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.row_filter import LabelledRowReader
from dgd_mpi.io.source import ReadOptions
from dgd_mpi.utils import memory_limits

from support.launcher_variables import isolate_environment
from support.processes import run_python
from support.table_files import format_numeric_rows, write_file


def test_memory_limit_counts_only_retained_rows(tmp_path, monkeypatch):
    path = write_file(tmp_path, "a,b,c\n" + format_numeric_rows() * 20)
    retained_batches = []

    def get_used_bytes():
        return len(retained_batches) * memory.MIN_CHECKED_BYTES

    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 500)
    monkeypatch.setattr(memory, "get_private_resident_bytes", get_used_bytes)
    monkeypatch.setattr(memory, "get_remaining_memory_bytes", lambda: 10 * memory.MIN_CHECKED_BYTES - get_used_bytes())
    reader = LabelledRowReader(open_source(str(path), ReadOptions()), {"c": 2}, ["c"], False)
    assert sum(map(len, reader)) == 600
    with pytest.raises(InputError, match="too many rows for the available memory"):
        retained_batches.extend(reader)
    assert len(retained_batches) == 6


@pytest.mark.slow
def test_address_space_limit_gives_one_line_error(tmp_path):
    first_member = gzip.compress(("a,b,c\n" + format_numeric_rows()).encode())
    path = write_file(tmp_path, first_member + gzip.compress(b"1,2,3\n2,1,3\n" * 2**20) * 100, "rows.gz")
    script = f"""
import resource, runpy, sys, duckdb, psutil, scipy.linalg
limit = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
sys.argv[1:] = ["--data", {str(path)!r}, "--target", "c", "--simulate", "2", "--out", {str(tmp_path / "run")!r}]
runpy.run_module("dgd_mpi.train", run_name="__main__")
"""
    (line,) = run_python("-c", script, status=2).stderr.splitlines()
    assert "too many rows for the available memory" in line


GIB = 2**30
CGROUP_FILES = {
    "v2": {
        "cgroup": "0::/job/task",
        "job/memory.max": 10 * GIB,
        "job/memory.stat": f"anon {8 * GIB}\nfile {2 * GIB}\nshmem {2 * GIB - 500}",
        "job/task/memory.max": 9 * GIB,
    },
    "v1": {
        "cgroup": "4:memory:/docker/unmounted",
        "memory/memory.limit_in_bytes": 10 * GIB,
        "memory/memory.stat": f"rss 1\ntotal_cache {GIB}\ntotal_rss {10 * GIB - 500}",
    },
}


@pytest.mark.parametrize("version", CGROUP_FILES)
def test_memory_limit_applies_remaining_memory_of_container(version, tmp_path, monkeypatch):
    isolate_environment(monkeypatch, {})
    for name, content in CGROUP_FILES[version].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory_limits, "_PROCESS_CGROUP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(memory_limits, "_CGROUP_ROOT", tmp_path)
    assert memory_limits.get_remaining_memory_bytes() == 500
    resident_byte_counts = iter([0, 2 * memory.MIN_CHECKED_BYTES])
    monkeypatch.setattr(memory, "get_private_resident_bytes", resident_byte_counts.__next__)
    source = open_source(str(write_file(tmp_path, "a,b,c\n" + format_numeric_rows())), ReadOptions())
    with pytest.raises(InputError, match=r"too many rows for the available memory.*container"):
        list(LabelledRowReader(source, {"c": 2}, ["c"], False))
