"""The transport interface: collective operations over a spanning tree of the graph."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from dgd_mpi.utils.arrays import Array

T = TypeVar("T")


def list_subtree_agents(children: Mapping[int, Sequence[int]], subtree_root: int) -> list[int]:
    """Return `subtree_root` and its descendants in breadth-first order, given each agent's `children`."""
    agents = [subtree_root]
    for agent in agents:
        agents += children[agent]
    return agents


class Transport(ABC):
    """Collective operations over a spanning tree whose root is agent 0.

    A `local_values` argument has one entry for each local agent. Values are combined in a fixed order, so that MPI and
    the simulator give bit-identical results. `dgd_mpi.comm.codec` lists the types that can be sent.

    Attributes:
        size: The number of agents in the network.
        agents: The indices of the local agents, which this process holds: one under MPI, all in the simulator.
        is_root: Whether agent 0 is local.
    """

    def __init__(self, size: int, agents: range) -> None:
        self.size = size
        self.agents = agents
        self.is_root = 0 in agents

    @property
    def needs_encryption(self) -> bool:
        """Whether another party could read the messages, so that they must be masked or encrypted."""
        return self.size > 1

    @abstractmethod
    def reduce(self, local_values: Iterable[T], combine: Callable[[T, T], T]) -> T | None:
        """Combine the `local_values` of all agents pairwise, from the leaves to the root. Collective.

        Args:
            local_values: One value for each local agent.
            combine: Takes an agent's partial result and that of one child, and returns their combination.

        Returns:
            The result on the root, and None elsewhere.
        """

    def gather(self, local_values: Iterable[T]) -> list[T] | None:
        """Return the `local_values` of all agents in agent order on the root, and None elsewhere. Collective."""
        values_by_agent = self.reduce(
            [{agent: value} for agent, value in zip(self.agents, local_values, strict=True)], operator.or_
        )
        return None if values_by_agent is None else [values_by_agent[agent] for agent in range(self.size)]

    @abstractmethod
    def broadcast(self, value: T | None) -> T:
        """Return the root's `value` in every process. Collective."""

    @abstractmethod
    def scatter(self, values: Sequence[T] | None) -> list[T]:
        """Return the local agents' entries of the root's `values`. Collective.

        `values` has one entry for each agent on the root, and is None elsewhere. An entry travels only along the path
        from the root to its agent.
        """

    @abstractmethod
    def reduce_buffer(self, local_values: Iterable[Array], combine: Callable[[Array, Array], Array]) -> Array | None:
        """Reduce 1-D arrays of equal length and dtype as `reduce` does, but send only their raw bytes. Collective."""

    @abstractmethod
    def broadcast_buffer(self, value: Array | None, like: Array) -> Array:
        """Broadcast the root's 1-D array `value`, which has the dtype of `like`, as raw bytes. Collective."""

    def record_buffer_pass(self, bytes_per_edge: int) -> None:
        """Record a tree pass of `bytes_per_edge` without sending it. Requires that all agents are local."""
        raise NotImplementedError
