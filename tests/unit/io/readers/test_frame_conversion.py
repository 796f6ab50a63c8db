"""Validation of the objects that are converted to frames."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io.readers.frame_conversion import to_frame

NON_TABULAR_DATA = {
    "unequal-lengths": ({"a": [1, 2], "b": [1]}, "column 'b'.*each of the 2 rows"),
    "2d-column": ({"a": [[1, 2], [3, 4]]}, r"column 'a'.*shape \(2, 2\)"),
    "pandas-duplicate-names": (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Give each column a unique name"),
    "arrow-duplicate-names": (pa.table([[1], [2]], names=["a", "a"]), "Give each column a unique name"),
    "series": (pl.Series([1, 2]), "Reshape"),
}


@pytest.mark.parametrize(("data", "message"), NON_TABULAR_DATA.values(), ids=NON_TABULAR_DATA)
def test_to_frame_rejects_non_tabular_data(data, message):
    with pytest.raises(InputError, match=message):
        to_frame(data, "data")


def test_to_frame_rejects_series_with_permuted_index():
    a, b = map(pd.Series, np.random.default_rng(0).normal(size=(2, 120)))
    with pytest.raises(InputError, match="column 'b': its index is ordered differently from that of 'a'"):
        to_frame({"a": a, "b": b.sort_values()}, "The data")
    assert to_frame({"a": a[1:], "b": b[:-1]}, "The data").row_count == len(a) - 1
