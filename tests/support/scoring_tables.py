"""A training table and a test table with a row weight and one target of each kind."""

import numpy as np
import pandas as pd

INPUT_COLUMNS = list("abc")
SMALL_KERNEL = {"n_features": 24, "gamma": 0.2}


def _make_table(row_count, seed):
    """Return the inputs, the weight "w", and the targets "y" (non-negative), "visits" (counts), "ill" and "kind"."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=INPUT_COLUMNS)
    signal = frame["a"] + frame["b"] / 2
    return frame.assign(
        w=rng.integers(0, 4, row_count),
        y=np.maximum(signal + rng.normal(size=row_count) / 2, 0),
        visits=rng.poisson(np.exp(signal / 2)),
        ill=np.where(signal + rng.logistic(size=row_count) > 2.5, "yes", "no"),
        kind=np.array(["low", "mid", "top"])[np.digitize(signal + rng.normal(size=row_count), [-1, 1])],
    )


TRAINING_TABLE, TEST_TABLE = _make_table(1200, 0), _make_table(1500, 1)
