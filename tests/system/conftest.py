import pytest

from support.ssh_hosts import create_ssh_hosts


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Four virtual hosts that run sshd."""
    with create_ssh_hosts(tmp_path_factory.mktemp("ssh")) as ssh_hosts:
        yield ssh_hosts
