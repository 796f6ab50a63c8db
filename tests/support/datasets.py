"""Seeded synthetic data sets."""

import numpy as np

SITE_ROW_COUNTS = [17, 40, 9, 28, 63]


def sample_normal(*shape):
    """Return standard normal values, seeded by `shape`."""
    return np.random.default_rng(shape).standard_normal(shape)


def make_smooth_data(row_count, seed=0, column_count=3, noise=0.1):
    """Return inputs and a smooth, non-linear target of the first two columns."""
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-2, 2, (row_count, column_count))
    return inputs, np.sin(2 * inputs[:, 0]) + inputs[:, 1] ** 2 / 2 + noise * rng.standard_normal(row_count)


def make_step_data(row_count, seed=0):
    """Return `make_smooth_data` plus a step in the third column, which trees fit better than a kernel."""
    inputs, targets = make_smooth_data(row_count, seed)
    return inputs, targets + 3 * (inputs[:, 2] > 0)


def make_heterogeneous_sites(row_counts=SITE_ROW_COUNTS, column_count=4, seed=0, loss="squared"):
    """Return lists of inputs and of targets for sites that differ in size, mean, spread and true weights."""
    rng = np.random.default_rng(seed)
    mean_weights = rng.standard_normal(column_count)
    inputs = [
        rng.normal(rng.normal(0, 0.5, column_count), rng.uniform(0.6, 1.6, column_count), (row_count, column_count))
        for row_count in row_counts
    ]
    targets = [x @ rng.normal(mean_weights, 0.5) + rng.standard_normal(len(x)) for x in inputs]
    return inputs, [(y > 0).astype(int) for y in targets] if loss == "logistic" else targets


def write_table(path, inputs, targets):
    """Write a CSV file with the columns x1, x2, ... and y, and return `path`."""
    header = ",".join([*(f"x{index + 1}" for index in range(inputs.shape[1])), "y"])
    np.savetxt(path, np.column_stack([inputs, targets]), "%.17g", ",", header=header, comments="")
    return path
