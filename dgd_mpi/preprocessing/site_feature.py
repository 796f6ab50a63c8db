"""Heterogeneity tests that add the site as an input if the sites' targets differ and no other input identifies it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.data.hashing import hash_uint64
from dgd_mpi.data.partitioning import group_rows_by_owner
from dgd_mpi.data.shards import Shard
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.io.number_format import make_natural_sort_key
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.aggregation import sample_quasirandom_indices
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.preprocessing.input_spec import InputSpec, ReferenceStatistics
from dgd_mpi.preprocessing.site_encoding import CLIP_STD, ColumnSpec, SiteFeature, extract_comparison_features
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

MAX_SAMPLE_ROWS_PER_SITE = 4096
MAX_COMPARED_SITES = 2000
MAX_COMPARED_COLUMNS = 48
MAX_ONE_HOT_SITES = 50  # with more sites, the site is target-encoded instead
SIGNIFICANCE_LEVEL = 1e-3  # the probability that random partitions of one table are reported to differ
MIN_WITHIN_SITE_TIME_FRACTION = 0.4  # of the variance of the timestamps; two consecutive periods have 0.25
SLICE_VARIANCE_TOLERANCE = 1.2  # k slices of a uniform column have 1 / k^2 of its variance; this multiple passes
BUCKETS_PER_SITE = 64  # for the hashed values of a column that is constant within each site
MIN_DISTINCT_SITE_FRACTION = 0.85  # such a column identifies the sites if it has this many values per site


@dataclass(frozen=True, eq=False)
class SiteRows:
    """One agent's rows, which may belong to several sites.

    Attributes:
        site_names: The sites at this agent.
        site_indices: Each row's index in `site_names`, with shape `(row_count,)`.
        encode_rows: Returns the rows that a boolean mask selects, encoded without the site.
    """

    site_names: list[str]
    site_indices: Array
    subjects: Subjects
    encode_rows: Callable[[Array], Shard]


@dataclass(frozen=True, eq=False)
class _SiteSample:
    """A sample of one site's rows."""

    numeric_inputs: Array  # from `extract_comparison_features`
    targets: Array
    times: Array  # only the finite ones
    constant_input_indices: set[int]  # the categorical inputs that are constant in the sample


def _build_column_specs(encoding: Encoding) -> list[ColumnSpec]:
    """Select the numeric columns that are compared between sites.

    A positive column whose standard deviation exceeds its mean tends to differ between sites by a factor, so it gets
    the asinh transform.
    """
    features = [
        (feature, spec.reference_statistics and spec.reference_statistics.magnitudes)
        for spec in encoding.inputs
        for feature in spec.numeric_features
    ]
    column_specs: list[ColumnSpec] = []
    for column_index, (feature, magnitudes) in enumerate(features):
        if feature.name == "value":
            is_skewed = magnitudes and magnitudes.sign > 0 and feature.scale > feature.mean
            column_specs.append([column_index, -feature.mean / feature.scale if is_skewed else None])
    return column_specs[:MAX_COMPARED_COLUMNS]


def _find_eligible_sites(site_rows: SiteRows, policy: PrivacyPolicy) -> Array:
    """Return the indices of the sites that meet the minimum cell size, by descending subject count."""
    subject_counts = site_rows.subjects.count_by_group(site_rows.site_indices, len(site_rows.site_names))
    return np.argsort(-subject_counts, kind="stable")[: np.count_nonzero(policy.meets_min_count(subject_counts))]


def _sample_sites(site_rows: SiteRows, site_indices: Array, encoding: Encoding) -> list[_SiteSample]:
    rows_by_site = group_rows_by_owner(site_rows.site_indices, len(site_rows.site_names))
    sampled_rows_by_site = [
        rows_by_site[index][sample_quasirandom_indices(len(rows_by_site[index]), MAX_SAMPLE_ROWS_PER_SITE)]
        for index in site_indices
    ]
    is_sampled = np.zeros(len(site_rows.site_indices), bool)
    for row_indices in sampled_rows_by_site:
        is_sampled[row_indices] = True
    shard, shard_row_indices = site_rows.encode_rows(is_sampled), np.cumsum(is_sampled) - 1
    column_specs = _build_column_specs(encoding)
    categorical_indices = {index for index, spec in enumerate(encoding.inputs) if spec.kind == "category"}
    input_indices = encoding.input_indices
    samples = []
    for row_indices in sampled_rows_by_site:
        site_shard = shard.copy_rows(shard_row_indices[row_indices])
        inputs = site_shard.inputs[:]
        varying_indices = set(input_indices[(inputs != inputs[0]).any(axis=0)].tolist())
        samples.append(
            _SiteSample(
                numeric_inputs=extract_comparison_features(inputs, column_specs),
                targets=site_shard.targets,
                times=np.zeros(0) if site_shard.times is None else site_shard.times[np.isfinite(site_shard.times)],
                constant_input_indices=categorical_indices - varying_indices,
            )
        )
    return samples


def _stack_compared_columns(sample: _SiteSample) -> Array:
    """Return the first target, followed by the numeric inputs."""
    return np.hstack([sample.targets[:, :1], sample.numeric_inputs])


class _SiteComparison:
    """Compares all sites, given the site samples of each local agent. Every method is collective."""

    def __init__(
        self, local_samples: list[list[_SiteSample]], encoding: Encoding, output_count: int, network: Network
    ) -> None:
        self._local_samples = local_samples
        self._encoding = encoding
        self._output_count = output_count
        self._network = network
        self._column_specs = _build_column_specs(encoding)
        self._policy = network.aggregator.policy

    def _sum_over_sites(self, compute_terms: Callable[[_SiteSample], Sequence[Array]], *lengths: int) -> list[Array]:
        """Return the sums over all sites of the vectors from `compute_terms`, which have these `lengths`."""
        zeros = [np.zeros(length) for length in lengths]
        local_sums = (
            [sum(terms) for terms in zip(zeros, *map(compute_terms, samples), strict=True)]
            for samples in self._local_samples
        )
        return self._network.aggregator.allreduce_sum_many(Purpose.COLUMN_MOMENTS, local_sums)

    def _compute_moments(
        self, get_values: Callable[[_SiteSample], Array], column_count: int
    ) -> tuple[Array, Array, float]:
        """Return the column means, the column variances and the row count of `get_values` over all sites."""
        sums, (row_count,) = self._sum_over_sites(
            lambda sample: [get_values(sample).sum(axis=0), np.array([len(get_values(sample))])], column_count, 1
        )
        mean = sums / max(row_count, 1)
        (squared_deviations,) = self._sum_over_sites(
            lambda sample: [np.square(get_values(sample) - mean).sum(axis=0)], column_count
        )
        return mean, squared_deviations / max(row_count, 1), row_count

    def has_overlapping_periods(self) -> bool:
        """Return whether the sites overlap in time. If not, the sites of the validation period would be unseen."""
        _, variance, row_count = self._compute_moments(lambda sample: sample.times[:, None], 1)
        (within_sum_of_squares,) = self._sum_over_sites(
            lambda sample: [np.array([len(sample.times) and len(sample.times) * sample.times.var()])], 1
        )
        return bool(within_sum_of_squares[0] >= MIN_WITHIN_SITE_TIME_FRACTION * row_count * variance[0])

    def has_significant_difference(self, site_count: int) -> bool:
        """Test whether the targets, their absolute deviations or their products with an input differ between sites."""
        target_mean, target_variance, _ = self._compute_moments(lambda sample: sample.targets, self._output_count)
        statistic_count = 2 * self._output_count + len(self._column_specs)

        def compute_sums(sample: _SiteSample) -> list[Array]:
            target_std = np.sqrt(np.where(target_variance > 0, target_variance, 1))
            targets = np.clip((sample.targets - target_mean) / target_std, -CLIP_STD, CLIP_STD)
            statistics = np.hstack([targets, np.abs(targets), sample.numeric_inputs * targets[:, :1]])
            return [statistics.sum(axis=0), np.square(statistics).sum(axis=0), np.array([len(statistics)])]

        sums, sums_of_squares, (row_count,) = self._sum_over_sites(compute_sums, statistic_count, statistic_count, 1)
        mean = sums / row_count

        def compute_between_term(sample: _SiteSample) -> list[Array]:
            squared_sums = np.square(compute_sums(sample)[0] - len(sample.targets) * mean) / len(sample.targets)
            return [self._policy.quantize_squared_sums(squared_sums)]

        (between_sums_of_squares,) = self._sum_over_sites(compute_between_term, statistic_count)
        # Under the null hypothesis, the between-site sum of squares over the variance is chi-squared with k degrees of
        # freedom, and exceeds k + 2 sqrt(k x) + 2 x with probability below exp(-x).
        k, x = site_count - 1, math.log(statistic_count / SIGNIFICANCE_LEVEL)
        critical_value = k + 2 * math.sqrt(k * x) + 2 * x
        variance = sums_of_squares / row_count - mean**2
        return bool((between_sums_of_squares > critical_value * variance + 1e-9).any())

    def has_identifying_input(self, site_count: int) -> bool:
        """Return whether a categorical input is constant within each site and has at least `site_count` categories."""
        inputs = self._encoding.inputs
        (constant_site_counts,) = self._sum_over_sites(
            lambda sample: [np.isin(range(len(inputs)), list(sample.constant_input_indices))], len(inputs)
        )
        category_counts = np.array([len(spec.target_encoded_categories or spec.categories) for spec in inputs])
        return bool(((constant_site_counts > site_count - 0.5) & (category_counts >= site_count)).any())

    def _has_distinct_constants(self, column_index: int, site_count: int) -> bool:
        """Return whether a compared column that is constant within each site has another value at nearly every site."""
        bucket_count = BUCKETS_PER_SITE * site_count

        def mark_bucket(sample: _SiteSample) -> list[Array]:
            value_bits = _stack_compared_columns(sample)[:1, column_index].astype(float).view(np.uint64)
            return [np.arange(bucket_count) == int(hash_uint64(value_bits, 0)[0]) % bucket_count]

        (site_counts,) = self._sum_over_sites(mark_bucket, bucket_count)
        return bool(np.count_nonzero(site_counts > 0.5) >= MIN_DISTINCT_SITE_FRACTION * site_count)

    def is_range_partitioned(self, site_count: int) -> bool:
        """Return whether the sites are slices of a table that is sorted by an input or by the first target.

        No site sends its range. At most one slice has values on both sides of the column's mean, and each is in the
        column's order. Shuffled slices are recognised if the target is constant in them, or if an input varies no more
        within them than in equal slices of a uniform column.
        """
        column_count = 1 + len(self._column_specs)
        mean, variance, row_count = self._compute_moments(_stack_compared_columns, column_count)

        def classify_site(sample: _SiteSample) -> list[Array]:
            values = _stack_compared_columns(sample)
            steps, is_above = np.diff(values, axis=0), values > mean
            is_sorted, is_constant = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0), ~steps.any(axis=0)
            spans_mean = is_above.any(axis=0) & ~is_above.all(axis=0)
            return list(np.array([is_sorted, spans_mean, is_constant & is_above[0], is_constant & ~is_above[0]]))

        sorted_counts, spanning_counts, high_counts, low_counts = np.rint(
            self._sum_over_sites(classify_site, *[column_count] * 4)
        )
        is_sliced = (spanning_counts <= 1) & (sorted_counts == site_count)
        if is_sliced[0] or (spanning_counts[0] <= 1 and high_counts[0] and low_counts[0]):
            return True
        (within_sums_of_squares,) = self._sum_over_sites(
            lambda sample: [len(sample.targets) * _stack_compared_columns(sample).var(axis=0)], column_count
        )
        is_sliced[1:] |= (within_sums_of_squares * site_count**2 <= SLICE_VARIANCE_TOLERANCE * row_count * variance)[1:]
        # An input that many sites share as a constant, such as their country, does not identify them.
        constant_counts = high_counts + low_counts
        return bool((is_sliced & (constant_counts < site_count / 2)).any()) or any(
            self._has_distinct_constants(int(index), site_count)
            for index in np.flatnonzero(constant_counts == site_count)
        )


def add_site_feature(
    encoding: Encoding,
    site_rows: Sequence[SiteRows],
    name: str,
    uses_file_names: bool,
    is_time_split: bool,
    network: Network,
) -> tuple[Encoding, list[str]]:
    """Append the site to the inputs of `encoding` if the sites differ and the site is a valid predictor. Collective.

    Args:
        encoding: The encoding without the site.
        site_rows: The rows of each local agent.
        name: The name of the new input.
        uses_file_names: Whether the sites are files or agents, rather than the values of a column.
        is_time_split: Whether the validation rows are the latest period.
        network: The network of all agents.

    Returns:
        The extended or unchanged encoding, and notes for the user.
    """
    eligible_sites = [_find_eligible_sites(rows, network.aggregator.policy) for rows in site_rows]
    max_sites_per_agent = math.ceil(MAX_COMPARED_SITES / network.size)
    local_samples = network.run_with_error_propagation(
        lambda: [
            _sample_sites(rows, site_indices[:max_sites_per_agent], encoding)
            for rows, site_indices in zip(site_rows, eligible_sites, strict=True)
        ]
    )
    site_count = round(network.aggregator.allreduce_sum(Purpose.COUNTS, map(len, local_samples)))
    comparison = _SiteComparison(local_samples, encoding, encoding.output_count, network)
    if (
        site_count < 2
        or not comparison.has_significant_difference(site_count)
        or comparison.has_identifying_input(site_count)
    ):
        return encoding, []
    rejection_template = "The sites differ, but the site is not used as an input, since {}."
    if is_time_split and not comparison.has_overlapping_periods():
        return encoding, [rejection_template.format("each site covers a separate time period")]
    if comparison.is_range_partitioned(site_count):
        remedy = "add a column that names each row's site" if uses_file_names else f"give --categorical {name}"
        cause = rejection_template.format("they hold adjacent ranges of the target or of an input")
        return encoding, [f"{cause} If they are not partitions of a sorted table, {remedy}."]
    purpose = Purpose.HEADERS if uses_file_names else Purpose.DEALING
    local_names = (
        [rows.site_names[index] for index in site_indices]
        for rows, site_indices in zip(site_rows, eligible_sites, strict=True)
    )
    names_by_agent = network.aggregator.allgather(purpose, local_names)
    site_names = sorted((site_name for names in names_by_agent for site_name in names), key=make_natural_sort_key)
    site_feature = SiteFeature(name, uses_file_names)
    is_one_hot = len(site_names) <= MAX_ONE_HOT_SITES
    site_spec = InputSpec(
        name,
        "category",
        categories=site_names if is_one_hot else [],
        target_encoded_categories=[] if is_one_hot else site_names,
        reference_statistics=ReferenceStatistics("many", allows_new_values=True),
    )
    note = (
        f"The sites differ, so the site is an input, as {name!r}. Give predict "
        f"{'' if uses_file_names else 'that column or '}--site; rows without a known site get the shared model."
    )
    return replace(encoding, inputs=[*encoding.inputs, site_spec], site_feature=site_feature), [note]
