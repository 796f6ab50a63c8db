"""Construction of feature maps that are identical on all agents: the root samples each array and broadcasts it."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.kernel_maps import KernelMap, NystroemMap, RandomFourierMap
from dgd_mpi.models.kernel.search.config import FULL_BUDGET, MixtureConfig
from dgd_mpi.models.kernel.search.gaussian_mixture import GaussianMixture, fit_gaussian_mixture
from dgd_mpi.models.kernel.search.search_data import SearchData
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng


def find_active_columns(metric: Array) -> Array:
    """Return the indices of the columns to which `metric`, a vector or a matrix, gives a nonzero weight."""
    return np.flatnonzero(metric if metric.ndim == 1 else metric.any(axis=1))


@dataclass(frozen=True, eq=False)
class EmpiricalDistribution:
    """The distribution of `rows`, with shape `(row_count, column_count)`, for landmarks under --privacy none."""

    rows: Array
    config: MixtureConfig

    def sample_points(self, point_count: int, rng: np.random.Generator) -> Array:
        """Return `point_count` rows, repeated only if there are too few, with the jitter that keeps them distinct."""
        points = self.rows[np.resize(rng.permutation(len(self.rows)), point_count)]
        return points + self.config.jitter_std * rng.standard_normal(points.shape)


@dataclass(frozen=True, eq=False)
class LandmarkSampler:
    """Samples landmarks from a density estimate of the rows that was fitted under one metric.

    Attributes:
        mixture: The density of the active columns on the root, and None elsewhere.
        active_column_indices: The columns to which the metric gives a nonzero weight.
        column_count: The number of all columns.
        secret_seed: The seed of the random draws. Only the root has the secret part.
        network: The agents that receive the landmarks.
    """

    mixture: GaussianMixture | EmpiricalDistribution | None
    active_column_indices: Array
    column_count: int
    secret_seed: list[int]
    network: Network

    def sample_landmarks(self, landmark_count: int) -> Array:
        """Return landmarks in random order, with shape `(landmark_count, column_count)`. Collective.

        They are 0 in the inactive columns.
        """
        points = None
        if self.mixture:
            points = self.mixture.sample_points(landmark_count, np.random.default_rng(self.secret_seed))
        landmarks = np.zeros((landmark_count, self.column_count))
        landmarks[:, self.active_column_indices] = self.network.broadcast(points)
        return landmarks


@dataclass(frozen=True, eq=False)
class FeatureMapFactory:
    """Creates landmark samplers and kernel feature maps for one set of transformed columns.

    Attributes:
        feature_kind: "landmarks" or "fourier".
        dataset: A dense sample of the rows.
        zero_row: The encoding of a row of zeros and missing values, with shape `(column_count,)`.
        clip_bound: The magnitude beyond which a value is left out of the linear trend, with shape `(column_count,)`.
        network: The agents that hold `dataset`.
        seed: The run's seed.
        mixture_config: Hyperparameters of the landmarks' density.
    """

    feature_kind: str
    dataset: ShardedDataset
    zero_row: Array
    clip_bound: Array
    network: Network
    seed: int
    mixture_config: MixtureConfig = FULL_BUDGET.mixture

    @classmethod
    def from_search_data(
        cls, feature_kind: str, search_data: SearchData, network: Network, seed: int, mixture_config: MixtureConfig
    ) -> "FeatureMapFactory":
        """Return a factory for the sample, the zero row and the clip bounds of `search_data`."""
        return cls(
            feature_kind,
            search_data.dataset,
            search_data.zero_row,
            search_data.clip_bound,
            network,
            seed,
            mixture_config,
        )

    @cached_property
    def _secret_seed(self) -> list[int]:
        """A seed on the root that cannot be computed without all agents' rows; empty elsewhere. Collective at first.

        Anyone who knew the random draws behind the landmarks could solve for the mixture's exact moments.
        """

        def hash_inputs(agent: int, inputs: Array) -> Array:
            # Hash only a comparison of each value, so that units and rounding do not change the seed.
            bits = np.packbits(inputs > self.mixture_config.seed_hash_threshold).tobytes()
            return np.frombuffer(hashlib.sha256(agent.to_bytes(4) + bits).digest(), "<u4")

        hash_sum = self.network.aggregator.reduce_sum(
            Purpose.LANDMARKS, map(hash_inputs, self.network.agents, self.dataset.get_dense_inputs())
        )
        return [] if hash_sum is None else hash_sum.astype(np.int64).tolist()

    @cached_property
    def _gathered_rows(self) -> Array | None:
        """The rows of `dataset` on the root, and None elsewhere. Collective at first; only for --privacy none."""
        inputs = self.network.aggregator.gather(Purpose.LANDMARKS, self.dataset.get_dense_inputs())
        return None if inputs is None else np.vstack(inputs)

    def fit_landmark_sampler(self, metric: Array, mixture_depth: int | None = None) -> LandmarkSampler:
        """Fit a Gaussian mixture to the rows, and return its sampler. Collective.

        Under --privacy none the sampler draws the rows themselves.

        Args:
            metric: Column weights with shape `(column_count,)`, or a matrix with shape `(column_count, column_count)`.
            mixture_depth: The maximum levels of bisection, or None for `mixture_config.depth`.
        """
        config = self.mixture_config if mixture_depth is None else replace(self.mixture_config, depth=mixture_depth)
        active_indices = find_active_columns(metric)
        if not self.network.aggregator.policy.is_enabled:
            rows = self._gathered_rows
            distribution = None if rows is None else EmpiricalDistribution(rows[:, active_indices], config)
            return LandmarkSampler(distribution, active_indices, len(metric), [self.seed], self.network)
        dataset = self.dataset.map_inputs(lambda inputs: inputs[:, active_indices])
        mixture = fit_gaussian_mixture(
            dataset, self.zero_row[active_indices], metric[active_indices], self.network, config
        )
        return LandmarkSampler(mixture, active_indices, len(metric), [self.seed, *self._secret_seed], self.network)

    def create_feature_map(self, kernel: str, transform: Array, landmarks: Array, trend_weights: Array) -> KernelMap:
        """Return a feature map with one kernel feature per landmark. Collective.

        Args:
            kernel: The kernel's name.
            transform: The metric times the kernel's scale: a vector or a matrix.
            landmarks: Shape `(landmark_count, column_count)`. Fourier features use only their number.
            trend_weights: The weight of each column in the linear trend, with shape `(column_count,)`.
        """
        if self.feature_kind == "landmarks":
            return NystroemMap(kernel, transform, landmarks, trend_weights=trend_weights, clip_bound=self.clip_bound)
        fourier_map = self.network.run_on_root(
            lambda: RandomFourierMap.from_spectral_density(
                kernel, transform, len(landmarks), create_rng(self.seed, "fourier")
            )
        )
        return replace(fourier_map, trend_weights=trend_weights, clip_bound=self.clip_bound)
