"""Asynchronous gossip with bounded staleness: a message has K iterations in which to arrive.

An agent's row is stored as the sum of K slots, which are sent in round-robin order. Each call replaces the slot that
was sent K calls ago by its average over the neighbours, adds the method's update of the row since the previous call,
and sends the slot again. Every update is thus mixed once in K calls, and the mean over agents is preserved exactly.
For K = 1, equation (3) becomes the protocol of the paper's Appendix A.

Along an eigenvector of P, gradient steps reach the iterate through G(z) = (1 - z^-K) / ((z - 1)(1 - lambda z^-K)).
For lambda in [0, 1], Re G >= -(K + 3)/4 on the unit circle. By the circle criterion, equation (3) on the squared loss
is then stable for eta L < 4/(K + 3), however the agents' risks differ.
"""

from collections.abc import Callable

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.fixed import MixOnlyGossip
from dgd_mpi.theory.tuning import compute_max_step_size
from dgd_mpi.utils.arrays import Array


class StaleGossip(MixOnlyGossip):
    """Gossip with non-blocking exchanges, each of which completes K = `staleness` calls after it starts.

    In `state`, "parts" holds the slots as last sent and "averages" their neighbourhood averages, both with shape
    (local_agent_count, staleness, column_count). "row" holds the previous result of `mix`.
    """

    def __init__(self, network: Network, staleness: int, seed: int = 0) -> None:
        super().__init__(network, seed)
        self.staleness, self.has_fixed_matrix = staleness, False
        self._damping = network.matrix.damping
        self.lowest, self.gap = 0.0, network.matrix.damped_gap / staleness
        self.longest_step = compute_max_step_size(staleness)
        self._pending_mixes: dict[int, Callable[[], Array]] = {}  # by slot index, oldest first

    def _complete_mix(self, slot_index: int) -> None:
        self.state["averages"][:, slot_index] = self._pending_mixes.pop(slot_index)()

    def mix(self, values: Array) -> Array:
        state = self.state
        if "parts" not in state:
            shape = len(values), self.staleness, values.shape[1]
            state.update(parts=np.zeros(shape), averages=np.zeros(shape), row=np.zeros_like(values))
        if state["row"].shape != values.shape:
            raise InputError(
                "--staleness tracks one message, but this method mixes several; concatenate them with np.hstack"
            )
        self.tracked_mix_count += 1
        slot_index = self.increment_counter("exchanges") % self.staleness
        if slot_index in self._pending_mixes:
            self._complete_mix(slot_index)
        slot = state["parts"][:, slot_index]
        mixed = values + self._damping * (state["averages"][:, slot_index] - slot)
        slot += mixed - state["row"]
        state["row"][...] = mixed
        self._pending_mixes[slot_index] = self.network.start_mix(slot)
        return mixed

    def wait_for_pending_messages(self) -> None:
        for slot_index in list(self._pending_mixes):
            self._complete_mix(slot_index)

    def settled(self, iterates: Array) -> Array:
        """Return `iterates` including the averages that have arrived but that `mix` has not yet applied."""
        if "parts" not in self.state:
            return iterates
        return iterates + (self.state["averages"] - self.state["parts"]).sum(axis=1)
