"""Differentially private sums. This module alone bounds each unit's contribution, adds noise and spends the budget.

Two datasets are neighbours if one has all rows of one more unit than the other. See docs/differential-privacy.md.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from dgd_mpi.comm.transport import Transport
from dgd_mpi.errors import InputError, PrivacyBudgetError
from dgd_mpi.privacy import noise
from dgd_mpi.privacy.aggregator import Aggregator
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.privacy.release_ledger import LedgerEntry, ReleaseLedger
from dgd_mpi.utils.arrays import Array

# The L2 norm of a unit's integer contribution. It makes each share of noise span so many integers that the privacy
# loss of their sum equals that of one discrete Gaussian to float64 precision (Kairouz, Liu and Steinke, 2021).
UNIT_NORM = 2**20
SENSITIVITY = UNIT_NORM + 1  # covers floating-point rounding in the clipping
ROUNDING_MARGIN = 1e-6  # the fraction of the budget that covers rounding in the sum of the costs
MAX_COLLUDER_COUNT = 3  # one more can unmask an agent; see `list_mask_peers`
AGENTS_PER_COLLUDER = 3  # so that, with at least this many agents, the colluders cost at most 1.5 times the variance
# Apart from the noisy sums, these describe no row.
ALLOWED_PURPOSES = frozenset({Purpose.NOISY_SUMS, Purpose.HOSTS, Purpose.HEADERS, Purpose.PROGRESS})


class Partition(Flag):
    """Disjoint sets of units. A release costs only the partitions that it reads (parallel composition)."""

    TRAINING = auto()
    VALIDATION = auto()
    ALL = TRAINING | VALIDATION


class Contributions(NamedTuple):
    """What one agent's rows add to one or more histograms.

    Attributes:
        cell_indices: For each histogram, the cell of each row, with shape (row_count,).
        values: What each row adds to its cell, with shape (row_count, value_count). Rows are clipped to L2 norm 1.
        unit_sizes: The number of rows in each row's unit, which divides its values. Shape (row_count,).
    """

    cell_indices: Sequence[Array]
    values: Array
    unit_sizes: Array


class NoisySums(NamedTuple):
    """For each histogram its `sums`, with shape (cell_count, value_count), and the `noise_std` of every entry."""

    sums: list[Array]
    noise_std: float


def compute_max_colluder_count(agent_count: int) -> int:
    """Return how many of `agent_count` agents may pool what they know without weakening the guarantee."""
    return min(max(agent_count // AGENTS_PER_COLLUDER, 1), agent_count - 1, MAX_COLLUDER_COUNT)


def sum_contributions(contributions: Contributions, cell_counts: Sequence[int]) -> Array:
    """Return one agent's flattened int64 histograms, to which a unit adds an L2 norm of at most `SENSITIVITY`."""
    values = np.where(np.isfinite(contributions.values), contributions.values, 0.0)
    norms = np.maximum(np.sqrt(np.einsum("ij,ij->i", values, values)), 1)
    row_scales = UNIT_NORM / math.sqrt(len(cell_counts)) / (norms * contributions.unit_sizes)
    integer_columns = np.trunc(values.T * row_scales)
    histograms = (
        np.column_stack([np.bincount(indices, column, cell_count) for column in integer_columns])
        for indices, cell_count in zip(contributions.cell_indices, cell_counts, strict=True)
    )
    return np.concatenate([histogram.ravel() for histogram in histograms]).astype(np.int64)


class BudgetGuard:
    """Releases noisy sums until the budget is spent. From its construction, `aggregator` refuses all other statistics.

    Every agent does its own accounting, and so never relies on another for the scale of its noise.

    Args:
        epsilon: With `delta`, the guarantee for each unit.
        delta: See `epsilon`.
        aggregator: Masks and sums the agents' noisy integers.
        transport: The agents.

    Attributes:
        delta: The argument.
        max_colluder_count: The noise of all other agents suffices for the guarantee.
        lost_release_count: The replayed releases whose sums were never recorded. They are charged, and read as zeros.
    """

    def __init__(self, epsilon: float, delta: float, aggregator: Aggregator, transport: Transport) -> None:
        aggregator.allowed_purposes = ALLOWED_PURPOSES
        self._aggregator, self._transport, self.delta = aggregator, transport, delta
        self._total_rho = noise.convert_epsilon_to_rho(epsilon, delta)
        self._spent_rho = dict.fromkeys(Partition, 0.0)
        self._ledger: ReleaseLedger | None = None
        self._recorded_entries: deque[LedgerEntry] = deque()
        self.max_colluder_count = compute_max_colluder_count(transport.size)
        self.lost_release_count = 0

    @property
    def is_replaying(self) -> bool:
        """Whether the next release is a recorded one."""
        return bool(self._recorded_entries)

    def attach_ledger(self, ledger: ReleaseLedger | None, recorded_entries: Sequence[LedgerEntry]) -> None:
        """Replay `recorded_entries` as the first releases. The root records later ones in `ledger`."""
        self._ledger, self._recorded_entries = ledger if self._transport.is_root else None, deque(recorded_entries)

    def compute_spent_epsilon(self) -> float:
        """Return the epsilon of all releases so far, at the budget's delta."""
        return noise.convert_rho_to_epsilon(max(self._spent_rho.values()), self.delta)

    def _compute_required_scale(self, share: float) -> float:
        return noise.compute_gaussian_scale(share * self._total_rho * (1 - ROUNDING_MARGIN), SENSITIVITY)

    def _compute_noise_scale(self, share: float, agent_count: int) -> float:
        """Return the scale of the noise of `agent_count` agents, in a release that costs `share`."""
        honest_count = self._transport.size - self.max_colluder_count
        return self._compute_required_scale(share) * math.sqrt(agent_count / honest_count)

    def compute_noise_std(self, share: float) -> float:
        """Return the noise of one histogram that costs `share` of the budget, relative to a unit's contribution."""
        return self._compute_noise_scale(share, self._transport.size) / UNIT_NORM

    def _charge_release(self, name: str, share: float, partition: Partition) -> None:
        cost = noise.compute_gaussian_cost(self._compute_required_scale(share), SENSITIVITY)
        spent_rho = max(self._spent_rho[member] for member in partition)
        if not spent_rho + cost <= self._total_rho:
            raise PrivacyBudgetError(
                f"the release {name!r} needs {share:.3g} of the privacy budget, "
                f"but only {1 - spent_rho / self._total_rho:.3g} is left"
            )
        for member in partition:
            self._spent_rho[member] += cost

    def _replay_release(self, name: str, entry_count: int) -> Array:
        entry = self._recorded_entries.popleft()
        if entry.sums is None:
            self.lost_release_count += 1
            return np.zeros(entry_count)
        if (entry.name, len(entry.sums)) != (name, entry_count):
            raise InputError(f"cannot resume: the recorded release {entry.name!r} does not match this run's {name!r}")
        return np.array(entry.sums)

    def _draw_release(self, name: str, share: float, local_sums: list[Array]) -> Array:
        if self._ledger:
            self._ledger.begin_release(name)
        # Agents in one process can read each other's memory, so one draw stands for all their shares.
        scale = self._compute_noise_scale(share, len(local_sums))
        local_sums[0] += noise.sample_discrete_gaussian(scale, len(local_sums[0]))
        sums = self._aggregator.allreduce_integer_sum(Purpose.NOISY_SUMS, local_sums)
        if self._ledger:
            self._ledger.complete_release(sums.tolist())
        return sums

    def release_sums(
        self,
        name: str,
        share: float,
        partition: Partition,
        local_contributions: Sequence[Contributions],
        cell_counts: Sequence[int],
    ) -> NoisySums:
        """Return the noisy sums of all agents' contributions. Collective.

        Args:
            name: Identifies the release in the ledger and in errors.
            share: The fraction of the budget's rho to spend.
            partition: The units whose rows contribute.
            local_contributions: One for each local agent.
            cell_counts: The number of cells of each histogram. It may depend only on earlier releases.

        Raises:
            PrivacyBudgetError: Less than `share` of the budget is left. Nothing is sent.
        """
        self._charge_release(name, share, partition)
        value_count = local_contributions[0].values.shape[1]
        if self.is_replaying:
            flat_sums = self._replay_release(name, sum(cell_counts) * value_count)
        else:
            local_sums = [sum_contributions(contributions, cell_counts) for contributions in local_contributions]
            flat_sums = self._draw_release(name, share, local_sums)
        histogram_factor = math.sqrt(len(cell_counts))
        sums = flat_sums.reshape(-1, value_count) * (histogram_factor / UNIT_NORM)
        return NoisySums(np.split(sums, np.cumsum(cell_counts)[:-1]), self.compute_noise_std(share) * histogram_factor)


@dataclass(frozen=True)
class BudgetAccount:
    """The part of the budget of `guard` that one stage may spend: `share` of it, on the units of `partition`."""

    guard: BudgetGuard
    partition: Partition
    share: float

    @property
    def noise_std(self) -> float:
        """The noise of one histogram that would spend the whole account."""
        return self.guard.compute_noise_std(self.share)

    def release_sums(
        self, name: str, share: float, local_contributions: Sequence[Contributions], cell_counts: Sequence[int]
    ) -> NoisySums:
        """Call `BudgetGuard.release_sums`, where `share` is a fraction of this account. Collective."""
        return self.guard.release_sums(name, share * self.share, self.partition, local_contributions, cell_counts)
