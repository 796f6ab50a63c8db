"""Every rank runs the tests in this directory. tests/integration/test_mpi_jobs.py starts them under mpiexec."""

import itertools
import time

import pytest

from dgd_mpi.network.mpi.waiters import wait_until

from support.graphs import IRREGULAR_EDGES, write_edge_file
from support.mpi_fit import COMM, RANK, RANK_COUNT
from support.references import build_metropolis_matrix


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Abort the job at the first failure. Other ranks may have passed, so even a fixture teardown could deadlock."""
    report = yield
    if report.failed and RANK_COUNT > 1:
        with item.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print(f"\nFAILED on rank {RANK}: {report.nodeid}\n{report.longreprtext}", flush=True)
        time.sleep(0.5)  # let the launcher forward the output
        COMM.Abort(1)
    return report


@pytest.fixture(autouse=True)
def wait_for_all_ranks():
    """Sleep until all ranks start the test. A blocking call would spin while the root finishes the previous one."""
    wait_until(COMM.Ibarrier().Test)


@pytest.fixture(scope="session")
def graph_directory(tmp_path_factory):
    """This rank's directory for edge files."""
    return tmp_path_factory.mktemp("graph")


@pytest.fixture
def topology(tmp_path):
    """The irregular graph if there are five ranks, and otherwise a path."""
    return COMM.bcast(str(write_edge_file(tmp_path)) if RANK_COUNT == 5 else "path")


@pytest.fixture
def reference_matrix():
    """The dense gossip matrix of `topology`."""
    edges = IRREGULAR_EDGES if RANK_COUNT == 5 else list(itertools.pairwise(range(RANK_COUNT)))
    return build_metropolis_matrix(edges, RANK_COUNT)
