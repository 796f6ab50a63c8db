"""One model for rows like the training rows, new groups, a later period and both, whatever the columns are called."""

import shlex

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.errors import InterruptedRunError, UnfamiliarInputWarning
from dgd_mpi.loading.prediction_input import encode_array

from support.processes import run_train
from support.references import compute_rmse

pytestmark = pytest.mark.filterwarnings("ignore::dgd_mpi.errors.UnfamiliarInputWarning")

GROUP_COUNT, DAY_COUNT, NOISE_STD = 60, 100, 0.3
SCENARIO_NAMES = ["like_training", "new_groups", "later_period", "new_groups_later_period"]
LINEAR_OPTIONS = {"simulate": 2, "features": "linear", "method": "cg"}


def make_sales(row_count, seed, has_new_groups=False, is_later=False):
    """Return rows with an effect of the shop, of standard deviation 1, and a trend that ends on day 70."""
    rng = np.random.default_rng(seed)
    shops = GROUP_COUNT + np.arange(row_count) if has_new_groups else rng.integers(GROUP_COUNT, size=row_count)
    days = DAY_COUNT + rng.integers(20, size=row_count) if is_later else rng.integers(DAY_COUNT, size=row_count)
    effects, x = np.random.default_rng(0).normal(size=GROUP_COUNT + row_count), rng.normal(size=row_count)
    targets = effects[shops] + np.minimum(days, 70) / 20 + x + NOISE_STD * rng.normal(size=row_count)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"shop": [f"S{index}" for index in shops], "sale date": dates, "x": x, "y": targets})


def make_test_sets():
    return {name: make_sales(1000, 2, index & 1, index & 2) for index, name in enumerate(SCENARIO_NAMES)}


def fit_frame(frame, **options):
    return dgd_mpi.fit(frame.iloc[:, :-1], frame.iloc[:, -1], **options)


def get_reported_rmses(run):
    return {scenario["name"]: scenario["scores"]["rmse"] for scenario in run.report["scenarios"]}


@pytest.fixture(scope="module")
def sales_run():
    return fit_frame(make_sales(2000, 1), **LINEAR_OPTIONS)


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_reported_error_bounds_test_error_of_scenario(sales_run, name):
    test_frame = make_test_sets()[name]
    assert compute_rmse(sales_run.predict(test_frame), test_frame["y"]) < 1.4 * get_reported_rmses(sales_run)[name]


def test_headline_is_hardest_scenario(sales_run):
    rmses = get_reported_rmses(sales_run)
    assert list(rmses) == SCENARIO_NAMES
    assert sales_run.report["validation_rmse"] == max(rmses.values()) > 2 * rmses["like_training"]


def test_intervals_follow_scenario_of_row(sales_run):
    widths = {}
    for name in SCENARIO_NAMES[:2]:
        test_frame = make_test_sets()[name]
        lower, upper = sales_run.model.predict_interval(test_frame)
        assert test_frame["y"].between(lower, upper).mean() == pytest.approx(0.9, abs=0.07)
        widths[name] = np.mean(upper - lower)
    assert widths["new_groups"] > 2 * widths["like_training"]


def test_mixture_predicts_rows_independently_after_loading(sales_run, tmp_path):
    frames = [frame[:20] for frame in make_test_sets().values()]
    sales_run.model.save(tmp_path / "model.npz")
    model, order = dgd_mpi.load(tmp_path / "model.npz"), np.random.default_rng(0).permutation(80)
    for method_name in "predict", "predict_interval":
        expected = np.hstack([getattr(sales_run.model, method_name)(frame) for frame in frames])
        np.testing.assert_allclose(getattr(model, method_name)(pd.concat(frames).iloc[order]), expected[..., order])


def test_predict_without_group_column_serves_new_groups(sales_run):
    frame = make_test_sets()["new_groups"]
    with pytest.warns(UnfamiliarInputWarning, match="no column 'shop'"):
        np.testing.assert_array_equal(sales_run.predict(frame.drop(columns="shop")), sales_run.predict(frame))


def test_scenario_flags_are_named_in_summary(sales_run):
    flags = [scenario["flags"] for scenario in sales_run.report["scenarios"]]
    assert shlex.split(flags[-1]) == ["--group-column", "shop", "--time-column", "sale date"]
    assert all(text in " ".join(sales_run.summary().split()) for text in flags)


def test_row_index_serves_only_rows_beyond_its_range():
    indices, x = np.arange(700), np.random.default_rng(0).normal(size=700)
    frame = pd.DataFrame({"c0": indices, "x": x, "y": x + indices / 100})
    run = fit_frame(frame[:600], simulate=2, features="linear", method="cg")
    assert compute_rmse(run.predict(frame[650:]), frame["y"][650:]) < 0.1
    with pytest.warns(UnfamiliarInputWarning, match="no column 'c0'"):
        np.testing.assert_array_equal(run.predict(frame[:500]), run.predict(frame[:500].drop(columns="c0")))


def test_numeric_group_key_routes_known_values():
    def make_frame(seed, has_new_groups):
        frame = make_sales(2000, seed, has_new_groups).drop(columns="sale date")
        shop_indices = frame["shop"].str[1:].astype(int)
        latitudes, effects = np.random.default_rng(3).normal(size=(2, GROUP_COUNT + 2000))
        return frame.assign(shop=latitudes[shop_indices], y=frame["x"] + effects[shop_indices])

    model = fit_frame(make_frame(1, False), simulate=2, n_features=96, gamma=30.0, method="cg", iterations=9).model
    for has_new_groups in False, True:
        rows = encode_array(model.encoding, make_frame(2, has_new_groups))[:]
        assert np.mean(model.predictor.router.assign_scenarios(rows) == has_new_groups) > 0.98


@pytest.mark.slow
def test_run_resumes_exactly_in_every_fit(tmp_path):
    frame, options = make_sales(600, 1), LINEAR_OPTIONS | {"iterations": 3}
    expected_run, interruption_count = fit_frame(frame, **options), 0
    while True:
        try:
            run = fit_frame(frame, out=tmp_path / "run", resume=True, wall_time=1e-9, **options)
            break
        except InterruptedRunError:
            interruption_count += 1
            assert interruption_count < 20
    assert interruption_count >= len(run.model.predictor.experts) > 1
    assert get_reported_rmses(run) == get_reported_rmses(expected_run)
    test_frame = pd.concat(make_test_sets().values())
    np.testing.assert_array_equal(run.predict(test_frame), expected_run.predict(test_frame))
    assert not list((tmp_path / "run").glob("*checkpoint*"))


@pytest.mark.slow
def test_scenarios_under_mpi_match_simulator(sales_run, tmp_path):
    make_sales(2000, 1).to_csv(tmp_path / "rows.csv", index=False)
    flags = "--data", tmp_path / "rows.csv", "--target", "y", "--features", "linear", "--method", "cg"
    report = run_train(tmp_path / "run", *flags, "--no-calibration", ranks=2)
    rmses = {scenario["name"]: scenario["scores"]["rmse"] for scenario in report["scenarios"]}
    assert rmses == pytest.approx(get_reported_rmses(sales_run))


def make_heights(row_count, seed):
    """Return rows with a date that is no time: the youngest are far shorter than a trend in the others would say."""
    rng = np.random.default_rng(seed)
    ages, x = rng.uniform(1, 80, row_count), rng.normal(size=row_count)
    dates = (pd.Timestamp("2024-01-01") - pd.to_timedelta(ages * 365.25, "D")).floor("D")
    heights = np.minimum(75 + 6 * ages, 172) + 5 * x + 3 * rng.normal(size=row_count)
    return pd.DataFrame({"birth_date": dates, "x": x, "y": heights})


def make_visits(row_count, seed):
    """Return four visits of each patient, whose age and weight identify them. Each seed has other patients."""
    rng = np.random.default_rng(seed)
    patients = rng.permutation(row_count) // 4
    numbers, (ages, weights, effects) = rng.permutation(10**6), rng.normal(size=(3, row_count))
    x = rng.normal(size=row_count)
    columns = {"patient_id": numbers[patients], "age": ages[patients], "weight": weights[patients], "x": x}
    return pd.DataFrame(columns).assign(y=effects[patients] + x + NOISE_STD * rng.normal(size=row_count))


def make_prices(row_count, seed):
    """Return prices in cents that follow from the product and the size, so that whole rows recur."""
    products, sizes = np.random.default_rng(seed).integers(1, (13, 5), (row_count, 2)).T
    prices = products * 737 % 2000 + 50 * sizes + np.random.default_rng(seed).integers(2, size=row_count) * 20
    return pd.DataFrame({"product": [f"item {index}" for index in products], "size": sizes, "y": prices})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_frame", "max_rmse"),
    [(make_heights, 3.3), (make_visits, 1.15), (make_prices, 11.0)],
    ids=["heights", "visits", "prices"],
)
def test_default_model_is_invariant_to_names_or_unit(make_frame, max_rmse):
    def measure_rmse(rename, unit):
        frame, test_frame = (make_frame(800, seed).eval(f"y = y / {unit}").rename(columns=rename) for seed in (1, 2))
        return unit * compute_rmse(fit_frame(frame, simulate=2).predict(test_frame), test_frame.iloc[:, -1])

    rmse = measure_rmse(str, 1)
    assert rmse < max_rmse
    column_names = list(make_frame(4, 0))
    assert measure_rmse(lambda name: f"c{column_names.index(name)}", 100) == pytest.approx(rmse, rel=0.05)
