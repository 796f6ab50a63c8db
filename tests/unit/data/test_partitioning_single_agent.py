"""A partitioner that computes only one agent's rows."""

import numpy as np
import pytest

from dgd_mpi.data.partitioning import Partitioner


@pytest.mark.parametrize("is_uneven", [False, True], ids=["even", "uneven"])
def test_single_agent_partitioner_matches_full_assignment(is_uneven):
    expected_agents = Partitioner(7, 3, is_uneven).assign_rows(1000)
    for agent in range(7):
        partitioner = Partitioner(7, 3, is_uneven, only_agent=agent)
        assigned_agents = np.concatenate([partitioner.assign_rows(row_count) for row_count in (1, 0, 333, 666)])
        np.testing.assert_array_equal(assigned_agents == agent, expected_agents == agent)
