"""The size of the calibration's synthetic workload on 64 ranks, at 1,000 bytes a row."""

from dgd_mpi.network.host_info import HostInfo
from dgd_mpi.objectives.losses import SquaredLoss
from dgd_mpi.profiling.synthetic_workload import SyntheticWorkload

RANK_COUNT = 64


def make_workload(row_count, uses_row_gradients=False):
    row_counts = [row_count] * RANK_COUNT
    return SyntheticWorkload(row_counts, 125, 1, "float64", SquaredLoss(), uses_row_gradients, max_bytes=192e6)


def test_memory_limit_applies_per_rank():
    assert make_workload(100_000).get_rank_row_count(5) == 100_000
    assert make_workload(10**6).get_rank_row_count(5) == 192_000


def test_memory_limit_is_ignored_with_row_gradients():
    assert make_workload(10**6, uses_row_gradients=True).get_rank_row_count(5) == 10**6


def test_fits_in_memory_sums_ranks_of_one_machine():
    hosts = [HostInfo("a", "a", frozenset([0]), 16 * 10**9, None)] * RANK_COUNT
    assert make_workload(10_000).fits_in_memory(hosts)
    assert not make_workload(100_000).fits_in_memory(hosts)
