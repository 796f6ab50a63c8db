"""Distinguishing identifiers from categories by their counts over all sites."""

import numpy as np

from support.encoding import find_input, fit_encoding, partition_columns


def test_identifier_detection_keeps_categories_frequent_only_across_sites():
    row_indices = np.arange(12_000)
    columns = {"x": [f"k{index}" for index in row_indices // 12], "ref": [f"r{index}" for index in row_indices]}
    encoding, notes = fit_encoding(partition_columns(columns, 12))
    assert len(find_input(encoding).target_encoded_categories) == 1000
    assert "Dropped high-cardinality columns (few categories have at least 10 subjects): 'ref'." in notes
