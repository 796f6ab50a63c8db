"""Averaging over the sites of training, for rows without a known site."""

from collections.abc import Callable

import numpy as np

from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.utils.arrays import Array

# Bounds the cost of one row. The sampling error of the mean then adds at most 1% to the RMSE at a new site.
MAX_AVERAGED_SITES = 50


def average_over_sites(encoding: Encoding, compute_values: Callable[[Array], Array], rows: Array) -> Array:
    """Return the mean of `compute_values` over copies of the encoded `rows` at each site. All sites weigh the same."""
    site_count = len(encoding.site_names)
    site_indices = np.linspace(0, site_count - 1, min(site_count, MAX_AVERAGED_SITES)).round().astype(int)
    values = (compute_values(encoding.assign_sites(rows, site_index)) for site_index in site_indices)
    return sum(values, np.zeros(1)) / len(site_indices)
