"""Every gossip protocol solves the average consensus problem."""

import numpy as np
import pytest

from support.gossip import create_simulated_gossip
from support.method_cases import GOSSIP_VARIANTS, format_case_id

MAX_ITERATIONS = 5000


@pytest.mark.parametrize("agent_count", [1, 2, 7, 40])
@pytest.mark.parametrize("keywords", GOSSIP_VARIANTS, ids=format_case_id)
def test_mix_preserves_mean_until_consensus(keywords, agent_count):
    gossip = create_simulated_gossip("expander", agent_count, **keywords)
    values = np.random.default_rng(0).standard_normal((agent_count, 21))
    mean = values.mean(axis=0)
    for iteration in range(MAX_ITERATIONS):
        if gossip.participation:
            gossip.participation.iteration = iteration
        original_values = values.copy()
        mixed = gossip.mix(values)
        assert np.array_equal(values, original_values)
        assert np.abs(mixed.mean(axis=0) - mean).max() < 1e-11
        values = mixed
        if np.abs(values - mean).max() < 1e-6:
            return
    pytest.fail(f"no consensus after {MAX_ITERATIONS} iterations")
