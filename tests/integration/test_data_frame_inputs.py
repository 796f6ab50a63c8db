"""Fitting and predicting with the data frames of each library, whose columns are matched by name."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dgd_mpi
from dgd_mpi import DecentralisedRegressor, InputError

from support.processes import run_python

RNG = np.random.default_rng(0)
COLUMNS = {"a": RNG.normal(size=120), "b": RNG.normal(size=120), "kind": RNG.choice(["in", "out"], 120)}
TARGETS = 3 * COLUMNS["a"] - COLUMNS["b"] + 2 * (COLUMNS["kind"] == "in") + RNG.normal(size=120) / 100
CONSTRUCTORS = {
    "pandas": (pd.DataFrame, pd.Series),
    "polars": (pl.DataFrame, pl.Series),
    "lazy-polars": (pl.LazyFrame, pl.Series),
    "arrow-table": (pa.table, lambda values: pa.chunked_array([values])),
    "arrow-batch": (pa.record_batch, pa.array),
    "dict": (dict, list),
    "list-of-dicts": (lambda columns: pd.DataFrame(columns).to_dict("records"), list),
    "structured-array": (lambda columns: pd.DataFrame(columns).to_records(index=False), np.array),
}
for_each_library = pytest.mark.parametrize(("make_frame", "make_series"), CONSTRUCTORS.values(), ids=CONSTRUCTORS)


def select_rows(rows=slice(None), reverse_columns=False):
    names = reversed(COLUMNS) if reverse_columns else COLUMNS
    return {name: COLUMNS[name][rows].tolist() for name in names}


@for_each_library
def test_fit_sites_matches_columns_by_name(make_frame, make_series):
    first_rows, second_rows = slice(60), slice(60, None)
    inputs = [make_frame(select_rows(first_rows)), make_frame(select_rows(second_rows, reverse_columns=True))]
    targets = [make_series(TARGETS[first_rows]), make_series(TARGETS[second_rows])]
    run = dgd_mpi.fit_sites(inputs, targets, features="linear")
    np.testing.assert_allclose(run.predict(make_frame(select_rows(reverse_columns=True))), TARGETS, atol=0.1)
    with pytest.raises(InputError, match="no column 'a'"):
        run.predict(make_frame({"b": [1.0], "kind": ["in"], "c": [1.0]}))


@for_each_library
def test_estimator_matches_columns_by_name(make_frame, make_series):
    estimator = DecentralisedRegressor(1, features="linear").fit(make_frame(select_rows()), make_series(TARGETS))
    assert (list(estimator.feature_names_in_), estimator.n_features_in_) == (list(COLUMNS), 3)
    np.testing.assert_allclose(estimator.predict(make_frame(select_rows(reverse_columns=True))), TARGETS, atol=0.1)

    estimator.fit(make_frame(select_rows()), make_frame({"up": TARGETS, "down": -TARGETS}))
    expected = np.column_stack([TARGETS, -TARGETS])
    np.testing.assert_allclose(estimator.predict(make_frame(select_rows())), expected, atol=0.1)


def test_fit_on_arrays_or_dicts_imports_no_data_frame_library():
    script = """
import sys, numpy, dgd_mpi
inputs = numpy.random.default_rng(0).normal(size=(40, 2))
dgd_mpi.fit(inputs, inputs[:, 0], features="linear").predict(inputs)
dgd_mpi.fit({"a": inputs[:, 0]}, inputs[:, 0], features="linear").predict({"a": [1.0]})
print(sorted({"narwhals", "pandas", "polars", "pyarrow"} & set(sys.modules)))
"""
    assert run_python("-c", script).stdout.strip() == "[]"


def test_predict_rejects_permuted_integer_column_labels():
    frame = pd.DataFrame(np.column_stack([COLUMNS["a"], COLUMNS["b"]]))
    run = dgd_mpi.fit(frame, TARGETS, features="linear", iterations=1)
    with pytest.raises(InputError, match="labelled 0 to 1 but are out of order"):
        run.predict(frame[[1, 0]])


@pytest.mark.parametrize(
    "targets",
    [pd.Series(TARGETS, name="b"), pl.Series("b", TARGETS), {"other": TARGETS, "b": TARGETS}],
    ids=["pandas", "polars", "dict"],
)
def test_estimator_rejects_target_among_inputs(targets):
    with pytest.raises(InputError, match="the target 'b' is also an input"):
        DecentralisedRegressor(1, features="linear").fit(COLUMNS, targets)
