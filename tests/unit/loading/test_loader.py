"""`Loader` assigns rows to agents by partitioning, by a site column, or by file."""

import numpy as np
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io.readers import text

from support.mixed_table import load_file, load_frame, make_mixed_table, pool_inputs, write_mixed_table

TABLE = make_mixed_table()


def get_row_indices(site_data):
    """Return the indices in `TABLE` of each agent's rows."""
    return [targets[:, 0].astype(int) for targets in site_data.dataset.get_targets()]


@pytest.fixture
def table_path(tmp_path):
    return write_mixed_table(tmp_path)


@pytest.fixture(params=["random", "uneven", "sorted:size", "sorted:town", "sorted:when"])
def partition_scheme(request):
    return request.param


def test_partition_assigns_each_row_once_in_file_order(partition_scheme, table_path):
    partitions = get_row_indices(load_file(table_path, 7, deal=partition_scheme))
    assert sorted(np.concatenate(partitions)) == list(range(300))
    assert all(np.all(np.diff(row_indices) > 0) for row_indices in partitions)
    row_counts = [len(row_indices) for row_indices in partitions]
    if partition_scheme == "uneven":
        assert max(row_counts) > 3 * min(row_counts)
    else:
        assert max(row_counts) - min(row_counts) <= 1
    if partition_scheme.startswith("sorted"):
        keys = TABLE[partition_scheme.removeprefix("sorted:")]
        assert all(keys[partitions[agent]].max() <= keys[partitions[agent + 1]].min() for agent in range(6))


def test_partition_is_independent_of_chunk_size(partition_scheme, table_path, monkeypatch):
    expected = get_row_indices(load_file(table_path, 7, deal=partition_scheme))
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 1000)
    assert all(map(np.array_equal, expected, get_row_indices(load_file(table_path, 7, deal=partition_scheme))))


def test_site_column_assigns_one_site_per_agent(table_path):
    site_data = load_file(table_path, 5, site_column="TOWN")
    row_counts = dict(zip(site_data.agent_names, site_data.dataset.row_counts, strict=True))
    assert row_counts == TABLE["town"].value_counts().to_dict()


def test_site_column_is_input_only_if_declared_categorical(table_path):
    assert "town" not in load_file(table_path, 5, site_column="TOWN").encoding.input_names
    assert "town" in load_file(table_path, 5, site_column="town", categorical=("town",)).encoding.input_names


def test_site_column_balances_whole_sites_over_fewer_agents(table_path):
    site_data = load_file(table_path, 2, site_column="town")
    first_towns, second_towns = (set(TABLE["town"][row_indices]) for row_indices in get_row_indices(site_data))
    assert not first_towns & second_towns
    assert min(site_data.dataset.row_counts) > 130


def test_site_column_rejects_more_agents_than_sites(table_path):
    with pytest.raises(InputError, match="-n 5"):
        load_file(table_path, 6, site_column="town")


@pytest.fixture
def pooled_table():
    """`TABLE`, with no value in the column "incomplete" at the last site."""
    return TABLE.assign(incomplete=TABLE["incomplete"].mask(TABLE.index >= 200))


@pytest.fixture
def site_pattern(pooled_table, tmp_path):
    """The glob pattern of three site files that differ in dialect, column order and letter case."""
    pooled_table[:100].to_csv(tmp_path / "site1.csv")
    pooled_table[100:200].iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "site2.csv", index=False, sep="\t")
    pooled_table[200:].to_csv(tmp_path / "site10.csv", index=False, sep=";", decimal=",")
    return tmp_path / "site*.csv"


def test_site_files_in_different_dialects_match_pooled_table(site_pattern, pooled_table):
    site_data = load_file(site_pattern, drop=("site",))
    assert site_data.agent_names == ["site1.csv", "site2.csv", "site10.csv"]
    np.testing.assert_allclose(pool_inputs(site_data), pool_inputs(load_frame(pooled_table)), atol=1e-12)


def test_site_files_reject_more_agents_than_files(site_pattern):
    with pytest.raises(InputError, match="-n 3"):
        load_file(site_pattern, 4)


def test_site_files_reject_extra_column_unless_dropped(site_pattern, pooled_table, tmp_path):
    pooled_table[200:].assign(extra=1).to_csv(tmp_path / "site10.csv", index=False)
    with pytest.raises(InputError, match=r"site1\.csv has no column 'extra'"):
        load_file(site_pattern)
    assert load_file(site_pattern, drop=("extra",)).dataset.row_counts == [100] * 3


def test_site_files_reject_strings_in_numeric_column(site_pattern, pooled_table, tmp_path):
    pooled_table[200:].assign(size="unknown").to_csv(tmp_path / "site10.csv", index=False)
    with pytest.raises(InputError, match=r"site10\.csv, line 2, column 'size'"):
        load_file(site_pattern)
