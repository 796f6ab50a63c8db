"""A table whose target has an offset for each town, and a linear run on it from CSV files."""

import numpy as np
import pandas as pd

import dgd_mpi

LINEAR_CG = {"features": "linear", "method": "cg"}
TOWN_OFFSETS = {"bern": 0, "chur": 1, "sion": 2, "zug": 3}


def make_town_table(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=row_count), "town": rng.choice(list(TOWN_OFFSETS), row_count)})
    return frame.assign(y=frame["a"] + frame["town"].map(TOWN_OFFSETS) + rng.normal(size=row_count) / 10)


def train_on_tables(directory, training_table, test_table=None, simulate=2, **keywords):
    """Write the tables to train.csv and test.csv in `directory`, and return the run on those files."""
    training_table.to_csv(directory / "train.csv", index=False)
    if test_table is not None:
        test_table.to_csv(directory / "test.csv", index=False)
        keywords["test"] = directory / "test.csv"
    return dgd_mpi.run(data=directory / "train.csv", target="y", simulate=simulate, **LINEAR_CG | keywords)
