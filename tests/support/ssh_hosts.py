"""Virtual hosts with ssh servers for the system tests, jobs on them, and slow links between them."""

import subprocess
from contextlib import ExitStack, contextmanager

from support.jobs import wait_until
from support.machines import LOCAL_MACHINE, MPI_LAUNCHERS, create_virtual_hosts, get_environment_variables
from support.processes import REPOSITORY_ROOT, wait_for_exit

HOSTS_SCRIPT = REPOSITORY_ROOT / "launch/hosts.sh"
BRIDGE_NAME = "node"


@contextmanager
def create_ssh_hosts(directory):
    """Yield four hosts that can log in to each other, with their keys and logs in `directory`."""
    for key_name in "host", "user":
        LOCAL_MACHINE.run_command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key_name)
    (directory / "known_hosts").write_text("* " + (directory / "host.pub").read_text())
    (directory / "ssh_config").write_text(
        f"IdentityFile {directory}/user\nUserKnownHostsFile {directory}/known_hosts\nBatchMode yes\n"
    )
    (directory / "sshd_config").write_text(
        f"HostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\nAuthenticationMethods publickey\n"
        f"StrictModes no\nPidFile none\nSetEnv HOME={directory}\n"
    )
    with create_virtual_hosts(directory, BRIDGE_NAME, subnet_index=1, host_count=4) as hosts, ExitStack() as daemons:
        for host in hosts:
            host.run_script(f"mkdir /run/sshd; mount --bind {directory}/ssh_config /etc/ssh/ssh_config")
            sshd_command = "/usr/sbin/sshd", "-D", "-e", "-f", directory / "sshd_config"
            daemons.enter_context(host.run_daemon(directory / f"{host.name}-sshd.log", *sshd_command))
        for host in hosts:
            wait_until(lambda host=host: hosts[0].try_command("ssh", host.name, "true"), f"sshd on {host.name}")
        yield hosts


def start_on_hosts(hosts, library, *flags, line_template="{}", script_flags=()):
    """Start launch/hosts.sh on the first host.

    Args:
        hosts: The hosts of the hostfile.
        library: The name of the environment.
        flags: The arguments after the hostfile.
        line_template: The format of a hostfile line, with a placeholder for the hostname.
        script_flags: The arguments before the hostfile.
    """
    root_host = hosts[0]
    hostfile_text = "".join(line_template.format(host.name) + "\n" for host in hosts)
    (root_host.external_directory / "hostfile").write_text(hostfile_text)
    env = get_environment_variables(library) | {"DGD_MPI_LAUNCHER": MPI_LAUNCHERS[library]}
    command = HOSTS_SCRIPT, *script_flags, "hostfile", *flags
    return root_host.start_command(*command, cwd=root_host.private_directory, env=env)


def train_on_hosts(hosts, library, run_name, *flags, status=0, **options):
    """Train on `hosts`, assert that the job exits with `status`, and return its output directory."""
    result = wait_for_exit(start_on_hosts(hosts, library, *flags, "--out", run_name, **options), 240)
    assert result.returncode == status, result.stdout + result.stderr
    return hosts[0].external_directory / run_name


@contextmanager
def delay_link(hosts, directory, delay_milliseconds=40):
    """Delay the second host's link in each direction, by routing it through two taps that wirefilter connects."""
    link_name = hosts[1].name
    LOCAL_MACHINE.run_script(f"""
        ip link add delayed type bridge
        for tap in hosttap bridgetap; do ip tuntap add $tap mode tap; done
        ip link set {link_name} master delayed
        ip link set hosttap master delayed up
        ip link set bridgetap master {BRIDGE_NAME} up
        ip link set delayed up""")

    def run_vde_daemon(log_name, *command):
        # It needs priority over busy-waiting ranks, and an open stdin, since it exits at the end of its input.
        return LOCAL_MACHINE.run_daemon(directory / log_name, "nice", "-n", "-15", *command, stdin=subprocess.PIPE)

    socket_directory = directory / "s"  # short, because the length of a socket's path is limited
    try:
        with run_vde_daemon("switch.log", "vde_switch", "--hub", "--tap", "hosttap", "--sock", socket_directory):
            wait_until((socket_directory / "ctl").exists, "the switch")
            endpoints = f"{socket_directory}:tap://bridgetap"
            with run_vde_daemon("wirefilter.log", "wirefilter", "-v", endpoints, "-d", delay_milliseconds):
                wait_until(lambda: hosts[0].try_command("ssh", link_name, "true"), "the delayed link")
                yield
    finally:
        LOCAL_MACHINE.run_script(f"""
            ip link set {link_name} master {BRIDGE_NAME}
            for link in hosttap bridgetap delayed; do ip link delete $link; done""")


@contextmanager
def throttle_links(hosts):
    """Limit the outgoing bandwidth of each of `hosts` to 4 Mbit/s."""
    for host in hosts:
        host.run_script("tc qdisc add dev eth0 root tbf rate 4mbit burst 1600 latency 2s")
    try:
        yield
    finally:
        for host in hosts:
            host.run_script("tc qdisc delete dev eth0 root")
