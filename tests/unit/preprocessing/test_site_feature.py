"""When the site becomes an input. `Encoding.site_names` is empty if it does not."""

import numpy as np
import pandas as pd
import pytest

from dgd_mpi.config.data import TableSettings

from support.graphs import create_ring_network
from support.loading import load_sites_from_arrays, load_sites_from_files
from support.town_table import TOWN_OFFSETS, TOWNS, make_town_table, split_by_town

TABLE = make_town_table()


@pytest.fixture
def load_file_site_names(tmp_path):
    def load_site_names(frame, agent_count=4, group_column=None, **options):
        frame.to_csv(tmp_path / "all.csv", index=False)
        settings, network = TableSettings(target=("y",), **options), create_ring_network(agent_count)
        site_data = load_sites_from_files(str(tmp_path / "all.csv"), settings, network, group_column=group_column)
        return site_data.encoding.site_names

    return load_site_names


def load_frame_site_names(frames, **options):
    inputs = [frame.drop(columns="y") for frame in frames]
    targets = [frame["y"] for frame in frames]
    site_data = load_sites_from_arrays(inputs, targets, TableSettings(**options), create_ring_network(len(frames)))
    return site_data.encoding.site_names


def split_contiguously(frame, site_count):
    return [frame.iloc[row_indices] for row_indices in np.array_split(np.arange(len(frame)), site_count)]


def test_site_feature_is_added_for_site_column(load_file_site_names):
    assert load_file_site_names(TABLE, site_column="town") == TOWNS


def test_site_feature_is_omitted_without_preprocessing(load_file_site_names):
    assert load_file_site_names(TABLE, site_column="town", plain=True) == []


def test_site_feature_is_omitted_if_sites_are_held_out(load_file_site_names):
    frame = TABLE.assign(town=TABLE["town"] + (TABLE.index % 5).astype(str))
    assert load_file_site_names(frame, site_column="town", group_column="town") == []


def test_site_feature_is_omitted_for_sorted_partition(load_file_site_names):
    assert load_file_site_names(TABLE, deal="sorted:y", drop=("town",)) == []


def test_site_feature_is_added_for_separate_tables_unless_dropped():
    assert len(load_frame_site_names(split_by_town(TABLE), drop=("town",))) == 4
    assert load_frame_site_names(split_by_town(TABLE), drop=("town", "site")) == []


def test_site_feature_is_omitted_if_input_identifies_site():
    assert load_frame_site_names(split_by_town(TABLE)) == []
    frame = TABLE.assign(height=TABLE["town"].map(TOWN_OFFSETS))
    assert load_frame_site_names(split_by_town(frame), drop=("town",)) == []


def test_site_feature_is_omitted_if_period_identifies_site():
    days = np.random.default_rng(0).integers(0, 300, len(TABLE)) + 200 * TABLE["town"].map(TOWNS.index)
    frame = TABLE.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))
    assert load_frame_site_names(split_by_town(frame), drop=("town",)) == []


@pytest.mark.parametrize("site_count", [2, 5, 16])
def test_site_feature_is_omitted_for_slices_of_sorted_table(site_count):
    frame = make_town_table(3200).drop(columns="town")
    for sorted_frame in (
        frame.sort_values("b"),
        frame.sort_values("y"),
        frame.assign(y=np.exp(frame["y"])).sort_values("y"),
        frame.assign(y=1.0 * (frame["y"] > frame["y"].median())).sort_values("y"),
    ):
        assert load_frame_site_names(split_contiguously(sorted_frame, site_count)) == []


@pytest.mark.parametrize("site_count", [2, 5, 16])
def test_site_feature_is_added_for_distant_target_means(site_count):
    frame = make_town_table(3200).drop(columns="town").assign(y=np.random.default_rng(0).normal(size=3200))
    sites = split_contiguously(frame, site_count)
    for distance in 3, 5, 6, 20:
        shifted_sites = [site.assign(y=site["y"] + distance * index) for index, site in enumerate(sites)]
        assert len(load_frame_site_names(shifted_sites)) == site_count


@pytest.mark.parametrize("site_count", [2, 64, 1000])
def test_site_feature_is_omitted_for_random_sites(site_count, load_file_site_names):
    frame = make_town_table(20_000).assign(town=np.random.default_rng(site_count).integers(site_count, size=20_000))
    assert load_file_site_names(frame.assign(y=np.exp(2 * frame["y"])), 2, site_column="town") == []


@pytest.mark.parametrize("difference", ["slope", "noise"])
def test_site_feature_is_added_for_sites_with_equal_means(difference, load_file_site_names):
    frame = make_town_table(offset_scale=0)
    factor = frame["a"] if difference == "slope" else np.random.default_rng(1).normal(size=len(frame))
    targets = frame["y"] + factor * frame["town"].map(TOWN_OFFSETS)
    assert load_file_site_names(frame.assign(y=targets), site_column="town") == TOWNS


def make_event_sites(event_rates, row_count=200):
    """Return one table for each of `event_rates`, whose target is 1 with that probability."""
    rng = np.random.default_rng(0)
    return [
        pd.DataFrame({"a": rng.normal(size=row_count), "y": 1.0 * (rng.random(row_count) < rate)})
        for rate in event_rates
    ]


@pytest.mark.parametrize(
    "event_rates",
    [[0.3, 0], [0.3, 0, 0], [0.7, 1, 1], [0.3, 0.4, *[0] * 18], [0.3, 0.4, 1, *[0] * 17]],
    ids=["one-of-two", "two-of-three", "no-negatives", "most-sites", "both-extremes"],
)
def test_site_feature_is_added_for_sites_without_events(event_rates):
    assert len(load_frame_site_names(make_event_sites(event_rates))) == len(event_rates)


@pytest.mark.parametrize("mean_count", [0.5, 4, 20])
def test_site_feature_is_added_for_sites_with_only_zero_counts(mean_count):
    sites = make_event_sites([1, 0, 0], 1000)
    sites[0]["y"] *= np.random.default_rng(1).poisson(mean_count, len(sites[0]))
    assert len(load_frame_site_names(sites)) == 3


@pytest.mark.parametrize("ascending", [True, False])
def test_site_feature_is_omitted_for_slices_sorted_by_rare_class(ascending):
    (frame,) = make_event_sites([0.1], 900)
    assert load_frame_site_names(split_contiguously(frame.sort_values("y", ascending=ascending), 3)) == []


def test_site_feature_is_omitted_for_shuffled_slices_of_sorted_table():
    (frame,) = make_event_sites([0.5], 1000)
    sites = [site.sample(frac=1, random_state=0) for site in split_contiguously(frame.sort_values("y"), 5)]
    assert load_frame_site_names(sites) == []


def test_site_feature_is_added_if_sites_share_constant_input():
    frame = TABLE.assign(is_rural=TABLE["town"].isin(TOWNS[:2]) * 1.0)
    assert len(load_frame_site_names(split_by_town(frame), drop=("town",))) == 4


def test_site_comparison_sends_column_moments_only_as_sums():
    frames, network = split_by_town(TABLE), create_ring_network(4)
    inputs, targets = [frame[["a", "b"]] for frame in frames], [frame["y"] for frame in frames]
    assert load_sites_from_arrays(inputs, targets, TableSettings(), network).encoding.site_names
    releases = {entry.purpose: entry.releases for entry in network.aggregator.release_log.group_by_purpose()}
    assert {(release.content, release.protection) for release in releases["COLUMN_MOMENTS"]} == {("sum", "masked")}
