"""Selection of the kernel, its bandwidth and the weight of its linear trend, by cross-validated ridge regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.models.kernel.search import ridge_cv
from dgd_mpi.models.kernel.search.config import FULL_BUDGET, SearchConfig
from dgd_mpi.models.kernel.search.feature_map_factory import FeatureMapFactory
from dgd_mpi.models.kernel.search.kernel_spec import KernelSpec
from dgd_mpi.models.kernel.search.ridge_cv import RidgeCVResult
from dgd_mpi.network.base import Network
from dgd_mpi.splitting.splitter import Fold
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class ScoredKernel:
    """A kernel with its cross-validation result.

    Attributes:
        kernel_spec: The kernel.
        cv_result: Its errors.
        scale_correction: The factor on its scale at which interpolation predicts the smallest error.
        half_rank_error_ratio: Its error with half of the landmarks, divided by its error with all.
        second_best: The best of the other kernels, if several were compared.
    """

    kernel_spec: KernelSpec
    cv_result: RidgeCVResult
    scale_correction: float = 1.0
    half_rank_error_ratio: float = 1.0
    second_best: "ScoredKernel | None" = None

    @property
    def error(self) -> float:
        return self.cv_result.error


@dataclass(frozen=True, eq=False)
class KernelSearch:
    """Evaluates and tunes kernels on one set of transformed columns. Every method is collective.

    Attributes:
        map_factory: The factory of feature maps for those columns.
        landmark_count: The landmarks of a new kernel spec.
        folds: The folds on which kernels are evaluated.
        network: The agents that hold the rows.
        config: Hyperparameters of the search.
    """

    map_factory: FeatureMapFactory
    landmark_count: int
    folds: list[Fold]
    network: Network
    config: SearchConfig = FULL_BUDGET

    def create_kernel_spec(
        self, kernel: str, scale: float, metric: Array, trend_weights: Array, mixture_depth: int | None = None
    ) -> KernelSpec:
        """Return a spec with landmarks that are newly sampled under `metric`.

        `mixture_depth` is as in `FeatureMapFactory.fit_landmark_sampler`; the other arguments are as in `KernelSpec`.
        """
        sampler = self.map_factory.fit_landmark_sampler(metric, mixture_depth)
        return KernelSpec(kernel, scale, metric, sampler, sampler.sample_landmarks(self.landmark_count), trend_weights)

    def evaluate_kernel(self, kernel_spec: KernelSpec) -> ScoredKernel:
        """Cross-validate `kernel_spec`."""
        feature_map = kernel_spec.build_cv_map(self.map_factory)
        cv_result = ridge_cv.cross_validate_ridge(feature_map, self.folds, self.network, self.config.ridge)
        return ScoredKernel(kernel_spec, cv_result)

    def _search_bandwidth(self, initial: ScoredKernel) -> ScoredKernel:
        """Double the scale, or else halve it, for as long as the error decreases."""
        config = self.config.kernel
        min_scale, max_scale = config.scale_range
        results, best_exponent = {0: initial}, 0  # keyed by log2 of the scale, relative to the initial scale
        for direction in (1, -1):
            while (exponent := best_exponent + direction) not in results:
                scale = initial.kernel_spec.scale * 2.0**exponent
                if not min_scale <= scale <= max_scale:
                    break
                results[exponent] = self.evaluate_kernel(replace(initial.kernel_spec, scale=scale))
                if results[exponent].error <= config.max_accepted_error_ratio * results[best_exponent].error:
                    best_exponent = exponent
        best = results[best_exponent]
        if best_exponent - 1 not in results or best_exponent + 1 not in results:
            return best
        # Find the minimum of the parabola through the log errors at the best scale and its two neighbours.
        wider, middle, narrower = (math.log(results[best_exponent + offset].error) for offset in (-1, 0, 1))
        curvature = max(wider - 2 * middle + narrower, abs(wider - narrower), config.min_parabola_curvature)
        return replace(best, scale_correction=2 ** ((wider - narrower) / (2 * curvature)))

    def select_best_kernel(self, initial_spec: KernelSpec, kernel_names: Sequence[str]) -> ScoredKernel:
        """Tune the bandwidth of each of `kernel_names`, starting from `initial_spec`, and return the best kernel."""
        config = self.config.kernel
        results: list[ScoredKernel] = []
        for kernel in kernel_names:
            scale = initial_spec.scale * config.get_initial_scale(kernel)
            result = self.evaluate_kernel(replace(initial_spec, kernel=kernel, scale=scale))
            # The Laplace kernel's error hardly depends on its bandwidth, so that is tuned only if it is already best.
            if kernel != "laplace" or all(result.error < other.error for other in results):
                result = self._search_bandwidth(result)
            results.append(result)

        def compute_adjusted_error(result: ScoredKernel) -> float:
            return result.error * (config.gaussian_error_factor if result.kernel_spec.kernel == "gaussian" else 1)

        best, *others = sorted(results, key=compute_adjusted_error)
        return replace(best, second_best=others[0] if others else None)

    def refine_selection(self, best: ScoredKernel) -> ScoredKernel:
        """Refine the scale and the trend of `best`, a result of `select_best_kernel`.

        If `best` is Gaussian and proves to be short of features, a close second-best kernel replaces it.
        """
        refined, second_best = self._refine_scale_and_trend(best), best.second_best
        if (
            best.kernel_spec.kernel == "gaussian"
            and refined.half_rank_error_ratio > self.config.rank_limited_error_ratio
            and second_best
            and second_best.error < self.config.kernel.rank_limited_error_factor * best.error
        ):
            return self._refine_scale_and_trend(second_best)
        return refined

    def _refine_scale_and_trend(self, best: ScoredKernel) -> ScoredKernel:
        """Try the interpolated scale and other trend weights, and measure the half-rank error ratio, in one pass."""
        spec = replace(best.kernel_spec, scale=best.kernel_spec.scale * best.scale_correction)
        feature_map = spec.build_cv_map(self.map_factory)
        is_kernel_feature = np.arange(feature_map.feature_count) < feature_map.kernel_feature_count
        multipliers = self.config.trend.weight_multipliers if spec.trend_weights.any() else ()
        feature_scalings = [
            None,
            ridge_cv.build_half_rank_mask(feature_map),
            *(np.where(is_kernel_feature, 1, multiplier) for multiplier in multipliers),
        ]
        full_rank, half_rank, *trend_results = ridge_cv.cross_validate_variants(
            feature_map, feature_scalings, self.folds, self.network, self.config.ridge
        )
        if full_rank.error < best.error:
            best = ScoredKernel(spec, full_rank)
        error_limit = best.error / ridge_cv.compute_significance_ratio(self.folds, self.config.ridge)
        for multiplier, cv_result in zip(multipliers, trend_results, strict=True):
            if cv_result.error < min(error_limit, best.error):
                best = ScoredKernel(replace(spec, trend_weights=multiplier * spec.trend_weights), cv_result)
        return replace(best, half_rank_error_ratio=half_rank.error / (full_rank.error or 1))
