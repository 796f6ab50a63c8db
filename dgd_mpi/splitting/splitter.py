"""Assignment of rows to cross-validation folds and to a calibration set.

One `Splitter` serves model selection, early stopping and every reported error. A group is a set of rows with equal
split keys.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.data.hashing import hash_uint64
from dgd_mpi.data.moments import compute_mean_and_variance
from dgd_mpi.data.sampling import sample_rows
from dgd_mpi.data.shards import ShardedDataset, create_dataset
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

DEFAULT_VALIDATION_FRACTION = 0.2
SUFFICIENT_VALIDATION_ROWS = 4000  # no fold is added once the validation sets total this many rows
MAX_VALIDATION_ROWS = 16_384  # larger default validation sets and calibration sets are subsampled

# A small table gets more folds, until the validation sets total this many groups.
SEARCH_GROUP_COUNT = 2000  # for model selection
EVALUATION_GROUP_COUNT = 400  # for early stopping and the reported error
MAX_FOLDS = 5
MAX_TIME_FOLDS = 3

# With fewer keys, a random assignment gives unbalanced folds, so the most balanced of several draws is used.
MIN_KEYS_FOR_SINGLE_DRAW = 2000
MIN_DRAWS = 32
MAX_DRAWS = 256

MAX_BISECTION_STEPS = 24
CUTOFF_FRACTION_TOLERANCE = 0.005  # absolute error in the fraction of rows after a time cutoff
MIN_MINORITY_CLASS_ROWS = 50  # with fewer, the validation set has too few of them for reliable model selection
# Each subset targets this multiple of the minimum subject count, so that it meets the minimum despite random variation.
SUBJECT_COUNT_SAFETY_FACTOR = 1.4

CALIBRATION_GROUP_COUNT = 2500  # the target size of the calibration set
CALIBRATION_FRACTION_RANGE = 0.02, 0.15  # limits on that size, as fractions of all groups
# Model selection on a small table needs every row, so the upper limit shrinks by up to a third over this range.
SMALL_TABLE_GROUP_RANGE = 1000, 3000
MAX_FOLD_CALIBRATION_FRACTION = 1 / 3  # of the first validation set, if the calibration rows are taken from it

# Fold indices of rows that are in no validation set.
NO_FOLD = -1
CALIBRATION_FOLD = -2


@dataclass(frozen=True, eq=False)
class RowEligibility:
    """Restrictions on the rows of all folds, as a boolean mask of shape (row_count,) for each local agent.

    Attributes:
        training_masks: The rows that a fold may train on.
        validation_masks: The rows that may validate a fold or calibrate intervals. The rows in neither are the probe.
    """

    training_masks: list[Array]
    validation_masks: list[Array]


@dataclass(frozen=True, eq=False)
class Fold:
    """One split into disjoint training and validation rows."""

    training: ShardedDataset
    validation: ShardedDataset


def _has_few_minority_rows(dataset: ShardedDataset, network: Network) -> bool:
    """Return whether the rows outside the majority class number under MIN_MINORITY_CLASS_ROWS and under 10% of all.

    The targets are one-hot columns, or a single 0/1 column for two classes.
    """
    class_counts = network.aggregator.allreduce_sum(
        Purpose.COUNTS, (targets.sum(axis=0) for targets in dataset.get_targets())
    )
    majority_count = max(class_counts.max(), dataset.row_count - class_counts.sum())
    return bool(dataset.row_count - majority_count < min(MIN_MINORITY_CLASS_ROWS, dataset.row_count / 10))


def compute_fold_count(
    validation_fraction: float, group_count: float, row_count: int, required_group_count: int
) -> int:
    """Return the number of folds needed to validate on enough groups, or on so many rows that more would be slow.

    Args:
        validation_fraction: The fraction of the data in each validation set.
        group_count: The number of groups in the data.
        row_count: The number of rows in the data.
        required_group_count: The number of groups that the validation sets should total.
    """
    return math.ceil(
        min(required_group_count / group_count, SUFFICIENT_VALIDATION_ROWS / row_count) / validation_fraction
    )


def compute_draw_count(group_count: int) -> int:
    """Return how many random assignments to compare. With fewer groups, balanced draws are rarer and cheaper."""
    if group_count >= MIN_KEYS_FOR_SINGLE_DRAW:
        return 1
    return int(np.clip(2 * MIN_KEYS_FOR_SINGLE_DRAW // max(group_count, 1), MIN_DRAWS, MAX_DRAWS))


def assign_folds_by_key(
    keys: Sequence[Array],
    validation_fraction: float,
    fold_count: int,
    draw_count: int,
    network: Network,
    seed: int,
    calibration_fraction: float = 0.0,
) -> list[Array]:
    """Assign rows to folds by a seeded hash of their keys, so that agents agree without sending any key. Collective.

    Args:
        keys: For each local agent, integer split keys of shape (row_count,).
        validation_fraction: The expected fraction of keys in each fold.
        fold_count: The number of folds.
        draw_count: The number of hash functions to try. The one with the most balanced row counts is used.
        network: The agents to aggregate over.
        seed: Selects the hash functions.
        calibration_fraction: The expected fraction of keys reserved for calibration.

    Returns:
        For each local agent, each row's fold index, NO_FOLD or CALIBRATION_FOLD, with shape (row_count,).
    """
    # Indexed by fold index - CALIBRATION_FOLD. The size of NO_FOLD has no target.
    expected_fractions = np.array([calibration_fraction, 0.0, *[validation_fraction] * fold_count])

    def draw_folds(split_keys: Array, draw_index: int) -> Array:
        uniform_values = hash_uint64(split_keys, seed * MAX_DRAWS + draw_index) / 2.0**64
        fold_indices = (uniform_values / validation_fraction).astype(int)
        conditions = [uniform_values > 1 - calibration_fraction, fold_indices < fold_count]
        return np.select(conditions, [CALIBRATION_FOLD, fold_indices], NO_FOLD)

    def count_fold_rows(split_keys: Array) -> Array:
        unique_keys, row_counts = np.unique(split_keys, return_counts=True)
        return np.array(
            [
                np.bincount(draw_folds(unique_keys, draw_index) - CALIBRATION_FOLD, row_counts, len(expected_fractions))
                for draw_index in range(draw_count)
            ]
        )

    best_draw_index = 0
    if draw_count > 1:
        fold_sizes = network.aggregator.allreduce_sum(Purpose.COUNTS, map(count_fold_rows, keys))
        # Absolute errors would neglect the calibration set, which is the smallest, so the errors are relative.
        error_scales = np.where(expected_fractions > 0, expected_fractions**2, np.inf)
        squared_errors = np.square(fold_sizes / fold_sizes[0].sum() - expected_fractions) / error_scales
        # The error of the first fold has double weight.
        best_draw_index = int(np.argmin(squared_errors.sum(axis=1) + squared_errors[:, -CALIBRATION_FOLD]))
    return [draw_folds(split_keys, best_draw_index) for split_keys in keys]


def find_time_cutoffs(times: Sequence[Array], tail_fractions: Array, network: Network) -> Array:
    """Find upper quantiles of the times by bisection, using only their mean, variance and counts. Collective.

    Args:
        times: For each local agent, an array of shape (row_count,). Non-finite values are ignored.
        tail_fractions: The fraction of rows that should be later than each cutoff, with shape (cutoff_count,).
        network: The agents to aggregate over.

    Returns:
        The cutoffs, with shape (cutoff_count,), as close as tied times allow. A cutoff is infinite if no time was
        found that has rows on both sides.
    """
    sorted_times = [np.sort(values[np.isfinite(values)]) for values in times]
    row_count = network.aggregator.allreduce_sum(Purpose.COUNTS, map(len, sorted_times))
    mean, variance = compute_mean_and_variance(sorted_times, network)
    radius = np.sqrt(variance / np.minimum(tail_fractions, 1 - tail_fractions))  # by Chebyshev's inequality
    # The lower and upper bound of each cutoff, and the fraction of rows after each bound.
    bounds = np.array([mean - radius, mean + radius])
    bound_fractions = np.array([np.ones(len(tail_fractions)), np.zeros(len(tail_fractions))])
    cutoff_indices = np.arange(len(tail_fractions))
    tolerance = max(CUTOFF_FRACTION_TOLERANCE, network.aggregator.policy.min_subject_count / 2 / max(row_count, 1))
    for _ in range(MAX_BISECTION_STEPS):
        if (np.abs(bound_fractions - tail_fractions).min(axis=0) <= tolerance).all():
            break
        midpoints = bounds.mean(axis=0)
        tail_counts = network.aggregator.allreduce_sum(
            Purpose.COUNTS, (len(values) - np.searchsorted(values, midpoints, "right") for values in sorted_times)
        )
        replaced_bounds = (tail_counts < tail_fractions * row_count).astype(int), cutoff_indices
        bounds[replaced_bounds], bound_fractions[replaced_bounds] = midpoints, tail_counts / max(row_count, 1)
    errors = np.where((bound_fractions > 0) & (bound_fractions < 1), np.abs(bound_fractions - tail_fractions), np.inf)
    return np.where(np.isfinite(errors.min(axis=0)), bounds[errors.argmin(axis=0), cutoff_indices], np.inf)


class Splitter:
    """Assigns each row to a fold once, and applies that assignment to any transformed version of the same rows.

    For regression, some rows are reserved to calibrate prediction intervals. No fold trains or validates on them, so
    they do not influence model selection. The final model may train on them. The constructor is collective.

    Args:
        dataset: All rows, with split keys, and with times for a time-based split.
        group_count: The number of distinct split keys over all agents.
        validation_fraction: The value of --validation, or None for the default.
        network: The agents that hold the dataset.
        seed: The seed of the fold assignment and of subsampling.
        is_plain: Whether --plain is set, which excludes --validation. No rows are then held out.
        is_classification: Whether the targets are one-hot class labels.
        uses_refit: Whether the final model is refitted on all rows. If not, it is the first fold's model, so the
            calibration rows are taken from that fold's validation set and not from its training set.
        eligibility: Restricts the rows of the folds. The final model still trains on all rows.

    Attributes:
        has_few_minority_rows: Whether the minority classes are too small for validation.
        is_too_small: Whether there are too few subjects to hold any out.
        can_validate: Whether validation errors may be used for model selection and early stopping.
        uses_all_rows: Whether `validation_fraction` is 0, so that only model selection holds rows out.
        time_cutoff: For a time-based split, the time after which the first fold's rows are held out. Otherwise None.
        evaluation_fold_count: The number of folds used for early stopping and the reported error. A time-based split
            uses only the latest period.
    """

    def __init__(
        self,
        dataset: ShardedDataset,
        group_count: int,
        validation_fraction: float | None,
        network: Network,
        seed: int,
        is_plain: bool,
        is_classification: bool,
        uses_refit: bool = True,
        eligibility: RowEligibility | None = None,
    ) -> None:
        self._network, self._seed, self._requested_fraction = network, seed, validation_fraction
        # With private shards, a sum is releasable if the largest site alone, or the others together, meet the minimum.
        subject_count, max_site_subject_count = sum(dataset.subject_counts), max(dataset.subject_counts)
        target_subject_count = SUBJECT_COUNT_SAFETY_FACTOR * dataset.policy.min_subject_count
        self._min_validation_fraction = (
            target_subject_count / max(max_site_subject_count, subject_count - max_site_subject_count)
            if dataset.has_private_shards
            else 0.0
        )
        self.is_too_small = not dataset.has_enough_subjects or self._min_validation_fraction > 0.5
        if is_plain:
            self.has_few_minority_rows = self.can_validate = False
        else:
            self.has_few_minority_rows = is_classification and _has_few_minority_rows(dataset, network)
            self.can_validate = not self.is_too_small and not self.has_few_minority_rows
        self.uses_all_rows = validation_fraction == 0
        self.time_cutoff: float | None = None
        self.evaluation_fold_count = 1
        self._fold_indices: list[Array] = []  # for each local agent, each row's fold
        self._eligibility = eligibility
        self._fold_count, self._group_count, self._uses_refit = 0, group_count, uses_refit
        self._uses_calibration = self.can_validate and not is_classification and not self.uses_all_rows
        self._min_calibration_fraction = max(
            self._min_validation_fraction, target_subject_count / max(subject_count, 1)
        )
        if self.can_validate or (validation_fraction and not self.is_too_small):
            self._assign_folds(dataset)

    def _compute_calibration_fraction(self, max_fraction: float) -> float:
        """Return the fraction of all rows to reserve for calibration, or 0 if `max_fraction` has too few subjects."""
        if not self._uses_calibration or self._min_calibration_fraction > max_fraction:
            return 0.0
        group_count = self._group_count
        preferred_fraction = min(
            max(CALIBRATION_GROUP_COUNT / group_count, CALIBRATION_FRACTION_RANGE[0]),
            MAX_VALIDATION_ROWS / group_count,
            max_fraction * float(np.interp(group_count, SMALL_TABLE_GROUP_RANGE, (2 / 3, 1))),
        )
        return max(preferred_fraction, self._min_calibration_fraction)

    def _reserve_calibration_rows(self, split_keys: list[Array], validation_fraction: float) -> None:
        """Move part of the first validation set to the calibration set.

        This applies if the training rows cannot supply it: they are from an earlier period, or there is no refit.
        """
        calibration_fraction = self._compute_calibration_fraction(MAX_FOLD_CALIBRATION_FRACTION * validation_fraction)
        if not calibration_fraction:
            return
        validation_masks = [fold_indices == 0 for fold_indices in self._fold_indices]
        validation_keys = [keys[mask] for keys, mask in zip(split_keys, validation_masks, strict=True)]
        moved_fraction = calibration_fraction / validation_fraction
        draw_count = compute_draw_count(self._group_count)
        assignments = assign_folds_by_key(
            validation_keys, 1 - moved_fraction, 1, draw_count, self._network, self._seed + 1, moved_fraction
        )
        for fold_indices, mask, assignment in zip(self._fold_indices, validation_masks, assignments, strict=True):
            fold_indices[mask] = assignment

    def _assign_folds(self, dataset: ShardedDataset) -> None:
        """Split by time if the rows have times that can be divided, and otherwise by group."""
        split_keys = [shard.split_keys for shard in dataset.shards if shard.split_keys is not None]
        times = [shard.times for shard in dataset.shards if shard.times is not None]
        min_fraction = self._min_validation_fraction
        fraction = min(max(self._requested_fraction or DEFAULT_VALIDATION_FRACTION, min_fraction), 1 - min_fraction)
        if times and self._try_assign_time_folds(times, dataset.row_count, fraction):
            self._reserve_calibration_rows(split_keys, fraction)
        else:
            self._assign_group_folds(split_keys, dataset.row_count, fraction)

    def _try_assign_time_folds(self, times: list[Array], row_count: int, validation_fraction: float) -> bool:
        """Assign periods to folds, latest first, and return whether all cutoffs were found.

        Rows without a time count as the earliest.
        """
        required_fold_count = compute_fold_count(validation_fraction, row_count, row_count, SEARCH_GROUP_COUNT)
        fold_count = max(1, min(required_fold_count, MAX_TIME_FOLDS, int(0.65 / validation_fraction)))
        cutoffs = np.unique(find_time_cutoffs(times, validation_fraction * np.arange(1, fold_count + 1), self._network))
        if not np.isfinite(cutoffs).all():
            return False
        self.time_cutoff, self._fold_count = float(cutoffs[-1]), len(cutoffs)
        self._fold_indices = [
            len(cutoffs) - np.searchsorted(cutoffs, np.nan_to_num(values, nan=-np.inf)) for values in times
        ]
        return True

    def _assign_group_folds(self, split_keys: list[Array], row_count: int, validation_fraction: float) -> None:
        """Assign whole groups to folds and to the calibration set, at random."""
        group_count = self._group_count
        if not self._requested_fraction and group_count > SUFFICIENT_VALIDATION_ROWS / DEFAULT_VALIDATION_FRACTION:
            validation_fraction = min(
                max(0.1, SUFFICIENT_VALIDATION_ROWS / group_count), MAX_VALIDATION_ROWS / group_count
            )
        required_fold_count = compute_fold_count(validation_fraction, group_count, row_count, SEARCH_GROUP_COUNT)
        self._fold_count = min(required_fold_count, MAX_FOLDS, int(1.001 / validation_fraction))
        self.evaluation_fold_count = compute_fold_count(
            validation_fraction, group_count, row_count, EVALUATION_GROUP_COUNT
        )
        calibration_fraction = 0.0
        if self._uses_refit:
            max_fraction = min(CALIBRATION_FRACTION_RANGE[1], (1 - validation_fraction) / 4)
            calibration_fraction = self._compute_calibration_fraction(max_fraction)
        fold_fraction = min(validation_fraction, (1 - calibration_fraction) / self._fold_count)
        draw_count = compute_draw_count(group_count)
        self._fold_indices = assign_folds_by_key(
            split_keys, fold_fraction, self._fold_count, draw_count, self._network, self._seed, calibration_fraction
        )
        if not self._uses_refit:
            self._reserve_calibration_rows(split_keys, fold_fraction)

    def _select_rows(self, dataset: ShardedDataset, row_masks: list[Array]) -> ShardedDataset:
        shards = [
            shard.select_rows(np.flatnonzero(mask)) for shard, mask in zip(dataset.shards, row_masks, strict=True)
        ]
        return create_dataset(shards, dataset.has_private_shards, self._network)

    def can_imitate(self, dataset: ShardedDataset, is_later: bool) -> bool:
        """Return whether enough rows of `dataset` validate a model, in a later period if `is_later`. Collective."""
        if not self.can_validate or is_later != (self.time_cutoff is not None):
            return False
        fold = self._build_fold(dataset, dataset, 0)
        return fold.training.has_enough_subjects and fold.validation.has_enough_subjects

    def get_training_masks(self, fold_index: int) -> list[Array]:
        """Return, for each local agent, the boolean mask of the training rows of fold `fold_index`.

        They never include calibration rows or, in a time-based split, rows later than the fold's validation set.
        """
        is_time_split = self.time_cutoff is not None
        masks = [
            indices > fold_index if is_time_split else (indices != fold_index) & (indices != CALIBRATION_FOLD)
            for indices in self._fold_indices
        ]
        return list(map(np.logical_and, masks, self._eligibility.training_masks)) if self._eligibility else masks

    def get_shared_training_masks(self) -> list[Array] | None:
        """Return the rows from which statistics that all folds share may be estimated, or None for all rows.

        They exclude the latest period and the groups that no fold trains on.
        """
        if self.time_cutoff is not None:
            return self.get_training_masks(0)
        return self._eligibility.training_masks if self._eligibility else None

    def _select_validation_rows(self, dataset: ShardedDataset, fold_index: int) -> ShardedDataset:
        masks = [indices == fold_index for indices in self._fold_indices]
        if self._eligibility:
            masks = list(map(np.logical_and, masks, self._eligibility.validation_masks))
        return self._select_rows(dataset, masks)

    def _limit_row_count(self, dataset: ShardedDataset) -> ShardedDataset:
        if dataset.row_count <= MAX_VALIDATION_ROWS:
            return dataset
        return sample_rows(dataset, MAX_VALIDATION_ROWS, self._network, self._seed)

    def _build_fold(self, dataset: ShardedDataset, validation_dataset: ShardedDataset, fold_index: int) -> Fold:
        validation = self._select_validation_rows(validation_dataset, fold_index)
        if not self._requested_fraction:
            validation = self._limit_row_count(validation)
        return Fold(self._select_rows(dataset, self.get_training_masks(fold_index)), validation)

    def build_folds(self, dataset: ShardedDataset, validation_dataset: ShardedDataset | None = None) -> list[Fold]:
        """Build the folds, whose validation sets are disjoint. Collective.

        Args:
            dataset: All rows, in the form used for training.
            validation_dataset: The same rows in the form used for validation, if that differs.

        Returns:
            The folds that have both training and validation rows. The list is empty if the first fold does not.
        """
        folds = [self._build_fold(dataset, validation_dataset or dataset, index) for index in range(self._fold_count)]
        usable_mask = [bool(fold.training.row_count and fold.validation.row_count) for fold in folds]
        return [fold for fold, is_usable in zip(folds, usable_mask, strict=True) if is_usable and usable_mask[0]]

    def select_refit_only_rows(self, dataset: ShardedDataset) -> ShardedDataset:
        """Return the rows of `dataset` that the final model trains on and the first fold does not. Collective.

        Unlike a large validation set, these rows are not subsampled.
        """
        return self._select_rows(dataset, [~mask for mask in self.get_training_masks(0)])

    def select_calibration_rows(self, dataset: ShardedDataset) -> ShardedDataset | None:
        """Return the calibration rows of `dataset`, or a sample of them; None if too few subjects. Collective."""
        if not self._uses_calibration:
            return None
        calibration = self._limit_row_count(self._select_validation_rows(dataset, CALIBRATION_FOLD))
        return calibration if calibration.has_enough_subjects else None

    def select_probe_rows(self, dataset: ShardedDataset) -> ShardedDataset | None:
        """Return the probe rows of `dataset`, or a sample of them, or None if there are none. Collective.

        In a time-based split, only those in the latest period count.
        """
        if self._eligibility is None:
            return None
        eligibility, is_time_split = self._eligibility, self.time_cutoff is not None
        masks = [
            ~(may_train | may_validate) & ((indices <= 0) | (not is_time_split))
            for may_train, may_validate, indices in zip(
                eligibility.training_masks, eligibility.validation_masks, self._fold_indices, strict=True
            )
        ]
        probe = self._limit_row_count(self._select_rows(dataset, masks))
        return probe if probe.row_count else None
