"""The candidate groups and time that are inferred from a table when no flag sets them."""

import numpy as np
import pandas as pd
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.splitting.group_detection import Grouping

from support.hold_out_tables import (
    CALENDAR_COLUMNS,
    DATES,
    load_frames,
    make_autocorrelated_table,
    make_independent_table,
    make_panel_table,
    rename_subject_column,
    shuffle_rows,
)

INDEPENDENT_TABLE = make_independent_table()
PANEL_TABLE = make_panel_table()
AGES = np.random.default_rng(0).permutation(600) % 60


def make_shop_table():
    """Return independent rows of 40 shops, each of which has three constant attributes."""
    shop_indices = np.arange(600) // 15
    attributes = dict(zip("pqr", np.random.default_rng(1).normal(size=(40, 3))[shop_indices].T, strict=True))
    targets = INDEPENDENT_TABLE["y"] + 3 * attributes["p"]
    return INDEPENDENT_TABLE.assign(shop=[f"S{index}" for index in shop_indices], **attributes, y=targets)


CASES = {
    "string-subject-id": (shuffle_rows(rename_subject_column(PANEL_TABLE, "Patient ID")), "group"),
    "numeric-subject-id": (shuffle_rows(rename_subject_column(PANEL_TABLE, "subject", is_numeric=True)), "group"),
    "unknown-name-with-attributes": (shuffle_rows(rename_subject_column(PANEL_TABLE, "xq")), "group"),
    "attributes-only": (shuffle_rows(PANEL_TABLE.drop(columns="subject_index")), "group"),
    "subjects-with-dates": (rename_subject_column(PANEL_TABLE, "patient").assign(date=DATES), "group time"),
    "number-with-one-attribute": (
        shuffle_rows(rename_subject_column(PANEL_TABLE, "record", is_numeric=True).drop(columns=["b", "c"])),
        "group",
    ),
    "panel-with-periods": (
        rename_subject_column(make_panel_table(50, 12), "q").assign(p=np.arange(600) % 12),
        "group time",
    ),
    "rare-labels-without-dependents": (INDEPENDENT_TABLE.assign(q=[f"P{row // 2}" for row in range(600)]), "group"),
    "frequent-labels-without-dependents": (
        INDEPENDENT_TABLE.assign(q=[f"S{row % 20}" for row in range(600)]),
        "random",
    ),
    "dates": (shuffle_rows(INDEPENDENT_TABLE.assign(when=DATES)), "time"),
    "date-strings": (INDEPENDENT_TABLE.assign(when=DATES.strftime("%d.%m.%Y")), "time"),
    "calendar-columns": (shuffle_rows(INDEPENDENT_TABLE.assign(**CALENDAR_COLUMNS)), "time"),
    "time-step": (INDEPENDENT_TABLE.assign(t=np.arange(600)).eval("y = y + t / 200"), "time"),
    "serial-number": (INDEPENDENT_TABLE.assign(t=np.arange(600) + 5000), "random"),
    "yearly-panel": (INDEPENDENT_TABLE.assign(year=np.arange(600) % 15 + 2000), "time"),
    "autocorrelated": (make_autocorrelated_table(), "runs"),
    "independent": (INDEPENDENT_TABLE, "random"),
    "birth-dates": (INDEPENDENT_TABLE.assign(date_of_birth=DATES), "time"),
    "manufacture-year": (INDEPENDENT_TABLE.assign(year=np.random.default_rng(0).integers(2000, 2017, 600)), "random"),
    "customer-count": (INDEPENDENT_TABLE.assign(customers=np.random.default_rng(0).poisson(200, 600)), "random"),
    "sorted-by-target": (INDEPENDENT_TABLE.sort_values("y"), "random"),
    "sorted-by-input": (INDEPENDENT_TABLE.eval("c = c + b").sort_values("b"), "random"),
    "functions-of-integer": (INDEPENDENT_TABLE.assign(n=AGES, m=AGES**2, k=AGES**0.5), "random"),
    "shops-with-attributes": (make_shop_table(), "group"),
    "effect-without-attributes": (
        shuffle_rows(rename_subject_column(PANEL_TABLE, "q").assign(a=INDEPENDENT_TABLE["a"]).drop(columns=["b", "c"])),
        "group",
    ),
    "count-with-effect": (INDEPENDENT_TABLE.assign(child_num=AGES, y=INDEPENDENT_TABLE["y"] + AGES), "random"),
    "frequent-zero": (
        INDEPENDENT_TABLE.assign(n=AGES * (AGES > 9), y=INDEPENDENT_TABLE["y"] + 9 * (AGES > 9)),
        "random",
    ),
}


def describe_candidates(site_data):
    spec = site_data.split_spec
    return " ".join([spec.kind] * (spec.kind != "random") + ["time"] * bool(spec.timeline)) or "random"


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("site_count", [1, 3])
def test_candidates_match_table_structure(case, site_count):
    frame, expected_candidates = CASES[case]
    sites = [frame.iloc[row_indices] for row_indices in np.array_split(np.arange(len(frame)), site_count)]
    assert describe_candidates(load_frames(sites)) == expected_candidates


@pytest.mark.parametrize(("rows_per_group", "is_subject"), [(5, True), (24, False)])
def test_groups_spread_over_sites_are_subjects_only_if_small(rows_per_group, is_subject):
    frame = shuffle_rows(rename_subject_column(make_panel_table(150, rows_per_group), "q"))
    site_data = load_frames([frame[offset::4] for offset in range(4)])
    assert site_data.split_spec.grouping == Grouping(
        "q", is_nominal=True, is_subject=is_subject, tied_columns=("a", "b", "c", "q"), tied_fraction=0.8
    )
    assert ("q" in site_data.encoding.input_names) != is_subject


def test_integer_with_smooth_effect_stays_input_despite_rough_effect():
    rng = np.random.default_rng(0)
    days, frame = rng.integers(1, 366, 1500), make_independent_table(1500)
    frame = frame.assign(day=days, y=frame["y"] / 2 + 5 * np.cos(days * 2 * np.pi / 365) + 3 * (days % 7 < 2))
    assert "day" in load_frames([frame]).encoding.input_names


def test_integer_labels_numbered_by_treatment_are_groups():
    rng = np.random.default_rng(0)
    labels, doses = rng.permutation(900) // 15, rng.normal(size=900)
    targets = doses + rng.normal(size=60)[labels] + rng.normal(size=900)
    frame = pd.DataFrame({"q": labels, "arm": labels // 20, "dose": doses, "y": targets})
    assert load_frames([frame]).split_spec.grouping.column == "q"


def test_shuffled_panel_has_years_as_time():
    panel = rename_subject_column(make_panel_table(50, 12), "q")
    frame = shuffle_rows(panel.assign(born=1950 + np.arange(600) // 12, p=1952 + 5 * (np.arange(600) % 12)))
    assert load_frames([frame]).split_spec.timeline.columns == ("p",)


def test_recurring_rows_are_separate_subjects_in_any_unit():
    products = np.arange(600) % 30
    frame = pd.DataFrame({"product": [f"item {index}" for index in products], "y": (products * 37 % 101) / 100})
    site_data = load_frames([frame])
    assert sum(site_data.dataset.subject_counts) == 600
    assert site_data.encoding.input_names == ["product"]


def test_split_spec_has_no_near_duplicates_for_independent_rows():
    assert not load_frames([INDEPENDENT_TABLE]).split_spec.near_duplicate_columns


def test_categories_rare_only_in_first_rows_are_no_subjects():
    rng = np.random.default_rng(0)
    aircraft_indices = rng.integers(0, 4000, 60_000)
    frame = make_independent_table(60_000).assign(
        tail=[f"N{index}" for index in aircraft_indices],
        seats=rng.normal(size=4000)[aircraft_indices],
        when=pd.date_range("2020-01-01", periods=60_000, freq="h"),
    )
    site_data = load_frames([frame])
    assert describe_candidates(site_data) == "group time"
    assert not site_data.split_spec.grouping.is_subject


def test_split_kind_uses_dropped_date_column_with_invalid_values():
    date_strings = DATES.strftime("%Y-%m-%d").to_numpy(object)
    date_strings[[5, 9]] = "0", "unknown"
    assert load_frames([INDEPENDENT_TABLE.assign(when=date_strings)], drop=("when",)).split_spec.timeline


def test_split_inference_rejects_dropped_date_column_with_ambiguous_order():
    frame = INDEPENDENT_TABLE.assign(when=[f"0{row % 9 + 1}/0{row % 7 + 1}/2020" for row in range(600)])
    with pytest.raises(InputError, match="--date-order"):
        load_frames([frame], drop=("when",))
