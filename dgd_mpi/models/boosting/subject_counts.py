"""Subject counts in fixed point, from which the root learns which bins and leaves meet the minimum count."""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.network.base import Network
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

UNITS_PER_SUBJECT = 8  # counts are sent with three fractional bits, rounded down


def reduce_subject_counts(quantized_counts: Sequence[Array], network: Network) -> Array | None:
    """Return the summed counts, in subjects, on the root, and None elsewhere. Collective.

    Args:
        quantized_counts: A vector for each local agent, in fixed point. Its unsigned dtype must hold the sum, and its
            size in bytes must be a multiple of 4: counts are packed into 32-bit words.
        network: The agents.
    """
    local_words = (counts.view(np.int32) for counts in quantized_counts)
    summed_words = network.aggregator.reduce_integer_sum(Purpose.CELLS, local_words)
    return None if summed_words is None else summed_words.view(quantized_counts[0].dtype) / UNITS_PER_SUBJECT


def quantize_interval_counts(subject_counts: Array) -> Array:
    """Return one agent's `subject_counts` per histogram interval in fixed point, as uint32."""
    return (UNITS_PER_SUBJECT * subject_counts + 1e-6).astype(np.uint32)


def quantize_capped_counts(subject_counts: Array, agent_count: int, policy: PrivacyPolicy) -> Array:
    """Return one agent's `subject_counts` in fixed point, as a flat uint16 array, for a test of the minimum count.

    The counts are capped at the minimum count of `policy`, and so that their sum over `agent_count` agents has 16 bits.
    """
    max_units = np.iinfo(np.uint16).max // agent_count
    return np.minimum(UNITS_PER_SUBJECT * policy.clip_counts(subject_counts), max_units).astype(np.uint16).ravel()
