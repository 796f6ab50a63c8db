"""A model of format 1 or 2 reads a Parquet column in the representation that it was trained on."""

import numpy as np
import pandas as pd
import pytest

from dgd_mpi.preprocessing.encoding import Encoding

from support.encoding import fit_encoding
from support.table_files import encode_prediction_file

INTEGERS = np.arange(600, 660)
# For each type: the column, and the cells that formats 1 and 2 read from it.
COLUMNS = {
    "duration": (INTEGERS.astype("m8[ms]"), INTEGERS),
    "period": (pd.PeriodIndex.from_ordinals(INTEGERS, freq="M"), INTEGERS),
    "list": ([[1, 2], [3]] * 30, ["[1, 2]", "[3]"] * 30),
    "binary": ([b"a", b"caf\xc3\xa9"] * 30, ["a", r"caf\xC3\xA9"] * 30),
}


@pytest.mark.parametrize("type_name", COLUMNS)
def test_format_2_encoding_reads_raw_parquet_types(type_name, tmp_path):
    typed_cells, raw_cells = COLUMNS[type_name]
    pd.DataFrame({"x": typed_cells}).to_parquet(tmp_path / "typed.parquet")
    pd.DataFrame({"x": raw_cells}).to_parquet(tmp_path / "raw.parquet")
    encoding = fit_encoding([{"x": raw_cells}], drop=("noise",))[0]
    payload = encoding.to_json()
    del payload["uses_raw_parquet_types"]
    resaved_encoding = Encoding.from_json(Encoding.from_json(payload).to_json())
    np.testing.assert_array_equal(
        encode_prediction_file(resaved_encoding, tmp_path / "typed.parquet"),
        encode_prediction_file(encoding, tmp_path / "raw.parquet"),
    )
