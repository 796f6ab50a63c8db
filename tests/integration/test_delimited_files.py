"""Loading delimited text: every dialect gives the same numbers, or an error that names the cause."""

import bz2
import gzip
import lzma

import numpy as np
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io import source
from dgd_mpi.io.readers import text

from support.processes import run_python
from support.table_files import (
    ENCODED_INPUTS,
    MASSES,
    NUMERIC_INPUTS,
    PRICE_CSV,
    PRICES,
    ROW_COUNT,
    SIZES,
    encode_prediction_file,
    format_german_number,
    format_price_table,
    load_training_file,
    write_file,
)

LINES = PRICE_CSV.splitlines(keepends=True)
HEADER_LINE, *DATA_LINES = LINES


def insert_line(line_number, content):
    return "".join([*LINES[: line_number - 1], content, *LINES[line_number - 1 :]])


@pytest.fixture(params=["one-chunk", "many-chunks"])
def each_chunk_size(request, monkeypatch):
    if request.param == "many-chunks":
        monkeypatch.setattr(text, "CHUNK_CHARACTERS", 400)


EQUIVALENT_FILES = {
    "commas": PRICE_CSV,
    "semicolons": format_price_table(";"),
    "tabs": format_price_table("\t"),
    "pipes": format_price_table("|"),
    "aligned": format_price_table("   ", format_city=lambda city: f'  "{city}"'),
    "space-after-comma": format_price_table(", ", format_city=lambda city: f'"{city}"'),
    "quoted": format_price_table(format_number=lambda value: f'"{value}"'),
    "exponents": format_price_table(format_number=lambda value: f"{value:.6E}"),
    "decimal-commas": format_price_table(";", lambda value: str(value).replace(".", ",")),
    "thousands-points": format_price_table(";", format_german_number),
    "thousands-commas": format_price_table(format_number=lambda value: f'"{value:,}"'),
    "bom-crlf": "\ufeff" + PRICE_CSV.replace("\n", "\r\n"),
    "cr": PRICE_CSV.replace("\n", "\r"),
    "no-final-newline": PRICE_CSV.rstrip(),
    "sep-line": "sep=;\n" + format_price_table(";"),
    "non-ascii-sep-line": "sep=§\n" + format_price_table("§"),
    "titles": "Prices,,,\nExported,2024-01-31,,\n\n" + PRICE_CSV,
    "group-names": ",Inputs,,Output\n" + PRICE_CSV,
    "blank-lines": insert_line(30, "\n  \n") + "\n,,,\n,,,\n",
    "trailing-separator": PRICE_CSV.replace("\n", ",\n"),
    "trailing-separator-below-header": HEADER_LINE + "".join(DATA_LINES).replace("\n", ",\n"),
    "r-row-names": HEADER_LINE + "".join(f'"{number}",{line}' for number, line in enumerate(DATA_LINES, 1)),
    "letter-case": PRICE_CSV.replace("city,size", " CITY,Size ").replace("Oslo", " OSLO ", 1),
    "gzip": gzip.compress(PRICE_CSV.encode()),
    "bzip2": bz2.compress(PRICE_CSV.encode()),
    "xz": lzma.compress(PRICE_CSV.encode()),
}


@pytest.mark.usefixtures("each_chunk_size")
@pytest.mark.parametrize("dialect", EQUIVALENT_FILES)
def test_load_gives_same_rows_in_every_dialect(dialect, tmp_path):
    path = write_file(tmp_path, EQUIVALENT_FILES[dialect], "it's [a] table*.txt")
    shard = load_training_file(path).dataset.shards[0]
    np.testing.assert_allclose(shard.inputs[:], ENCODED_INPUTS, atol=1e-12)
    np.testing.assert_array_equal(shard.targets[:, 0], PRICES)
    encoding = load_training_file(write_file(tmp_path, PRICE_CSV)).encoding
    np.testing.assert_allclose(encode_prediction_file(encoding, path), ENCODED_INPUTS, atol=1e-12)


INVALID_FILES = {
    "string": (insert_line(45, "Oslo,big,2,3\n"), "line 45, column 'size': 'big' is not a number.*--missing"),
    "string-after-multiline-cell": (insert_line(44, '"a\nb",1,2,3\n\nOslo,x,2,3\n'), "line 47, column 'size'"),
    "infinite": (insert_line(50, "Oslo,1,-inf,3\n"), "line 50, column 'mass': the value is infinite"),
    "short-row": (insert_line(40, "Oslo,1,2\n"), "line 40: 3 cell"),
    "short-first-row": (insert_line(2, "Oslo,1\n"), "line 2: 2 cell"),
    "long-row": (insert_line(40, "Oslo,1,5,2,3\n"), "line 40: 5 cell"),
    "comment": (insert_line(40, "# checked\n"), "line 40: 1 cell"),
    "unterminated-quote": (insert_line(55, '"Oslo,1,2,3\n'), "line 55: a quoted cell"),
    "units-row": (insert_line(2, ",m,kg,\n"), "line 2: .*units"),
    "units-in-cells": (format_price_table(format_number=lambda value: f"{value} kg"), "line 2, column 'size'.*unit"),
    "concatenated-files": (PRICE_CSV + PRICE_CSV, "line 62.*repeats the header"),
    "labelled-totals": (PRICE_CSV + "Total,,,12\n", "line 62: .*totals"),
    "unlabelled-totals": (
        PRICE_CSV + f",{SIZES.sum():.2f},{MASSES.sum():.2f},{PRICES.sum():.2f}\n",
        "line 62: .*totals",
    ),
    "ambiguous-commas": (format_price_table(";", lambda value: f"{int(value) % 9 + 1},250"), "line 2.*--decimal"),
    "duplicate-name": (PRICE_CSV.replace("mass", "size"), "2 columns named 'size'"),
    "header-only": (HEADER_LINE, "no rows"),
    "empty": ("", "is empty"),
    "latin-1": (insert_line(5, "Malmö,1,2,3\n").encode("latin-1"), "not UTF-8"),
    "utf-16": (PRICE_CSV.encode("utf-16"), "not UTF-8"),
    "truncated-gzip": (gzip.compress(PRICE_CSV.encode())[:-20], "Cannot read"),
}


@pytest.mark.usefixtures("each_chunk_size")
@pytest.mark.parametrize("case", INVALID_FILES)
def test_load_reports_cause_of_invalid_file(case, tmp_path):
    content, message = INVALID_FILES[case]
    with pytest.raises(InputError, match=message):
        load_training_file(write_file(tmp_path, content))


@pytest.mark.usefixtures("each_chunk_size")
def test_load_round_trips_quoted_cells(tmp_path):
    rng = np.random.default_rng(1)
    categories = rng.choice(["#1 choice", "a,b", 'say "so"', "two\nlines", "plain"], 300, p=[0.3, 0.3, 0.2, 0.08, 0.12])
    targets = rng.normal(size=300) * 10.0 ** rng.integers(-8, 8, 300)
    cells = [category if category[0] == "#" else '"' + category.replace('"', '""') + '"' for category in categories]
    rows = "".join(f"{cell},{target}\n" for cell, target in zip(cells, targets, strict=True))
    site_data = load_training_file(write_file(tmp_path, "kind,price\n" + rows), categorical=("kind",))
    shard, known_categories = site_data.dataset.shards[0], site_data.encoding.inputs[0].categories
    np.testing.assert_array_equal(shard.targets[:, 0], targets)
    assert [known_categories[index] for index in shard.inputs[:].argmax(axis=1)] == list(categories)


def test_load_parses_large_file_without_importing_pandas_or_duckdb(tmp_path):
    path = write_file(tmp_path, HEADER_LINE + "".join([*DATA_LINES, "Oslo,NA,,3\n"]) * 3000)
    script = f"""
import sys, numpy
from dgd_mpi.config.data import TableSettings
from support.graphs import create_ring_network
from support.loading import load_sites_from_arrays, load_sites_from_files
network = create_ring_network(1)
load_sites_from_arrays([numpy.eye(6)], [numpy.ones(6)], TableSettings(), network)
assert not {{"duckdb", "pyarrow"}} & set(sys.modules)
assert load_sites_from_files({str(path)!r}, TableSettings(target="price"), network).dataset.row_counts == [183000]
assert not {{"duckdb", "pandas"}} & set(sys.modules)
"""
    run_python("-c", script, timeout=60)


@pytest.mark.usefixtures("each_chunk_size")
def test_missing_markers_match_by_text_or_value(tmp_path):
    path = write_file(tmp_path, PRICE_CSV + "Oslo,-999.00,unknown,1\nOslo,1,2,-999\nOslo,#N/A,?,2\n")
    site_data = load_training_file(path, missing=("-999", "Unknown"))
    assert (site_data.dataset.row_counts, site_data.skipped_row_count) == ([ROW_COUNT + 2], 1)
    means = [spec.numeric_features[0].mean for spec in site_data.encoding.inputs[1:]]
    assert means == pytest.approx(NUMERIC_INPUTS.mean(axis=0))
    assert len(encode_prediction_file(site_data.encoding, path)) == ROW_COUNT + 3


@pytest.mark.usefixtures("each_chunk_size")
def test_site_name_may_resemble_missing_marker(tmp_path):
    path = write_file(tmp_path, format_price_table(format_city={"New York": "Nan", "Oslo": "Nat", "Rome": "--"}.get))
    assert load_training_file(path, agent_count=3, site_column="city").agent_names == ["--", "Nan", "Nat"]


@pytest.mark.usefixtures("each_chunk_size")
@pytest.mark.parametrize("marker", ["--", "Nan", "NAN", "nat", "NaT"])
def test_ambiguous_marker_is_missing_in_numeric_column(marker, tmp_path):
    assert load_training_file(write_file(tmp_path, insert_line(5, f"Oslo,1,2,{marker}\n"))).skipped_row_count == 1


@pytest.mark.parametrize("date_format", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%d %b %Y %H:%M"])
def test_load_encodes_date_format_like_iso_8601(date_format, tmp_path):
    timestamps = (np.datetime64("2021-01-01T00:00") + np.random.default_rng(2).integers(0, 10**6, ROW_COUNT)).tolist()

    def load_inputs(cell_format):
        content = "when,price\n" + "".join(f"{timestamp:{cell_format}},1\n" for timestamp in timestamps)
        return load_training_file(write_file(tmp_path, content)).dataset.shards[0].inputs

    inputs = load_inputs(date_format)
    np.testing.assert_array_equal(inputs, load_inputs("%Y-%m-%dT%H:%M:%SZ"))
    assert inputs.shape == (ROW_COUNT, 7)


def test_load_requires_date_order_for_ambiguous_dates(tmp_path):
    path = write_file(tmp_path, "when,price\n" + "".join(f"0{day}/02/2024,{day}\n" for day in range(1, 10)))
    with pytest.raises(InputError, match=r"line 2.*--date-order"):
        load_training_file(path)
    for date_order, mean_date in (("dmy", "2024-02-05"), ("mdy", "2024-05-02")):
        mean = load_training_file(path, date_order=date_order).encoding.inputs[0].numeric_features[0].mean
        assert mean == pytest.approx(np.datetime64(mean_date, "s").astype(float), abs=86400)


def test_load_requires_decimal_mark_for_ambiguous_points_between_semicolons(tmp_path):
    path = write_file(tmp_path, format_price_table(";", lambda value: f"{round(value):,}".replace(",", ".")))
    with pytest.raises(InputError, match=r"line 2, column 'mass'.*--decimal"):
        load_training_file(path)
    mean = load_training_file(path, decimal=",").encoding.inputs[2].numeric_features[0].mean
    assert mean == pytest.approx(MASSES.mean(), abs=0.5)


def test_load_rejects_currency_codes_instead_of_dropping_column(tmp_path):
    rows = "".join(f"{size},USD {cost},{price}\n" for size, cost, price in zip(SIZES, MASSES, PRICES, strict=True))
    with pytest.raises(InputError, match="Remove the unit"):
        load_training_file(write_file(tmp_path, "size,cost,price\n" + rows))


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["uncompressed", "gzip"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"], ids=["lf", "crlf", "cr"])
def test_load_reports_first_non_utf8_line(compress, line_ending, tmp_path):
    content = (PRICE_CSV + "".join(DATA_LINES) * 99 + "Malmö,1,2,3\n" * 2).replace("\n", line_ending)
    with pytest.raises(InputError, match=f"line {100 * ROW_COUNT + 2}: this is not UTF-8"):
        load_training_file(write_file(tmp_path, compress(content.encode("latin-1"))))


def test_load_rejects_too_many_columns(tmp_path):
    with pytest.raises(InputError, match="the limit is 10,000"):
        load_training_file(write_file(tmp_path, "1," * source.MAX_COLUMNS + "1\n"), "1")


def test_load_rejects_nonexistent_file(tmp_path):
    with pytest.raises(InputError, match="There is no file"):
        load_training_file(tmp_path / "absent.csv")


def test_load_rejects_directory(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        load_training_file(tmp_path)


def test_load_suggests_name_for_misspelled_target(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'price'"):
        load_training_file(write_file(tmp_path, PRICE_CSV), "prise")
