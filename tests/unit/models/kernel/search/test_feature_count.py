"""Growth of the feature count with the row count, in the default `SearchConfig`."""

import pytest

from dgd_mpi.models.kernel.search.config import FULL_BUDGET


@pytest.mark.parametrize(
    ("row_count", "expected_count"), [(5000, 1024), (50_000, 1024), (170_000, 1536), (10**7, 2048)]
)
def test_feature_count_grows_with_row_count(row_count, expected_count):
    assert FULL_BUDGET.select_feature_count(row_count, agent_count=4, half_rank_error_ratio=1.1) == expected_count


def test_feature_count_does_not_grow_without_error_reduction():
    assert FULL_BUDGET.select_feature_count(10**7, agent_count=4, half_rank_error_ratio=1.01) == 1024


def test_feature_count_does_not_grow_beyond_rows_per_agent():
    assert FULL_BUDGET.select_feature_count(10**6, agent_count=1000, half_rank_error_ratio=1.1) == 1024
