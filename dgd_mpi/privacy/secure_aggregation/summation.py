"""Secure aggregation: sums over all agents that reveal no agent's value and no partial sum.

Values are encoded as integers, and each pair of mask peers adds and subtracts the same mask, so every partial sum in
the tree is uniformly random. Integer addition is exact, so the result depends on neither the keys nor the tree. A sum
of floats takes up to three round trips:

1. Short arrays are summed exactly, as are the agents' maximum magnitudes in each long array. From the latter the root
   selects and broadcasts a scale for each long array.
2. Long arrays are summed in fixed point: in 64-bit words, or in 32-bit words if all of them are float32.
3. Entries that kept too few significant bits are summed again, exactly.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from dgd_mpi.comm.transport import Transport
from dgd_mpi.privacy.secure_aggregation import exact_encoding, fixed_point
from dgd_mpi.utils.arrays import Array

if TYPE_CHECKING:
    from dgd_mpi.privacy.secure_aggregation.keys import AgentKeys

MIN_MASKED_AGENT_COUNT = 3  # with two agents, the sum itself reveals the other agent's value
MAX_EXACT_ENTRY_COUNT = 48  # up to this length an array is short: an exact sum costs less than a second round trip
MAX_REFINED_ENTRY_COUNT = 1 << 16  # a longer array costs one word per entry, however much its magnitudes differ


def _add_in_place(first: Array, second: Array) -> Array:
    return np.add(first, second, out=first)


def _split_by_lengths(array: Array, lengths: Sequence[int]) -> list[Array]:
    """Return views of consecutive segments of the last axis of `array`."""
    return [array[..., end - length : end] for end, length in zip(accumulate(lengths), lengths, strict=True)]


class SecureSummation:
    """The secure aggregation protocol for one call of the aggregator.

    Args:
        transport: The spanning tree to sum over.
        keys: The local agents' keys. If empty, all agents must be local; the masks would cancel, and are not generated.
        is_allreduce: Whether all agents receive the sums of floats. If not, only the root's results are meaningful,
            and other agents receive zeros in their place.
        is_private: If False, values are added in plaintext, in one round trip, and `keys` is not used.
    """

    def __init__(
        self, transport: Transport, keys: "Sequence[AgentKeys]", is_allreduce: bool, is_private: bool = True
    ) -> None:
        self._transport, self._keys, self._is_allreduce = transport, keys, is_allreduce
        self._uses_masks = is_private and transport.size >= MIN_MASKED_AGENT_COUNT

    def sum_floats(self, arrays: Sequence[Array], precision_bits: int) -> list[Array]:
        """Sum each of `arrays` over all agents. Collective.

        Args:
            arrays: Float arrays with shape (local_agent_count, entry_count); `entry_count` may differ between them.
            precision_bits: The minimum number of significant bits in each entry of a sum, however small it is relative
                to the others. It does not apply to arrays longer than `MAX_REFINED_ENTRY_COUNT`.

        Returns:
            For each array, its float64 sum, with shape (entry_count,).
        """
        with np.errstate(all="ignore"):
            if not self._uses_masks:
                return self._sum_unmasked(arrays)
            long_indices = [index for index, array in enumerate(arrays) if array.shape[1] > MAX_EXACT_ENTRY_COUNT]
            is_float32 = all(arrays[index].dtype == np.float32 for index in long_indices)
            word_dtype = np.dtype(np.int32 if is_float32 else np.int64)
            sums = self._sum_short_and_select_scales(arrays, word_dtype)
            scale_exponents = {index: sums[index][0] for index in long_indices}
            for index in [index for index, exponent in scale_exponents.items() if np.isnan(exponent)]:
                sums[index] = self._sum_with_non_finite(arrays[index], precision_bits)
                del scale_exponents[index]
            if scale_exponents:
                long_sums = self._sum_fixed_point(
                    [arrays[index] for index in scale_exponents],
                    list(map(int, scale_exponents.values())),
                    precision_bits,
                    word_dtype,
                )
                for index, long_sum in zip(scale_exponents, long_sums, strict=True):
                    sums[index] = long_sum
            return sums

    def _distribute_result(self, root_result: Array | None, length: int, should_broadcast: bool) -> Array:
        """End a round trip: broadcast the root's `length` floats, or else return zeros on the other agents."""
        if should_broadcast:
            return self._transport.broadcast_buffer(root_result, np.empty(0))
        return np.zeros(length) if root_result is None else root_result

    def _sum_unmasked(self, arrays: Sequence[Array]) -> list[Array]:
        local_values = np.hstack(arrays)
        root_sums = self._transport.reduce_buffer(local_values, np.add)
        if root_sums is not None:
            root_sums = root_sums.astype(float, copy=False)
        sums = self._distribute_result(root_sums, len(local_values[0]), self._is_allreduce)
        return _split_by_lengths(sums, [array.shape[1] for array in arrays])

    def _sum_exactly(self, local_values: Array) -> Array | None:
        """Return the correctly rounded sum of all agents' rows on the root, and None elsewhere."""
        byte_count = exact_encoding.SLOT_BYTES * local_values.shape[1]
        if not self._keys:
            self._transport.record_buffer_pass(byte_count)
            return exact_encoding.sum_columns_exactly(local_values)
        masked_numbers = (
            keys.mask_big_integer(exact_encoding.encode_floats(row), byte_count)
            for keys, row in zip(self._keys, local_values, strict=True)
        )
        messages = [exact_encoding.serialize_integer(number, byte_count) for number in masked_numbers]
        encoded_sums = self._transport.reduce_buffer(messages, exact_encoding.add_messages)
        return None if encoded_sums is None else exact_encoding.decode_floats(encoded_sums, self._transport.size)

    def sum_words(self, words: Array) -> Array | None:
        """Return the sum of all agents' rows of `words` on the root, and None elsewhere. Collective.

        `words` is an int32 or int64 array with shape (local_agent_count, entry_count), and is overwritten.
        """
        if not self._uses_masks:
            return self._transport.reduce_buffer(words, _add_in_place)
        if not self._keys:
            self._transport.record_buffer_pass(words[0].nbytes)
            return words.sum(axis=0, dtype=words.dtype)
        for keys, row in zip(self._keys, words, strict=True):
            keys.mask_words(row)
        return self._transport.reduce_buffer(words, _add_in_place)

    def _sum_short_and_select_scales(self, arrays: Sequence[Array], word_dtype: np.dtype) -> list[Array]:
        """Run round trip 1. Return the sum of each short array, and the scale exponent of each long array."""
        long_mask = [array.shape[1] > MAX_EXACT_ENTRY_COUNT for array in arrays]
        summands = [
            fixed_point.compute_max_magnitudes(array)[:, None] if is_long else array
            for array, is_long in zip(arrays, long_mask, strict=True)
        ]
        lengths = [summand.shape[1] for summand in summands]
        root_sums = self._sum_exactly(np.hstack(summands))
        if root_sums is not None:
            for segment, is_long in zip(_split_by_lengths(root_sums, lengths), long_mask, strict=True):
                if is_long:
                    segment[0] = fixed_point.select_scale_exponent(segment[0], self._transport.size, word_dtype)
        results = self._distribute_result(root_sums, sum(lengths), self._is_allreduce or any(long_mask))
        return _split_by_lengths(results, lengths)

    def _sum_fixed_point(
        self, arrays: Sequence[Array], scale_exponents: Sequence[int], precision_bits: int, word_dtype: np.dtype
    ) -> list[Array]:
        """Run round trip 2, and round trip 3 if it is needed. Return the sums of the long `arrays`."""
        # Each array's segment ends in one extra word, which flags whether any agent lost precision in an entry.
        lengths = [array.shape[1] + 1 for array in arrays]
        required_bits = [precision_bits if array.shape[1] <= MAX_REFINED_ENTRY_COUNT else 0 for array in arrays]
        words = np.empty((len(self._transport.agents), sum(lengths)), word_dtype)
        for array, exponent, bit_count, segment in zip(
            arrays, scale_exponents, required_bits, _split_by_lengths(words, lengths), strict=True
        ):
            segment[:, -1] = fixed_point.encode_fixed_point(array, exponent, bit_count, segment[:, :-1])
        word_sums, root_sums = self.sum_words(words), None
        if word_sums is not None:
            root_sums = word_sums.astype(float)
            for segment, exponent in zip(_split_by_lengths(root_sums, lengths), scale_exponents, strict=True):
                fixed_point.decode_fixed_point(segment[:-1], exponent)
                segment[-1] = segment[-1] > 0
        segments = _split_by_lengths(self._distribute_result(root_sums, sum(lengths), self._is_allreduce), lengths)
        if any(required_bits):
            low_precision_indices = [
                fixed_point.find_low_precision_indices(segment[:-1], exponent, bit_count)
                if segment[-1]
                else np.empty(0, int)
                for segment, exponent, bit_count in zip(segments, scale_exponents, required_bits, strict=True)
            ]
            if not self._is_allreduce:
                low_precision_indices = self._transport.broadcast(low_precision_indices)
            self._refine_low_precision_entries(segments, arrays, low_precision_indices)
        return [segment[:-1] for segment in segments]

    def _refine_low_precision_entries(
        self, sums: Sequence[Array], arrays: Sequence[Array], indices_by_array: Sequence[Array]
    ) -> None:
        """Run round trip 3. Overwrite the entries of `sums` at `indices_by_array` with exact sums."""
        lengths = list(map(len, indices_by_array))
        if entry_count := sum(lengths):
            root_sums = self._sum_exactly(
                np.hstack([array[:, indices] for array, indices in zip(arrays, indices_by_array, strict=True)])
            )
            exact_sums = _split_by_lengths(self._distribute_result(root_sums, entry_count, self._is_allreduce), lengths)
            for array_sum, indices, exact_values in zip(sums, indices_by_array, exact_sums, strict=True):
                array_sum[indices] = exact_values

    def _sum_with_non_finite(self, array: Array, precision_bits: int) -> Array:
        """Sum a long `array` that has non-finite entries.

        All agents learn which entries those are and zero them, so that no sum over a subset of the agents is revealed.
        """
        allreduce_summation = SecureSummation(self._transport, self._keys, is_allreduce=True)
        is_nan = np.isnan(array)
        positive_inf_counts, negative_inf_counts = allreduce_summation.sum_floats(
            [1.0 * (is_nan | (array == infinity)) for infinity in (np.inf, -np.inf)], precision_bits=0
        )
        finite_values = np.where(positive_inf_counts + negative_inf_counts > 0, 0.0, array)
        (finite_sum,) = self.sum_floats([finite_values], precision_bits)
        return np.select(
            [positive_inf_counts * negative_inf_counts > 0, positive_inf_counts > 0, negative_inf_counts > 0],
            [np.nan, np.inf, -np.inf],
            finite_sum,
        )
