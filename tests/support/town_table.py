"""A table whose sites are towns that differ in the mean of the target."""

import numpy as np
import pandas as pd

TOWNS = ["Ayr", "Bath", "Cork", "Derby"]
TOWN_OFFSETS = dict(zip(TOWNS, [-1.5, -0.5, 0.5, 1.5], strict=True))


def make_town_table(row_count=1200, seed=0, offset_scale=1.0):
    """Return rows whose target includes the town's offset times `offset_scale`. The input "b" is a noisy offset."""
    rng = np.random.default_rng(seed)
    towns = pd.Series(rng.choice(TOWNS, row_count))
    offsets = towns.map(TOWN_OFFSETS)
    frame = pd.DataFrame({"a": rng.normal(size=row_count), "b": rng.normal(offsets, 1), "town": towns})
    return frame.assign(y=np.sin(frame["a"]) + offset_scale * offsets + rng.normal(0, 0.1, row_count))


def split_by_town(frame):
    return [town_frame for _, town_frame in frame.groupby("town")]
