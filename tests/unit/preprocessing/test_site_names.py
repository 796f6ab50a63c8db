"""Matching site names and file names to the sites of training."""

import pytest

from dgd_mpi.preprocessing.site_names import find_site_indices, match_site_names

MIXED = ["train-York.csv", "train-New-York.csv", "site2.csv", "site20.csv"]
DATED = ["bern_2023.csv", "york_2023.csv"]
HOSPITALS = ["City_Hospital.csv", "Kings_Hospital.csv", "Royal_Hospital.csv"]
STATIONS = ["PRSA_Data_Dongsi_20130301-20170228.csv", "PRSA_Data_Gucheng_20130301-20170228.csv"]


@pytest.mark.parametrize(
    ("name", "site_names", "expected_index"),
    [
        pytest.param("train-York.csv", MIXED, 0, id="exact"),
        pytest.param("york", MIXED, 0, id="token"),
        pytest.param("/new/test_New-York.csv.gz", MIXED, 1, id="other-split"),
        pytest.param("test-York.xlsx", MIXED, 0, id="other-format"),
        pytest.param("x/site2.csv", MIXED, 2, id="other-directory"),
        pytest.param("new/york.csv", MIXED, 0, id="directory-like-token"),
        pytest.param("x/north/test.csv", ["south/train.csv", "north/train.csv"], 1, id="site-directory"),
        pytest.param("2", ["site20.csv", "site2.csv"], 1, id="number"),
        pytest.param("bern_2024.csv", DATED, 0, id="other-year"),
        pytest.param("york-2024-03-01.csv", DATED, 1, id="other-date"),
        pytest.param("test_2024.csv", ["train_2023.csv", "train_2024.csv"], 1, id="year-as-site"),
        pytest.param("Royal", HOSPITALS, 2, id="shared-suffix-omitted"),
        pytest.param("Gucheng", STATIONS, 1, id="shared-affixes-omitted"),
    ],
)
def test_find_site_indices_matches_equivalent_name(name, site_names, expected_index):
    assert find_site_indices([name], site_names) == [expected_index]


@pytest.mark.parametrize(
    ("name", "site_names"),
    [
        pytest.param("site", MIXED, id="ambiguous"),
        pytest.param("zug_2023.csv", DATED, id="unknown"),
        pytest.param("new_york_2024.csv", DATED, id="token-added"),
        pytest.param("bern_west.csv", DATED, id="date-replaced"),
        pytest.param("Royal_Infirmary", HOSPITALS, id="shared-suffix-replaced"),
        pytest.param("South_Ward.csv", ["North_Ward.csv", "North_Wing.csv"], id="shared-prefix-replaced"),
        pytest.param("York", ["New_York.csv", "Boston.csv"], id="own-token-omitted"),
        pytest.param("store_2005.csv", ["store_17.csv", "store_1999.csv"], id="number-like-year"),
        pytest.param("ward2_bed1", ["ward1_bed1", "ward1_bed2"], id="tokens-permuted"),
        pytest.param("A+", ["A", "B"], id="symbol-added"),
    ],
)
def test_find_site_indices_rejects_different_name(name, site_names):
    assert find_site_indices([name], site_names) == [-1]


@pytest.mark.parametrize(
    ("file_names", "site_names", "expected"),
    [
        pytest.param(["x/later-oslo.csv", "x/later-rome.csv"], ["Bern", "Oslo"], ["Oslo", None], id="added"),
        pytest.param(["york_later.csv", "bern_later.csv"], DATED, DATED[::-1], id="date-replaced"),
        pytest.param(["new_a.csv", "new_b.csv"], ["old_a", "old_b"], ["old_a", "old_b"], id="replaced-at-all-sites"),
        pytest.param(["City_Clinic.csv", "Royal_Clinic.csv"], HOSPITALS, [None, None], id="replaced-at-some-sites"),
        pytest.param(["Royal_Infirmary.csv"], HOSPITALS, [None], id="single-file"),
    ],
)
def test_match_site_names_ignores_tokens_shared_by_pattern(file_names, site_names, expected):
    assert match_site_names(file_names, site_names) == expected
