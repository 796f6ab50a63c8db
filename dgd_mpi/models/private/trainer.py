"""The fixed sequence of releases that trains a differentially private model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.loading.declared_data import DeclaredData, DeclaredRows
from dgd_mpi.models.blend.predictor import BlendPredictor
from dgd_mpi.models.boosting.trees import BinMapper
from dgd_mpi.models.model import Model, TargetStatistics
from dgd_mpi.models.private.booster import NoisyCells, NoisyGradients, build_ensemble, sample_splits
from dgd_mpi.models.private.config import PrivateConfig
from dgd_mpi.models.private.features import InputFeatures, fit_input_features, rank_categories
from dgd_mpi.models.private.histograms import estimate_histograms
from dgd_mpi.objectives.losses import LogisticLoss, SquaredLoss
from dgd_mpi.privacy.budget import BudgetAccount, Contributions
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

MIN_MISSING_FRACTION_TO_NOTE = 0.5


@dataclass(frozen=True, eq=False)
class PrivateFit:
    """A trained model without intervals.

    Attributes:
        model: Its predictor is a blend that has only trees.
        features: Encodes rows for it.
        target_spreads: The noisy scale of each numeric target, or ones.
        notes: Sentences for the summary.
    """

    model: Model
    features: InputFeatures
    target_spreads: Array
    notes: list[str]


def _thin_edges(edges: Array, max_bin_count: int) -> Array:
    """Return the subset of `edges` that merges their bins evenly into at most `max_bin_count`."""
    return edges[np.diff(np.arange(len(edges) + 1) * max_bin_count // (len(edges) + 1)) > 0]


@dataclass(frozen=True, eq=False)
class PrivateTrainer:
    """Trains on `local_rows` of `data`, and spends all of `account`.

    Attributes:
        data: The declared columns.
        local_rows: The training rows of each local agent.
        unit_count: The noisy number of their units, over all agents.
        account: The budget.
        seed: The seed of the splits, which are public. No noise depends on it.
        config: The hyperparameters.
    """

    data: DeclaredData
    local_rows: Sequence[DeclaredRows]
    unit_count: float
    account: BudgetAccount
    seed: int
    config: PrivateConfig

    @property
    def _signal(self) -> float:
        return max(self.unit_count / self.account.noise_std, 1.0)

    def _divide_account(self, share: float) -> BudgetAccount:
        return replace(self.account, share=self.account.share * share)

    def _release_column_sums(self, name: str, share: float, local_values: Sequence[Array]) -> tuple[Array, float]:
        """Return the noisy sum of each column of `local_values`, whose rows have norm at most 1, and the noise."""
        contributions = [
            Contributions([np.zeros(len(values), int)], values, rows.unit_sizes)
            for rows, values in zip(self.local_rows, local_values, strict=True)
        ]
        (sums,), noise_std = self.account.release_sums(name, share, contributions, [1])
        return sums[0], noise_std

    def _estimate_class_priors(self) -> Array:
        """Return the frequency of each output's class."""
        is_binary = self.data.encoding.output_count == 1
        one_hot = [
            np.hstack([1 - rows.targets, rows.targets]) if is_binary else rows.targets for rows in self.local_rows
        ]
        share = self.config.shares.target_histograms + self.config.shares.means + self.config.shares.clip_bound
        counts, noise_std = self._release_column_sums("class counts", share, one_hot)
        counts = np.maximum(counts, max(noise_std, 0.5))
        return (counts / counts.sum())[is_binary:]

    def _estimate_target_scales(self) -> tuple[Array, Array]:
        """Return the median and the spread of each numeric target."""
        histograms = estimate_histograms(
            self.data.targets,
            [list(rows.targets.T) for rows in self.local_rows],
            [rows.unit_sizes for rows in self.local_rows],
            self._divide_account(self.config.shares.target_histograms),
            self.config,
        )
        medians = np.array([histogram.compute_quantiles(0.5) for histogram in histograms])
        return medians, np.array([histogram.compute_spread() for histogram in histograms])

    def _screen_columns(
        self, features: InputFeatures, local_inputs: Sequence[Array], gradients: NoisyGradients
    ) -> list[NoisyCells]:
        """Release the gradients by coarse bins of each numeric column, and by category with unknown ones last."""
        edges = [_thin_edges(edges, self.config.screening_cell_count) for edges in features.numeric_edges]
        local_cells: list[list[Array]] = []
        for inputs in local_inputs:
            numbers, codes = np.split(inputs.T, [len(edges)])
            category_cells = codes.astype(int) % (np.array(features.category_counts, int)[:, None] + 1)
            numeric_cells = (
                column_edges.searchsorted(values) for column_edges, values in zip(edges, numbers, strict=True)
            )
            local_cells.append([*numeric_cells, *category_cells])
        cell_counts = [count + 1 for count in (*map(len, edges), *features.category_counts)]
        columns = gradients.release_cells(
            "screening", self.account, self.config.shares.screening, local_cells, cell_counts
        )
        return [cells.center_gradients() for cells in columns]

    def _design_trees(self, features: InputFeatures, columns: Sequence[NoisyCells]) -> tuple[BinMapper, Array]:
        """Return the bins and the splits of all trees, given the screened `columns`."""
        config, category_ranks = self.config, []
        edge_weights = [np.ones(len(edges)) for edges in features.numeric_edges]
        for cells in columns[len(edge_weights) :]:
            means = cells.compute_means(config)
            direction = np.linalg.svd(means, full_matrices=False)[2][0]
            category_ranks.append(rank_categories(means @ (direction * np.sign(direction[np.abs(direction).argmax()]))))
            rank_counts = np.bincount(category_ranks[-1], cells.counts) + cells.noise_std
            edge_weights.append(rank_counts[:-1] + rank_counts[1:])
        gains = np.array([cells.estimate_gain(config) for cells in columns])
        shape = config.compute_tree_count(self._signal), config.compute_depth(self._signal)
        splits = sample_splits(gains, edge_weights, shape, create_rng(self.seed, "private splits"), config)
        return features.create_bin_mapper(category_ranks, self.data.encoding.output_count), splits

    def _fit_leaves(
        self, splits: Array, local_bins: Sequence[Array], gradients: NoisyGradients, poll: Callable[[int, int], None]
    ) -> Array:
        """Return the leaf values of all trees, with shape (tree_count, leaf_count, output_count)."""
        config, tree_count, leaf_values = self.config, len(splits), []
        # Clipping would bias probabilities, and their gradients are bounded anyway.
        update_count = 0 if self.data.encoding.classes else config.clip_update_count
        update_rounds = {(2 * index + 1) * tree_count // (3 * update_count) for index in range(update_count)}
        clipped_fraction = config.compute_clipped_fraction(self._signal)
        for index, tree_splits in enumerate(splits):
            poll(index, tree_count)
            if index in update_rounds:
                share = config.shares.clip_bound / len(update_rounds)
                gradients.adapt_clip_bound(self.account, share, clipped_fraction, self.unit_count)
            leaf_values.append(
                gradients.fit_tree(tree_splits, local_bins, self.account, config.shares.trees / tree_count)
            )
        return np.array(leaf_values)

    def _estimate_means(
        self, predictor: BlendPredictor, local_inputs: Sequence[Array], spreads: Array, bounds: Array
    ) -> tuple[Array, Array]:
        """Return the mean of each numeric target, and its mean residual after clipping at `bounds`.

        The targets are clipped too, at a multiple of `spreads` from the base score, since their domain may be loose.
        """
        minima, maxima = np.array([(column.minimum, column.maximum) for column in self.data.targets]).T
        minima = np.maximum(minima, predictor.base_score - self.config.mean_clip_multiple * spreads)
        maxima = np.minimum(maxima, predictor.base_score + self.config.mean_clip_multiple * spreads)
        centers, radii = (minima + maxima) / 2, np.maximum((maxima - minima) / 2, np.finfo(float).tiny)
        max_norm = math.sqrt(2 * len(centers) + 1)
        local_values = []
        for rows, inputs in zip(self.local_rows, local_inputs, strict=True):
            residuals = np.clip((rows.targets - predictor.predict_scores(inputs)) / bounds, -1, 1)
            targets = (np.clip(rows.targets, minima, maxima) - centers) / radii
            local_values.append(np.column_stack([targets, residuals, np.ones(len(inputs))]) / max_norm)
        sums, noise_std = self._release_column_sums("means", self.config.shares.means, local_values)
        target_sums, residual_sums = np.split(sums[:-1], 2)
        count = max(sums[-1], noise_std)
        significant_fractions = 1 - np.square(2 * noise_std / np.maximum(np.abs(residual_sums), 2 * noise_std))
        return centers + radii * np.clip(
            target_sums / count, -1, 1
        ), bounds * significant_fractions * residual_sums / count

    def _format_missing_notes(self, features: InputFeatures, columns: Sequence[NoisyCells]) -> list[str]:
        """Return a note on the inputs that are mostly missing, which may be a mistake in the schema."""
        names = [
            name
            for name, count in features.missing_counts.items()
            if count > MIN_MISSING_FRACTION_TO_NOTE * self.unit_count
        ]
        categorical_names = [spec.name for spec in features.specs if spec.kind == "category"]
        for name, cells in zip(categorical_names, columns[len(features.numeric_edges) :], strict=True):
            min_count = self.config.min_missing_significance * cells.noise_std / self.config.count_weight
            if cells.counts[-1] > max(MIN_MISSING_FRACTION_TO_NOTE * cells.counts.sum(), min_count):
                names.append(name)
        return [
            f"Most values of {format_name_list(names)} are missing, or are not of the declared type or enum."
        ] * bool(names)

    def fit(self, poll: Callable[[int, int], None]) -> PrivateFit:
        """Train the model. `poll` is called before each tree with its index and the tree count. Collective."""
        config, encoding, output_count = self.config, self.data.encoding, self.data.encoding.output_count
        if encoding.classes:
            means, offsets, spreads = self._estimate_class_priors(), np.zeros(output_count), np.ones(output_count)
            base_score = LogisticLoss().apply_link(means)
            gradients = NoisyGradients(
                self.local_rows, LogisticLoss(), base_score, math.sqrt(min(output_count, 2)), config
            )
        else:
            (offsets, spreads), base_score = self._estimate_target_scales(), np.zeros(output_count)
            scaled_rows = [rows._replace(targets=(rows.targets - offsets) / spreads) for rows in self.local_rows]
            gradients = NoisyGradients(
                scaled_rows, SquaredLoss(), base_score, config.initial_clip_bound * math.sqrt(output_count), config
            )

        input_account = self._divide_account(config.shares.input_histograms)
        features = fit_input_features(self.data.inputs, self.local_rows, input_account, config)
        local_inputs = list(map(features.encode_rows, self.local_rows))
        columns = self._screen_columns(features, local_inputs, gradients)
        bin_mapper, splits = self._design_trees(features, columns)
        local_bins = list(map(bin_mapper.assign_bins, local_inputs, gradients.local_scores))
        ensemble = build_ensemble(
            splits, self._fit_leaves(splits, local_bins, gradients, poll), config.averaged_fraction
        )
        predictor = BlendPredictor(None, 0.0, base_score + offsets, bin_mapper, [ensemble.scale_leaf_values(spreads)])

        if encoding.classes:
            statistics = TargetStatistics(means=means.tolist())
        else:
            means, biases = self._estimate_means(
                predictor, local_inputs, spreads, config.bias_clip_multiple * gradients.clip_bound * spreads
            )
            predictor = replace(predictor, base_score=predictor.base_score + biases)
            statistics = TargetStatistics(
                is_non_negative=[column.minimum >= 0 for column in self.data.targets],
                means=means.tolist(),
                is_proportion=[column.minimum >= 0 and column.maximum <= 1 for column in self.data.targets],
            )
        model = Model(replace(encoding, inputs=features.specs), predictor, target_statistics=statistics)
        notes = [f"The model is {len(splits)} random oblivious trees of depth {splits.shape[1]}."]
        return PrivateFit(model, features, spreads, notes + self._format_missing_notes(features, columns))
