"""`Splitter` keeps related rows in one fold, and calibration rows in none. The target identifies a row."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgd_mpi.splitting.scenario import Scenario
from dgd_mpi.splitting.scenario_splits import ScenarioSplits
from dgd_mpi.splitting.splitter import Splitter, assign_folds_by_key, find_time_cutoffs

from support.graphs import create_ring_network
from support.hold_out_tables import (
    CALENDAR_COLUMNS,
    DATES,
    create_network,
    load_frames,
    make_autocorrelated_table,
    make_independent_table,
    make_near_duplicate_table,
    make_panel_table,
    rename_subject_column,
    shuffle_rows,
)

PROPERTY_SETTINGS = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def split_frames(frames, uses_refit=True, drop=()):
    """Return the folds, the calibration rows, and the rows that the first fold does not train on."""
    network = create_network(frames)
    site_data = load_frames(frames, drop, network)
    spec = site_data.split_spec
    scenario = Scenario(Scenario.LATER_PERIOD if spec.timeline else spec.kind != "random")
    splits = ScenarioSplits(site_data.dataset, site_data.distinct_row_count, site_data.group_keys, network, seed=0)
    dataset, key_count = splits.prepare_dataset(scenario)
    splitter = Splitter(
        dataset,
        key_count,
        validation_fraction=None,
        network=network,
        seed=0,
        is_plain=False,
        is_classification=False,
        uses_refit=uses_refit,
    )
    return (
        splitter.build_folds(dataset),
        splitter.select_calibration_rows(dataset),
        splitter.select_refit_only_rows(dataset),
    )


def build_folds(frames):
    return split_frames(frames)[0]


def pool_targets(dataset):
    return np.concatenate(dataset.get_targets())[:, 0]


@pytest.mark.parametrize("drop", [(), ("patient",)], ids=["kept", "dropped"])
def test_group_split_never_divides_subject(drop):
    panel = shuffle_rows(make_panel_table())
    frame = rename_subject_column(panel, "patient")
    assert load_frames([frame], drop).encoding.input_names == list("abcd")
    subject_by_target = dict(zip(panel["y"], panel["subject_index"], strict=True))

    def find_subjects(dataset):
        return {subject_by_target[target] for target in pool_targets(dataset)}

    folds, calibration_rows, _ = split_frames([frame], drop=drop)
    calibration_subjects = find_subjects(calibration_rows)
    assert len(calibration_subjects) == pytest.approx(14, abs=4)
    assigned_subjects = list(calibration_subjects)
    for fold in folds:
        validation_subjects, training_subjects = find_subjects(fold.validation), find_subjects(fold.training)
        assert not validation_subjects & training_subjects
        assert not calibration_subjects & training_subjects
        assert len(validation_subjects) == pytest.approx((120 - 14) / 5, abs=5)
        assigned_subjects += validation_subjects
    assert sorted(assigned_subjects) == list(range(120))


@pytest.mark.parametrize("time_columns", [{"when": DATES}, CALENDAR_COLUMNS], ids=["date", "calendar"])
def test_time_split_trains_only_on_earlier_rows(time_columns):
    frame = shuffle_rows(make_independent_table().assign(**time_columns, y=np.arange(600.0)))
    folds, calibration_rows, _ = split_frames([frame[:100], frame[100:350], frame[350:]], drop=tuple(time_columns))
    latest_rows = sorted([*pool_targets(folds[0].validation), *pool_targets(calibration_rows)])
    assert latest_rows == list(range(folds[0].training.row_count, 600))
    assert [fold.validation.row_count for fold in folds] == pytest.approx([93, 120, 120], abs=10)
    for fold in folds:
        assert pool_targets(fold.training).max() < pool_targets(fold.validation).min()


@pytest.mark.parametrize("uses_refit", [True, False], ids=["refit", "no-refit"])
@pytest.mark.parametrize(
    "frame",
    [make_independent_table(), make_independent_table(12_000), make_autocorrelated_table()],
    ids=["small", "large", "autocorrelated"],
)
def test_calibration_rows_are_used_only_for_refit(frame, uses_refit):
    folds, calibration_rows, refit_only_rows = split_frames([frame], uses_refit)
    calibration_targets = set(pool_targets(calibration_rows))
    expected_fraction = (0.15 if uses_refit else 0.2 / 3) * (1 if len(frame) > 3000 else 2 / 3)
    assert len(calibration_targets) / len(frame) == pytest.approx(expected_fraction, abs=0.03)
    for fold in folds:
        assert not calibration_targets & {*pool_targets(fold.training), *pool_targets(fold.validation)}
    assert sorted([*pool_targets(folds[0].training), *pool_targets(refit_only_rows)]) == sorted(frame["y"])
    if not uses_refit:
        assert folds[0].training.row_count / len(frame) == pytest.approx(0.8, abs=0.04)


def test_splitter_reserves_no_calibration_rows_for_few_subjects():
    folds, calibration_rows, _ = split_frames([make_independent_table(80)])
    assert calibration_rows is None
    assert sum(fold.validation.row_count for fold in folds) == 80


@pytest.mark.parametrize(
    "frame", [make_independent_table(), make_autocorrelated_table()], ids=["independent", "autocorrelated"]
)
@pytest.mark.parametrize("layout", ["adjacent", "appended", "two-sites", "with-row-id", "with-serial"])
def test_splitter_keeps_duplicates_in_one_fold(frame, layout):
    frames = {
        "adjacent": [frame.loc[frame.index.repeat(2)]],
        "appended": [pd.concat([frame, frame])],
        "two-sites": [frame, frame, frame.assign(a=frame["a"] + 1e-3, y=frame["y"] + 1e-3)],
        "with-row-id": [pd.concat([frame, frame]).assign(row_id=np.arange(2 * len(frame)))],
        "with-serial": [pd.concat([frame, frame]).assign(q=np.arange(2 * len(frame)) * 7919 % 100_003)],
    }[layout]
    for fold in build_folds(frames):
        assert 0 < fold.validation.row_count < fold.training.row_count
        assert not set(pool_targets(fold.validation)) & set(pool_targets(fold.training))


@pytest.mark.parametrize("site_count", [1, 3])
def test_splitter_keeps_near_duplicates_in_one_fold(site_count):
    for fold in build_folds([make_near_duplicate_table(300, 4, seed) for seed in range(site_count)]):
        leaked_fraction = np.isin(pool_targets(fold.validation), pool_targets(fold.training)).mean()
        assert leaked_fraction < 0.03  # a random split gives 0.99


def test_splitter_does_not_treat_chance_collisions_as_duplicates():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 3, (900, 2)), columns=list("ab")).assign(y=rng.integers(0, 2, 900))
    validation_rows = build_folds([frame])[0].validation
    assert len(np.unique(np.vstack(validation_rows.get_dense_inputs()), axis=0)) == 9


def test_block_split_holds_out_long_contiguous_blocks():
    frame = make_autocorrelated_table()
    is_validation = frame["y"].isin(pool_targets(build_folds([frame])[0].validation)).to_numpy()
    block_count = np.count_nonzero(np.diff(is_validation.astype(int)) > 0)
    assert is_validation.sum() / block_count > 30


@PROPERTY_SETTINGS
@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 400))
def test_assign_folds_by_key_gives_equal_keys_one_fold_at_all_agents(seed, fold_count, key_count):
    keys = np.random.default_rng(seed).integers(0, key_count, (3, 200))
    fold_indices = np.array(assign_folds_by_key(list(keys), 0.2, fold_count, 8, create_ring_network(), seed))
    min_fold_index = -1 if fold_count < 5 else 0  # -1 marks a row that no fold validates on
    assert set(fold_indices.flat) <= set(range(min_fold_index, fold_count))
    assert len(set(zip(keys.flat, fold_indices.flat, strict=True))) == len(set(keys.flat))


@PROPERTY_SETTINGS
@given(st.integers(0, 2**32), st.floats(0.05, 0.6))
def test_find_time_cutoffs_holds_out_requested_fraction(seed, fraction):
    times = 1.6e9 + np.random.default_rng(seed).lognormal(10, 1, (3, 700))
    (cutoff,) = find_time_cutoffs(list(times), np.array([fraction]), create_ring_network())
    assert np.mean(times > cutoff) == pytest.approx(fraction, abs=0.006)
