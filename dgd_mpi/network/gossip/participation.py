"""Partial participation: agents that are inactive in randomly chosen iterations."""

from dataclasses import dataclass

from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import sample_uniform_at


@dataclass
class PartialParticipation:
    """A random schedule that every agent can compute from the seed, so that none waits for an inactive agent.

    Attributes:
        seed: The seed of the schedule, equal on all agents.
        inactive_probability: The probability that an agent is inactive in an iteration.
        iteration: The current iteration, which the training loop updates.
    """

    seed: int
    inactive_probability: float
    iteration: int = 0

    def sample_active_mask(self, agent_indices: Array) -> Array:
        """Return whether each of `agent_indices`, an array of any shape, is active in the current iteration."""
        return sample_uniform_at(self.seed, "attendance", self.iteration, agent_indices) >= self.inactive_probability
