"""Approximate kernel ridge regression in scikit-learn, as a command that fits from a CSV file or predicts for one.

It trains on the pooled rows and all cores, in float32 by default.
"""

import argparse
import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

FEATURE_MAP_CLASSES = {"nystroem": Nystroem, "fourier": RBFSampler}
FEATURE_COUNT = 1024
GAMMAS = 0.03, 0.1, 0.3, 1, 3, 10  # each is divided by the number of numeric columns
PENALTIES = 1e-4, 1e-3, 1e-2, 0.1, 1, 10
MAX_SEARCH_ROW_COUNT = 50_000
PREDICTION_BATCH_SIZE = 4096  # faster than a single batch, and bounds the memory


def _read_table(path: str) -> pd.DataFrame:
    frame = pd.read_csv(path)
    if "dteday" in frame:  # the date column of the bike dataset
        frame["dteday"] = pd.to_datetime(frame["dteday"]).astype("int64")
    return frame


def _create_encoder(inputs: pd.DataFrame, dtype: str) -> Any:
    column_transformer = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), list(inputs.select_dtypes("number"))),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(column_transformer, FunctionTransformer(np.asarray, kw_args={"dtype": dtype}))


def _search_hyperparameters(
    feature_map_class: Any, inputs: np.ndarray, targets: np.ndarray, numeric_column_count: int
) -> tuple[float, float]:
    """Return the gamma and the penalty with the lowest error on the first fifth of the rows.

    Each gamma computes its features once, and solves for all penalties with one Gram matrix.
    """
    inputs, targets = inputs[:MAX_SEARCH_ROW_COUNT], targets[:MAX_SEARCH_ROW_COUNT]
    validation_rows, training_rows = slice(len(targets) // 5), slice(len(targets) // 5, None)
    validation_errors: dict[tuple[float, float], float] = {}
    for gamma in np.array(GAMMAS) / numeric_column_count:
        feature_map = feature_map_class(gamma=gamma, n_components=FEATURE_COUNT, random_state=0)
        features = feature_map.fit(inputs[training_rows]).transform(inputs)
        tiled_targets = np.tile(targets[training_rows, None], len(PENALTIES))
        ridge = Ridge(np.array(PENALTIES), solver="cholesky", copy_X=False).fit(features[training_rows], tiled_targets)
        errors = np.square(ridge.predict(features[validation_rows]) - targets[validation_rows, None]).mean(axis=0)
        validation_errors |= {(float(gamma), penalty): error for penalty, error in zip(PENALTIES, errors, strict=True)}
    return min(validation_errors, key=validation_errors.__getitem__)


def _run_fit(arguments: argparse.Namespace) -> dict[str, Any]:
    frame = _read_table(arguments.data_path)
    targets = frame.pop(arguments.target).to_numpy(arguments.dtype)
    encoder = _create_encoder(frame, arguments.dtype)
    inputs = encoder.fit_transform(frame)
    feature_map_class = FEATURE_MAP_CLASSES[arguments.model]
    gamma, penalty = arguments.gamma, arguments.penalty
    if gamma is None:
        numeric_column_count = frame.select_dtypes("number").shape[1]
        gamma, penalty = _search_hyperparameters(feature_map_class, inputs, targets, numeric_column_count)
    feature_map = feature_map_class(gamma=gamma, n_components=FEATURE_COUNT, random_state=0)
    model = make_pipeline(feature_map, Ridge(penalty, solver="cholesky", copy_X=False))
    arguments.model_path.write_bytes(pickle.dumps((encoder, model.fit(inputs, targets))))
    return {"gamma": gamma, "penalty": penalty}


def _run_predict(arguments: argparse.Namespace) -> dict[str, Any]:
    encoder, model = pickle.loads(arguments.model_path.read_bytes())
    frame = _read_table(arguments.data_path)
    inputs = encoder.transform(frame)
    batches = (inputs[start : start + PREDICTION_BATCH_SIZE] for start in range(0, len(inputs), PREDICTION_BATCH_SIZE))
    predictions = np.concatenate([model.predict(batch) for batch in batches])
    pd.DataFrame({arguments.target: predictions}).to_csv(f"{arguments.model_path}.csv", index=False)
    return {"rmse": float(np.sqrt(np.mean(np.square(predictions - frame[arguments.target]))))}


def main() -> None:
    actions = {"fit": _run_fit, "predict": _run_predict}
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=actions)
    parser.add_argument("model_path", type=Path)
    parser.add_argument("data_path")
    parser.add_argument("target")
    parser.add_argument("--model", default="nystroem", choices=FEATURE_MAP_CLASSES)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gamma", type=float)
    parser.add_argument("--penalty", type=float)
    arguments = parser.parse_args()
    print(json.dumps(actions[arguments.action](arguments)))


if __name__ == "__main__":
    main()
