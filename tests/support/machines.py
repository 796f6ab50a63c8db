"""Virtual hosts for the system tests, made of Linux namespaces that a bridge connects.

Only for use under tests/system/run.sh, which installs the environments and isolates pytest in a network namespace.
"""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from support.jobs import load_iterates, wait_until
from support.processes import MPI_ENVIRONMENT, wait_for_exit

CACHE_DIRECTORY = Path(os.environ["DGD_MPI_BEDS"], "cache")
WORK_DIRECTORY = Path(os.environ["DGD_MPI_BEDS"], "work")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
INTERRUPTED_STATUS = 75
MPI_LIBRARIES = "mpich", "openmpi"
# The hosts share this machine's cores, which Open MPI cannot detect.
_SHARED_CORE_FLAGS = "--bind-to none --mca mpi_yield_when_idle 1"
# By environment name. `site` has no MPI wheel, and uses Debian's Open MPI.
MPI_LAUNCHERS = {
    "mpich": "mpiexec",
    "openmpi": f"mpiexec {_SHARED_CORE_FLAGS}",
    "site": f"mpiexec.openmpi {_SHARED_CORE_FLAGS}",
}


def get_environment_variables(environment_name):
    """Return the variables of a shell in which the virtual environment `environment_name` is active."""
    return {"PATH": f"{WORK_DIRECTORY / environment_name / 'bin'}:{SYSTEM_PATH}"} | MPI_ENVIRONMENT


class Machine:
    """Runs commands in the namespaces of this process."""

    def get_command_prefix(self):
        return []

    def start_command(self, *command, cwd="/", env=None, **streams):
        return subprocess.Popen(
            [*self.get_command_prefix(), "env", "--chdir", str(cwd), *map(str, command)],
            env=os.environ | (env or {}),
            text=True,
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )

    def run_command(self, *command, status=0, timeout=240, **options):
        """Run `command` to completion, and assert that it exits with `status` (None accepts any)."""
        result = wait_for_exit(self.start_command(*command, **options), timeout)
        assert status in (None, result.returncode), f"{command}: {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def run_script(self, script):
        """Run the bash `script`, and return its standard output."""
        return self.run_command("bash", "-ec", script).stdout

    def try_command(self, *command, **options):
        """Run `command`, and return whether it succeeded."""
        return self.run_command(*command, status=None, **options).returncode == 0

    @contextmanager
    def run_daemon(self, log_path, *command, **options):
        """Run `command` for the duration of the block, with its output in `log_path`."""
        with log_path.open("w") as log_file:
            process = self.start_command(*command, stdout=log_file, stderr=log_file, **options)
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


LOCAL_MACHINE = Machine()


class VirtualHost(Machine):
    """A machine with its own hostname, address, /run and /dev/shm.

    Attributes:
        private_directory: A directory that no other host can read, as this host sees it.
        external_directory: The path through which the test process reaches `private_directory`.
    """

    def __init__(self, name, address, namespace_pid, private_directory):
        self.name = name
        self.address = address
        self.private_directory = private_directory
        self.external_directory = Path(f"/proc/{namespace_pid}/root{private_directory}")
        self._namespace_pid = namespace_pid

    def get_command_prefix(self):
        return ["nsenter", "--target", str(self._namespace_pid), "--net", "--uts", "--ipc", "--mount"]

    def read_sent_byte_counts(self):
        """Return the kernel's count of the bytes sent to each destination address."""
        rules = [line.split() for line in self.run_command("iptables", "-nvxL", "OUTPUT").stdout.splitlines()[2:]]
        return {rule[-1]: int(rule[1]) for rule in rules}


@contextmanager
def create_virtual_hosts(directory, bridge_name, subnet_index, host_count):
    """Yield hosts named `bridge_name` plus an index. The bridge's end of each link is named after its host."""
    addresses = {f"{bridge_name}{index}": f"10.77.{subnet_index}.{index + 10}" for index in range(host_count)}
    host_entries = "".join(f"{address} {hostname}\n" for hostname, address in addresses.items())
    (directory / "hosts").write_text(f"127.0.0.1 localhost\n{host_entries}")
    (directory / "private").mkdir()
    LOCAL_MACHINE.run_script(f"ip link add {bridge_name} type bridge; ip link set {bridge_name} up")
    with ExitStack() as stack:
        stack.callback(LOCAL_MACHINE.try_command, "ip", "link", "delete", bridge_name)
        yield [stack.enter_context(_create_host(directory, bridge_name, hostname, addresses)) for hostname in addresses]


@contextmanager
def _create_host(directory, bridge_name, hostname, addresses):
    unshare_command = "unshare", "--net", "--uts", "--ipc", "--mount", "sleep", "infinity"
    with LOCAL_MACHINE.run_daemon(directory / f"{hostname}.log", *unshare_command) as namespace_process:
        pid = namespace_process.pid
        wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n", f"the namespaces of {hostname}")
        LOCAL_MACHINE.run_script(f"""
            ip link add {hostname} type veth peer name eth0 netns {pid}
            ip link set {hostname} master {bridge_name} up""")
        host = VirtualHost(hostname, addresses[hostname], pid, directory / "private")
        host.run_script(f"""
            hostname {hostname}
            ip link set lo up
            ip address add {host.address}/24 dev eth0
            ip link set eth0 up
            mount --bind {directory}/hosts /etc/hosts
            for mount_point in /run /dev/shm {host.private_directory}; do mount -t tmpfs none $mount_point; done
            for address in {" ".join(addresses.values())}; do iptables -A OUTPUT -d $address; done""")
        yield host
        # The kernel would delete the link only later, and the next test module may reuse its name.
        LOCAL_MACHINE.try_command("ip", "link", "delete", hostname)


def load_report(output_directory):
    return json.loads((output_directory / "report.json").read_text())


def assert_matches_simulator(output_directory, flags, working_directory):
    """Train with `flags` in the simulator, and assert that the run in `output_directory` has the same iterates."""
    agent_count = load_report(output_directory)["agents"]
    simulated_directory = working_directory / f"simulated-{output_directory.name}"
    command = "dgd-mpi", "train", *flags, "--simulate", agent_count, "--out", simulated_directory
    LOCAL_MACHINE.run_command(*command, cwd=working_directory, env=get_environment_variables("mpich"))
    expected = load_iterates(simulated_directory)
    relative_error = np.abs(load_iterates(output_directory) - expected).max() / np.abs(expected).max()
    print(f"{agent_count} ranks differ from the simulator by {relative_error:.1e} of the largest entry")
    assert relative_error < 1e-10
