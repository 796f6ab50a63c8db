"""The scripts in launch/: their argument validation, and their calls to stubs of docker and SLURM."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import MPIEXEC, REPOSITORY_ROOT

LAUNCH_DIRECTORY = REPOSITORY_ROOT / "launch"


def run_script(name, *arguments, cwd):
    search_path = f"{Path(sys.executable).parent}:{Path(MPIEXEC).parent}:/usr/bin:/bin"
    command = [LAUNCH_DIRECTORY / name, *arguments]
    return subprocess.run(command, cwd=cwd, env={"PATH": search_path}, capture_output=True, text=True, timeout=60)


def write_stub(path, shell_code):
    path.write_text(f"#!/bin/sh\n{shell_code}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("hostfile_text", "flags", "cause"),
    [
        pytest.param("localhost:2\nlocalhost:two\n", [], "line 2: expected HOST", id="invalid-slots"),
        pytest.param("# nothing yet\n", [], "lists no hosts", id="no-hosts"),
        pytest.param("localhost slots=2\r\nlocalhost", ["-n", "4"], "has 3 slots", id="too-few-slots"),
        pytest.param("localhost\n", ["-n", "0"], "-n must be an integer", id="no-ranks"),
    ],
)
def test_hosts_script_rejects_invalid_input(tmp_path, hostfile_text, flags, cause):
    (tmp_path / "my hosts").write_text(hostfile_text)
    result = run_script("hosts.sh", "my hosts", *flags, cwd=tmp_path)
    assert result.returncode == 2
    assert cause in result.stderr


@pytest.mark.parametrize(("name", "slot_count"), [("mpich.txt", 10), ("openmpi.txt", 10), ("sites.txt", 3)])
def test_hosts_script_parses_example_hostfile(name, slot_count):
    result = run_script("hosts.sh", name, "-n", "99", cwd=REPOSITORY_ROOT / "hostfiles")
    assert f"has {slot_count} slots" in result.stderr


@pytest.mark.parametrize(
    ("help_text", "is_quiet"), [("--file", False), ("--file --progress", True)], ids=["old-compose", "new-compose"]
)
def test_docker_script_passes_only_supported_flags(tmp_path, help_text, is_quiet):
    write_stub(tmp_path / "docker", f'echo "$*" >>calls\n[ "$2" != --help ] || echo {help_text}')
    variables = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    subprocess.run([LAUNCH_DIRECTORY / "docker.sh"], cwd=tmp_path, env=variables, check=True)
    *_, run_call, down_call = (tmp_path / "calls").read_text().splitlines()
    assert " run " in run_call
    assert " down " in down_call
    assert ("--progress quiet" in run_call, "--progress quiet" in down_call) == (is_quiet, is_quiet)


@pytest.mark.parametrize(
    ("array_variables", "expected_job_id"),
    [({}, "70"), ({"SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "0"}, "70_0")],
    ids=["single-job", "array-task"],
)
def test_interrupted_batch_job_requeues_only_itself(tmp_path, array_variables, expected_job_id):
    write_stub(tmp_path / "mpiexec", "exit 75")
    write_stub(tmp_path / "scontrol", 'echo "$*" >calls')
    variables = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURM_JOB_ID": "70", "SLURM_NTASKS": "2"} | array_variables
    assert subprocess.run(["bash", LAUNCH_DIRECTORY / "train.sbatch"], cwd=tmp_path, env=variables).returncode == 75
    assert (tmp_path / "calls").read_text() == f"requeue {expected_job_id}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        pytest.param(["1,x"], "a rank count must be an integer", id="not-integer"),
        pytest.param(["2,4,2"], "rank count 2 occurs twice", id="duplicate"),
        pytest.param(["1,2", "--", "--out=here"], "remove --out", id="out-flag"),
    ],
)
def test_sweep_script_rejects_invalid_arguments_before_submitting(tmp_path, arguments, cause):
    result = run_script("sweep.sh", "sweep", *arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())
