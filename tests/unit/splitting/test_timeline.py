"""Which columns are the timeline, whatever they are called."""

import numpy as np
import pandas as pd
import pytest

from support.hold_out_tables import DATES, load_frames

RNG = np.random.default_rng(0)
OTHER_COLUMNS = {"a": RNG.normal(size=600)}
ROW_INDICES = np.arange(600)
CASES = {
    "repeated-steps": ({"p": ROW_INDICES // 3}, ("p",)),
    "fractional-years": ({"p": (1970 + ROW_INDICES / 12).round(3)}, ("p",)),
    "irregular-weeks": ({"p": np.sort(RNG.integers(5000, size=600))}, ("p",)),
    "durations": ({"time": np.sort(RNG.exponential(size=600))}, None),
    "sorted-category": ({"p": ROW_INDICES // 200}, None),
    "month-beside-year": (
        {"p": RNG.integers(1950, 2000, 600), "b": ROW_INDICES % 2, "q": DATES.month, "r": DATES.year},
        ("r", "q"),
    ),
    "month-names": ({"p": DATES.year, "q": DATES.strftime("%b"), "r": DATES.day}, ("p", "q", "r")),
    "first-months": ({"p": np.full(600, 2021), "q": ROW_INDICES // 150 + 1}, ("p", "q")),
    "year-beside-count": ({"p": RNG.integers(1950, 2000, 600), "q": RNG.integers(1, 6, 600)}, None),
    "birth-before-visit": (
        {"p": RNG.permutation(DATES - pd.Timedelta(days=9000)), "q": RNG.permutation(DATES)},
        ("q",),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_detect_timeline_selects_columns_by_values(case):
    columns, expected_names = CASES[case]
    frame = pd.DataFrame(OTHER_COLUMNS | columns).assign(y=np.random.default_rng(1).normal(size=600))
    timeline = load_frames([frame]).split_spec.timeline
    assert (timeline and timeline.columns) == expected_names
