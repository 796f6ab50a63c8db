"""Private heavy-hitter discovery: finding the strings that meet the minimum cell size, using only secure aggregation.

Agents count subjects by the first few bits of each string's hash, and extend only the prefixes that meet the minimum
count. A rare string is pruned at its first prefix below that count, which many other strings would share. Once each
remaining prefix identifies one string, the agents that hold the string sum its bytes, or those of its salted hash.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.io.category_hashes import hash_category
from dgd_mpi.preprocessing.aggregation import SubjectCounter, hash_strings
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

BITS_PER_LEVEL = 4
BRANCHING_FACTOR = 1 << BITS_PER_LEVEL
MAX_COLLISION_PROBABILITY = 1e-6  # that two strings share a final prefix


@dataclass(frozen=True, eq=False)
class StringCounts:
    """One site's distinct strings in one column, with counts of shape `(len(strings),)`."""

    strings: list[str]
    subject_counts: Array
    row_counts: Array


@dataclass(frozen=True)
class HeavyHitter:
    """A string that meets the minimum cell size, with its counts over all agents."""

    text: str
    subject_count: float
    row_count: int


class PrefixTrie:
    """One trie of hash prefixes per column. Its nodes are the longest prefixes so far that meet the minimum count.

    The arguments are those of `find_heavy_hitters`.

    Attributes:
        prefix_bit_count: The length of every node's prefix.
        column_indices: Each node's column, in ascending order, with shape `(node_count,)`.
        prefixes: Each node's hash prefix, with shape `(node_count,)`.
        subject_counts: Each node's subject count over all agents, with shape `(node_count,)`.
    """

    def __init__(self, counts_by_column: Sequence[Sequence[StringCounts]], subject_counter: SubjectCounter) -> None:
        column_count = len(counts_by_column)
        self._subject_counter, self.prefix_bit_count = subject_counter, 0
        self.column_indices = np.arange(column_count)
        self.prefixes: Array = np.zeros(column_count, np.uint64)
        self.subject_counts = np.zeros(column_count)
        self._pruned_subject_counts = np.zeros(column_count)  # by column
        sites = [[column[site_index] for column in counts_by_column] for site_index in subject_counter.site_indices]
        self._local_strings = [[text for counts in site for text in counts.strings] for site in sites]
        self._local_hashes = [hash_strings(strings) for strings in self._local_strings]
        self._local_subject_counts = [np.concatenate([counts.subject_counts for counts in site]) for site in sites]
        self._local_row_counts = [np.concatenate([counts.row_counts for counts in site]) for site in sites]
        # For each site, the strings that have not been pruned, and the node of each.
        self._active_string_indices = [np.arange(len(strings)) for strings in self._local_strings]
        self._node_indices = [
            np.repeat(self.column_indices, [len(counts.strings) for counts in site]) for site in sites
        ]

    def is_complete(self) -> bool:
        """Return whether the hash is exhausted, or a collision is less likely than `MAX_COLLISION_PROBABILITY`."""
        node_counts = np.bincount(self.column_indices, minlength=len(self._pruned_subject_counts))
        pair_count = float(node_counts @ (node_counts + self._pruned_subject_counts))
        return self.prefix_bit_count == 64 or pair_count < MAX_COLLISION_PROBABILITY * 2.0**self.prefix_bit_count

    def add_level(self) -> None:
        """Replace each node by those of its children that meet the minimum count. Collective."""
        self.prefix_bit_count += BITS_PER_LEVEL
        self._node_indices = [
            node_indices * BRANCHING_FACTOR
            + ((hashes >> (64 - self.prefix_bit_count)) % BRANCHING_FACTOR).astype(np.intp)
            for node_indices, hashes in zip(self._node_indices, self._select_active(self._local_hashes), strict=True)
        ]
        self.column_indices = np.repeat(self.column_indices, BRANCHING_FACTOR)
        self.prefixes = (
            self.prefixes[:, None] * BRANCHING_FACTOR + np.arange(BRANCHING_FACTOR, dtype=np.uint64)
        ).ravel()
        self.subject_counts = self._sum_by_node(self._select_active(self._local_subject_counts))
        is_frequent = self._subject_counter.meets_min_count(self.subject_counts)
        self._pruned_subject_counts += np.bincount(
            self.column_indices[~is_frequent], self.subject_counts[~is_frequent], len(self._pruned_subject_counts)
        )
        self._filter_nodes(is_frequent)

    def keep_most_frequent(self, max_count: int) -> None:
        """Keep, in each column, the `max_count` nodes with the most subjects."""
        order = np.lexsort((-self.subject_counts, self.column_indices))
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(self.column_indices, self.column_indices[order])
        self._filter_nodes(ranks < max_count)

    def _select_active(self, local_values: Sequence[Array]) -> list[Array]:
        """Return, for each site, the entries of `local_values` whose strings have not been pruned."""
        return [values[indices] for values, indices in zip(local_values, self._active_string_indices, strict=True)]

    def _sum_by_node(self, local_weights: Sequence[Array]) -> Array:
        node_count = len(self.column_indices)
        return self._subject_counter.allreduce_sum(
            Purpose.LABELS,
            lambda site_index: np.bincount(self._node_indices[site_index], local_weights[site_index], node_count),
        )

    def _filter_nodes(self, node_mask: Array) -> None:
        self.column_indices = self.column_indices[node_mask]
        self.prefixes = self.prefixes[node_mask]
        self.subject_counts = self.subject_counts[node_mask]
        new_node_indices = np.cumsum(node_mask) - 1
        for site_index, node_indices in enumerate(self._node_indices):
            is_active = node_mask[node_indices]
            self._active_string_indices[site_index] = self._active_string_indices[site_index][is_active]
            self._node_indices[site_index] = new_node_indices[node_indices[is_active]]

    def decode_nodes(self, salt: str | None) -> tuple[list[str], Array]:
        """Return each node's string, hashed with `salt` unless that is None, and its row count. Collective.

        Every row contributes the length and the bytes of its string, so their means over a node's rows are the string.
        """
        local_bytes = [
            [hash_category(strings[index], salt).encode(errors="replace") for index in string_indices.tolist()]
            for strings, string_indices in zip(self._local_strings, self._active_string_indices, strict=True)
        ]
        local_row_counts = self._select_active(self._local_row_counts)

        def sum_rows_and_lengths(site_index: int) -> list[Array]:
            string_row_counts = local_row_counts[site_index]
            string_lengths = np.array([len(encoded) for encoded in local_bytes[site_index]])
            return [
                np.bincount(self._node_indices[site_index], weights, len(self.column_indices))
                for weights in (string_row_counts, string_row_counts * string_lengths)
            ]

        row_counts, length_sums = self._subject_counter.allreduce_sum(Purpose.LABELS, sum_rows_and_lengths)
        lengths = np.rint(length_sums / row_counts).astype(np.intp)
        ends = np.cumsum(lengths)
        spans = list(zip((ends - lengths).tolist(), ends.tolist(), strict=True))

        def compute_weighted_bytes(site_index: int) -> Array:
            buffer, weights = bytearray(ends[-1]), np.zeros(len(lengths))
            for node_index, encoded, row_count in zip(
                self._node_indices[site_index].tolist(),
                local_bytes[site_index],
                local_row_counts[site_index].tolist(),
                strict=True,
            ):
                start, end = spans[node_index]
                if len(encoded) == end - start:
                    buffer[start:end], weights[node_index] = encoded, row_count
            return np.frombuffer(buffer, np.uint8) * np.repeat(weights, lengths)

        byte_sums = (
            self._subject_counter.allreduce_sum(Purpose.LABELS, compute_weighted_bytes) if ends[-1] else np.zeros(0)
        )
        mean_bytes = np.rint(byte_sums / np.repeat(row_counts, lengths)).astype(np.uint8).tobytes()
        strings = [mean_bytes[start:end].decode(errors="replace") for start, end in spans]
        return strings, np.rint(row_counts).astype(np.int64)


def find_heavy_hitters(
    counts_by_column: Sequence[Sequence[StringCounts]],
    max_count: int,
    subject_counter: SubjectCounter,
    salt: str | None,
) -> list[list[HeavyHitter]]:
    """Return the strings of each column that meet the minimum cell size. Collective; all columns share each round.

    Args:
        counts_by_column: For each column, the string counts of each local agent.
        max_count: The maximum number of strings per column. Those with the most subjects are kept.
        subject_counter: Sums over the network, and applies the minimum cell size.
        salt: If not None, `hash_category` replaces each string before it is sent. The order does not depend on it.
    """
    heavy_hitters: list[list[HeavyHitter]] = [[] for _ in counts_by_column]
    if not counts_by_column:
        return heavy_hitters
    trie = PrefixTrie(counts_by_column, subject_counter)
    while not trie.is_complete():
        trie.add_level()
    trie.keep_most_frequent(max_count)
    if len(trie.column_indices):
        strings, row_counts = trie.decode_nodes(salt)
        # After a collision, the decoded string is a mean of two strings, and its hash does not match the prefix.
        # A mean of two salted hashes cannot be detected, but no cell ever matches it.
        is_valid = (hash_strings(strings) >> (64 - trie.prefix_bit_count) == trie.prefixes) | (salt is not None)
        for node_index in np.flatnonzero(is_valid).tolist():
            heavy_hitters[trie.column_indices[node_index]].append(
                HeavyHitter(strings[node_index], float(trie.subject_counts[node_index]), int(row_counts[node_index]))
            )
    return heavy_hitters
