"""The limit on encoded columns."""

import numpy as np
import pytest

from dgd_mpi.config.data import TableSettings
from dgd_mpi.errors import InputError
from dgd_mpi.loading import loader
from dgd_mpi.preprocessing import column_limit

from support.graphs import create_ring_network
from support.loading import load_sites_from_arrays

INPUTS = np.random.default_rng(0).integers(0, 3, (90, 8))
TARGETS = np.random.default_rng(1).normal(size=90)


@pytest.fixture(autouse=True)
def lower_column_limit(monkeypatch):
    monkeypatch.setattr(column_limit, "MAX_ENCODED_COLUMNS", 6)


def load_tables(inputs, table_count=1, **options):
    tables, targets = [inputs] * table_count, [TARGETS] * table_count
    return load_sites_from_arrays(tables, targets, TableSettings(**options), create_ring_network(2))


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("table_count", [1, 2])
def test_wide_table_is_rejected_before_profiling(table_count, plain, monkeypatch):
    monkeypatch.delattr(loader, "TableSample")
    with pytest.raises(InputError, match=r"encode to (at least )?8 columns.*the limit is 6"):
        load_tables(INPUTS, table_count, plain=plain)


def test_dropped_columns_do_not_count_towards_limit():
    columns = dict(zip("abcdef", INPUTS.T, strict=False))
    columns |= {"id": np.arange(90), "constant": np.ones(90), "rare": np.arange(90) // 85}
    assert load_tables(columns).encoding.encoded_column_count == 6


def test_categories_count_towards_limit():
    with pytest.raises(InputError, match="encode to 7 columns"):
        load_tables(INPUTS[:, :5], categorical=("1",))
