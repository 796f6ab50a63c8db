"""The detection of divergence, and the files that a diverged run leaves."""

import csv
import json

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.errors import DivergenceError

from support.method_cases import LINEAR_SETTINGS


@pytest.fixture
def conflicting_sites():
    """Sites whose averaged local solutions have a higher pooled error than the zero model."""
    rng = np.random.default_rng(0)
    inputs = [scale * rng.standard_normal((50, 1)) for scale in (1, 0.1, 0.1, 0.1)]
    return inputs, [slope * x[:, 0] for slope, x in zip((0, 10, 10, 10), inputs, strict=True)]


def test_inaccurate_one_shot_average_is_not_reported_as_divergence(conflicting_sites):
    run = dgd_mpi.fit_sites(*conflicting_sites, method="one-shot", iterations=3000, **LINEAR_SETTINGS)
    assert run.model.predictor.coefficients.item() == pytest.approx(7.5, rel=1e-3)


@pytest.mark.parametrize("iterations", [3, 3000])
@pytest.mark.parametrize("method", ["one-shot", "dgd"])
def test_excessive_step_size_raises_divergence_error(conflicting_sites, method, iterations):
    with pytest.raises(DivergenceError, match="smaller --step-size"):
        dgd_mpi.fit_sites(*conflicting_sites, method=method, step_size=30, iterations=iterations, **LINEAR_SETTINGS)


@pytest.mark.parametrize("step_size", [2.5, 1e15])
def test_diverged_run_writes_only_diagnostic_files(tmp_path, step_size):
    with pytest.raises(DivergenceError, match=r"history\.csv") as raised:
        dgd_mpi.run(simulate=4, step_size=step_size, iterations=500, out=tmp_path, checkpoint_every=1e-9)
    assert {path.name for path in tmp_path.iterdir()} == {"history.csv", "report.json"}

    report = json.loads((tmp_path / "report.json").read_text())
    assert "diverged" in report["diverged"]
    assert (report["method"], report["step_size"], report["settings"]["iterations"]) == ("dgd", step_size, 500)

    with (tmp_path / "history.csv").open() as file:
        errors = [float(row["training_rmse"]) for row in csv.DictReader(file)]
    assert errors == [record["training_rmse"] for record in raised.value.history] == sorted(errors)
    assert errors[-1] > 1e3
