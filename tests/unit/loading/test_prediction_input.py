"""Encoding a file of new rows with the encoding from training."""

import numpy as np
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.loading.prediction_input import encode_file, load_labelled_file

from support.encoding import fit_encoding, partition_columns
from support.table_files import (
    CITIES,
    ENCODED_INPUTS,
    MASSES,
    PRICE_CSV,
    PRICES,
    SIZES,
    STANDARDIZED_INPUTS,
    encode_prediction_file,
    format_german_number,
    format_price_table,
    load_training_file,
    write_file,
)

FIRST_ROW = f"{CITIES[0]},{SIZES[0]},{MASSES[0]}"


@pytest.fixture(scope="module")
def price_encoding(tmp_path_factory):
    return load_training_file(write_file(tmp_path_factory.mktemp("header"), PRICE_CSV)).encoding


@pytest.fixture(scope="module")
def headerless_encoding(tmp_path_factory):
    rows = "".join(f"{price}  {size}\t{mass}\n" for price, size, mass in zip(PRICES, SIZES, MASSES, strict=True))
    return load_training_file(write_file(tmp_path_factory.mktemp("headerless"), rows), "1").encoding


@pytest.mark.parametrize(
    "content",
    [f"note,MASS,size,city\nx,{MASSES[0]},{SIZES[0]},{CITIES[0].upper()}\n", f"{FIRST_ROW}\n", f"{FIRST_ROW},\n"],
    ids=["name", "position", "position-with-empty-target"],
)
def test_encode_file_matches_columns(content, price_encoding, tmp_path):
    inputs = encode_prediction_file(price_encoding, write_file(tmp_path, content))
    np.testing.assert_allclose(inputs, ENCODED_INPUTS[:1])


def test_encode_file_keeps_rows_with_missing_values(price_encoding, tmp_path):
    path = write_file(tmp_path, f"city,size,mass\n,,\nLima,NA,\n{FIRST_ROW}\n")
    expected = [np.zeros(5), np.zeros(5), ENCODED_INPUTS[0]]
    np.testing.assert_allclose(encode_prediction_file(price_encoding, path), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [("city,size\nOslo,1\n", "no column 'mass'"), ("1,2\n", "expects 4 or 3")],
    ids=["name", "position"],
)
def test_encode_file_rejects_missing_column(content, message, price_encoding, tmp_path):
    with pytest.raises(InputError, match=message):
        encode_prediction_file(price_encoding, write_file(tmp_path, content))


def test_encode_file_defaults_to_training_decimal_mark(tmp_path):
    encoding = load_training_file(write_file(tmp_path, format_price_table(";", format_german_number))).encoding
    path = write_file(tmp_path, "city;size;mass\nOslo;2;1.250\n")
    for parse_options, mass in (({}, 1250), ({"decimal": "."}, 1.25)):
        expected = (mass - MASSES.mean()) / MASSES.std()
        assert encode_prediction_file(encoding, path, **parse_options)[0, 1] == pytest.approx(expected)


def test_encode_file_keeps_only_row_of_headerless_file(headerless_encoding, tmp_path):
    path = write_file(tmp_path, f"1,{SIZES[0]},{MASSES[0]},\n")
    np.testing.assert_allclose(encode_prediction_file(headerless_encoding, path), STANDARDIZED_INPUTS[:1])


@pytest.mark.parametrize(
    ("content", "message"),
    [("1,2,\n", "its columns are ambiguous"), ("Prices,,\n,,\n1,2,3\n1,2,4\n", "line 1")],
    ids=["trailing-separator", "title"],
)
def test_encode_file_rejects_ambiguous_headerless_file(content, message, headerless_encoding, tmp_path):
    with pytest.raises(InputError, match=message):
        encode_prediction_file(headerless_encoding, write_file(tmp_path, content))


def test_row_with_missing_class_label_is_skipped_only_for_evaluation(tmp_path):
    encoding, notes = fit_encoding(partition_columns({"y": ["yes", "no", "NA"] * 20}, 2), is_classification=True)
    assert "--keep-value=NA" in notes
    path = str(write_file(tmp_path, "noise,y\n1,yes\n2,NA\n3,no\n"))
    assert load_labelled_file(encoding, path)[1].tolist() == [[1], [0]]
    assert len(next(encode_file(encoding, path))) == 3
