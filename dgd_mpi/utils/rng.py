"""Keyed random number generation, so that the simulator, MPI and a resumed run all draw the same numbers."""

import zlib

import numpy as np

from dgd_mpi.utils.arrays import Array

_SPLITMIX64_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def create_rng(seed: int, stream_name: str, agent_index: int = 0, iteration: int = 0) -> np.random.Generator:
    """Return a generator that depends only on the arguments, and not on any earlier draw.

    Args:
        seed: The seed of the run.
        stream_name: The purpose of the draws. It is hashed into the key, so changing it changes the results.
        agent_index: Selects an independent stream for each agent.
        iteration: Selects an independent stream for each iteration.
    """
    return np.random.default_rng([seed, zlib.crc32(stream_name.encode()), agent_index, iteration])


def sample_uniform_at(seed: int, stream_name: str, iteration: int, indices: Array) -> Array:
    """Return the entries at `indices` of a keyed sequence of uniform numbers in [0, 1), without generating the others.

    The sequence is the output of SplitMix64 (Steele, Lea and Flood, 2014). `seed`, `stream_name` and `iteration` form
    its key, as in `create_rng`. The result has the shape of `indices`.
    """
    seed_sequence = np.random.SeedSequence([seed, zlib.crc32(stream_name.encode()), iteration])
    bits = seed_sequence.generate_state(1, np.uint64) + _SPLITMIX64_INCREMENT * indices.astype(np.uint64)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) / 2.0**53
