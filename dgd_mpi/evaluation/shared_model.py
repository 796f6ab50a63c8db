"""Calibration of the shared model, which serves rows without a known site: its shrinkage, and the spread between sites.

Both compare each sampled row's prediction at its own site with the mean of its predictions at all sites. Every site
weighs the same, since a new site is taken to be exchangeable with them. No target is read.
"""

from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.data.partitioning import group_rows_by_owner
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.models.intervals import SiteSpread
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.aggregation import sample_quasirandom_indices
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array, iter_block_slices

SAMPLE_ROW_COUNT = 1024  # over all sites, unless MIN_SAMPLE_ROWS_PER_SITE requires more
MIN_SAMPLE_ROWS_PER_SITE = 10
BLOCK_ROW_COUNT = 8192
MIN_SHRINKAGE_Z_SCORE = 3.0  # less is explained by sampling the rows, even if all sites have like inputs


@dataclass(frozen=True, eq=False)
class _SitePredictions:
    """The predictions for a sample of one site's rows.

    Attributes:
        weights: Sum to 1. Shape (row_count,).
        centered_averages: The mean prediction over sites, less the target's mean. Shape (row_count, output_count).
        deviations: The prediction at this site, less the mean prediction over sites. Same shape.
    """

    weights: Array
    centered_averages: Array
    deviations: Array

    def compute_moments(self) -> Array:
        """Return the terms of `_estimate_shrinkage`, which are additive over sites, with shape (3, output_count)."""
        products = self.weights[:, None] * self.centered_averages * self.deviations
        mean_squares = self.weights @ np.square(self.centered_averages)
        return np.array([products.sum(axis=0), np.square(products).sum(axis=0), mean_squares])

    def compute_mean_squared_error(self, shrinkage: Array) -> Array:
        """Return the mean squared difference from the shared model with `shrinkage`, with shape (output_count,)."""
        return self.weights @ np.square(self.deviations + shrinkage * self.centered_averages)


def _estimate_shrinkage(moments: Array, is_classifier: bool) -> Array:
    """Return each output's least-squares shrinkage between 0 and 1, or 0 where it is not significant.

    All classes get the same shrinkage, so that their probabilities still sum to 1.
    """
    if is_classifier:
        moments = np.broadcast_to(moments.sum(axis=1, keepdims=True), moments.shape)
    covariances, sampling_variances, variances = moments
    is_significant = (-covariances > MIN_SHRINKAGE_Z_SCORE * np.sqrt(np.abs(sampling_variances))) & (variances > 0)
    return np.minimum(np.divide(-covariances, variances, out=np.zeros(len(variances)), where=is_significant), 1)


def _sample_known_sites(shard: Shard, encoding: Encoding) -> list[Array]:
    """Return the sampled row indices of each of the model's sites that `shard` holds."""
    site_count = len(encoding.site_names)
    blocks = iter_block_slices(max(len(shard), 1), BLOCK_ROW_COUNT)
    site_indices = np.concatenate([encoding.decode_site_indices(shard.inputs[block]) for block in blocks])
    _, *rows_by_site = group_rows_by_owner(site_indices + 1, site_count + 1)
    max_row_count = max(SAMPLE_ROW_COUNT // site_count, MIN_SAMPLE_ROWS_PER_SITE)
    return [rows[sample_quasirandom_indices(len(rows), max_row_count)] for rows in rows_by_site if len(rows)]


def _predict_site_samples(model: Model, shard: Shard) -> list[_SitePredictions]:
    rows_by_site = _sample_known_sites(shard, model.encoding)
    if not rows_by_site:
        return []
    row_indices = np.concatenate(rows_by_site)
    inputs = shard.inputs[row_indices]
    averages = model.predictions(model.scores(model.encoding.assign_sites(inputs, -1)))
    columns = (
        shard.get_weights_or_ones()[row_indices],
        averages - np.array(model.target_statistics.means),
        model.predictions(model.scores(inputs)) - averages,
    )
    split_indices = np.cumsum(list(map(len, rows_by_site)))[:-1]
    return [
        _SitePredictions(weights / weights.sum(), centered_averages, deviations)
        for weights, centered_averages, deviations in zip(
            *(np.split(values, split_indices) for values in columns), strict=True
        )
    ]


def calibrate_shared_model(model: Model, dataset: ShardedDataset, network: Network) -> Model:
    """Return `model` with the shrinkage of its shared model, and a site spread in each interval model. Collective.

    Where the sites' inputs differ, one site's model extrapolates to another's rows, and the mean over sites can be
    worse than a constant. The shrinkage towards the target's mean bounds that error.

    Args:
        model: Has the site as an input, and the targets' means.
        dataset: The training rows.
        network: The agents to aggregate over.
    """
    aggregator, is_classifier = network.aggregator, model.classes is not None
    site_count, output_count = len(model.encoding.site_names), model.encoding.output_count
    local_sites = [_predict_site_samples(model, shard) for shard in dataset.shards]
    local_moments = (
        sum((site.compute_moments() for site in sites), np.zeros((3, output_count))) for sites in local_sites
    )
    moments = np.array(aggregator.allreduce_sum_many(Purpose.ERRORS, map(tuple, local_moments)))
    model = replace(model, shared_shrinkage=_estimate_shrinkage(moments, is_classifier).tolist())
    if not model.interval_models:
        return model

    def compute_held_out_error(site: _SitePredictions) -> Array:
        return site.compute_mean_squared_error(_estimate_shrinkage(moments - site.compute_moments(), is_classifier))

    local_errors = (sum(map(compute_held_out_error, sites), np.zeros(output_count)) for sites in local_sites)
    # The sample variance of the sites' effects, plus the variance of their mean, which the shared model uses.
    variances = aggregator.allreduce_sum(Purpose.ERRORS, local_errors) / (site_count - 1) * (1 + 1 / site_count)
    spreads = [SiteSpread(float(np.sqrt(variance)), site_count - 1) for variance in variances]
    interval_models = [
        [replace(interval_model, site_spread=spread) for interval_model, spread in zip(models, spreads, strict=True)]
        for models in model.interval_models
    ]
    return replace(model, interval_models=interval_models)
