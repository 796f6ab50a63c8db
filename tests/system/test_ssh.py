"""launch/hosts.sh on real ssh hosts that share no data, under both MPI libraries."""

import itertools
import json
import platform
import shutil
import sys
from contextlib import contextmanager

import pytest

from support import socket_probe
from support.datasets import make_smooth_data, write_table
from support.jobs import find_rank_processes, is_alive, wait_for_file, wait_until
from support.machines import (
    INTERRUPTED_STATUS,
    LOCAL_MACHINE,
    MPI_LAUNCHERS,
    MPI_LIBRARIES,
    WORK_DIRECTORY,
    assert_matches_simulator,
    get_environment_variables,
    load_report,
)
from support.processes import wait_for_exit
from support.ssh_hosts import BRIDGE_NAME, HOSTS_SCRIPT, delay_link, start_on_hosts, throttle_links, train_on_hosts

parametrize_library = pytest.mark.parametrize("library", MPI_LIBRARIES)


@contextmanager
def rename_hosts(hosts, hostnames):
    """Temporarily give `hosts` the `hostnames`, and add those to /etc/hosts."""
    original_entries = hosts[0].run_script("cat /etc/hosts")
    try:
        for host, hostname in zip(hosts, hostnames, strict=True):
            host.run_script(f"hostname {hostname}; echo {host.address} {hostname} >>/etc/hosts")
        yield
    finally:
        hosts[0].run_script(f"printf %s '{original_entries}' >/etc/hosts")
        for host in hosts:
            host.run_script(f"hostname {host.name}")


def measure_socket_exchange(hosts, byte_count):
    """Return the seconds in which the first two `hosts` exchange `byte_count` bytes without MPI."""
    probe_command = sys.executable, "-P", socket_probe.__file__
    server = hosts[1].start_command(*probe_command, "listen", hosts[1].address, byte_count)
    assert server.stdout.readline() == "listening\n"
    seconds = float(hosts[0].run_command(*probe_command, "connect", hosts[1].address, byte_count).stdout)
    wait_for_exit(server)
    return seconds


# Each library gets the hostfile syntax of the other.
@pytest.mark.parametrize(
    ("library", "line_template"), [("mpich", "{} slots=1"), ("openmpi", "{}:1  # a comment")], ids=MPI_LIBRARIES
)
def test_resumed_run_on_private_data_matches_simulator(hosts, library, line_template, tmp_path):
    for rank, host in enumerate(hosts[:3]):
        data_path = write_table(tmp_path / f"site{rank}.csv", *make_smooth_data(200 + 90 * rank, rank))
        shutil.copy(data_path, host.external_directory)
    flags = ["--data", "site{rank}.csv", "--target", "y", "--n-features", 64, "--gamma", 0.5, "--topology", "path"]
    flags += ["--precision", "float64", "--save-iterates", "--no-calibration"]
    arguments = hosts[:3], library, f"sites-{library}", *flags
    train_on_hosts(*arguments, "--wall-time", 0.01, line_template=line_template, status=INTERRUPTED_STATUS)
    output_directory = train_on_hosts(*arguments, "--resume", line_template=line_template)
    assert [site["host"] for site in load_report(output_directory)["sites"]] == ["node0", "node1", "node2"]
    assert [path.name for path in hosts[1].external_directory.iterdir()] == ["site1.csv"]
    assert_matches_simulator(output_directory, flags, tmp_path)


@pytest.mark.parametrize("library", [*MPI_LAUNCHERS, *["intel"] * (platform.machine() == "x86_64")])
def test_ranks_fill_slots_when_hostnames_differ_only_in_domain(hosts, library):
    slot_counts = {"gpu.a.test": 1, "gpu.b.test": 3, "gpu.c.test": 2}
    hostfile_text = "".join(f"{hostname}:{slot_count}\n" for hostname, slot_count in slot_counts.items())
    (hosts[0].external_directory / "domains").write_text(hostfile_text)
    env = get_environment_variables(library) | {"DGD_MPI_LAUNCHER": MPI_LAUNCHERS.get(library, "mpiexec")}
    if library == "intel":  # its wheel has no module file that sets the path of the network providers
        env["FI_PROVIDER_PATH"] = str(WORK_DIRECTORY / "intel/lib/libfabric")
    command = HOSTS_SCRIPT, "--doctor", "domains", "-n", 5, "--topology", "path", "--json"
    with rename_hosts(hosts[:3], slot_counts):
        result = hosts[0].run_command(*command, cwd=hosts[0].private_directory, env=env, timeout=120)
    ranks_by_host = {host["name"]: host["ranks"] for host in json.loads(result.stdout)["hosts"]}
    assert ranks_by_host == {"gpu.a.test": [0], "gpu.b.test": [1, 2, 3], "gpu.c.test": [4]}


@parametrize_library
def test_path_graph_sends_traffic_only_between_neighbours(hosts, library, tmp_path):
    feature_count, iteration_count = 1024, 1000
    flags = ["--topology", "path", "--n-features", feature_count, "--iterations", iteration_count]
    flags += ["--samples-per-agent", 32, "--save-iterates", "--no-calibration"]
    counts_before = [host.read_sent_byte_counts() for host in hosts]
    output_directory = train_on_hosts(hosts, library, f"path-{library}", *flags)
    counts_after = [host.read_sent_byte_counts() for host in hosts]
    neighbour_counts, other_counts = [], []
    for sender, receiver in itertools.permutations(range(4), 2):
        address = hosts[receiver].address
        byte_count = counts_after[sender][address] - counts_before[sender][address]
        (neighbour_counts if abs(sender - receiver) == 1 else other_counts).append(byte_count)
    print(f"bytes between neighbours: {min(neighbour_counts):,} to {max(neighbour_counts):,}")
    print(f"bytes between other hosts: at most {max(other_counts):,}")
    assert min(neighbour_counts) >= 8 * feature_count * iteration_count
    assert max(other_counts) < 0.01 * min(neighbour_counts)
    assert_matches_simulator(output_directory, flags, tmp_path)


@pytest.mark.exclusive
@parametrize_library
@pytest.mark.parametrize(("link_type", "feature_count"), [("delayed", 64), ("throttled", 4096)])
def test_tau_matches_socket_exchange_time(hosts, library, link_type, feature_count, tmp_path):
    flags = "--n-features", feature_count, "--samples-per-agent", 64, "--iterations", 3, "--calibration-seconds", 3
    with delay_link(hosts[:2], tmp_path) if link_type == "delayed" else throttle_links(hosts[:2]):
        socket_seconds = measure_socket_exchange(hosts, 8 * feature_count)
        output_directory = train_on_hosts(hosts[:2], library, f"{link_type}-{library}", *flags)
    timing = load_report(output_directory)["timing"]
    print(f"an exchange took {timing['exchange_seconds'] * 1e3:.1f} ms, and {socket_seconds * 1e3:.1f} ms without MPI")
    assert socket_seconds > 0.035
    assert timing["tau"] * timing["sample_seconds"] == pytest.approx(socket_seconds, rel=0.2)


@pytest.mark.exclusive
def test_doctor_identifies_slow_edge(hosts, tmp_path):
    path_hosts = [hosts[0], hosts[2], hosts[1]]
    with delay_link(hosts, tmp_path):
        socket_seconds = measure_socket_exchange(hosts, 8)
        job = start_on_hosts(path_hosts, "mpich", "--topology", "path", "--json", script_flags=["--doctor"])
        result = wait_for_exit(job, 240)
    assert result.returncode == 0, result.stderr
    diagnosis = json.loads(result.stdout)
    fast_seconds, slow_seconds = (edge["delay_seconds"] for edge in diagnosis["edges"])
    print(f"doctor measured {fast_seconds * 1e3:.2f} ms and {slow_seconds * 1e3:.1f} ms")
    assert [host["name"] for host in diagnosis["hosts"]] == [host.name for host in path_hosts]
    assert slow_seconds == pytest.approx(socket_seconds, rel=0.2)
    assert fast_seconds < slow_seconds / 4


@pytest.mark.exclusive
@parametrize_library
def test_watchdog_names_disconnected_host(hosts, library):
    run_name = f"disconnected-{library}"
    flags = "--iterations", 10**8, "--checkpoint-every", 0.1, "--stall-timeout", 4, "--out", run_name
    job = start_on_hosts(hosts[:2], library, *flags)
    output_directory = hosts[0].external_directory / run_name
    wait_for_file(job, output_directory / "checkpoint.npz")
    (root_process,) = find_rank_processes(job, 1)
    LOCAL_MACHINE.run_script("ip link set node1 nomaster")
    try:
        wait_until(lambda: not is_alive(root_process), "rank 0 to exit", 60)
        if library == "mpich":  # Open MPI's launcher waits for its daemon on the disconnected host
            wait_until(lambda: job.poll() is not None, "the launcher to exit", 60)
    finally:
        LOCAL_MACHINE.run_script(f"ip link set node1 master {BRIDGE_NAME}")
    assert wait_for_exit(job).returncode != 0
    assert "rank 1 on node1, has sent no heartbeat" in (output_directory / "error-rank0.txt").read_text()
