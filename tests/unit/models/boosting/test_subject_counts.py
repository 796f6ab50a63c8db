"""The capped subject counts that the root receives."""

import numpy as np
import pytest

from dgd_mpi.models.boosting.subject_counts import quantize_capped_counts, reduce_subject_counts
from dgd_mpi.privacy.policy import PrivacyPolicy

from support.graphs import create_ring_network


@pytest.mark.parametrize("agent_count", [2, 7])
def test_reduce_subject_counts_is_exact_up_to_min_count(agent_count):
    local_counts = np.random.default_rng(agent_count).poisson(12 / agent_count, (agent_count, 4000)).astype(float)
    local_counts[:, 0] = 1e6
    quantized_counts = [quantize_capped_counts(counts, agent_count, PrivacyPolicy()) for counts in local_counts]

    summed_counts = reduce_subject_counts(quantized_counts, create_ring_network(agent_count))

    assert np.array_equal(np.minimum(summed_counts, 10), np.minimum(local_counts.sum(axis=0), 10))
    assert summed_counts[0] == 10 * agent_count
