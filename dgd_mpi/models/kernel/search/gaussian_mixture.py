"""A Gaussian mixture fitted by recursive bisection: a coarse density from which to sample landmarks that reveal no row.

Each cluster is split across its principal axis for as long as both halves have enough subjects under the privacy
policy. Only the clusters' summed moments are aggregated.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.data.sampling import apportion_count
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.features.kernel_maps import apply_linear_transform
from dgd_mpi.models.kernel.search.config import MixtureConfig
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class GaussianComponent:
    """The moments of one cluster.

    Attributes:
        row_count: The cluster's rows, which are its weight in the mixture.
        mean: Shape `(column_count,)`.
        covariance: A matrix with shape `(column_count, column_count)`, or variances with shape `(column_count,)`.
    """

    row_count: int
    mean: Array
    covariance: Array

    def compute_principal_axis(self, metric: Array) -> Array:
        """Return v such that the sign of (row - mean) @ v bisects the cluster where it is widest under `metric`."""
        if self.covariance.ndim == 1:
            variances = self.covariance * np.square(metric.reshape(len(metric), -1)).sum(axis=1)
            return np.arange(len(variances)) == variances.argmax()
        transformed_covariance = apply_linear_transform(apply_linear_transform(self.covariance, metric).T, metric)
        _, eigenvectors = get_backend().compute_eigendecomposition(transformed_covariance)
        axis = apply_linear_transform(eigenvectors[:, -1], metric.T)
        return axis * np.sign(axis[np.abs(axis).argmax()])

    def sample_points(self, point_count: int, rng: np.random.Generator, std_factor: float) -> Array:
        """Return points with shape `(point_count, column_count)`, with standard deviations scaled by `std_factor`."""
        if self.covariance.ndim == 1:
            factor = np.sqrt(np.maximum(self.covariance, 0))
        else:
            rounding_bound = 1e-9 * (1 + self.covariance.trace() + self.mean @ self.mean)
            factor = get_backend().factorize_small_cholesky(self.covariance + rounding_bound * np.eye(len(self.mean))).T
        noise = rng.standard_normal((point_count, len(self.mean)))
        return self.mean + std_factor * apply_linear_transform(noise, factor)


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """A mixture whose `components` are weighted by their row counts."""

    components: list[GaussianComponent]
    config: MixtureConfig

    def sample_points(self, point_count: int, rng: np.random.Generator) -> Array:
        """Return a sample stratified by component, in random order, with shape `(point_count, column_count)`."""
        point_counts = apportion_count(point_count, [component.row_count for component in self.components])
        points_by_component = [
            component.sample_points(component_point_count, rng, self.config.sampling_std_factor)
            for component, component_point_count in zip(self.components, point_counts, strict=True)
        ]
        points = rng.permutation(np.vstack(points_by_component))
        # Identical rows would give identical landmarks, whose kernel matrix is singular.
        return points + self.config.jitter_std * rng.standard_normal(points.shape)


def _count_subjects_by_cluster(subjects: Subjects, cluster_indices: Array, cluster_count: int, masks: Array) -> Array:
    """Count the subjects that have a row in each cluster and each column of `masks`: `(cluster_count, mask_count)`."""
    order = np.lexsort((subjects.ids, cluster_indices))
    cluster_indices, masks, fractions = cluster_indices[order], masks[order], subjects.agent_fractions[order]
    # Merge the rows that one subject has in one cluster.
    starts = np.flatnonzero(np.diff(cluster_indices, prepend=-2) | np.diff(subjects.ids[order], prepend=-1))
    if len(starts) < len(cluster_indices):
        cluster_indices, fractions = cluster_indices[starts], fractions[starts]
        masks = np.logical_or.reduceat(masks, starts)
    boundaries = np.searchsorted(cluster_indices, range(cluster_count + 1))
    return np.array([fractions[start:end] @ masks[start:end] for start, end in itertools.pairwise(boundaries)])


class _ClusterAssignment:
    """The cluster index of each local row. A row with the index -1 belongs to a cluster that is already final."""

    def __init__(self, dataset: ShardedDataset, zero_row: Array, network: Network, config: MixtureConfig) -> None:
        self.dataset, self.zero_row, self.network, self.config = dataset, zero_row, network, config
        self.inputs = dataset.get_dense_inputs()
        self.cluster_indices = [np.zeros(len(inputs), int) for inputs in self.inputs]

    def count_subjects(self, cluster_count: int) -> Array:
        """Count each cluster's subjects, and then those with a value in each column. Collective.

        The result has shape `(cluster_count, 1 + column_count)`.
        """

        divisors = np.append(self.config.rows_per_point, np.ones(len(self.zero_row)))

        def count_local_subjects(shard: Shard, inputs: Array, cluster_indices: Array) -> Array:
            masks = np.column_stack([np.ones(len(inputs), bool), inputs != self.zero_row])
            return _count_subjects_by_cluster(shard.subjects, cluster_indices, cluster_count, masks) / divisors

        return self.network.aggregator.allreduce_sum(
            Purpose.LANDMARKS, map(count_local_subjects, self.dataset.shards, self.inputs, self.cluster_indices)
        )

    def fit_components(self, subject_counts: Array) -> list[GaussianComponent] | None:
        """Return one component per row of `subject_counts` on the root, and None elsewhere. Collective.

        Within a cluster, a column in which too few subjects have a value is replaced by its entry in `zero_row`.
        """
        column_count, cluster_count = len(self.zero_row), len(subject_counts)
        is_releasable = self.dataset.policy.meets_min_count(subject_counts[:, 1:])
        has_enough_subjects = subject_counts[:, 0] >= self.config.min_subjects_per_column * column_count
        has_full_covariance: Array = has_enough_subjects & (column_count <= self.config.max_full_covariance_columns)
        lower = np.tril_indices(column_count if has_full_covariance.any() else 0)

        def compute_local_moments(inputs: Array, cluster_indices: Array) -> Array:
            order = np.argsort(cluster_indices, kind="stable")
            _, *inputs_by_cluster = np.split(
                np.where(is_releasable[cluster_indices], inputs, self.zero_row)[order],
                np.searchsorted(cluster_indices[order], range(cluster_count)),
            )
            moments = []
            for values, is_full in zip(inputs_by_cluster, has_full_covariance, strict=True):
                products = (values.T @ values)[lower] if is_full else np.square(values).sum(axis=0)
                moments += [[len(values)], values.sum(axis=0), products]
            return np.concatenate(moments)

        moment_sums = self.network.aggregator.reduce_sum(
            Purpose.LANDMARKS, map(compute_local_moments, self.inputs, self.cluster_indices)
        )
        if moment_sums is None:
            return None
        components = []
        ends = np.cumsum(1 + column_count + np.where(has_full_covariance, len(lower[0]), column_count))
        for sums, is_full in zip(np.split(moment_sums, ends[:-1]), has_full_covariance, strict=True):
            row_count = sums[0]
            mean, second_moments = sums[1 : 1 + column_count] / row_count, sums[1 + column_count :] / row_count
            if is_full:
                covariance = np.empty((column_count, column_count))
                covariance[lower] = covariance.T[lower] = second_moments - mean[lower[0]] * mean[lower[1]]
            else:
                covariance = second_moments - mean**2
            components.append(GaussianComponent(round(row_count), mean, covariance))
        return components

    def bisect_clusters(self, means: Array, axes: Array) -> None:
        """Split each cluster k into 2k and 2k + 1 by the sign of (row - means[k]) @ axes[k]."""
        for agent_index, (inputs, indices) in enumerate(zip(self.inputs, self.cluster_indices, strict=True)):
            is_upper = np.einsum("ij,ij->i", inputs - means[indices], axes[indices]) > 1e-9
            self.cluster_indices[agent_index] = np.where(indices < 0, -1, 2 * indices + is_upper)

    def retain_clusters(self, retain_mask: Array) -> None:
        """Renumber the clusters in `retain_mask` consecutively, and give all other rows the index -1."""
        new_indices = np.append(np.where(retain_mask, np.cumsum(retain_mask) - 1, -1), -1)
        self.cluster_indices = [new_indices[indices] for indices in self.cluster_indices]


def fit_gaussian_mixture(
    dataset: ShardedDataset, zero_row: Array, metric: Array, network: Network, config: MixtureConfig
) -> GaussianMixture | None:
    """Return the mixture on the root, and None elsewhere. Collective.

    Args:
        dataset: A sample of the rows.
        zero_row: The encoding of a row of zeros and missing values, with shape `(column_count,)`.
        metric: Column weights, or a matrix with one row per column, under which the principal axes are measured.
        network: The agents that hold `dataset`.
        config: Hyperparameters of the mixture. There are at most `config.depth` levels of bisection.
    """
    assignment = _ClusterAssignment(dataset, zero_row, network, config)
    final_components: list[GaussianComponent] = []
    active_components = assignment.fit_components(assignment.count_subjects(1))
    for _ in range(config.depth):
        hyperplanes = None
        if active_components:
            hyperplanes = (
                np.array([component.mean for component in active_components]),
                np.array([component.compute_principal_axis(metric) for component in active_components], float),
            )
        means, axes = network.broadcast(hyperplanes)
        assignment.bisect_clusters(means, axes)
        subject_counts = assignment.count_subjects(2 * len(means))
        is_split = dataset.policy.meets_min_component_count(np.minimum(subject_counts[::2, 0], subject_counts[1::2, 0]))
        if not is_split.any():
            break
        final_components += itertools.compress(active_components or [], ~is_split)
        retain_mask = np.repeat(is_split, 2)
        assignment.retain_clusters(retain_mask)
        active_components = assignment.fit_components(subject_counts[retain_mask])
    return None if active_components is None else GaussianMixture(final_components + active_components, config)
