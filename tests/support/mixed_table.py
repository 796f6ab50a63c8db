"""A table with one column of each kind, and loaders that distribute it over simulated agents."""

import numpy as np
import pandas as pd

from dgd_mpi.config.data import TableSettings
from dgd_mpi.data.partitioning import Partitioner

from support.graphs import create_ring_network
from support.loading import load_sites_from_arrays, load_sites_from_files


def make_mixed_table(row_count=300, seed=0):
    """Return a data frame whose target "y" is the row index plus 0.5, and thus identifies the row."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(row_count) + 1,
            "person": [f"person-{value:x}" for value in rng.integers(1 << 40, size=row_count)],
            "size": rng.normal(5, 2, row_count),
            "incomplete": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count)),
            "town": rng.choice(["Ayr", "Bath", "Cork", "Derby", "Ely"], row_count, p=[0.4, 0.2, 0.2, 0.1, 0.1]),
            "open": rng.random(row_count) < 0.5,
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, row_count), "D"),
            "constant": 0.1,
            "all_missing": np.nan,
            "y": np.arange(row_count) + 0.5,
        }
    )


def write_mixed_table(directory):
    path = directory / "table.csv"
    make_mixed_table().to_csv(path, index=False)
    return path


def load_frame(frame, agent_count=3, is_classification=False, **options):
    """Return the `SiteData` of `frame`, with one random partition of its rows as each site."""
    owners = Partitioner(agent_count, seed=0).assign_rows(len(frame))
    partitions = [frame[owners == agent] for agent in range(agent_count)]
    inputs = [partition.drop(columns="y") for partition in partitions]
    targets = [partition["y"] for partition in partitions]
    network = create_ring_network(agent_count)
    return load_sites_from_arrays(inputs, targets, TableSettings(**options), network, is_classification)


def load_file(path, agent_count=3, **options):
    """Return the `SiteData` of the file or glob pattern `path`, with the target "y"."""
    return load_sites_from_files(str(path), TableSettings(target=("y",), **options), create_ring_network(agent_count))


def pool_inputs(site_data):
    """Return the encoded inputs of all sites, sorted by the target."""
    order = np.vstack(site_data.dataset.get_targets())[:, 0].argsort()
    return np.vstack([inputs[:] for inputs in site_data.dataset.get_dense_inputs()])[order]
