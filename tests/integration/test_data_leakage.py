"""Searching messages, models, reports and checkpoints for the rows, cells and strings of the training data."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import dgd_mpi
from dgd_mpi.backend import get_backend
from dgd_mpi.errors import InputError, InterruptedRunError
from dgd_mpi.privacy.aggregator import Aggregator

from support.datasets import make_smooth_data
from support.message_capture import MessageCapture, extract_floats

MATCH_TOLERANCE = 1e-6  # also matches a float32 copy of a row


def sample_sites(*row_counts):
    return [make_smooth_data(row_count, seed)[0] + 3 for seed, row_count in enumerate(row_counts)]


# The columns share no values, raw or standardised, so three values of one column cannot match a row.
LATTICE_ROWS = np.array(list(itertools.product(range(1, 5), range(11, 17), range(21, 29))), float)
SITES_BY_CASE = {
    "continuous": sample_sites(50, 70, 40),
    "lattice": np.split(LATTICE_ROWS, 3),
    "duplicates": [np.repeat(site, 8, axis=0) for site in sample_sites(12, 8, 2)],
    "small-sites": sample_sites(60, 1, 2, 5, 6),
    "constant-site": [*sample_sites(40, 30), np.repeat(make_smooth_data(1, 9)[0] + 3, 20, axis=0)],
    "outlier": [np.vstack([site, [40, 50, 60]]) for site in sample_sites(40, 30)],
}


@pytest.fixture
def capture(monkeypatch):
    return MessageCapture(monkeypatch)


def read_output_bytes(output_directory):
    """Return the concatenated contents of all files, with archives unpacked and their strings in UTF-8."""
    contents = [path.read_bytes() for path in output_directory.iterdir() if path.suffix != ".npz"]
    for path in output_directory.glob("*.npz"):
        with np.load(path) as archive:
            contents += [
                str(array).encode() if array.dtype.kind == "U" else array.tobytes() for array in archive.values()
            ]
    return b"".join(contents)


def extract_model_floats(output_directory, encoding):
    with np.load(output_directory / "model.npz") as archive:
        return extract_floats([dict(archive), encoding])


def count_leaked_rows(float_arrays, sites):
    """Count the distinct rows of `sites`, raw or standardised, that occur as consecutive values in `float_arrays`."""
    rows = np.concatenate(sites)
    large_site_rows = np.concatenate([site for site in sites if len(site) >= 5 and site.std(axis=0).max() > 1e-9])
    standardised_rows = [(rows - sample.mean(axis=0)) / sample.std(axis=0) for sample in (rows, large_site_rows)]
    patterns = np.unique(np.vstack([rows, *standardised_rows]), axis=0)
    values = np.clip(np.nan_to_num(np.concatenate(float_arrays)), -1e9, 1e9)
    windows = np.lib.stride_tricks.sliding_window_view(values, rows.shape[1])
    distances, pattern_indices = KDTree(patterns).query(windows, p=np.inf, distance_upper_bound=MATCH_TOLERANCE)
    return len(set(pattern_indices[np.isfinite(distances)]))


@pytest.mark.parametrize("features", ["landmarks", "linear"])
@pytest.mark.parametrize("case", SITES_BY_CASE)
def test_kernel_run_leaks_no_row(capture, tmp_path, case, features):
    sites = SITES_BY_CASE[case]
    targets = [np.sin(x[:, 0]) + x[:, 1] for x in sites]
    options = {"n_features": 24} if features == "landmarks" else {}
    dgd_mpi.fit_sites(sites, targets, features=features, topology="path", iterations=30, out=tmp_path, **options)
    assert len(capture.payloads) > 100
    assert count_leaked_rows(capture.extract_floats(), sites) == 0
    assert count_leaked_rows(extract_model_floats(tmp_path, dgd_mpi.load(tmp_path).encoding), sites) == 0


def test_count_leaked_rows_detects_injected_leak(capture, monkeypatch):
    sites = SITES_BY_CASE["continuous"]
    monkeypatch.setattr(
        "dgd_mpi.models.kernel.search.gaussian_mixture.GaussianMixture.sample_points",
        lambda _, point_count, rng: sites[1][:point_count],
    )
    dgd_mpi.fit_sites(sites, [x[:, 0] for x in sites], n_features=24, gamma=1, iterations=1)
    assert count_leaked_rows(capture.extract_floats(), sites) >= 24


@pytest.mark.parametrize("case", ["continuous", "duplicates", "small-sites"])
def test_kernel_run_sends_no_cell_value(capture, case):
    sites = SITES_BY_CASE[case]
    targets = [np.sin(x[:, 0]) + x[:, 1] + 9 for x in sites]
    dgd_mpi.fit_sites(sites, targets, n_features=24, topology="path", iterations=30)
    cells = np.concatenate([array.ravel() for array in (*sites, *targets)])
    assert not np.isin(cells.round(12), np.concatenate(capture.extract_floats()).astype(float).round(12)).any()


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("continuous", marks=pytest.mark.slow),
        pytest.param("small-sites", marks=pytest.mark.slow),
        "outlier",
    ],
)
def test_default_run_leaks_no_row_or_cell_value(capture, tmp_path, case):
    sites = SITES_BY_CASE[case]
    targets = [np.sin(x[:, 0]) + x[:, 1] + 9 * (x[:, 2] > 3) for x in sites]
    run = dgd_mpi.fit_sites(sites, targets, topology="path", out=tmp_path)
    assert "grids search" in {record["stage"] for record in run.history}
    float_arrays = capture.extract_floats() + extract_model_floats(tmp_path, run.model.encoding)
    assert count_leaked_rows(float_arrays, sites) == 0
    cells = np.concatenate([array.ravel() for array in (*sites, *targets)])
    cells = cells[cells != cells.round()]  # an integer may coincide with a count
    assert not np.isin(np.concatenate(float_arrays).astype(float).round(12), cells.round(12)).any()


def test_resumed_run_leaks_no_identifier_or_rare_value(capture, tmp_path):
    rng = np.random.default_rng(0)
    row_indices = np.arange(600)
    frame = pd.DataFrame({"x": rng.normal(size=600), "patient": [f"Secret{index // 2}" for index in row_indices]})
    frame["town"] = np.where(row_indices < 18, "Secretham", np.where(row_indices % 50 < 1, "Scattered", "Big"))
    frame["bonus"] = np.where(row_indices < 2, [123456.75, 123458.75] * 300, np.nan)
    sites = [frame[start : start + 200] for start in (0, 200, 400)]
    targets = [site["x"].to_numpy() ** 2 for site in sites]
    options = {"n_features": 16, "iterations": 3, "topology": "path", "out": tmp_path, "resume": True}
    options["categorical"] = ["town"]  # keeps the text of the frequent towns
    with pytest.raises(InterruptedRunError):
        dgd_mpi.fit_sites(sites, targets, wall_time=1e-9, **options)
    exposed_bytes = read_output_bytes(tmp_path)
    run = dgd_mpi.fit_sites(sites, targets, **options)
    exposed_bytes += read_output_bytes(tmp_path) + b"".join(capture.payloads)
    # The 18 rows of "Secretham" are 9 subjects. The 12 subjects of "Scattered", 4 at each site, meet the minimum.
    assert run.model.encoding.inputs[1].categories == ["Big", "Scattered"]
    for secret in b"Secret", b"secret1", b"secretham", b"123457.75", np.float64(123457.75).tobytes():
        assert secret not in exposed_bytes
    assert b"Scattered" in exposed_bytes


def test_second_moments_do_not_isolate_row_with_rare_category(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"salary": rng.normal(size=300), "sex": ["X", *rng.choice(["F", "M"], 299)]})
    sums = []
    original_reduce_sum = Aggregator.reduce_sum

    def record_sum(*arguments):
        sums.append(original_reduce_sum(*arguments))
        return sums[-1]

    monkeypatch.setattr(Aggregator, "reduce_sum", record_sum)
    dgd_mpi.fit_sites([frame[site::3] for site in range(3)], np.split(rng.normal(size=300), 3), features="linear")
    backend = get_backend()
    moment_matrices = [
        backend.mirror_lower_triangle(backend.unpack_lower_triangle(packed))
        for packed in sums
        if len(packed) in (10, 15)
    ]
    assert len(moment_matrices) > 5
    # The columns are salary, F, M, a constant and optionally the target. Constant - F - M indicates the rare category.
    rare_indicator = np.array([0, -1, -1, 1, 0])
    assert max(abs(matrix[3] @ rare_indicator[: len(matrix)]) for matrix in moment_matrices) < 1e-6


def test_row_mistaken_for_header_is_not_sent(capture, tmp_path):
    rows = "".join(f"Name{index},flu,Ripon,{index}\n" for index in range(40))
    header = "name,illness,town,cost"
    for site, first_line in enumerate([header, "Secret Jane,HIV,Ripon,pending", header]):
        (tmp_path / f"{site}.csv").write_text(f"{first_line}\n{rows}")
    with pytest.raises(InputError, match=r"1\.csv has no such column"):
        dgd_mpi.run(data=tmp_path / "{rank}.csv", target="cost", simulate=3)
    assert not any(b"Secret" in payload for payload in capture.payloads)


def test_cg_sends_no_per_site_statistic(capture):
    sites, targets = zip(*(make_smooth_data(150, seed) for seed in range(4)), strict=True)
    run = dgd_mpi.fit_sites(sites, targets, method="cg", n_features=16, topology="path")
    site_statistics = [value for site in run.report["sites"] for name, value in site.items() if name.endswith("rmse")]
    for x, y in zip(sites, targets, strict=True):
        site_statistics += [*x.sum(axis=0), *x.mean(axis=0), y.sum()]
    sent_values = np.concatenate(capture.extract_floats()).astype(float)
    assert len(site_statistics) == 40
    assert not [value for value in site_statistics if np.isclose(sent_values, value, rtol=1e-11, atol=0).any()]
