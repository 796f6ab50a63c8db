"""Detecting a site that records a column in different units."""

import numpy as np
import pytest
from numpy.random import default_rng

from support.encoding import find_input, fit_encoding, partition_columns


@pytest.mark.parametrize(("mean", "factor"), [(0, 1000), (0, 0.001), (9, 88.4), (20, 2.54)])
@pytest.mark.parametrize("column_name", ["x", "y"])
def test_note_names_site_with_different_units(mean, factor, column_name):
    sites = [{column_name: default_rng(site).normal(mean, 1, 200) * (factor if site == 2 else 1)} for site in range(4)]
    _, notes = fit_encoding(sites)
    assert f"'{column_name}' may be in other units" in notes
    assert notes.count("at site") == 1
    assert "at site 2" in notes


def test_note_names_both_of_two_sites_with_different_units():
    _, notes = fit_encoding([{"y": default_rng(0).normal(140, 9, 50)}, {"y": default_rng(1).normal(19, 1.2, 50)}])
    assert "about 140 at site 0, but about 19 at site 1" in notes


@pytest.mark.parametrize("agent_count", [2, 4, 32])
def test_sorted_partitions_give_no_units_note(agent_count):
    def fit_sorted_notes(values, **options):
        _, notes = fit_encoding([{"x": shard} for shard in np.split(np.sort(values), agent_count)], **options)
        return notes

    for sample_values in default_rng(0).uniform, default_rng(0).lognormal, default_rng(0).normal:
        assert "units" not in fit_sorted_notes(sample_values(size=3200))
    bimodal_values = default_rng(0).normal(10, 1, 3200) * np.repeat([1, 100], 1600)
    assert "units" not in fit_sorted_notes(bimodal_values, deal="sorted:x")


def test_stored_magnitudes_do_not_disclose_single_negative_value():
    values = np.r_[-321.5, default_rng(0).uniform(100, 900, 200)]
    encoding, _ = fit_encoding(partition_columns({"x": values}, 3))
    spec = find_input(encoding)
    feature, magnitudes = spec.numeric_features[0], spec.reference_statistics.magnitudes
    assert magnitudes.nonzero_rms == pytest.approx(np.hypot(feature.mean, feature.scale), rel=1e-15)
    assert magnitudes.sign == 1
