"""Collective operations on statistics. Every statistic crosses the network here, tagged with its `Purpose`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dgd_mpi.comm.transport import T, Transport
from dgd_mpi.errors import PrivacyBudgetError
from dgd_mpi.privacy.policy import COUNT_TOLERANCE, PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.privacy.release_log import Content, Protection, Recipients, ReleaseLog
from dgd_mpi.privacy.secure_aggregation.summation import SecureSummation
from dgd_mpi.utils.arrays import Array

if TYPE_CHECKING:
    from dgd_mpi.privacy.secure_aggregation.keys import AgentKeys

# The minimum number of significant bits in each entry of a long array's sum. An entry far smaller than the largest
# costs an extra round trip to reach it. Vectors and matrices in the feature space are summed often and need only
# normwise accuracy, so they require fewer bits. With 0, float32 arrays are sent as 32-bit words instead of 64-bit ones,
# with 30 bits for the largest entry.
FLOAT64_PRECISION_BITS = 53
PRECISION_BITS_BY_PURPOSE = {
    Purpose.ITERATES: 30,
    Purpose.FEATURE_MOMENTS: 0,
    Purpose.LANDMARKS: 0,
    Purpose.METRIC_GRADIENT: 0,
}


def _to_float_rows(local_values: Sequence[Any], keep_float32: bool = False) -> Array:
    """Flatten each local agent's value into one float64 row. A single array of the right dtype is not copied."""
    rows = np.asarray(local_values[0] if len(local_values) == 1 else local_values)
    if not (keep_float32 and rows.dtype == np.float32):
        rows = rows.astype(float, copy=False)
    return rows.reshape(len(local_values), rows.size // len(local_values))


class Aggregator:
    """Privacy-aware collective operations over a transport.

    All agents must make the same calls in the same order. In every method, `purpose` says why the statistic is sent,
    and `local_values` has one entry for each local agent.

    Sums use secure aggregation. `gather` and `scatter` are encrypted between the root and each other agent.
    `allreduce_max`, `allreduce` and `allgather` send plaintext, which every relaying agent can read.

    Attributes:
        policy: The rules for which statistics may be released.
        release_log: The releases of all calls so far.
        allowed_purposes: Any other purpose raises `PrivacyBudgetError` before anything is sent. See `BudgetGuard`.
    """

    def __init__(self, transport: Transport, policy: PrivacyPolicy) -> None:
        self._transport = transport
        self.policy = policy
        self._keys: list[AgentKeys] = []
        self.release_log = ReleaseLog()
        self.allowed_purposes = frozenset(Purpose)

    def record_release(
        self, purpose: Purpose, content: Content, protection: Protection, recipients: Recipients
    ) -> None:
        """Log a release with the arguments of `ReleaseLog.record`. A single agent releases nothing."""
        if purpose not in self.allowed_purposes:
            raise PrivacyBudgetError(f"the privacy budget does not cover a statistic of the purpose {purpose.name}")
        if self._transport.size > 1:
            self.release_log.record(purpose, content, protection if self.policy.is_enabled else "open", recipients)

    def ensure_keys(self) -> "list[AgentKeys]":
        """Return the local agents' keys, or an empty list if the policy or the transport needs no encryption.

        The first call performs the key exchange, and is collective.
        """
        if self.policy.is_enabled and self._transport.needs_encryption and not self._keys:
            from dgd_mpi.privacy.secure_aggregation.keys import exchange_keys

            self._keys = exchange_keys(self._transport)
        return self._keys

    def _create_summation(self, is_allreduce: bool) -> SecureSummation:
        return SecureSummation(self._transport, self.ensure_keys(), is_allreduce, self.policy.is_enabled)

    def _sum_floats(
        self,
        purpose: Purpose,
        local_values: Iterable[Sequence[Any]],
        is_allreduce: bool,
        has_common_scale: bool = False,
    ) -> list[Any]:
        self.record_release(purpose, "sum", "masked", "all" if is_allreduce else "root")
        statistics: list[Any] = list(zip(*local_values, strict=True))  # indexed by statistic, then by local agent
        shapes = [np.shape(statistic[0]) for statistic in statistics]
        precision_bits = 0 if has_common_scale else PRECISION_BITS_BY_PURPOSE.get(purpose, FLOAT64_PRECISION_BITS)
        arrays = [_to_float_rows(statistic, keep_float32=not precision_bits) for statistic in statistics]
        sums = self._create_summation(is_allreduce).sum_floats(arrays, precision_bits)
        return [flat_sum.reshape(shape)[()] for flat_sum, shape in zip(sums, shapes, strict=True)]

    def allreduce_sum_many(
        self, purpose: Purpose, local_values: Iterable[Sequence[Any]], has_common_scale: bool = False
    ) -> list[Any]:
        """Sum several statistics over all agents in one secure aggregation. Collective.

        Args:
            purpose: Why the statistics are sent. It also selects their precision.
            local_values: For each local agent, a tuple of numbers or arrays. Shapes must agree across agents.
            has_common_scale: Whether the entries of each array have the same units. If so, all are rounded relative
                to the largest, and small entries get no extra precision.

        Returns:
            One float or float64 array for each element of the tuples, bit-identical on all agents.
        """
        return self._sum_floats(purpose, local_values, is_allreduce=True, has_common_scale=has_common_scale)

    def allreduce_sum(self, purpose: Purpose, local_values: Iterable[Any]) -> Any:
        """Return the securely aggregated sum of `local_values`, which are numbers or arrays. Collective."""
        return self.allreduce_sum_many(purpose, ((value,) for value in local_values))[0]

    def threshold_counts(
        self, purpose: Purpose, local_counts: Iterable[Any], *, tolerance: float = COUNT_TOLERANCE
    ) -> Any:
        """Sum subject counts over all agents, and return whether each sum meets the policy's minimum. Collective."""
        return self.policy.meets_min_count(self.allreduce_sum(purpose, local_counts), tolerance=tolerance)

    def reduce_sum(self, purpose: Purpose, local_values: Iterable[Array]) -> Array | None:
        """Return the securely aggregated sum of `local_values` on the root, and None elsewhere. Collective."""
        (global_sum,) = self._sum_floats(purpose, ((value,) for value in local_values), is_allreduce=False)
        return global_sum if self._transport.is_root else None

    def _sum_integers(
        self, purpose: Purpose, local_values: Iterable[Array], recipients: Recipients
    ) -> tuple[Array | None, Array]:
        """Return the flattened sum (None except on the root), and an array with the inputs' shape and dtype."""
        self.record_release(purpose, "sum", "masked", recipients)
        words = np.array(list(local_values), order="C")
        if words.dtype not in (np.int32, np.int64):
            raise TypeError(f"local_values of an integer sum must be int32 or int64 arrays, not {words.dtype}")
        summation = self._create_summation(is_allreduce=False)
        return summation.sum_words(words.reshape(len(words), -1)), words[0]

    def allreduce_integer_sum(self, purpose: Purpose, local_values: Iterable[Array]) -> Array:
        """Return the exact, securely aggregated sum of int32 or int64 `local_values`. Collective.

        The sum has the shape and dtype of the inputs, and must not overflow that dtype. Integers need no scale, so
        this is the cheapest sum: one round trip, with no size overhead.
        """
        flat_sum, template = self._sum_integers(purpose, local_values, "all")
        return self._transport.broadcast_buffer(flat_sum, template).reshape(template.shape)

    def reduce_integer_sum(self, purpose: Purpose, local_values: Iterable[Array]) -> Array | None:
        """Return the flattened result of `allreduce_integer_sum` on the root, and None elsewhere. Collective."""
        return self._sum_integers(purpose, local_values, "root")[0]

    def allreduce_max(self, purpose: Purpose, local_values: Iterable[Any]) -> Any:
        """Return the elementwise maximum of `local_values` over all agents, as floats. Collective.

        Not encrypted: an agent sees the maximum over each of its subtrees.
        """
        self.record_release(purpose, "maximum", "open", "all")
        local_values = list(local_values)
        rows = np.array(_to_float_rows(local_values), order="C")
        maxima = self._transport.broadcast_buffer(self._transport.reduce_buffer(rows, np.maximum), rows[0])
        return maxima.reshape(np.shape(local_values[0]))[()]

    def allreduce(self, purpose: Purpose, local_values: Iterable[T], combine: Callable[[T, T], T]) -> T:
        """Return the reduction of `local_values` by the function `combine`. Collective; not encrypted."""
        self.record_release(purpose, "site", "open", "all")
        return self._transport.broadcast(self._transport.reduce(local_values, combine))

    def allgather(self, purpose: Purpose, local_values: Iterable[T]) -> list[T]:
        """Return the `local_values` of all agents in agent order. Collective; not encrypted."""
        self.record_release(purpose, "site", "open", "all")
        return self._transport.broadcast(self._transport.gather(local_values))

    def gather(self, purpose: Purpose, local_values: Iterable[T]) -> list[T] | None:
        """Return the `local_values` of all agents in agent order on the root, and None elsewhere. Collective.

        Each value is encrypted for the root, so relaying agents cannot read it.
        """
        self.record_release(purpose, "site", "sealed", "root")
        local_keys = self.ensure_keys()
        if not local_keys:
            return self._transport.gather(local_values)
        messages: list[Any] | None = self._transport.gather(
            keys.encrypt_value(value, 0) if agent else value
            for agent, keys, value in zip(self._transport.agents, local_keys, local_values, strict=True)
        )
        return messages and [
            local_keys[0].decrypt_message(message, agent) if agent else message
            for agent, message in enumerate(messages)
        ]

    def scatter(self, purpose: Purpose, values: Sequence[T] | None) -> list[T]:
        """Return the local agents' entries of the root's `values`. Collective.

        `values` has one entry for each agent on the root, and is None elsewhere. Each is encrypted for its receiver.
        """
        self.record_release(purpose, "site", "sealed", "site")
        transport, local_keys = self._transport, self.ensure_keys()
        if not local_keys:
            return transport.scatter(values)
        messages: list[Any] | None = None
        if values is not None:
            messages = [
                local_keys[0].encrypt_value(value, agent) if agent else value for agent, value in enumerate(values)
            ]
        return [
            keys.decrypt_message(message, 0) if agent else message
            for agent, keys, message in zip(transport.agents, local_keys, transport.scatter(messages), strict=True)
        ]
