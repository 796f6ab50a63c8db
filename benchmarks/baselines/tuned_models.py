"""The mean, ridge regression and LightGBM on the pooled rows, tuned on a validation split without leakage."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.baselines.boosted_trees import collect_categories, encode_categories, encode_dates, fit_lightgbm

PENALTIES = np.logspace(-4, 5, 10)


def _predict_ridge(
    inputs: pd.DataFrame, targets: np.ndarray, validation_mask: np.ndarray, test_inputs: pd.DataFrame
) -> np.ndarray:
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), list(inputs.select_dtypes("number"))),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    ).fit(inputs)
    features = encoder.transform(inputs)

    def compute_validation_error(penalty: float) -> float:
        model = Ridge(penalty).fit(features[~validation_mask], targets[~validation_mask])
        return np.square(model.predict(features[validation_mask]) - targets[validation_mask]).sum()

    best_penalty = min(PENALTIES, key=compute_validation_error)
    return Ridge(best_penalty).fit(features, targets).predict(encoder.transform(test_inputs))


def predict_baselines(
    inputs: pd.DataFrame, targets: np.ndarray, validation_mask: np.ndarray, test_inputs: pd.DataFrame
) -> dict[str, np.ndarray]:
    """Tune each baseline, refit it on all training rows, and return its test predictions by baseline name.

    Args:
        inputs: The input columns of the training rows.
        targets: Their targets, of shape (row_count,).
        validation_mask: The training rows that select the penalty, the leaf count and the tree count.
        test_inputs: The input columns of the test rows.
    """
    inputs, test_inputs = encode_dates(inputs), encode_dates(test_inputs)
    categories = collect_categories(inputs)
    lightgbm_model = fit_lightgbm(encode_categories(inputs, categories), targets, validation_mask)
    return {
        "mean": np.full(len(test_inputs), targets.mean()),
        "ridge": _predict_ridge(inputs, targets, validation_mask, test_inputs),
        "LightGBM": lightgbm_model.predict(encode_categories(test_inputs, categories)),
    }
