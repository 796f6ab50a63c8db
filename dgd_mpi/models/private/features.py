"""The encoding and the bins of the inputs, from the schema and from noisy histograms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.loading.declared_data import DeclaredRows
from dgd_mpi.models.boosting.trees import MAX_EDGE_COUNT, BinMapper, CategoricalColumn, build_edge_table
from dgd_mpi.models.private.config import PrivateConfig
from dgd_mpi.models.private.histograms import NoisyHistogram, estimate_histograms
from dgd_mpi.preprocessing.declared_columns import DeclaredColumn
from dgd_mpi.preprocessing.encoded_rows import standardize_features
from dgd_mpi.preprocessing.input_spec import InputSpec, NumericFeature, ReferenceStatistics
from dgd_mpi.privacy.budget import BudgetAccount
from dgd_mpi.utils.arrays import Array

CYCLIC_EDGES = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 13)[1:-1] + 0.01)  # offset, since 0 is a frequent value
INDICATOR_EDGES = np.array([0.5])


@dataclass(frozen=True, eq=False)
class InputFeatures:
    """How the inputs are encoded and binned.

    Attributes:
        specs: One for each declared input. A categorical input is one encoded column of category indices.
        numeric_edges: The bin edges of each encoded numeric column.
        missing_counts: By input name, the noisy count of missing values, where it is significant.
    """

    specs: list[InputSpec]
    numeric_edges: list[Array]
    missing_counts: dict[str, float]

    @property
    def category_counts(self) -> list[int]:
        """The number of declared categories of each categorical input."""
        return [len(spec.target_encoded_categories) for spec in self.specs if spec.kind == "category"]

    def encode_rows(self, rows: DeclaredRows) -> Array:
        """Return what `Encoding.encode_table` gives for `rows`, without its checks, which can raise errors."""
        inputs = list(zip(rows.inputs, self.specs, strict=True))
        features = [(values, feature) for values, spec in inputs for feature in spec.numeric_features]
        codes = (np.nan_to_num(values, nan=-1) for values, spec in inputs if spec.kind == "category")
        return np.column_stack([standardize_features(features, len(rows.targets)), *codes])

    def create_bin_mapper(self, category_ranks: Sequence[Array], output_count: int) -> BinMapper:
        """Return the mapper for the `BinMapper.category_ranks`. The scores of the outputs have no edges."""
        numeric_count = len(self.numeric_edges)
        rank_edges = [np.arange(ranks.max()) + 0.5 for ranks in category_ranks]
        return BinMapper(
            np.arange(numeric_count),
            [CategoricalColumn(numeric_count + index, count, True) for index, count in enumerate(self.category_counts)],
            list(category_ranks),
            np.empty((0, 0)),
            build_edge_table([*self.numeric_edges, *rank_edges, *[np.empty(0)] * output_count]),
        )


def rank_categories(effects: Array) -> Array:
    """Return the uint8 rank of each of `effects`. Adjacent ones share a rank if there are more than there are bins."""
    ranks = np.argsort(np.argsort(effects, kind="stable"))
    return (ranks * min(len(ranks), MAX_EDGE_COUNT + 1) // len(ranks)).astype(np.uint8)


def _build_numeric_features(
    column: DeclaredColumn, histogram: NoisyHistogram, bin_count: int
) -> list[tuple[NumericFeature, Array]]:
    """Return each feature of `column` with its edges. A missing value is imputed by the median."""
    median = float(histogram.compute_quantiles(0.5))
    # The scale is such that no value in the domain counts as drift.
    scale = float(np.abs(histogram.bounds - median).max()) or 1.0
    features = [(NumericFeature("value", median, scale), (histogram.compute_edges(bin_count) - median) / scale)]
    features += [(NumericFeature(name), CYCLIC_EDGES) for name in column.cyclic_feature_names]
    return features + [(NumericFeature("empty"), INDICATOR_EDGES)] * bool(histogram.missing_count)


def fit_input_features(
    columns: Sequence[DeclaredColumn], local_rows: Sequence[DeclaredRows], account: BudgetAccount, config: PrivateConfig
) -> InputFeatures:
    """Spend `account` on the features of the input `columns`, given the rows of each local agent. Collective."""
    numeric_indices = [index for index, column in enumerate(columns) if column.kind != "category"]
    histograms = estimate_histograms(
        [columns[index] for index in numeric_indices],
        [[rows.inputs[index] for index in numeric_indices] for rows in local_rows],
        [rows.unit_sizes for rows in local_rows],
        account,
        config,
    )
    specs = [
        InputSpec(column.name, column.kind, target_encoded_categories=list(column.categories)) for column in columns
    ]
    numeric_edges, missing_counts = [], {}
    for index, histogram in zip(numeric_indices, histograms, strict=True):
        features = _build_numeric_features(columns[index], histogram, config.bin_count)
        numeric_edges += [edges for _, edges in features]
        specs[index] = replace(specs[index], numeric_features=[feature for feature, _ in features])
        if histogram.missing_count:
            missing_counts[columns[index].name] = histogram.missing_count
    # Noise can hide that a column has missing values, so a few are no drift.
    specs = [
        replace(
            spec,
            reference_statistics=ReferenceStatistics(
                "many" if spec.name in missing_counts else "some", spec.kind == "date"
            ),
        )
        for spec in specs
    ]
    return InputFeatures(specs, numeric_edges, missing_counts)
