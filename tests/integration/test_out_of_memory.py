"""Commands that need more memory than the process may use."""

import re
import sys
from dataclasses import replace

import pytest

import dgd_mpi
from dgd_mpi.models.kernel.trainer import KernelTrainer
from dgd_mpi.network.host_info import get_local_host_info

from support.datasets import make_smooth_data, write_table
from support.processes import run_python


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux resource limits")
@pytest.mark.parametrize("resource_name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_train_rejects_feature_count_exceeding_ulimit(resource_name, tmp_path):
    script = f"""
import resource, sys, dgd_mpi.train
resource.setrlimit(resource.{resource_name}, (3_000_000_000, 3_000_000_000))
sys.exit(dgd_mpi.train.main())
"""
    data_path = write_table(tmp_path / "data.csv", *make_smooth_data(500))
    flags = "--data", data_path, "--target", "y", "--simulate", 2, "--features", "fourier", "--n-features", 8192
    flags += "--gradient", "gram"
    result = run_python("-c", script, *flags, cwd=tmp_path, status=2)
    match = re.search(r"([\d.]+) GB is available to one process under ulimit.*Lower --n-features", result.stderr)
    assert 0 < float(match[1]) < 3  # the limit, minus the memory that is already mapped


@pytest.mark.parametrize("module", ["network.host_info", "models.blend.trainer"], ids=["at_start", "after_loading"])
def test_tree_memory_is_checked_before_kernel_fit(monkeypatch, module):
    small_host = replace(get_local_host_info(), free_memory_bytes=100_000)
    monkeypatch.setattr(f"dgd_mpi.{module}.get_local_host_info", lambda: small_host)
    monkeypatch.setattr(KernelTrainer, "fit", lambda *_: pytest.fail("the kernel model was fitted"))
    with pytest.raises(dgd_mpi.InputError, match=r"for the boosted trees.*Use --model kernel"):
        dgd_mpi.fit(*make_smooth_data(500), simulate=2)


def test_command_reports_memory_error_in_one_line():
    script = "import sys; from dgd_mpi.cli.runner import run_command; sys.exit(run_command(lambda: bytes(2**60)))"
    (line,) = run_python("-c", script, status=1).stderr.splitlines()
    assert line.startswith("dgd_mpi: out of memory. Use fewer rows or features")
