"""The study command, and small runs of the studies that test the paper's theory."""

import csv

import numpy as np
import pytest

from dgd_mpi.study import main

from support.processes import run_command, run_python
from support.studies import assert_is_png


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def run_study(output_directory, name, flags):
    """Run the study `name`, check that it wrote its plot, and return the rows of its CSV file."""
    assert main([name, "--out", str(output_directory), *flags.split()]) == 0
    assert_is_png(output_directory / f"{name}.png")
    return read_rows(output_directory / f"{name}.csv")


def select_column(rows, name, **filters):
    """Return the column `name` as floats, from the rows that have the values in `filters`."""
    return np.array([float(row[name]) for row in rows if filters.items() <= row.items()])


@pytest.mark.slow
def test_rates_study_recovers_theoretical_slopes(tmp_path):
    flags = "--agents 4 --topology ring --samples-per-agent 64 512 4096 --exponents 0.5,0.5 1,1 1,0.5 --repeats 12"
    rows = run_study(tmp_path, "rates", flags)
    expected_slopes = np.repeat([-2 / 3, -2 / 3, -0.8], 3)
    np.testing.assert_allclose(select_column(rows, "theory_slope"), expected_slopes)
    np.testing.assert_allclose(select_column(rows, "slope"), expected_slopes, atol=0.1)
    assert select_column(rows, "ratio").max() < 2


@pytest.mark.slow
def test_rates_study_over_agent_counts_outperforms_local_baseline(tmp_path):
    rows = run_study(tmp_path, "rates", "--agents 24 48 --n-features 16 --repeats 6")
    growing_m_rows, fixed_m_rows = rows[:2], rows[2:]
    assert list(select_column(growing_m_rows, "samples_per_agent")) == [1662, 8374]  # n^(7/3)
    assert list(select_column(fixed_m_rows, "samples_per_agent")) == [1662, 1662]
    np.testing.assert_allclose(select_column(fixed_m_rows, "rows"), select_column(growing_m_rows, "rows"), rtol=0.01)
    assert select_column(rows, "ratio").max() < 2
    assert (select_column(rows, "alone_risk") > 2 * select_column(rows, "worst_agent_risk"))[[1, 3]].all()
    assert select_column(growing_m_rows, "slope")[0] < -0.7 < select_column(growing_m_rows, "alone_slope")[0]
    assert abs(select_column(fixed_m_rows, "alone_slope")[0]) < 0.1


@pytest.mark.slow
def test_agent_sweep_matches_single_agent_count_study(tmp_path):
    flags = "--samples-per-agent 64 --n-features 8 --repeats 4"
    sweep_rows = run_study(tmp_path / "sweep", "protocols", f"--agents 6 12 {flags}")
    single_rows = run_study(tmp_path / "single", "protocols", f"--agents 12 {flags}")
    assert [row for row in sweep_rows if row["agents"] == "12"] == [{"agents": "12"} | row for row in single_rows]
    summary_rows = read_rows(tmp_path / "sweep/protocols-against-n.csv")
    value_at_6, value_at_12 = select_column(summary_rows, "value", series="equation (3)")
    assert value_at_12 > 2 * value_at_6
    assert (tmp_path / "sweep/protocols-n6.png").exists()


def test_study_labels_small_expander_as_complete(tmp_path, capsys):
    run_study(tmp_path, "regime", "--agents 4 --topology expander --samples-per-agent 16 --n-features 4 --repeats 1")
    assert "expander (here complete)" in capsys.readouterr().out


def test_regime_study_ratio_decreases_with_sample_count(tmp_path):
    flags = "--agents 8 --samples-per-agent 16 4096 --topology ring complete --repeats 12"
    rows = run_study(tmp_path, "regime", flags)
    small_m_ratio, large_m_ratio = select_column(rows, "ratio", topology="ring")
    assert small_m_ratio > 1.5 * large_m_ratio
    assert list(select_column(rows, "ratio", topology="complete")) == [1, 1]


@pytest.mark.slow
def test_decomposition_study_recovers_order_of_each_term(tmp_path):
    flags = "--agents 5 --samples-per-agent 32 128 4096 --n-features 8 --repeats 16"
    rows = run_study(tmp_path, "decomposition", flags)
    for name, order in ("population_covariance", -1), ("residual", -2):
        values = select_column(rows, name, against="samples_per_agent")
        assert np.log(values[-1] / values[0]) / np.log(4096 / 32) == pytest.approx(order, abs=0.2)
    agent_rows = read_rows(tmp_path / "decomposition-agents.csv")
    assert {row["agent"] for row in agent_rows} == set("01234")
    assert (select_column(agent_rows, "excess_risk") <= select_column(agent_rows, "bound")).all()


def test_topology_study_recovers_theoretical_slopes(tmp_path):
    rows = run_study(tmp_path, "topology", "--agents 64 256 --ring-agents 16 64 --repeats 2")
    slopes = {row["of"]: float(row["slope"]) for row in rows}
    assert slopes == pytest.approx({"ring": 2, "torus": 1, "expander": 0, "plain": 2, "Chebyshev": 1}, abs=0.2)


def test_protocols_study_reports_cost_of_each_protocol(tmp_path):
    rows = run_study(tmp_path, "protocols", "--agents 12 --samples-per-agent 64 --n-features 16 --repeats 8")
    expected_message_counts = 24 * select_column(rows, "rounds") * select_column(rows, "iterations")
    assert list(select_column(rows, "messages")) == list(expected_message_counts)
    iteration_counts = {row["protocol"]: float(row["iterations_to_goal"]) for row in rows}
    assert iteration_counts["multi-step"] < iteration_counts["equation (3)"] < iteration_counts["Appendix A"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        pytest.param("rates --agents 8 --samples-per-agent 64", "at least two", id="single-size"),
        pytest.param("rates --exponents 1,0.5", "m >= n^9", id="too-many-rows"),
        pytest.param("rates --exponents 0.5,1", "2r + gamma > 2", id="exponents-at-boundary"),
        pytest.param("methods --load absent.py", "no file absent.py", id="missing-file"),
        pytest.param("rates --exponents 1", "R,GAMMA", id="single-exponent"),
        pytest.param("rates --exponents 0.1,0.5", "source exponent", id="small-source"),
        pytest.param("regime --repeats 0", "--repeats", id="no-repeats"),
        pytest.param("regime --topology rnig", "neither a topology nor a file", id="unknown-topology"),
        pytest.param("protocols --agents 2048", "a study's limit", id="too-many-iterations"),
        pytest.param("decomposition --topology complete", "no network error", id="complete-graph"),
        pytest.param("speed", "invalid choice", id="unknown-study"),
    ],
)
def test_study_rejects_invalid_flags_before_writing(tmp_path, capsys, flags, message):
    assert main([*flags.split(), "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_study_reports_missing_matplotlib_before_writing(tmp_path):
    script = "import sys; sys.modules['matplotlib'] = None; from dgd_mpi.study import main; sys.exit(main(['rates']))"
    assert "plot extra" in run_python("-c", script, cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_study_help_does_not_import_numpy():
    result = run_command("study", "methods", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--compare" in result.stdout
    assert "numpy" not in result.stderr
