"""Rows that have only some of several targets."""

import numpy as np
import pandas as pd
import pytest

from dgd_mpi.config.data import TableSettings
from dgd_mpi.errors import InputError
from dgd_mpi.loading.labelled_table import read_labelled_shard

from support.graphs import create_ring_network
from support.loading import load_sites_from_arrays

INPUTS = np.random.default_rng(0).normal(size=(100, 2))
TARGETS = pd.DataFrame(INPUTS, columns=["a", "b"])
IS_EVEN_ROW = np.arange(100) % 2 == 0


def load_sites(*targets_by_table):
    inputs = [INPUTS] * len(targets_by_table)
    return load_sites_from_arrays(inputs, targets_by_table, TableSettings(), create_ring_network(2))


@pytest.mark.parametrize(
    "read_targets",
    [
        load_sites,
        lambda targets: load_sites(TARGETS, targets),
        lambda targets: read_labelled_shard(load_sites(TARGETS).encoding, (INPUTS, targets)),
    ],
    ids=["shared-table", "separate-tables", "test-set"],
)
def test_error_names_cause_when_no_row_has_every_target(read_targets):
    with pytest.raises(InputError, match=r"no row with a value for the target 'b' \(all NaN\)"):
        read_targets(TARGETS.assign(b=np.nan))
    with pytest.raises(InputError, match=r"no row with a value for every target \('a', 'b'\)"):
        read_targets(TARGETS.where(np.column_stack([IS_EVEN_ROW, ~IS_EVEN_ROW])))


def test_note_counts_rows_with_only_some_targets():
    notes = load_sites(TARGETS.assign(b=TARGETS["b"].where(IS_EVEN_ROW))).notes
    assert notes[0].startswith("Skipped 50 row(s) that lack at least one of the targets 'a', 'b'.")
