"""The bin edges that agents estimate from subject counts."""

import numpy as np
import pytest

from dgd_mpi.data.subjects import Subjects
from dgd_mpi.models.boosting.bin_edges import estimate_bin_edges
from dgd_mpi.models.boosting.config import BinningConfig

from support.graphs import create_ring_network

SUBJECT_IDS = np.arange(3000) // 3


@pytest.fixture(scope="module", params=[1, 4])
def binned_columns(request):
    """The values and the edges of a normal, a heavy-tailed and a discrete column. The parameter is the agent count."""
    agent_count = request.param
    rng = np.random.default_rng(agent_count)
    columns = rng.normal(size=3000), rng.lognormal(0, 3, 3000) / 1000, rng.integers(24, size=3000) / 7
    values = np.column_stack(columns)
    values[0] = 50  # an outlier of one subject
    subjects = [Subjects(local_ids, np.ones(len(local_ids))) for local_ids in np.split(SUBJECT_IDS, agent_count)]
    network = create_ring_network(agent_count)
    edges = estimate_bin_edges(np.split(values, agent_count), subjects, network, BinningConfig())
    return list(zip(values.T, edges, strict=True))


def test_bins_meet_min_subject_count(binned_columns):
    for values, edges in binned_columns:
        bins = np.searchsorted(edges, values)
        assert len(edges) >= 20
        assert min(len(set(SUBJECT_IDS[bins == bin_index])) for bin_index in range(len(edges) + 1)) >= 10


def test_bins_separate_frequent_values(binned_columns):
    _, edges = binned_columns[2]
    assert len(set(np.searchsorted(edges, np.arange(24) / 7))) == 24
