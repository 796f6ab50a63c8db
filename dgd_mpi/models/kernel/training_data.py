"""The rows as the kernel model takes them: with scaled targets and weights, target encoding, and folds."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dgd_mpi.data.moments import compute_total_weight
from dgd_mpi.data.rare_categories import pool_rare_categories
from dgd_mpi.data.sampling import RowSampler, sample_row_fraction, sample_rows
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.input_transforms import ColumnTransform, TargetEncoder
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.kernel.config import KernelConfig
from dgd_mpi.models.kernel.residual_clipping import clip_residuals, replace_targets
from dgd_mpi.models.kernel.search.column_transforms import estimate_upper_bounds
from dgd_mpi.models.kernel.target_encoding import TargetEncoderFitter, TargetEncodingResult, create_zero_encoding
from dgd_mpi.models.kernel.target_transform import fit_target_transform
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.preprocessing.target_scaling import TargetScale
from dgd_mpi.splitting.splitter import Fold, Splitter
from dgd_mpi.training.checkpoint_migration import Format2RowSampler
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class TrainingSplits:
    """The rows of one run. Training rows precede the column transform, and validation rows have been through it.

    Attributes:
        full_dataset: The training rows of the final model.
        folds: Empty if there are no validation rows.
        remaining_dataset: As in `TrainingData`.
        column_transform: The transform of training rows.
        validation_transforms: For each fold, the transform of the rows that it does not train on.
    """

    full_dataset: ShardedDataset
    folds: list[Fold]
    remaining_dataset: ShardedDataset | None
    column_transform: ColumnTransform | None
    validation_transforms: list[ColumnTransform | None]


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The target-encoded rows with standardised targets, before any column transform.

    Attributes:
        full_dataset: The training rows of the final model.
        training_dataset: Every row, encoded as a fold's training row.
        validation_dataset: Every row, encoded as a fold's validation row.
        folds: Their target encoding is fitted without the latest period and the groups that are held out of all.
        remaining_dataset: The rows of `full_dataset` that the first fold does not train on. None if there is no fold,
            or if the two are encoded differently.
        target_encoder: The encoder of the final model. None if no column is target-encoded.
        sampler: Draws samples of the rows.
        calendar_day_indices: The columns that encode only the day of the month.
        mean_weight: The mean of the original row weights. They are divided by it, so that penalties can be expressed
            in numbers of rows.
        transform_targets: Maps the targets to the values that the search fits by least squares.
        has_clipped_targets: Whether the training rows' extreme targets are clipped. Validation rows keep theirs.
        target_scale: The standardisation of the targets.
        loss: The training loss, on that scale.
    """

    full_dataset: ShardedDataset
    training_dataset: ShardedDataset
    validation_dataset: ShardedDataset
    folds: list[Fold]
    remaining_dataset: ShardedDataset | None
    target_encoder: TargetEncoder | None
    sampler: RowSampler
    calendar_day_indices: Array
    mean_weight: float
    transform_targets: Callable[[Array], Array]
    has_clipped_targets: bool
    target_scale: TargetScale
    loss: Loss

    def subsample_training_rows(self, target_row_count: int, min_ratio: float) -> "TrainingData":
        """Keep about `target_row_count` training rows if there are at least `min_ratio` times as many. Collective.

        All validation rows are kept.
        """
        if self.full_dataset.row_count < min_ratio * target_row_count:
            return self
        subsample = partial(
            sample_row_fraction,
            fraction=target_row_count / self.full_dataset.row_count,
            network=self.sampler.network,
            seed=self.sampler.seed,
        )
        folds = [Fold(subsample(fold.training), fold.validation) for fold in self.folds]
        return replace(
            self,
            full_dataset=subsample(self.full_dataset),
            folds=folds,
            remaining_dataset=self.remaining_dataset and subsample(self.remaining_dataset),
        )

    def build_splits(
        self, folds: list[Fold], column_transform: ColumnTransform | None, sample_row_count: int
    ) -> TrainingSplits:
        """Apply the column transform to the validation rows of `folds`. Collective.

        Args:
            folds: The folds to train and validate on.
            column_transform: The transform that the search selected.
            sample_row_count: The rows from which the upper bounds of a fold's training range are estimated.
        """
        network, seed = self.sampler.network, self.sampler.seed

        def fit_validation_transform(fold: Fold) -> ColumnTransform | None:
            """Clip at the end of the fold's own training range, as the final model does at the end of all rows."""
            if column_transform is None or np.isinf(column_transform.upper_bounds).all():
                return column_transform
            sample = sample_rows(fold.training, sample_row_count, network, seed)
            return column_transform.cap_upper_bounds(estimate_upper_bounds(sample, network))

        validation_transforms = list(map(fit_validation_transform, folds))
        transformed_folds = [
            Fold(fold.training, fold.validation.map_inputs(transform) if transform else fold.validation)
            for fold, transform in zip(folds, validation_transforms, strict=True)
        ]
        return TrainingSplits(
            full_dataset=self.full_dataset,
            folds=transformed_folds,
            remaining_dataset=self.remaining_dataset,
            column_transform=column_transform,
            validation_transforms=validation_transforms,
        )


def _build_zero_row(encoding: Encoding, column_count: int) -> Array:
    """Return the encoding of a row whose numbers are 0 and whose categories are missing."""
    numeric_features = [feature for spec in encoding.inputs for feature in spec.numeric_features]
    encoded_zeros = [(0.0 - feature.mean) / feature.scale for feature in numeric_features]
    return np.pad(encoded_zeros, (0, column_count - len(encoded_zeros)))


def _find_one_hot_columns(encoding: Encoding) -> list[Array]:
    """Return the indices of the encoded columns of each one-hot encoded input."""
    numeric_count = sum(len(spec.numeric_features) for spec in encoding.inputs)
    offsets = numeric_count + np.cumsum([0, *(len(spec.categories) for spec in encoding.inputs if spec.categories)])
    return [np.arange(start, end) for start, end in itertools.pairwise(offsets)]


def _find_calendar_day_columns(site_data: SiteData) -> Array:
    encoding, timeline = site_data.encoding, site_data.split_spec.timeline
    is_forecast = site_data.dataset.shards[0].times is not None
    day_names = timeline.columns[2:] if timeline and is_forecast else ()
    input_indices = encoding.input_indices[: encoding.encoded_column_count - len(encoding.target_encoded_inputs)]
    return np.flatnonzero(np.isin(encoding.input_names, day_names)[input_indices])


def scale_sample_weights(dataset: ShardedDataset, factor: float) -> ShardedDataset:
    """Return `dataset` with its row weights, if it has any, multiplied by `factor`."""
    shards = [
        shard if shard.weights is None else replace(shard, weights=factor * shard.weights) for shard in dataset.shards
    ]
    return replace(dataset, shards=shards)


def prepare_training_data(
    site_data: SiteData,
    target_scale: TargetScale,
    loss: Loss,
    splitter: Splitter,
    network: Network,
    seed: int,
    config: KernelConfig,
) -> TrainingData:
    """Scale the targets and weights, fit the target encoding, and build the folds. Collective.

    Args:
        site_data: The encoded rows of the local agents.
        target_scale: Standardises the targets.
        loss: The training loss.
        splitter: Assigns rows to the folds and to the final model.
        network: The agents.
        seed: The seed of the samples.
        config: The hyperparameters of the target transform and the target encoding.
    """
    encoding, code_specs = site_data.encoding, site_data.encoding.target_encoded_inputs
    mean_weight = compute_total_weight(site_data.dataset, network) / site_data.dataset.row_count
    dataset = scale_sample_weights(site_data.dataset, 1 / mean_weight).map_targets(target_scale.standardize_targets)
    protects_rows = dataset.policy.is_enabled and not site_data.is_migrated  # format 2 trained on unmodified rows
    if protects_rows:
        dataset = pool_rare_categories(dataset, _find_one_hot_columns(encoding), network)
    unclipped_targets, clipped_targets = dataset.get_targets(), None
    if config.residual_clipping.enabled and protects_rows and (loss.is_quadratic or loss.link == "log"):
        column_count = dataset.column_count - len(code_specs)
        clipped_targets = clip_residuals(
            dataset, column_count, loss.link == "log", network, seed, config.residual_clipping
        )
        dataset = replace_targets(dataset, clipped_targets or unclipped_targets)
    transform_targets = fit_target_transform(loss, dataset, network, config.target_transform)
    category_counts = [len(spec.target_encoded_categories) for spec in code_specs]

    def fit_encoding(masks: list[Array]) -> TargetEncodingResult:
        return TargetEncoderFitter(
            dataset, transform_targets, category_counts, masks, network, config.target_encoding
        ).fit()

    full_dataset = training_dataset = validation_dataset = dataset
    target_encoder = None
    if code_specs and config.target_encoding.enabled:
        all_row_masks = [np.ones(len(shard), bool) for shard in dataset.shards]
        target_encoder, training_dataset, validation_dataset = fit_encoding(all_row_masks)
        full_dataset = training_dataset
        if shared_masks := splitter.get_shared_training_masks():
            _, training_dataset, validation_dataset = fit_encoding(shared_masks)
    elif code_specs:
        target_encoder, training_dataset, validation_dataset = create_zero_encoding(dataset, category_counts)
        full_dataset = training_dataset

    validation_dataset = replace_targets(validation_dataset, unclipped_targets)
    folds = splitter.build_folds(training_dataset, validation_dataset)
    can_extend_first_fold = folds and training_dataset is full_dataset
    remaining_dataset = splitter.select_refit_only_rows(full_dataset) if can_extend_first_fold else None
    zero_row = _build_zero_row(encoding, full_dataset.column_count)
    sampler = RowSampler(zero_row, network, seed)
    if site_data.is_migrated:
        sampler = Format2RowSampler(zero_row, network, seed, _find_one_hot_columns(encoding))
    return TrainingData(
        full_dataset=full_dataset,
        training_dataset=training_dataset,
        validation_dataset=validation_dataset,
        folds=folds,
        remaining_dataset=remaining_dataset,
        target_encoder=target_encoder,
        sampler=sampler,
        calendar_day_indices=_find_calendar_day_columns(site_data),
        mean_weight=mean_weight,
        transform_targets=transform_targets,
        has_clipped_targets=clipped_targets is not None,
        target_scale=target_scale,
        loss=loss,
    )
