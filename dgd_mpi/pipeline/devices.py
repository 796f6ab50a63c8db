"""Assignment of each rank to the device that --device names."""

from collections.abc import Sequence

from dgd_mpi.backend import Backend, get_backend
from dgd_mpi.backend.devices import create_cuda_backend
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import HostInfo, group_agents_by_machine


def select_backend(device: str, network: Network, hosts: Sequence[HostInfo]) -> Backend:
    """Return this process's back end for `device`, given the `hosts` of all agents. Collective.

    Raises:
        InputError: Some rank lacks the device.
    """
    if device == "cpu":
        return get_backend()
    agent = network.agents[0]
    local_rank = next(agents.index(agent) for agents in group_agents_by_machine(hosts) if agent in agents)
    return network.run_with_error_propagation(lambda: create_cuda_backend(local_rank, hosts[agent].hostname))
