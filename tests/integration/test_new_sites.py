"""Predictions and intervals for rows whose site the model does not know."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dgd_mpi
from dgd_mpi import predict
from dgd_mpi.errors import UnfamiliarInputWarning
from dgd_mpi.preprocessing.site_encoding import SiteFeature

from support.references import compute_rmse
from support.town_tables import LINEAR_CG, train_on_tables

LEVELS = {"City_Hospital": 10, "Kings_Hospital": 20, "Royal_Hospital": 100}
NEW_ROWS = pd.DataFrame({"x": np.linspace(-1, 1, 5)})

pytestmark = pytest.mark.filterwarnings("ignore:.*(all sites share|shared model|extrapolated)")


def fit_site_frames(frames, **options):
    inputs = {name: frame.drop(columns="y") for name, frame in frames.items()}
    return dgd_mpi.fit_sites(inputs, {name: frame["y"] for name, frame in frames.items()}, **options)


def make_site_frame(level, row_count, rng, noise=0.1):
    x = rng.normal(size=row_count)
    return pd.DataFrame({"x": x, "y": level + x + rng.normal(0, noise, row_count)})


def make_shop_table(shop_count, rows_per_shop, seed):
    """Return the rows of shops whose effects have a standard deviation of 3."""
    rng = np.random.default_rng(seed)
    frame = make_site_frame(np.repeat(rng.normal(0, 3, shop_count), rows_per_shop), shop_count * rows_per_shop, rng, 1)
    shops = np.repeat([f"shop{seed}x{index}" for index in range(shop_count)], rows_per_shop)
    return frame.assign(shop=shops).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def hospital_run():
    rng = np.random.default_rng(0)
    frames = {name: make_site_frame(level - 50, 150, rng) for name, level in LEVELS.items()}
    return fit_site_frames(frames, **LINEAR_CG)


def test_similar_site_name_gets_shared_model(hospital_run):
    with pytest.warns(UnfamiliarInputWarning, match="site=Royal_Infirmary does not match"):
        predictions = hospital_run.predict(NEW_ROWS, site="Royal_Infirmary")
    np.testing.assert_allclose(predictions, np.mean(list(LEVELS.values())) - 50 + NEW_ROWS["x"], atol=0.3)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_interval_at_new_site_is_student_prediction_interval(hospital_run, level):
    expected = stats.t.ppf((1 + level) / 2, 2) * np.std(list(LEVELS.values()), ddof=1) * np.sqrt(1 + 1 / 3)
    lower, upper = hospital_run.predict_interval(NEW_ROWS, level, site="Barts")
    np.testing.assert_allclose((upper - lower) / 2, expected, rtol=0.01)


def test_interval_follows_site_of_each_row(hospital_run):
    sites = ["City_Hospital", "Barts", "Royal_Hospital", None, "Kings_Hospital"]
    lower, upper = hospital_run.predict_interval(NEW_ROWS.assign(site=sites))
    unnamed_lower, unnamed_upper = hospital_run.predict_interval(NEW_ROWS)
    np.testing.assert_allclose((upper - lower)[1::2], (unnamed_upper - unnamed_lower)[1::2])
    assert (upper - lower)[::2].max() < 2


def test_predict_command_writes_new_site_interval(hospital_run, tmp_path, capsys):
    hospital_run.save(tmp_path / "run")
    NEW_ROWS.to_csv(tmp_path / "new.csv", index=False)
    assert predict.main([str(tmp_path / "run"), str(tmp_path / "new.csv"), "--site", "Barts", "--interval", "0.9"]) == 0
    output = capsys.readouterr()
    bounds = np.loadtxt(output.out.splitlines()[1:], delimiter=",")[:, 1:].T
    np.testing.assert_allclose(bounds, hospital_run.predict_interval(NEW_ROWS))
    assert "include the spread between sites" in output.err


@pytest.mark.parametrize("shop_count", [40, 120], ids=["one-hot", "target-encoded"])
def test_interval_covers_rows_of_new_sites(shop_count, tmp_path):
    run = train_on_tables(tmp_path, make_shop_table(shop_count, 30, 0), site_column="shop", hold_out="random")
    assert len(run.model.encoding.site_names) == shop_count
    assert 0.85 < dgd_mpi.score(run, make_shop_table(1000, 1, 1).drop(columns="shop"))["coverage"] < 0.95


def test_interval_at_new_site_allows_for_noise_of_all_sites():
    rng, noise_scales = np.random.default_rng(0), [0.3, 1, 3]
    frames = {f"site{index}": make_site_frame(0, 1500, rng, scale) for index, scale in enumerate(noise_scales)}
    lower, upper = fit_site_frames(frames, **LINEAR_CG).predict_interval(NEW_ROWS)
    coverage = np.mean([2 * stats.norm.cdf((upper - lower) / 2 / scale) - 1 for scale in noise_scales])
    assert 0.86 < coverage < 0.94


def test_shared_model_is_shrunk_if_site_effects_cancel_input(tmp_path):
    rng = np.random.default_rng(0)
    centers = np.repeat(rng.normal(0, 3, 20), 60)
    table = make_site_frame(0, len(centers), rng).assign(shop=np.repeat([f"shop{index}" for index in range(20)], 60))
    table["x"] += centers  # the target follows x within a shop, but not between shops
    run = train_on_tables(tmp_path, table, site_column="shop", hold_out="random")
    run.save(tmp_path / "run")
    assert compute_rmse(dgd_mpi.load(tmp_path / "run").predict(table[["x"]]), table["y"]) < table["y"].std()


@pytest.mark.parametrize("classes", [["no", "yes"], ["no", "yes", "maybe"]], ids=["binary", "multiclass"])
def test_shared_model_averages_probabilities_of_sites(classes):
    rng = np.random.default_rng(0)
    frames = {
        name: pd.DataFrame({"x": rng.normal(size=200), "y": rng.choice(site_classes, 200)})
        for name, site_classes in {"a": classes, "b": ["no"], "c": ["no"]}.items()
    }
    model = fit_site_frames(frames, features="linear", model="kernel").model
    probabilities = [model.predict_proba(NEW_ROWS, site=name) for name in frames]
    assert probabilities[1][:, model.classes.index("no")].min() > 0.95
    np.testing.assert_allclose(model.predict_proba(NEW_ROWS), np.mean(probabilities, axis=0))


def test_model_stores_no_site_discriminant(hospital_run):
    assert hospital_run.model.encoding.to_json()["site"] == {"name": "site", "of_files": True}


def test_format_2_discriminant_still_weights_sites(hospital_run, tmp_path):
    model = hospital_run.model
    stored_site = {"name": "site", "of_files": True, "gauges": [[0, None]], "places": [2, 0]}
    stored_site |= {"slopes": [[0.0], [0.0]], "offsets": [np.log(3), 0.0]}
    encoding = replace(model.encoding, site_feature=SiteFeature.from_json(stored_site))
    replace(model, encoding=encoding).save(tmp_path / "model.npz")
    expected = 0.75 * model.predict(NEW_ROWS, "Royal_Hospital") + 0.25 * model.predict(NEW_ROWS, "City_Hospital")
    np.testing.assert_allclose(dgd_mpi.load(tmp_path / "model.npz").predict(NEW_ROWS), expected)


def test_summary_names_site_below_min_subject_count():
    rng = np.random.default_rng(0)
    frames = {name: make_site_frame(level, 60, rng) for name, level in LEVELS.items()}
    run = fit_site_frames(frames | {"Barts": make_site_frame(0, 8, rng)}, **LINEAR_CG)
    assert any("fewer than 10 subjects, so no effect of their own: 'Barts'." in note for note in run.report["notes"])


def test_small_site_of_column_is_logged_but_not_stored(tmp_path, capsys):
    small_site = make_site_frame(0, 8, np.random.default_rng(0)).assign(shop="kiosk")
    table = pd.concat([make_shop_table(4, 60, 0), small_site])
    run = train_on_tables(tmp_path, table, site_column="shop", hold_out="random", quiet=False)
    assert "Sites of 'shop' with fewer than 10 subjects, so no effect of their own: 'kiosk'." in capsys.readouterr().out
    assert any("no effect of their own: 1 in all." in note for note in run.report["notes"])
    assert "kiosk" not in str(run.report)


def test_small_sites_do_not_widen_interval_at_known_site(tmp_path):
    table = pd.concat([make_shop_table(4, 200, 0), make_shop_table(40, 5, 1).assign(y=lambda frame: 10 * frame["y"])])
    run = train_on_tables(tmp_path, table, site_column="shop", hold_out="random")
    lower, upper = run.predict_interval(NEW_ROWS, site="shop0x0")
    assert (upper - lower).mean() < 2 * 2 * stats.norm.ppf(0.95)  # twice the width that the noise requires


def test_interval_warning_names_no_level_if_none_is_calibrated():
    frame = make_site_frame(0, 150, np.random.default_rng(0))
    run = dgd_mpi.fit(frame[["x"]], frame["y"], simulate=2, **LINEAR_CG)
    assert run.report["intervals"]["highest_level"] == 0
    with pytest.warns(UserWarning, match="^The calibration subjects are too few for any level, so level 90% is"):
        run.predict_interval(NEW_ROWS)
