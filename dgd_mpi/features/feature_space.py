"""The feature space that all agents share: a feature map, its centring and intercept, and a change of basis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.features.deflation import deflate_gram_matrix
from dgd_mpi.features.feature_maps import BLOCK_ROW_COUNT, FeatureMap
from dgd_mpi.utils.arrays import Array, RowMatrix, iter_block_slices

ROWS_PER_FLUSH = 2 * BLOCK_ROW_COUNT  # a float32 partial sum is added to the float64 sum after this many rows
MAX_INT16 = 2**15 - 1


def estimate_gram_rounding_error(dtype: Any, row_count: int, feature_count: int) -> float:
    """Return a bound on the rounding error of a Gram matrix's eigenvalues, relative to its diagonal.

    Every entry of a partial sum has an error of about eps, and the errors of different partial sums average out. A
    symmetric matrix of independent errors of size e has a norm near 2 e sqrt(`feature_count`).

    Args:
        dtype: The precision of the partial sums.
        row_count: The number of rows that are summed.
        feature_count: The size of the matrix.
    """
    partial_sum_count = np.clip(row_count / ROWS_PER_FLUSH, 1, 25)
    return float(3 * np.finfo(dtype).eps * (feature_count / partial_sum_count) ** 0.5)


def _quantize_factor(factor: Array) -> tuple[Array, Array]:
    """Return the lower triangular `factor` packed as int16, and the scale of each of its rows."""
    row_scales = np.maximum(factor.max(axis=1), -factor.min(axis=1)) / MAX_INT16
    packed_values = get_backend().pack_lower_triangle(factor / row_scales[:, None])
    return np.rint(packed_values, out=packed_values).astype(np.int16), row_scales


def _dequantize_factor(quantized_values: Array, row_scales: Array) -> Array:
    """Invert `_quantize_factor`, up to its rounding."""
    factor = get_backend().unpack_lower_triangle(quantized_values.astype(row_scales.dtype))
    factor *= row_scales[:, None]
    return factor


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """The basis in which the iterates are expressed.

    With f = `feature_map(x) - center`, the raw features of a row x are `(f - f[:pivot_count] @ deflation, 1)`, and its
    features are L^-1 times those. Centring, deflation and L are each optional.

    Attributes:
        feature_map: The map from inputs to features.
        center: Shape `(feature_map.feature_count,)`. If it is None, there is no constant feature either.
        cholesky_factor: L, lower triangular and in Fortran order, with shape `(feature_count, feature_count)`.
        precision: The dtype of the features and of their Gram matrix. Iterates are always float64.
        deflation: Shape `(pivot_count, feature_map.feature_count)`.
    """

    feature_map: FeatureMap
    center: Array | None = None
    cholesky_factor: Array | None = None
    precision: str = "float64"
    deflation: Array | None = None

    @property
    def feature_count(self) -> int:
        """The number of features, including the constant one."""
        return self.feature_map.feature_count + (self.center is not None)

    def to_arrays(self, quantize: bool = False) -> dict[str, Array]:
        """Return every field but the map, by stored key. The factor is packed, in 16 bits per entry if `quantize`."""
        arrays = {"centre": self.center, "deflation": self.deflation}
        if self.cholesky_factor is not None:
            if quantize:
                arrays["factor"], arrays["units"] = _quantize_factor(self.cholesky_factor)
            else:
                arrays["factor"] = get_backend().pack_lower_triangle(self.cholesky_factor)
        present_arrays = {key: array for key, array in arrays.items() if array is not None}
        return present_arrays | {"precision": np.array(self.precision)}

    @staticmethod
    def from_arrays(feature_map: FeatureMap, arrays: dict[str, Array]) -> "FeatureSpace":
        """Restore the space of `feature_map` from `arrays`, the result of `to_arrays`."""
        factor = None
        if "units" in arrays:
            factor = _dequantize_factor(arrays["factor"], arrays["units"])
        elif "factor" in arrays:
            factor = get_backend().unpack_lower_triangle(arrays["factor"])
        precision = arrays["precision"].item()
        return FeatureSpace(feature_map, arrays.get("centre"), factor, precision, arrays.get("deflation"))

    def compute_norm_matrix(self) -> Array:
        """Compute the map's norm matrix for weights on the raw features, without the constant one."""
        norm_matrix = self.feature_map.compute_norm_matrix()
        if self.deflation is not None:
            deflate_gram_matrix(norm_matrix, self.deflation)
        return norm_matrix

    def shift_center(self, mean: Array) -> "FeatureSpace":
        """Return the space whose raw features are these minus `mean`, of shape `(feature_map.feature_count,)`."""
        if self.deflation is not None:  # the centre is subtracted first, so undo the deflation of `mean`
            pivot_count = len(self.deflation)
            pivot_matrix = np.eye(pivot_count) - self.deflation[:, :pivot_count].T
            pivot_mean = get_backend().solve_linear_system(pivot_matrix, mean[:pivot_count])
            mean = mean + pivot_mean @ self.deflation
        return replace(self, center=self.center + mean)

    def _fill_raw_features(self, inputs: Array, out: Array) -> None:
        """Write the raw features of `inputs` to the first `feature_count` columns of `out`."""
        map_feature_count = self.feature_map.feature_count
        center = np.zeros(map_feature_count, out.dtype) if self.center is None else self.center.astype(out.dtype)
        affine_deflation = None if self.deflation is None else np.vstack([self.deflation, center], dtype=out.dtype)
        for rows, features in self.feature_map.iter_feature_blocks(inputs, out.dtype):
            offset = center
            if affine_deflation is not None:
                # With a column of ones after the pivots, one product both deflates and centres.
                pivot_count = len(affine_deflation) - 1
                pivots = np.ones((len(features), pivot_count + 1), out.dtype)
                np.subtract(features[:, :pivot_count], center[:pivot_count], out=pivots[:, :-1])
                offset = pivots @ affine_deflation
            np.subtract(features, offset, out=out[rows, :map_feature_count])
        out[:, map_feature_count : self.feature_count] = 1

    def compute_raw_features(self, inputs: RowMatrix) -> Array:
        """Compute the features of `inputs` before the change of basis, with shape `(row_count, feature_count)`."""
        features = np.empty((len(inputs), self.feature_count), self.precision)
        for block in iter_block_slices(len(inputs), BLOCK_ROW_COUNT):
            self._fill_raw_features(inputs[block], features[block])
        return features

    def bind_raw_product(self, inputs: RowMatrix) -> Callable[[Array], Array]:
        """Return the function from a result of `to_raw_weights` to the scores of `inputs`, for repeated use."""
        return partial(get_backend().multiply_rows, self.compute_raw_features(inputs))

    def compute_features(self, inputs: RowMatrix) -> Array:
        """Compute the features of `inputs` in the basis of the iterates, with shape `(row_count, feature_count)`."""
        features = self.compute_raw_features(inputs)
        if self.cholesky_factor is not None:
            get_backend().whiten_rows(self.cholesky_factor, features)
        return features

    def compute_raw_moments(self, inputs: RowMatrix, targets: Array, weights: Array | None = None) -> Array:
        """Compute Z'WZ for Z = [raw features, targets] and the diagonal matrix W of row weights, block by block.

        Args:
            inputs: Shape `(row_count, column_count)`.
            targets: Shape `(row_count, target_count)`.
            weights: Shape `(row_count,)`, or None for unit weights.

        Returns:
            A square matrix of size `feature_count + target_count`, in Fortran order. Only its lower triangle is valid.
        """
        backend, size = get_backend(), self.feature_count + targets.shape[1]
        moments = partial_sum = np.zeros((size, size), self.precision, order="F")
        if self.precision == "float32" and len(inputs) > ROWS_PER_FLUSH:
            moments = np.zeros((size, size), order="F")
        buffer = np.empty((min(BLOCK_ROW_COUNT, len(inputs)), size), self.precision)
        for block in iter_block_slices(len(inputs), BLOCK_ROW_COUNT):
            rows = buffer[: block.stop - block.start]
            self._fill_raw_features(inputs[block], rows)
            rows[:, self.feature_count :] = targets[block]
            if weights is not None:
                rows *= np.sqrt(weights[block, None], dtype=rows.dtype)
            backend.accumulate_gram_matrix(rows, partial_sum)
            if partial_sum is not moments and (block.stop % ROWS_PER_FLUSH == 0 or block.stop == len(inputs)):
                moments += partial_sum
                partial_sum.fill(0)
        return moments

    def compute_moments(self, inputs: RowMatrix, targets: Array, weights: Array | None = None) -> tuple[Array, Array]:
        """Compute the moments of the features F in the basis of the iterates, with the targets Y and row weights W.

        The arguments are those of `compute_raw_moments`.

        Returns:
            F'WF with shape `(feature_count, feature_count)`, and Y'WF with shape `(target_count, feature_count)`.
        """
        backend, feature_count = get_backend(), self.feature_count
        if self.cholesky_factor is not None and len(inputs) < 2 * feature_count:
            # With so few rows, transforming them is cheaper than transforming their Gram matrix.
            features = self.compute_features(inputs)
            if weights is not None:
                features, targets = (np.sqrt(weights[:, None], dtype=rows.dtype) * rows for rows in (features, targets))
            return backend.compute_cross_products(features, features), backend.compute_cross_products(targets, features)
        raw_moments = self.compute_raw_moments(inputs, targets, weights)
        gram_matrix = np.asfortranarray(raw_moments[:feature_count, :feature_count], float)
        cross_products = raw_moments[feature_count:, :feature_count].astype(float)
        del raw_moments
        if self.cholesky_factor is not None:
            # The change of basis magnifies rounding errors, which must not create a negative eigenvalue.
            rounding_error = estimate_gram_rounding_error(self.precision, len(inputs), feature_count)
            gram_matrix[np.diag_indices(feature_count)] *= 1 + rounding_error
            factor = self.cholesky_factor.astype(float, copy=False)
            gram_matrix = backend.apply_congruence_transform(gram_matrix, factor)
            cross_products = backend.solve_lower_triangular(factor, cross_products.T).T
        return backend.mirror_lower_triangle(gram_matrix.astype(self.precision, copy=False)), cross_products

    def to_raw_weights(self, iterates: Array) -> Array:
        """Convert `iterates`, of shape `(output_count, feature_count)`, to columns of weights on the raw features."""
        if self.cholesky_factor is None:
            return iterates.T
        return get_backend().solve_lower_triangular(self.cholesky_factor, iterates.T, transposed=True)

    def to_map_coefficients(self, iterates: Array) -> tuple[Array, Array]:
        """Express `iterates`, of shape `(output_count, feature_count)`, as `feature_map(x) @ coefficients + intercept`.

        Returns:
            The coefficients, with shape `(feature_map.feature_count, output_count)`, and the intercept of each output.
        """
        raw_weights = self.to_raw_weights(iterates)
        if self.center is None:
            return raw_weights, np.zeros(len(iterates))
        coefficients = raw_weights[:-1].copy()
        if self.deflation is not None:
            coefficients[: len(self.deflation)] -= self.deflation @ raw_weights[:-1]
        return coefficients, raw_weights[-1] - self.center @ coefficients
