"""Gradient-boosted trees on the pooled rows, as a command that fits from a CSV file or predicts for one."""

import argparse
import json
import multiprocessing
import pickle
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

VALIDATION_COLUMN = "is validation"  # marks the rows on which a baseline is tuned
EARLY_STOPPING_ROUNDS = 50

LIGHTGBM_LEAF_COUNTS = 15, 63, 255
LIGHTGBM_LEARNING_RATE = 0.05
LIGHTGBM_MAX_TREE_COUNT = 3000

XGBOOST_WORKER_COUNT = 4
XGBOOST_PARAMETERS = {"max_depth": 8, "eta": 0.1, "tree_method": "hist", "nthread": 1}
XGBOOST_MAX_TREE_COUNT = 1000


def encode_dates(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace each date column of `frame` by its timestamp, and add its day of the year, weekday and hour."""
    for name in frame.select_dtypes("datetime"):
        dates = frame[name].dt
        components = {"day of year": dates.day_of_year, "weekday": dates.day_of_week, "hour": dates.hour}
        frame = frame.assign(**{f"{name} {component}": values for component, values in components.items()})
        frame[name] = frame[name].astype("int64")
    return frame


def collect_categories(inputs: pd.DataFrame) -> dict[str, pd.Index]:
    """Return the distinct values of each non-numeric column of `inputs`."""
    return {name: pd.Index(inputs[name].dropna().unique()) for name in inputs.select_dtypes(exclude="number")}


def encode_categories(inputs: pd.DataFrame, categories: dict[str, pd.Index]) -> pd.DataFrame:
    """Make the columns of `categories` categorical, and name all columns by index, which every library accepts."""
    columns = {
        name: pd.Categorical.from_codes(values.get_indexer(inputs[name]), range(len(values)))
        for name, values in categories.items()
    }
    return inputs.assign(**columns).set_axis(list(map(str, range(inputs.shape[1]))), axis=1)


def fit_lightgbm(inputs: pd.DataFrame, targets: np.ndarray, validation_mask: np.ndarray) -> Any:
    """Select the leaf count and the tree count on the rows of `validation_mask`, then refit on all rows."""
    import lightgbm

    training_set = lightgbm.Dataset(inputs[~validation_mask], targets[~validation_mask])
    validation_set = training_set.create_valid(inputs[validation_mask], targets[validation_mask])
    trials = []
    for leaf_count in LIGHTGBM_LEAF_COUNTS:
        parameters = {"num_leaves": leaf_count, "learning_rate": LIGHTGBM_LEARNING_RATE, "verbose": -1}
        callbacks = [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)]
        model = lightgbm.train(parameters, training_set, LIGHTGBM_MAX_TREE_COUNT, [validation_set], callbacks=callbacks)
        trials.append((model.best_score["valid_0"]["l2"], model.best_iteration, parameters))
    _, tree_count, best_parameters = min(trials, key=lambda trial: trial[0])
    return lightgbm.train(best_parameters, lightgbm.Dataset(inputs, targets), tree_count)


def _convert_to_codes(inputs: pd.DataFrame) -> pd.DataFrame:
    return inputs.assign(**{name: inputs[name].cat.codes for name in inputs.select_dtypes("category")})


def fit_catboost(inputs: pd.DataFrame, targets: np.ndarray, validation_mask: np.ndarray) -> Any:
    """Fit CatBoost with its defaults on all rows. `validation_mask` is unused."""
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(verbose=False, allow_writing_files=False, thread_count=-1)
    return model.fit(_convert_to_codes(inputs), targets, cat_features=list(inputs.select_dtypes("category")))


def _run_xgboost_worker(
    tracker_arguments: dict[str, Any], inputs: pd.DataFrame, targets: np.ndarray, validation_mask: np.ndarray
) -> Any:
    import xgboost

    def create_matrix(rows: Any) -> Any:
        return xgboost.DMatrix(inputs[rows], targets[rows], enable_categorical=True, nthread=1)

    with xgboost.config_context(verbosity=0), xgboost.collective.CommunicatorContext(**tracker_arguments):
        validation_matrix = create_matrix(validation_mask)
        trial = xgboost.train(
            XGBOOST_PARAMETERS,
            create_matrix(~validation_mask),
            XGBOOST_MAX_TREE_COUNT,
            evals=[(validation_matrix, "validation")],
            early_stopping_rounds=EARLY_STOPPING_ROUNDS // 2,
            verbose_eval=False,
        )
        return xgboost.train(XGBOOST_PARAMETERS, create_matrix(slice(None)), trial.best_iteration + 1)


def fit_xgboost(inputs: pd.DataFrame, targets: np.ndarray, validation_mask: np.ndarray) -> Any:
    """Fit XGBoost in collective mode: each worker has one shard, and they sum their histograms over loopback.

    The rows of `validation_mask` select the tree count, and the model is then refitted on all rows.
    """
    from xgboost.tracker import RabitTracker

    tracker = RabitTracker(XGBOOST_WORKER_COUNT, "127.0.0.1")
    tracker.start()
    shards = (slice(worker_index, None, XGBOOST_WORKER_COUNT) for worker_index in range(XGBOOST_WORKER_COUNT))
    jobs = [(tracker.worker_args(), inputs[rows], targets[rows], validation_mask[rows]) for rows in shards]
    with multiprocessing.get_context("spawn").Pool(XGBOOST_WORKER_COUNT) as pool:
        model = pool.starmap(_run_xgboost_worker, jobs, chunksize=1)[0]
    tracker.wait_for()
    return model


FIT_FUNCTIONS = {"LightGBM": fit_lightgbm, "CatBoost": fit_catboost, "XGBoost": fit_xgboost}


def _read_table(arguments: argparse.Namespace) -> pd.DataFrame:
    return encode_dates(pd.read_csv(arguments.data_path, parse_dates=arguments.dates, engine="pyarrow"))


def _read_loopback_byte_count() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def _run_fit(arguments: argparse.Namespace) -> dict[str, Any]:
    inputs = _read_table(arguments)
    initial_byte_count = _read_loopback_byte_count()
    targets = inputs.pop(arguments.target).to_numpy(float)
    validation_mask = inputs.pop(VALIDATION_COLUMN).to_numpy(bool)
    categories = collect_categories(inputs)
    model = FIT_FUNCTIONS[arguments.library](encode_categories(inputs, categories), targets, validation_mask)
    arguments.model_path.write_bytes(pickle.dumps((list(inputs), categories, model)))
    return {"bytes": _read_loopback_byte_count() - initial_byte_count}


def _run_predict(arguments: argparse.Namespace) -> dict[str, Any]:
    column_names, categories, model = pickle.loads(arguments.model_path.read_bytes())
    frame = _read_table(arguments)
    inputs = encode_categories(frame[column_names], categories)
    start_time = time.perf_counter()
    if arguments.library == "XGBoost":
        predictions = model.inplace_predict(inputs)
    else:
        predictions = model.predict(_convert_to_codes(inputs) if arguments.library == "CatBoost" else inputs)
    seconds = time.perf_counter() - start_time
    pd.DataFrame({arguments.target: predictions}).to_csv(f"{arguments.model_path}.csv", index=False)
    return {"rmse": float(np.sqrt(np.mean(np.square(predictions - frame[arguments.target])))), "seconds": seconds}


def main() -> None:
    actions = {"fit": _run_fit, "predict": _run_predict}
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=actions)
    parser.add_argument("library", choices=FIT_FUNCTIONS)
    parser.add_argument("model_path", type=Path)
    parser.add_argument("data_path")
    parser.add_argument("target")
    parser.add_argument("--dates", nargs="*", default=[])
    arguments = parser.parse_args()
    print(json.dumps(actions[arguments.action](arguments)))


if __name__ == "__main__":
    main()
