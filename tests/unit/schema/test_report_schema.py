"""The schema against stored reports and against the reports that runs produce."""

import copy
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.errors import DivergenceError
from dgd_mpi.io.output_directory import REPORT_FORMAT_VERSION
from dgd_mpi.schema.migration import SUPPORTED_FORMAT_VERSIONS
from dgd_mpi.schema.report import DivergenceReport, Report
from dgd_mpi.schema.scores import EvaluationReport
from dgd_mpi.schema.section import SchemaError
from dgd_mpi.schema.sites import SiteMetrics

from support.processes import run_train

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures"
SMALL_MODEL_OPTIONS = {"simulate": 2, "n_features": 12, "gamma": 0.5, "iterations": 5}
ROW_COUNT = 400


def read_fixture(name):
    return json.loads((FIXTURE_DIRECTORY / name / "finished" / "report.json").read_text())


def assert_round_trip(section_type, stored):
    assert json.dumps(section_type.from_dict(stored).to_dict(), indent=1) == json.dumps(stored, indent=1)


def assert_contains(actual, expected):
    """Assert that `actual` equals `expected`, apart from additional keys at any depth."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


def create_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=ROW_COUNT), "colour": rng.choice(["red", "blue"], ROW_COUNT)})
    table["day"] = pd.date_range("2021-01-01", periods=ROW_COUNT)
    table["y"] = table.x + (table.colour == "red") + 0.3 * rng.normal(size=ROW_COUNT)
    table["count"] = rng.poisson(np.exp(table.x / 2))
    table["label"] = np.where(table.y > 0.5, "high", "low")
    return table


@pytest.mark.parametrize("name", ["format-2", "format-2-blend"])
def test_stored_report_round_trips(name):
    assert_round_trip(Report, read_fixture(name))


@pytest.mark.parametrize("name", ["format-1", "format-1-plain"])
def test_migration_of_format_1_preserves_every_value(name):
    stored = read_fixture(name)
    original = copy.deepcopy(stored)
    report = Report.from_dict(stored)
    assert stored == original
    assert_contains(report.to_dict(), stored)
    assert (report.hold_out, report.timing.byte_count, report.effect_curves) == (None, None, [])
    assert not report.is_validation_withheld
    assert Report.from_dict(report.to_dict()) == report


@pytest.mark.parametrize(
    "options",
    [
        {"target": "y", "drop": ["count", "label"]},
        {"target": ["y", "count"], "drop": ["label", "day"]},
        {"target": "count", "loss": "poisson", "drop": ["y", "label", "day"]},
        {"target": "label", "loss": "logistic", "drop": ["y", "count", "day"]},
    ],
    ids=["time_split", "two_targets", "poisson", "logistic"],
)
def test_run_report_and_evaluation_round_trip(tmp_path, options):
    table_path = tmp_path / "table.csv"
    create_table().to_csv(table_path, index=False)
    run = dgd_mpi.run(data=table_path, test=table_path, **options, **SMALL_MODEL_OPTIONS)
    assert_round_trip(Report, run.report)
    assert_round_trip(EvaluationReport, dgd_mpi.score(run, table_path))


def test_synthetic_report_round_trips():
    stored = dgd_mpi.run(simulate=3, samples_per_agent=32).report
    assert Report.from_dict(stored).training.theory
    assert_round_trip(Report, stored)


def test_divergence_report_round_trips():
    with pytest.raises(DivergenceError) as error_info:
        dgd_mpi.run(simulate=2, samples_per_agent=32, step_size=1e3, iterations=200)
    assert_round_trip(DivergenceReport, error_info.value.report)


def test_calibrated_mpi_report_round_trips(tmp_path):
    run_train(tmp_path / "run", "--calibration-seconds", 0.02, "--whole-job", ranks=2)
    stored = json.loads((tmp_path / "run" / "report.json").read_text())
    assert Report.from_dict(stored).speedup.whole_job
    assert_round_trip(Report, stored)


def test_report_without_training_summary_omits_its_keys():
    report = replace(Report.from_dict(read_fixture("format-2-blend")), training=None)
    stored = report.to_dict()
    assert not {"method", "features", "parts"} & stored.keys()
    assert Report.from_dict(stored) == report
    assert report.blend_components == []


def test_report_with_partial_training_summary_is_rejected():
    stored = read_fixture("format-2")
    del stored["method"]
    with pytest.raises(SchemaError, match="method is missing"):
        Report.from_dict(stored)


def test_site_metrics_store_measurements_in_order_including_withheld_ones():
    metrics = SiteMetrics().add_measurements(local_only_rmse=2.0).add_validation_scores(None)
    assert list(metrics.to_dict().items()) == [
        ("alone_rmse", 2.0),
        ("validation_rmse", None),
        ("held_out_scores", None),
    ]


def test_current_format_is_supported():
    assert max(SUPPORTED_FORMAT_VERSIONS) == REPORT_FORMAT_VERSION


@pytest.mark.parametrize(
    ("stored", "message"),
    [({}, "got None"), ({"format": 99}, "got 99"), ({"format": 1}, "timing"), ({"format": 2}, "version is missing")],
)
def test_from_dict_rejects_invalid_report(stored, message):
    with pytest.raises(SchemaError, match=message):
        Report.from_dict(stored)


@pytest.mark.parametrize(("core_wait_seconds", "expected"), [(None, False), (0.9, False), (1.1, True)])
def test_cpu_contention_starts_at_a_tenth_of_job_time(core_wait_seconds, expected):
    timing = Report.from_dict(read_fixture("format-2")).timing
    assert replace(timing, job_seconds=10.0, core_wait_seconds=core_wait_seconds).has_cpu_contention is expected


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        (SiteMetrics(validation_rmse=1.0, local_only_rmse=4.0), 0.75),
        (SiteMetrics(validation_rmse=1.0, kernel_rmse=2.0, local_only_rmse=4.0), 0.75),
        (SiteMetrics(validation_rmse=1.0, local_only_rmse=0.0), None),
        (SiteMetrics(validation_rmse=1.0), None),
        (SiteMetrics(local_only_rmse=4.0), None),
    ],
)
def test_collaboration_gain_describes_shared_model(metrics, expected):
    assert metrics.collaboration_gain == expected


def test_schema_does_not_import_numpy():
    script = "import sys, dgd_mpi.schema.report; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
