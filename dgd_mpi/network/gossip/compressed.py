"""Compressed gossip with error feedback, after CHOCO-Gossip (Koloskova, Stich and Jaggi, 2019).

Each agent has a public copy of its row, which its neighbours track. It sends only a compressed correction to that
copy, so the compression error of one message is included in the next, and the mean over agents is preserved exactly.
"""

import math
from typing import Protocol

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.fixed import MixOnlyGossip
from dgd_mpi.utils.arrays import Array


class Codec(Protocol):
    """A lossy compression scheme that encodes each row independently.

    Attributes:
        max_consensus_step: The largest stable fraction of a full gossip step on the public copies.
        min_stable_eigenvalue: The smallest eigenvalue of P at which that step is stable. Below it, compression errors
            accumulate.
    """

    max_consensus_step: float
    min_stable_eigenvalue: float

    def encode(self, values: Array) -> Array:
        """Return one encoded row for each row of `values`, which has shape (row_count, column_count)."""

    def decode(self, messages: Array, column_count: int) -> Array:
        """Return the float64 rows that `messages` encode, with shape (row_count, column_count)."""


def _pack_bytes(*arrays: Array) -> Array:
    return np.hstack([np.ascontiguousarray(array).view(np.uint8) for array in arrays])


def _unpack_bytes(messages: Array, dtype: type) -> Array:
    return np.ascontiguousarray(messages).view(dtype)


class Float32Codec:
    """Rounding to single precision."""

    max_consensus_step, min_stable_eigenvalue = 1.0, -1.0

    def encode(self, values: Array) -> Array:
        return values.astype(np.float32)

    def decode(self, messages: Array, column_count: int) -> Array:
        return messages.astype(float)


class QuantisationCodec:
    """Uniform quantisation to `bit_count` (4 or 8) bits, with one float32 scale for each group of values."""

    GROUP_SIZE = 64
    max_consensus_step = 1.0

    def __init__(self, bit_count: int) -> None:
        self.bit_count, self.max_level = bit_count, 2 ** (bit_count - 1) - 1
        self.min_stable_eigenvalue = -0.9 if bit_count == 8 else -1 / 3

    def encode(self, values: Array) -> Array:
        column_count = values.shape[1]
        max_magnitudes = np.maximum.reduceat(np.abs(values), np.arange(0, column_count, self.GROUP_SIZE), axis=1)
        scales = np.maximum(max_magnitudes / self.max_level, 1e-37).astype(np.float32)
        codes = np.zeros((len(values), column_count + column_count % 2), np.uint8)
        column_scales = np.repeat(scales, self.GROUP_SIZE, axis=1)[:, :column_count]
        codes[:, :column_count] = np.rint(values / column_scales) + self.max_level
        return _pack_bytes(scales, codes if self.bit_count == 8 else codes[:, ::2] << 4 | codes[:, 1::2])

    def decode(self, messages: Array, column_count: int) -> Array:
        header_bytes = 4 * math.ceil(column_count / self.GROUP_SIZE)
        scales, codes = _unpack_bytes(messages[:, :header_bytes], np.float32), messages[:, header_bytes:]
        if self.bit_count == 4:
            codes = np.stack([codes >> 4, codes & 15], axis=2).reshape(len(codes), -1)
        column_scales = np.repeat(scales, self.GROUP_SIZE, axis=1)[:, :column_count]
        return (codes[:, :column_count] - float(self.max_level)) * column_scales


class TopKCodec:
    """Top-k sparsification: the `fraction` of entries with the largest magnitudes, as indices and float32 values."""

    min_stable_eigenvalue = 0.0

    def __init__(self, fraction: float) -> None:
        self.fraction = fraction
        self.max_consensus_step = min(1.0, 2 * fraction)

    def encode(self, values: Array) -> Array:
        entry_count = math.ceil(self.fraction * values.shape[1])
        indices = np.sort(np.argpartition(-np.abs(values), entry_count - 1, axis=1)[:, :entry_count], axis=1)
        return _pack_bytes(indices.astype(np.uint32), np.take_along_axis(values, indices, axis=1).astype(np.float32))

    def decode(self, messages: Array, column_count: int) -> Array:
        index_bytes, value_bytes = np.hsplit(messages, 2)
        values = np.zeros((len(messages), column_count))
        np.put_along_axis(values, _unpack_bytes(index_bytes, np.uint32), _unpack_bytes(value_bytes, np.float32), axis=1)
        return values


class CompressedGossip(MixOnlyGossip):
    """Gossip whose messages are compressed by `codec`.

    In `state`, "public" holds the local agents' public copies, and "mixed" the product of P and all public copies.
    """

    def __init__(self, network: Network, codec: Codec, seed: int = 0) -> None:
        super().__init__(network, seed)
        self.codec, self.has_fixed_matrix = codec, not isinstance(codec, TopKCodec)
        self.consensus_step = codec.max_consensus_step * min(1.0, (1 - codec.min_stable_eigenvalue) / (1 - self.lowest))
        self.lowest = 1 - self.consensus_step * (1 - self.lowest)
        self.gap = min(self.consensus_step * (1 - network.matrix.second_eigenvalue), 1 + self.lowest, 1.0)

    def mix(self, values: Array) -> Array:
        if "public" not in self.state:
            self.state.update(public=np.zeros_like(values), mixed=np.zeros_like(values))
        public_copies, mixed_copies, column_count = self.state["public"], self.state["mixed"], values.shape[1]
        if public_copies.shape != values.shape:
            raise InputError(
                "--compress tracks one message, but this method mixes several; concatenate them with np.hstack"
            )
        self.tracked_mix_count += 1
        message = self.codec.encode(values - public_copies)
        public_copies += self.codec.decode(message, column_count)
        mixed_copies += self.network.mix_encoded(message, lambda rows: self.codec.decode(rows, column_count))
        return values + self.consensus_step * (mixed_copies - public_copies)
