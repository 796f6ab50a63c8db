"""MPI ranks load and encode the same rows as the simulator, bit for bit."""

import pickle

import numpy as np
import pytest

from dgd_mpi.config.data import TableSettings

from support.graphs import create_ring_network
from support.loading import load_sites_from_files
from support.mixed_table import make_mixed_table, write_mixed_table
from support.processes import run_python

RANK_COUNT = 3
RANK_SCRIPT = """
import pickle
from pathlib import Path

from mpi4py import MPI

from dgd_mpi.errors import InputError
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.mpi.neighbour_exchange import MpiNetwork
from support.loading import load_sites_from_files

network = MpiNetwork(MPI.COMM_WORLD, gossip_matrix("ring", MPI.COMM_WORLD.size))
results = {}
for case, (path, settings) in pickle.loads(Path("cases.pickle").read_bytes()).items():
    try:
        results[case] = load_sites_from_files(path, settings, network)
    except InputError as error:
        results[case] = str(error)
Path(f"results{MPI.COMM_WORLD.rank}.pickle").write_bytes(pickle.dumps(results))
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("loading")


@pytest.fixture(scope="module")
def cases(directory):
    """The path and the settings of each case."""
    table_path = str(write_mixed_table(directory))
    for rank in range(RANK_COUNT):
        make_mixed_table(50 + rank, rank).to_csv(directory / f"valid{rank}.csv")
        make_mixed_table(50).assign(size=np.inf if rank == 2 else 1).to_csv(directory / f"invalid{rank}.csv")
    return {
        "random": (table_path, TableSettings(target="y")),
        "sorted": (table_path, TableSettings(target="y", deal="sorted:size")),
        "site-column": (table_path, TableSettings(target="y", site_column="town")),
        "site-files": (str(directory / "valid{rank}.csv"), TableSettings(target="y")),
        "invalid-file": (str(directory / "invalid*.csv"), TableSettings(target="y")),
    }


@pytest.fixture(scope="module")
def rank_results(cases, directory):
    """For each rank, the `SiteData` or the error message of each case."""
    (directory / "cases.pickle").write_bytes(pickle.dumps(cases))
    run_python("-c", RANK_SCRIPT, ranks=RANK_COUNT, cwd=directory, timeout=90)
    return [pickle.loads((directory / f"results{rank}.pickle").read_bytes()) for rank in range(RANK_COUNT)]


@pytest.mark.parametrize("case", ["random", "sorted", "site-column", "site-files"])
def test_mpi_loading_matches_simulator(case, cases, rank_results):
    expected = load_sites_from_files(*cases[case], create_ring_network(RANK_COUNT))
    for results, expected_shard in zip(rank_results, expected.dataset.shards, strict=True):
        site_data = results[case]
        assert site_data.encoding == expected.encoding
        assert site_data.agent_names == expected.agent_names
        assert site_data.skipped_row_count == expected.skipped_row_count
        assert site_data.notes == expected.notes
        np.testing.assert_array_equal(site_data.dataset.shards[0].inputs[:], expected_shard.inputs[:])
        np.testing.assert_array_equal(site_data.dataset.shards[0].targets, expected_shard.targets)


def test_mpi_loading_error_reaches_every_rank(rank_results):
    for results in rank_results:
        assert "invalid2.csv, line 2, column 'size'" in results["invalid-file"]
