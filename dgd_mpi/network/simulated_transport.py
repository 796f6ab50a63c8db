"""The spanning-tree collectives, simulated with all agents in one process."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, cast

from dgd_mpi.comm.codec import count_message_bytes
from dgd_mpi.comm.transport import T, list_subtree_agents
from dgd_mpi.network.base import Network
from dgd_mpi.utils.arrays import Array


class SimulatedTransport(Network):
    """A transport that records traffic without sending anything. It rejects the values that MPI could not send.

    Masking and encryption change no result, so they are skipped unless `message_hook` is set.

    Attributes:
        message_hook: If set, it is called with (sender, receiver, message) for every message on an edge of the tree.
            It must copy any message that it retains.
    """

    message_hook: Callable[[int, int, Any], None] | None = None

    @property
    def needs_encryption(self) -> bool:
        return super().needs_encryption and self.message_hook is not None

    @cached_property
    def _agent_depths(self) -> dict[int, int]:
        """The number of hops from the root to each agent."""
        depths = {0: 0}
        for agent, children in self.matrix.graph.tree_children.items():
            depths |= dict.fromkeys(children, depths[agent] + 1)
        return depths

    def _record_tree_pass(self, total_bytes: int) -> None:
        """Record one message on every edge of the tree, and inject the delay of the pass."""
        phase = self.timer.current_phase
        phase.tree_pass_count += self.size > 1
        phase.message_count += self.size - 1
        phase.byte_count += total_bytes
        self.inject_delay(self.matrix.graph.tree_depth)

    def _record_routed_pass(self, values: Sequence[Any]) -> None:
        """Record a pass in which each agent's entry of `values` travels between that agent and the root."""
        self._record_tree_pass(
            sum(self._agent_depths[agent] * count_message_bytes(values[agent]) for agent in range(1, self.size))
        )

    def _reduce_over_tree(
        self, values: Iterable[T], combine: Callable[[T, T], T], count_bytes: Callable[[Any], int]
    ) -> T:
        """Combine `values` in the same order as the MPI transport, so that rounding errors are identical."""
        partial_results, total_bytes = dict(enumerate(values)), 0
        for agent, children in reversed(self.matrix.graph.tree_children.items()):
            for child in children:
                if self.message_hook:
                    self.message_hook(child, agent, partial_results[child])
                total_bytes += count_bytes(partial_results[child])
                partial_results[agent] = combine(partial_results[agent], partial_results.pop(child))
        self._record_tree_pass(total_bytes)
        return partial_results[0]

    def _call_hook_top_down(self, get_message: Callable[[int], Any]) -> None:
        if self.message_hook:
            for agent, children in self.matrix.graph.tree_children.items():
                for child in children:
                    self.message_hook(agent, child, get_message(child))

    def reduce(self, local_values: Iterable[T], combine: Callable[[T, T], T]) -> T:
        return self._reduce_over_tree(local_values, combine, count_message_bytes)

    def gather(self, local_values: Iterable[T]) -> list[T] | None:
        if self.message_hook:
            return super().gather(local_values)
        all_values = list(local_values)
        self._record_routed_pass(all_values)
        return all_values

    def broadcast(self, value: T | None) -> T:
        self._call_hook_top_down(lambda child: value)
        if self.size > 1:
            self._record_tree_pass((self.size - 1) * count_message_bytes(value))
        return cast(T, value)

    def scatter(self, values: Sequence[T] | None) -> list[T]:
        all_values, children = list(values or ()), self.matrix.graph.tree_children
        self._call_hook_top_down(
            lambda child: {agent: all_values[agent] for agent in list_subtree_agents(children, child)}
        )
        self._record_routed_pass(all_values)
        return all_values

    def reduce_buffer(self, local_values: Iterable[Array], combine: Callable[[Array, Array], Array]) -> Array:
        return self._reduce_over_tree(local_values, combine, lambda message: message.nbytes)

    def broadcast_buffer(self, value: Any, like: Array) -> Array:
        self._call_hook_top_down(lambda child: value)
        self.record_buffer_pass(value.nbytes)
        return value

    def record_buffer_pass(self, bytes_per_edge: int) -> None:
        self._record_tree_pass((self.size - 1) * bytes_per_edge)
