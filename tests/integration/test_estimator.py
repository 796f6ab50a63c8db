"""`DecentralisedRegressor` with data frames, pickling and scikit-learn's meta-estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dgd_mpi import DecentralisedRegressor

from support.datasets import make_smooth_data

INPUTS, TARGETS = make_smooth_data(400)
FRAME = pd.DataFrame(
    {"a": INPUTS[:, 0], "colour": np.where(INPUTS[:, 1] > 0, "red", "blue"), "c": INPUTS[:, 2]},
    index=range(399, -1, -1),
)
FRAME.loc[::9, "c"] = np.nan
FRAME_TARGETS = np.sin(FRAME["a"]) + 3 * (FRAME["colour"] == "red")


@pytest.fixture(scope="module")
def fitted_regressor():
    regressor = DecentralisedRegressor(n_features=24, random_state=np.random.RandomState(0))
    return regressor.fit(FRAME[:300], FRAME_TARGETS[:300])


def test_regressor_fits_frame_with_mixed_types(fitted_regressor):
    assert fitted_regressor.score(FRAME[300:], FRAME_TARGETS[300:]) > 0.99
    assert list(fitted_regressor.feature_names_in_) == ["a", "colour", "c"]


def test_regressor_predicts_identically_after_pickling(fitted_regressor):
    unpickled_regressor = pickle.loads(pickle.dumps(fitted_regressor))
    assert np.array_equal(unpickled_regressor.predict(FRAME), fitted_regressor.predict(FRAME))


def test_regressor_supports_grid_search_over_pipeline():
    pipeline = make_pipeline(StandardScaler(), DecentralisedRegressor(n_features=48, iterations=100))
    search = GridSearchCV(pipeline, {"decentralisedregressor__gamma": [300, 0.3]}, cv=2, error_score="raise")
    search.fit(INPUTS, TARGETS)
    assert search.best_params_ == {"decentralisedregressor__gamma": 0.3}
    assert search.score(*make_smooth_data(300, seed=1, noise=0)) > 0.8


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("convert", [np.asarray, lambda frame: frame.to_numpy().tolist()], ids=["objects", "lists"])
def test_regressor_predicts_mixed_array_like_its_frame(fitted_regressor, convert):
    assert np.array_equal(fitted_regressor.predict(convert(FRAME)), fitted_regressor.predict(FRAME))


def test_regressor_fits_object_array_like_its_frame():
    frame = FRAME.assign(day=pd.date_range("2024-01-01", periods=len(FRAME)))
    regressor = DecentralisedRegressor(2, features="linear", iterations=20, settings={"hold_out": "random"})
    expected = regressor.fit(frame, FRAME_TARGETS).predict(frame)
    np.testing.assert_allclose(regressor.fit(frame.to_numpy(), FRAME_TARGETS).predict(frame.to_numpy()), expected)
