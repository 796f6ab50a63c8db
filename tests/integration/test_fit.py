"""`fit` and `fit_sites` on in-memory data, and the `Run` that they return."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi import InputError

from support.datasets import make_smooth_data
from support.method_cases import LINEAR_SETTINGS
from support.references import compute_rmse
from support.smooth_problem import INPUTS, SMALL_SETTINGS, TARGETS, TEST_INPUTS, TEST_TARGETS


@pytest.fixture(scope="module")
def reference_run():
    return dgd_mpi.fit(INPUTS, TARGETS, **SMALL_SETTINGS)


def append_constant_column(inputs, value):
    return np.column_stack([inputs, np.full(len(inputs), value)])


def normalize_whitespace(text):
    return " ".join(text.split())


def test_fit_learns_nonlinear_target(reference_run):
    assert compute_rmse(reference_run.predict(TEST_INPUTS), TEST_TARGETS) < 0.1
    assert reference_run.report["validation_rmse"] == pytest.approx(0.1, rel=0.4)


def test_fit_searches_when_validation_is_disabled():
    run = dgd_mpi.fit(INPUTS, TARGETS, **SMALL_SETTINGS, validation=0)
    assert run.report["held_out"] == [0] * 4
    assert compute_rmse(run.predict(TEST_INPUTS), TEST_TARGETS) < 0.1


@pytest.mark.parametrize(
    ("input_scale", "target_scale", "target_offset"),
    [(1, 1, 1e6), (1000, 1, 0), (1e-3, 1e-6, 0)],
    ids=["target_offset", "large_input", "small_values"],
)
def test_fit_is_invariant_to_units(reference_run, input_scale, target_scale, target_offset):
    column_scales = [input_scale, 1, 1]
    run = dgd_mpi.fit(INPUTS * column_scales, TARGETS * target_scale + target_offset, **SMALL_SETTINGS)
    predictions = (run.predict(TEST_INPUTS * column_scales) - target_offset) / target_scale
    assert compute_rmse(predictions, reference_run.predict(TEST_INPUTS)) < 1e-6
    assert run.report["validation_rmse"] / target_scale == pytest.approx(reference_run.report["validation_rmse"])
    assert run.report["iterations"] == reference_run.report["iterations"]


def test_fit_accepts_read_only_fortran_arrays():
    inputs, targets = np.asfortranarray(INPUTS), TARGETS.copy()
    inputs.flags.writeable = targets.flags.writeable = False
    expected = dgd_mpi.fit(INPUTS, TARGETS, **LINEAR_SETTINGS).iterates
    assert np.array_equal(dgd_mpi.fit(inputs, targets, **LINEAR_SETTINGS).iterates, expected)


def test_fit_drops_constant_column(reference_run):
    run = dgd_mpi.fit(append_constant_column(INPUTS, 0.1), TARGETS, **SMALL_SETTINGS)
    assert np.array_equal(run.predict(append_constant_column(TEST_INPUTS, 0.1)), reference_run.predict(TEST_INPUTS))


@pytest.mark.parametrize("method", ["auto", "cg", "admm"])
@pytest.mark.parametrize("value", [0.0, 0.1, 1e9 / 3], ids=["zero", "small", "large"])
def test_fit_predicts_constant_target(value, method):
    run = dgd_mpi.fit(INPUTS, np.full(len(INPUTS), value), method=method, **SMALL_SETTINGS)
    np.testing.assert_allclose(run.predict(TEST_INPUTS), value, rtol=1e-12)
    assert run.summary()


def test_fit_interpolates_two_rows():
    assert dgd_mpi.fit([[1], [2]], [10, 20]).predict([[1], [2]]) == pytest.approx([10, 20], abs=0.5)


def test_fit_learns_single_column_on_one_agent_by_default():
    run = dgd_mpi.fit(INPUTS[:, :1], np.sin(2 * INPUTS[:, 0]), n_features=16, method="cg")
    assert (run.report["agents"], run.report["messages"]) == (1, 0)
    assert compute_rmse(run.predict(TEST_INPUTS[:, :1]), np.sin(2 * TEST_INPUTS[:, 0])) < 0.02


@pytest.mark.slow
@pytest.mark.usefixtures("skip_explanations")
def test_fit_on_64_small_agents_outperforms_local_training():
    run = dgd_mpi.fit(*make_smooth_data(640), simulate=64, n_features=24)
    test_rmse = compute_rmse(run.predict(TEST_INPUTS), TEST_TARGETS)
    assert run.report["samples"] == [10] * 64
    assert test_rmse < 0.2
    assert {site["validation_rmse"] for site in run.report["sites"]} == {None}  # each would cover 2 or 3 subjects
    local_run = dgd_mpi.fit(*make_smooth_data(10), n_features=24)
    assert test_rmse < compute_rmse(local_run.predict(TEST_INPUTS), TEST_TARGETS) / 2


def test_predict_matches_integer_column_names():
    frame = pd.DataFrame(INPUTS, columns=[2019, 2020, 2021])
    model = dgd_mpi.fit(frame, TARGETS, **SMALL_SETTINGS).model
    np.testing.assert_array_equal(model.predict(frame[[2021, 2019, 2020]]), model.predict(INPUTS))


def test_importance_of_irrelevant_column_is_zero(reference_run):
    assert reference_run.report["columns"][-1] == {"name": "column 3", "importance": pytest.approx(0, abs=0.01)}


def test_importance_includes_column_that_varies_only_between_sites():
    site_inputs = [append_constant_column(inputs, index) for index, inputs in enumerate(np.split(INPUTS, 4))]
    site_targets = [inputs[:, 0] / 4 + 2 * inputs[:, 3] for inputs in site_inputs]
    columns = dgd_mpi.fit_sites(site_inputs, site_targets, features="linear").report["columns"]
    assert [column["name"] for column in columns[:2]] == ["column 4", "column 1"]


def test_run_repr_briefly_names_method(reference_run):
    assert reference_run.report["method"] in repr(reference_run)
    assert len(repr(reference_run)) < 100


def test_saved_run_predicts_identically_for_all_input_types(reference_run, tmp_path):
    reference_run.save(tmp_path / "run")
    np.savetxt(tmp_path / "test.csv", TEST_INPUTS, delimiter=",")
    for model_path in tmp_path / "run", tmp_path / "run" / "model.npz":
        for inputs in TEST_INPUTS, TEST_INPUTS.tolist(), tmp_path / "test.csv":
            assert np.array_equal(dgd_mpi.load(model_path).predict(inputs), reference_run.predict(TEST_INPUTS))


def test_save_rejects_directory_of_finished_run(reference_run, tmp_path):
    reference_run.save(tmp_path / "run")
    with pytest.raises(InputError, match="contains a finished run"):
        reference_run.save(tmp_path / "run")


@pytest.mark.parametrize(
    ("inputs", "targets", "keywords", "expected_text"),
    [
        pytest.param(INPUTS, np.where(np.arange(400) == 7, 1e5, TARGETS), {}, "try --loss huber", id="outlier"),
        pytest.param(INPUTS[:36], TARGETS[:36], {}, "The few validation subjects", id="few_validation_rows"),
        pytest.param(
            INPUTS, TARGETS, {"local_steps": 50, "iterations": 20}, "before its first exchange", id="no_exchange"
        ),
        pytest.param(
            INPUTS, TARGETS, {"gossip": "chebyshev", "rounds": 3}, "under --gossip chebyshev --rounds 3", id="gossip"
        ),
    ],
)
def test_summary_mentions_condition_only_if_present(reference_run, inputs, targets, keywords, expected_text):
    assert expected_text in normalize_whitespace(dgd_mpi.fit(inputs, targets, **SMALL_SETTINGS, **keywords).summary())
    assert expected_text not in normalize_whitespace(reference_run.summary())
