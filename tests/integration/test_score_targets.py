"""The targets of scored rows are matched, encoded and validated as in training."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi import InputError
from dgd_mpi.errors import UnfamiliarInputWarning

from support.town_tables import LINEAR_CG, make_town_table, train_on_tables


@pytest.mark.parametrize("convert_inputs", [lambda frame: frame, np.asarray], ids=["frame", "array"])
def test_score_matches_targets_by_name(convert_inputs):
    table = make_town_table().eval("z = 100 - a")
    inputs = convert_inputs(table[["a"]])
    run = dgd_mpi.fit(inputs, table[["y", "z"]], **LINEAR_CG)
    assert dgd_mpi.score(run, inputs, table[["z", "y"]])["rmse_by_target"]["z"] < 0.1
    assert dgd_mpi.score(run, inputs, table[["y", "z"]].to_numpy())["rmse_by_target"]["z"] < 0.1
    with pytest.raises(InputError, match="the model predicts 'y', 'z'"):
        dgd_mpi.score(run, inputs, table[["z", "y"]].rename(columns={"y": "other"}))


@pytest.mark.parametrize(
    "classes", [(7, 30), (2.0, 5.0), (False, True), ("grün", "rot")], ids=["int", "float", "bool", "str"]
)
def test_classifier_preserves_class_labels(classes):
    inputs = make_town_table()[["a"]]
    labels = np.array(classes)[(inputs["a"] > 0).astype(int)]
    classifier = dgd_mpi.DecentralisedClassifier(1, features="linear", iterations=20).fit(inputs, labels)
    np.testing.assert_array_equal(classifier.model_.predict(inputs), classifier.predict(inputs))
    assert classifier.report_["classes"] == [str(label).removesuffix(".0") for label in classes]
    assert dgd_mpi.score(classifier, inputs, labels)["accuracy"] == pytest.approx(classifier.score(inputs, labels))
    with pytest.raises(InputError, match="no model to score"):
        dgd_mpi.score(dgd_mpi.DecentralisedClassifier(), inputs, labels)


@pytest.fixture(scope="module")
def rare_class_table():
    table = make_town_table().assign(y=lambda rows: np.where(rows["a"] > 0, "up", "down"))
    table.loc[:3, "y"] = "level"
    return table


@pytest.fixture(scope="module")
def rare_class_run(rare_class_table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rare-class")
    return train_on_tables(directory, rare_class_table, rare_class_table, method="accelerated", iterations=20)


def test_run_drops_test_rows_of_rare_class(rare_class_run):
    assert rare_class_run.report["test_rows"] == 396
    assert "Dropped 4 test row(s)" in rare_class_run.summary()


def test_score_drops_rows_of_rare_class(rare_class_run, rare_class_table):
    with pytest.warns(UnfamiliarInputWarning, match="Dropped 4 test row"):
        assert dgd_mpi.score(rare_class_run, rare_class_table)["rows"] == 396


def test_score_rejects_frequent_unknown_class(rare_class_run, rare_class_table):
    with pytest.raises(InputError, match="row 1, column 'y': the label is not one of the training classes"):
        dgd_mpi.score(rare_class_run, rare_class_table.replace("up", "auf"))


def test_squared_loss_rejects_class_labels(rare_class_table, tmp_path):
    with pytest.raises(InputError, match="needs --loss logistic"):
        train_on_tables(tmp_path, rare_class_table, loss="squared")


@pytest.fixture
def non_negative_table():
    return make_town_table().assign(y=lambda rows: rows["y"].abs())


@pytest.fixture
def sentinel_table(non_negative_table):
    return non_negative_table.assign(y=lambda rows: rows["y"].where(rows.index > 5, -999))


def test_score_rejects_undeclared_sentinel_target(non_negative_table, sentinel_table, tmp_path):
    run = train_on_tables(tmp_path, non_negative_table)
    with pytest.raises(InputError, match="-999 looks like a code"):
        dgd_mpi.score(run, sentinel_table)
    assert dgd_mpi.score(run, sentinel_table, missing=-999)["rows"] == 394
    assert dgd_mpi.score(run, sentinel_table, keep_value=-999)["rows"] == 400


def test_keep_value_applies_to_test_file(sentinel_table, tmp_path):
    assert train_on_tables(tmp_path, sentinel_table, sentinel_table, keep_value=-999).report["test_rows"] == 400


def test_score_rejects_negative_poisson_target(non_negative_table, tmp_path):
    run = train_on_tables(tmp_path, non_negative_table, loss="poisson", method="accelerated", iterations=5)
    with pytest.raises(InputError, match=r"row 8.*negative"):
        dgd_mpi.score(run, non_negative_table.assign(y=lambda rows: rows["y"].where(rows.index != 7, -1)))
