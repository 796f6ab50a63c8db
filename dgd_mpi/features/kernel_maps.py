"""Finite-dimensional approximations of a kernel: the Nystroem method and random Fourier features."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from dgd_mpi.backend import get_backend
from dgd_mpi.backend.operators import FactoredFeatures
from dgd_mpi.features.feature_maps import FeatureMap, LinearMap
from dgd_mpi.features.kernels import KERNELS
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng
from dgd_mpi.utils.serialization import stored_as

MAX_SCALED_INPUT = 1e12  # scaled inputs are clipped to this magnitude, whose square still fits float32


def apply_linear_transform(inputs: Array, transform: Array) -> Array:
    """Return `inputs @ transform`. A one-dimensional `transform` is the diagonal of the matrix."""
    return inputs @ transform if transform.ndim == 2 else inputs * transform


@dataclass(frozen=True, eq=False)
class KernelMap(FeatureMap):
    """The features of a kernel, followed by optional linear features, which add a linear kernel (the trend)."""

    kernel: str  # a key of `KERNELS`
    # A scalar or (column_count,): the multiplier of each column's linear feature. A column with 0 has no such feature.
    trend_weights: Array | float = field(default=0.0, kw_only=True, metadata=stored_as("trend"))
    # A scalar or (column_count,): a value of larger magnitude is probably a data error, and its linear feature is 0.
    clip_bound: Array | float = field(default=np.inf, kw_only=True, metadata=stored_as("reach"))

    @property
    @abstractmethod
    def column_count(self) -> int:
        """The number of input columns."""

    @abstractmethod
    def get_feature_locations(self) -> Array:
        """Return one row for each kernel feature, such that features with nearby rows are correlated."""

    @abstractmethod
    def compute_column_weights(self) -> Array:
        """Compute the kernel's sensitivity to each input column, up to a common factor."""

    def sample_probe_points(self, max_point_count: int) -> Array:
        """Return at most `max_point_count` inputs that are distributed roughly like the rows, but reveal no row."""
        return create_rng(0, "probes").standard_normal((max_point_count, self.column_count))

    @abstractmethod
    def _iter_tiles(self, inputs: Array, dtype: DTypeLike) -> Iterator[tuple[slice, Array]]:
        """Yield tiles with `feature_count` columns, of which the first `kernel_feature_count` are filled."""

    @property
    def has_trend(self) -> bool:
        return bool(np.any(self.trend_weights))

    @cached_property
    def _trend_column_indices(self) -> Array:
        return np.flatnonzero(np.broadcast_to(self.trend_weights, self.column_count))

    @property
    def feature_count(self) -> int:
        return self.kernel_feature_count + len(self._trend_column_indices)

    def compute_linear_features(self, inputs: Array) -> Array:
        features = np.where(np.abs(inputs) <= self.clip_bound, self.trend_weights * inputs, 0)
        if len(self._trend_column_indices) == self.column_count:
            return features
        return features[:, self._trend_column_indices]

    def iter_feature_blocks(self, inputs: Array, dtype: DTypeLike) -> Iterator[tuple[slice, Array]]:
        linear_features = self.compute_linear_features(inputs).astype(dtype) if self.has_trend else None
        kernel_feature_count = self.kernel_feature_count
        for rows, tile in self._iter_tiles(inputs, dtype):
            if linear_features is not None:
                tile[:, kernel_feature_count:] = linear_features[rows]
            yield rows, tile


@dataclass(frozen=True, eq=False)
class NystroemMap(KernelMap):
    """The Nystroem features k(x A, z A), one for each landmark z.

    Attributes:
        transform: A, the metric times the scale of the bandwidth: a matrix with `column_count` rows, or a diagonal.
        landmarks: Shape `(landmark_count, column_count)`.
    """

    kind = "landmarks"
    transform: Array
    landmarks: Array

    @property
    def column_count(self) -> int:
        return self.landmarks.shape[1]

    @property
    def kernel_feature_count(self) -> int:
        return len(self.landmarks)

    def compute_column_weights(self) -> Array:
        return np.linalg.norm(self.transform.reshape(self.column_count, -1), axis=1)

    def sample_probe_points(self, max_point_count: int) -> Array:
        return self.landmarks[:max_point_count]

    @cached_property
    def _origin(self) -> Array:
        """The landmarks' scaled mean if the kernel is radial, which minimises cancellation in |u|^2 + |z|^2 - 2 u.z."""
        return apply_linear_transform(self.landmarks.mean(axis=0), self.transform) * KERNELS[self.kernel].is_radial

    @cached_property
    def _right_factor(self) -> Array:
        """One column for each scaled landmark z: (2 z, -1, -|z|^2) if the kernel is radial, and otherwise (z, 0, 1)."""
        z = apply_linear_transform(self.landmarks, self.transform) - self._origin
        ones = np.ones(len(self.landmarks))
        if KERNELS[self.kernel].is_radial:
            return np.vstack([2 * z.T, -ones, -np.einsum("ij,ij->i", z, z)])
        return np.vstack([z.T, 0 * ones, ones])

    def _build_left_factor(self, inputs: Array) -> Array:
        """Build the rows (u, |u|^2, 1) of scaled inputs u. Their product with `_right_factor` is the argument s."""
        u = np.clip(apply_linear_transform(inputs, self.transform) - self._origin, -MAX_SCALED_INPUT, MAX_SCALED_INPUT)
        return np.column_stack([u, np.einsum("ij,ij->i", u, u), np.ones(len(u))])

    def _iter_tiles(self, inputs: Array, dtype: DTypeLike) -> Iterator[tuple[slice, Array]]:
        left_factor = self._build_left_factor(inputs)
        return get_backend().iter_kernel_tiles(self.kernel, left_factor, self._right_factor, dtype, self.feature_count)

    def _factorize_block(self, inputs: Array) -> FactoredFeatures:
        left_factor = self._build_left_factor(inputs)
        return FactoredFeatures(self.kernel, left_factor, self._right_factor, self.compute_linear_features(inputs))

    def get_feature_locations(self) -> Array:
        return self._right_factor[:-2].T

    def compute_metric_gradient(
        self, inputs: Array, coefficients: Array, compute_row_weights: Callable[[slice, Array], Array]
    ) -> Array:
        """Compute S such that 2 S A is the gradient of `sum(row_weights * (features @ coefficients))` in A.

        The kernel must be "matern". S = -sum_ij W_ij (x_i - z_j)'(x_i - z_j), where W_ij is dk/ds times the inner
        product of the weights of row i and the coefficients of landmark j.

        Args:
            inputs: Shape `(row_count, column_count)`.
            coefficients: Shape `(feature_count, output_count)`. Its dtype is the precision of the pass over the rows.
            compute_row_weights: Maps a slice of the rows and their scores, `features @ coefficients`, to weights with
                the shape of the scores. One pass therefore computes both the scores and the gradient.

        Returns:
            S with shape `(column_count, column_count)`, or only its diagonal if `transform` is a diagonal.
        """
        landmarks, landmark_count, dtype = self.landmarks, self.kernel_feature_count, coefficients.dtype
        augmented_landmarks = np.column_stack([landmarks, np.ones(landmark_count)]).astype(dtype)
        kernel_coefficients = np.ascontiguousarray(coefficients[:landmark_count].T)
        trend_scores = self.compute_linear_features(inputs) @ coefficients[landmark_count:]
        row_sums = np.empty((len(inputs), self.column_count + 1))  # sum_j W_ij (z_j, 1)
        landmark_sums = np.zeros(landmark_count)  # sum_i W_ij
        backend = get_backend()
        tiles = backend.iter_matern_derivative_tiles(self._build_left_factor(inputs), self._right_factor, dtype)
        for rows, kernel_tile, derivative_tile in tiles:
            scores = backend.multiply_rows(kernel_tile, kernel_coefficients.T) + trend_scores[rows]
            row_weights = (compute_row_weights(rows, scores) / 2).astype(dtype)  # halved, since the tile is 2 dk/ds
            weighted_derivatives = backend.compute_cross_products(row_weights, derivative_tile)
            landmark_sums += (weighted_derivatives * kernel_coefficients).sum(axis=0)
            if len(kernel_coefficients) == 1:  # with one output, scaling the thin factors avoids forming W
                scaled_landmarks = kernel_coefficients.T * augmented_landmarks
                row_sums[rows] = row_weights * backend.multiply_rows(derivative_tile, scaled_landmarks)
            else:
                weight_tile = derivative_tile * backend.multiply_rows(row_weights, kernel_coefficients)
                row_sums[rows] = backend.multiply_rows(weight_tile, augmented_landmarks)
        row_terms = row_sums[:, :-1] - inputs * row_sums[:, -1:] / 2
        if self.transform.ndim == 1:
            return 2 * np.einsum("ij,ij->j", inputs, row_terms) - landmark_sums @ np.square(landmarks)
        half_gradient = inputs.T @ row_terms - (landmarks.T * landmark_sums) @ landmarks / 2
        return half_gradient + half_gradient.T

    def compute_norm_matrix(self) -> Array:
        norm_matrix, landmark_count = np.eye(self.feature_count), self.kernel_feature_count
        for rows, features in self.iter_feature_blocks(self.landmarks, float):
            norm_matrix[rows, :landmark_count] = features[:, :landmark_count]
        norm_matrix[np.diag_indices(landmark_count)] *= 1 + 1e-10  # keeps it positive definite despite rounding
        return norm_matrix

    def compute_norm_block(self, indices: Array) -> Array:
        return replace(self, landmarks=self.landmarks[indices], trend_weights=0.0).compute_norm_matrix()


@dataclass(frozen=True, eq=False)
class RandomFourierMap(KernelMap):
    """The D random Fourier features sqrt(2 / D) cos(x.omega + b) of Rahimi and Recht (2007).

    Attributes:
        frequencies: One column omega per feature, with shape `(column_count, D)`.
        phases: The offsets b, with shape `(D,)`.
    """

    kind = "fourier"
    frequencies: Array
    phases: Array

    @classmethod
    def from_spectral_density(
        cls, kernel: str, transform: Array, feature_count: int, rng: np.random.Generator
    ) -> "RandomFourierMap":
        """Sample the frequencies from the kernel's spectral density, and the phases uniformly.

        Args:
            kernel: The name of a radial kernel in `KERNELS`.
            transform: The linear transform of the inputs, with shape `(column_count, column_count)`, or its diagonal.
            feature_count: D.
            rng: The source of the samples.
        """
        degrees_of_freedom = KERNELS[kernel].spectral_degrees_of_freedom
        phases = rng.uniform(0, 2 * np.pi, feature_count)
        directions = rng.standard_normal((feature_count, len(transform)))
        scales = 2**0.5 if degrees_of_freedom is None else rng.chisquare(degrees_of_freedom, (feature_count, 1)) ** -0.5
        frequencies = apply_linear_transform(directions * scales, transform.T).T
        return cls(kernel, np.ascontiguousarray(frequencies), phases)

    @property
    def column_count(self) -> int:
        return len(self.frequencies)

    @property
    def kernel_feature_count(self) -> int:
        return len(self.phases)

    def compute_column_weights(self) -> Array:
        return np.median(np.abs(self.frequencies), axis=1)

    @cached_property
    def _right_factor(self) -> Array:
        """One column (omega, b) for each feature."""
        return np.vstack([self.frequencies, self.phases])

    def _build_left_factor(self, inputs: Array) -> Array:
        return np.column_stack([np.clip(inputs, -MAX_SCALED_INPUT, MAX_SCALED_INPUT), np.ones(len(inputs))])

    def _iter_tiles(self, inputs: Array, dtype: DTypeLike) -> Iterator[tuple[slice, Array]]:
        left_factor = self._build_left_factor(inputs)
        return get_backend().iter_fourier_tiles(left_factor, self._right_factor, dtype, self.feature_count)

    def _factorize_block(self, inputs: Array) -> FactoredFeatures:
        left_factor, linear_features = self._build_left_factor(inputs), self.compute_linear_features(inputs)
        return FactoredFeatures(
            "cosine", left_factor, self._right_factor, linear_features, (2 / len(self.phases)) ** 0.5
        )

    def get_feature_locations(self) -> Array:
        # Opposite frequencies give the same features, up to their phases.
        return (self.frequencies * np.sign(self.frequencies[self.compute_column_weights().argmax()])).T


def load_feature_map(arrays: dict[str, Array]) -> FeatureMap:
    """Restore a feature map of any class from `arrays`, the result of `FeatureMap.to_arrays`."""
    map_classes: list[type[FeatureMap]] = [LinearMap, NystroemMap, RandomFourierMap]
    classes_by_kind = {map_class.kind: map_class for map_class in map_classes}
    return classes_by_kind[arrays["kind"].item()].from_arrays(arrays)
