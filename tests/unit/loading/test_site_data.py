"""`encode_sites` gives all sites the encoding of the pooled rows."""

import json

import numpy as np
import pandas as pd
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.loading.prediction_input import encode_array, encode_file, load_labelled_file
from dgd_mpi.preprocessing.encoding import Encoding

from support.mixed_table import load_file, load_frame, make_mixed_table, pool_inputs, write_mixed_table

TABLE = make_mixed_table()


def standardize_column(column):
    return ((column - column.mean()) / column.std(ddof=0)).fillna(0)


def copy_through_json(encoding):
    return Encoding.from_json(json.loads(json.dumps(encoding.to_json())))


@pytest.fixture(scope="module")
def site_data():
    return load_frame(TABLE.drop(columns="id"))


def test_encoded_columns_match_pandas_on_pooled_rows(site_data):
    encoding, inputs = site_data.encoding, pool_inputs(site_data)
    assert encoding.input_names == ["size", "incomplete", "town", "open", "when"]
    size, incomplete, town, is_open, date = (inputs[:, encoding.input_indices == index] for index in range(5))

    np.testing.assert_allclose(size[:, 0], standardize_column(TABLE["size"]), atol=1e-12)
    expected_incomplete = [standardize_column(TABLE["incomplete"]), TABLE["incomplete"].isna()]
    np.testing.assert_allclose(incomplete.T, expected_incomplete, atol=1e-12)
    np.testing.assert_array_equal(town, pd.get_dummies(TABLE["town"])[TABLE["town"].value_counts().index])
    np.testing.assert_allclose(is_open[:, 0], standardize_column(TABLE["open"].astype(float)), atol=1e-12)
    np.testing.assert_allclose(date[:, 0], standardize_column((TABLE["when"] - TABLE["when"][0]).dt.days), atol=1e-12)
    periodic_names = [feature.name for feature in encoding.inputs[4].numeric_features[1:]]
    assert periodic_names == ["year sin", "year cos", "week sin", "week cos"]
    assert len(np.unique(np.column_stack([date[:, 3:].round(9), TABLE["when"].dt.day_of_week]), axis=0)) == 7


@pytest.mark.parametrize(
    "expected_note",
    [
        pytest.param(
            "Dropped high-cardinality columns (few categories have at least 10 subjects): 'person'.", id="identifier"
        ),
        pytest.param(
            "Dropped columns that are constant, or differ for fewer than 10 subjects: 'constant'.", id="constant"
        ),
        pytest.param("Dropped columns with no values: 'all_missing'.", id="empty"),
        pytest.param("Imputed missing values with the mean: 'incomplete'.", id="imputed"),
    ],
)
def test_notes_name_dropped_or_imputed_column(site_data, expected_note):
    assert expected_note in site_data.notes


def test_encoded_inputs_support_repeated_row_indices(site_data):
    inputs, row_indices = site_data.dataset.shards[0].inputs, np.array([7, 2, 7])
    np.testing.assert_array_equal(inputs[row_indices], inputs[:][row_indices])


def test_encoding_survives_json_round_trip(tmp_path):
    encoding = load_file(write_mixed_table(tmp_path)).encoding
    assert copy_through_json(encoding) == encoding


def test_encoded_rows_are_equal_for_all_input_formats(site_data, tmp_path):
    path = write_mixed_table(tmp_path)
    file_site_data = load_file(path)
    encoding = copy_through_json(file_site_data.encoding)
    typed_table = TABLE.astype({"town": "category", "open": "boolean", "incomplete": "Float64"})
    for encoded_rows in (
        pool_inputs(site_data),
        encode_array(encoding, typed_table.iloc[:, ::-1]),
        encode_array(encoding, TABLE.drop(columns="y").to_numpy().tolist()),
        next(encode_file(encoding, str(path))),
        load_labelled_file(encoding, str(path))[0],
    ):
        np.testing.assert_array_equal(encoded_rows[:], pool_inputs(file_site_data))


def test_encoded_rows_are_invariant_to_units(site_data):
    rescaled_table = TABLE.drop(columns="id").assign(size=TABLE["size"] + 1e6, incomplete=TABLE["incomplete"] * 1000)
    np.testing.assert_allclose(pool_inputs(load_frame(rescaled_table)), pool_inputs(site_data), atol=1e-8)


def test_encoding_drops_only_exact_row_index(tmp_path):
    steps = np.arange(50)
    frame = pd.DataFrame({"step": steps, "c1": steps + 1, "index": steps[::-1], "id": steps + 1000, "y": steps})
    frame.to_csv(tmp_path / "table.csv", index=False)
    site_data = load_file(tmp_path / "table.csv")
    assert site_data.encoding.input_names == ["index", "id"]
    assert "Dropped as row counters: 'step', 'c1'." in " ".join(site_data.notes)
    assert load_frame(frame[["step", "y"]], agent_count=1).encoding.input_names == ["step"]


def test_encoding_treats_categorical_dtype_or_intervals_as_categories():
    intervals = pd.cut(TABLE["size"], 2).astype(str)
    frame = pd.DataFrame({"code": pd.Categorical(TABLE["id"] % 3), "band": intervals, "y": TABLE["y"]})
    assert [len(spec.categories) for spec in load_frame(frame).encoding.inputs] == [3, 2]


def load_with_target(target_name, **options):
    return load_frame(TABLE[["size", "town", "open"]].rename(columns={target_name: "y"}), **options)


def test_multiclass_target_is_one_hot_encoded():
    site_data = load_with_target("town", agent_count=1, is_classification=True)
    np.testing.assert_array_equal(site_data.dataset.shards[0].targets, pd.get_dummies(TABLE["town"]))


def test_binary_target_takes_one_column():
    site_data = load_with_target("open", agent_count=1, is_classification=True)
    assert site_data.encoding.classes == ["False", "True"]
    np.testing.assert_array_equal(site_data.dataset.shards[0].targets, TABLE[["open"]])


def test_classification_rejects_continuous_target():
    with pytest.raises(InputError, match="too many distinct values"):
        load_with_target("size", is_classification=True)


def test_regression_rejects_string_target():
    with pytest.raises(InputError, match="--loss logistic"):
        load_with_target("town")


def test_plain_encoding_leaves_numbers_unchanged():
    site_data = load_frame(TABLE[["id", "constant", "y"]], plain=True)
    np.testing.assert_array_equal(pool_inputs(site_data), TABLE[["id", "constant"]])


@pytest.mark.parametrize(
    ("column_name", "cause"),
    [("town", "only numbers"), ("when", "not dates"), ("incomplete", "the value is missing")],
    ids=["category", "date", "missing"],
)
def test_plain_encoding_rejects_non_numeric_value(column_name, cause):
    with pytest.raises(InputError, match=cause):
        load_frame(TABLE[[column_name, "y"]], plain=True)
