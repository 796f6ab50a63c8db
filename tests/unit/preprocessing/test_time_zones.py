"""Times with a zone are never compared with local times."""

import pandas as pd
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.loading.prediction_input import encode_array
from dgd_mpi.preprocessing.encoding import Encoding

from support.encoding import fit_encoding

TIMES = pd.date_range("2024-01-01", periods=60, freq="7h", tz="America/Los_Angeles")
ZONED_COLUMNS = {
    "typed": pd.Series(TIMES),
    "objects": list(TIMES.to_pydatetime()),
    "offset": list(TIMES.astype(str)),
    "utc": list(TIMES.tz_convert("UTC").strftime("%d %b %Y %H:%M UTC")),
    "region": list(TIMES.strftime("%Y-%m-%d %H:%M America/Los_Angeles")),
}
LOCAL_COLUMNS = {
    "typed": pd.Series(TIMES.tz_localize(None)),
    "text": list(TIMES.strftime("%Y-%m-%d %H:%M")),
    "abbreviation": list(TIMES.strftime("%Y-%m-%d %H:%M PST")),
}


def fit_stored_encoding(cells):
    return Encoding.from_json(fit_encoding([{"x": cells}], drop=("noise",))[0].to_json())


def encode_cells(encoding, cells):
    return encode_array(encoding, {"x": cells}).tolist()


@pytest.mark.parametrize("columns", [ZONED_COLUMNS, LOCAL_COLUMNS], ids=["zoned", "local"])
def test_notations_of_same_times_encode_alike(columns):
    encoding = fit_stored_encoding(columns["typed"])
    for cells in columns.values():
        assert encode_cells(encoding, cells) == encode_cells(encoding, columns["typed"])


@pytest.mark.parametrize("local_notation", LOCAL_COLUMNS)
@pytest.mark.parametrize("zoned_notation", ZONED_COLUMNS)
def test_zone_mismatch_is_rejected(zoned_notation, local_notation):
    zoned_cells, local_cells = ZONED_COLUMNS[zoned_notation], LOCAL_COLUMNS[local_notation]
    with pytest.raises(InputError, match="row 1, column 'x': the cell has no time zone"):
        encode_cells(fit_stored_encoding(zoned_cells), local_cells)
    with pytest.raises(InputError, match="row 1, column 'x': the cell has a time zone"):
        encode_cells(fit_stored_encoding(local_cells), zoned_cells)
    with pytest.raises(InputError, match="site 1, row 1, column 'x': the cell has no time zone"):
        fit_encoding([{"x": zoned_cells}, {"x": local_cells[:30]}])


def test_training_locates_zoned_cell_among_local_times():
    with pytest.raises(InputError, match="row 61, column 'x': the cell has a time zone"):
        fit_stored_encoding(LOCAL_COLUMNS["text"] + ZONED_COLUMNS["offset"][:1])


def test_encoding_without_stored_zone_use_ignores_zone_names():
    payload = fit_stored_encoding(ZONED_COLUMNS["typed"]).to_json()
    del payload["inputs"][0]["has_time_zone"]
    encoding = Encoding.from_json(payload)
    assert encode_cells(encoding, ZONED_COLUMNS["region"]) == encode_cells(encoding, LOCAL_COLUMNS["text"])


@pytest.mark.parametrize("suffix", ["UTC", "+0000", "BST"])
def test_gmt_mixes_with_zoned_or_local_times(suffix):
    local_cells = LOCAL_COLUMNS["text"]
    cells = [f"{cell} {'GMT' if index % 3 else suffix}" for index, cell in enumerate(local_cells)]
    expected_rows = encode_cells(fit_stored_encoding(local_cells), local_cells)
    assert encode_cells(fit_stored_encoding(cells), cells) == expected_rows
