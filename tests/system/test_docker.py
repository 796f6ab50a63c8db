"""launch/docker.sh on a real Docker engine, with an image that is built offline on a minimal Debian."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.datasets import make_smooth_data, make_step_data, write_table
from support.jobs import wait_for_file, wait_until
from support.machines import (
    CACHE_DIRECTORY,
    INTERRUPTED_STATUS,
    LOCAL_MACHINE,
    SYSTEM_PATH,
    WORK_DIRECTORY,
    assert_matches_simulator,
    create_virtual_hosts,
    load_report,
)
from support.processes import REPOSITORY_ROOT, wait_for_exit

CGROUP_NAME = "dgd-mpi-system-tests"
BASE_IMAGE = "minimal-debian"
USER_ID = 1234
# 1,100 features give messages of over 8,192 bytes, which MPICH can lose in a container.
FLAGS = ["--data", "my data.csv", "--target", "y", "--features", "fourier", "--n-features", 1100, "--gamma", 0.5]
FLAGS += ["--plain", "--iterations", 50, "--precision", "float64", "--save-iterates", "--no-calibration"]


class DockerEngine:
    """A client of the Docker daemon that runs on `host`, with its files in `directory`."""

    def __init__(self, host, directory):
        self.host = host
        self.launch_script = directory / "repository/launch/docker.sh"
        self.env = {
            "PATH": SYSTEM_PATH,
            "DOCKER_HOST": f"unix://{directory}/socket",
            "DOCKER_CONFIG": str(directory / "client"),
            "DGD_MPI_BASE_IMAGE": BASE_IMAGE,
            "DGD_MPI_USER": f"{USER_ID}:{USER_ID}",
        }

    def run_docker(self, *arguments, **options):
        return self.host.run_command("docker", *arguments, env=self.env, **options).stdout

    def start_job(self, working_directory, *flags, **variables):
        return self.host.start_command(self.launch_script, *flags, cwd=working_directory, env=self.env | variables)

    def wait_for_job(self, job, status=0):
        """Assert that `job` exits with `status` and leaves no container, volume or network. Return its result."""
        result = wait_for_exit(job, 400)
        assert result.returncode == status, result.stdout + result.stderr
        for list_command in ("ps", "--all"), ("volume", "ls"), ("network", "ls", "--filter", "type=custom"):
            assert not self.run_docker(*list_command, "--quiet")
        return result


def copy_repository(destination):
    for name in "dgd_mpi", "docker", "launch":
        shutil.copytree(REPOSITORY_ROOT / name, destination / name)
    for name in "pyproject.toml", "README.md", ".dockerignore":
        shutil.copy(REPOSITORY_ROOT / name, destination)
    shutil.copytree(WORK_DIRECTORY / "wheels", destination / "docker/wheels", dirs_exist_ok=True)


def remove_cgroups():
    for cgroup_path in Path("/sys/fs/cgroup").glob(f"**/{CGROUP_NAME}"):
        LOCAL_MACHINE.run_command("find", cgroup_path, "-depth", "-type", "d", "-delete", status=None)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("docker")
    copy_repository(directory / "repository")
    (directory / "client/cli-plugins").mkdir(parents=True)
    (directory / "client/cli-plugins/docker-compose").symlink_to(CACHE_DIRECTORY / "compose/bin/docker-compose")
    daemon_config = {
        "data-root": f"{directory}/data",
        "exec-root": "/run/engine",
        "pidfile": "/run/engine.pid",
        "cgroup-parent": CGROUP_NAME,
        "deprecated-key-path": f"{directory}/key.json",
    }
    (directory / "daemon.json").write_text(json.dumps(daemon_config))
    with create_virtual_hosts(directory, "engine", subnet_index=2, host_count=1) as (host,):
        engine = DockerEngine(host, directory)
        dockerd_command = "dockerd", "--config-file", directory / "daemon.json", "--host", engine.env["DOCKER_HOST"]
        with host.run_daemon(directory / "dockerd.log", *dockerd_command, env=engine.env):
            wait_until(lambda: host.try_command("docker", "version", env=engine.env), f"dockerd; see {directory}")
            engine.run_docker("import", "--change", f"ENV PATH={SYSTEM_PATH}", CACHE_DIRECTORY / "base.tar", BASE_IMAGE)
            yield engine
    remove_cgroups()
    shutil.rmtree(directory / "data")


@pytest.fixture
def project_directory(tmp_path):
    directory = tmp_path / "my project"
    directory.mkdir()
    write_table(directory / "my data.csv", *make_smooth_data(600))
    os.chown(directory, USER_ID, USER_ID)
    return directory


@pytest.mark.parametrize(("node_count", "ranks_per_node"), [(3, 1), (1, 2)])
def test_containers_match_simulator(engine, project_directory, node_count, ranks_per_node):
    flags = [*FLAGS, "--topology", "path"]
    variables = {"DGD_MPI_RANKS_PER_NODE": str(ranks_per_node)}
    engine.wait_for_job(engine.start_job(project_directory, "-n", node_count, *flags, "--out", "run", **variables))
    hostnames = [site["host"] for site in load_report(project_directory / "run")["sites"]]
    assert (len(hostnames), len(set(hostnames))) == (node_count * ranks_per_node, node_count)
    assert (project_directory / "run/model.npz").stat().st_uid == USER_ID
    assert_matches_simulator(project_directory / "run", flags, project_directory)


def test_read_only_containers_compile_boosting_kernels(engine, project_directory):
    write_table(project_directory / "steps.csv", *make_step_data(600))
    flags = "--data", "steps.csv", "--target", "y", "--out", "run"
    engine.wait_for_job(engine.start_job(project_directory, "-n", 2, *flags))
    assert load_report(project_directory / "run")["parts"][0]["share"] < 1


def test_job_on_internal_network_stops_on_signal(engine, project_directory):
    job = engine.start_job(project_directory, "-n", 2, "--iterations", 10**8, "--checkpoint-every", 0.1, "--out", "run")
    wait_for_file(job, project_directory / "run/checkpoint.npz")
    containers = json.loads(engine.run_docker("inspect", *engine.run_docker("ps", "--quiet").split()))
    assert [container["NetworkSettings"]["Ports"] for container in containers] == [{}, {}]
    (network_name,) = containers[0]["NetworkSettings"]["Networks"]
    assert engine.run_docker("network", "inspect", "--format", "{{.Internal}}", network_name) == "true\n"
    head_id = engine.run_docker("ps", "--quiet", "--filter", "name=head").strip()
    engine.run_docker("kill", "--signal", "USR1", head_id)
    engine.wait_for_job(job, status=INTERRUPTED_STATUS)


def test_job_rejects_output_directory_outside_mount(engine, project_directory):
    result = engine.wait_for_job(engine.start_job(project_directory, "-n", 1, "--out", "/tmp/run"), status=2)
    assert "cannot create the output directory" in result.stderr


@pytest.fixture(scope="module")
def image(engine):
    """The name of the image, which is built as launch/docker.sh builds it."""
    build_context = engine.launch_script.parents[1]
    flags = "--build-arg", "DGD_MPI_BASE_IMAGE", "--file", build_context / "docker/Dockerfile"
    engine.run_docker("build", "--quiet", "--tag", "dgd-mpi", *flags, build_context, timeout=400)
    print(engine.run_docker("images", "--format", "{{.Repository}} {{.Size}}"))
    return "dgd-mpi"


def test_image_runs_as_non_root_user(engine, image):
    assert engine.run_docker("run", "--rm", "--network", "none", "--entrypoint", "id", image, "-u") == "1000\n"


def test_image_contains_no_private_key(engine, image):
    # A key's header is a whole line. The compiled code of `cryptography` has the same text inside a line.
    grep_arguments = "-rlE", r"^-----BEGIN .*PRIVATE KEY-----\s*$", "/etc", "/root", "/home", "/opt"
    run_flags = "--user", "0", "--rm", "--network", "none", "--entrypoint", "grep"
    assert not engine.run_docker("run", *run_flags, image, *grep_arguments, status=1)
