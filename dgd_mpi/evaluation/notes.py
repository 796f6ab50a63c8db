"""Text for the report: warnings about the reliability of the scores, and the description of the hold-out split."""

from collections.abc import Iterator

import numpy as np

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import FitResult
from dgd_mpi.models.model import Model
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.splitter import MIN_MINORITY_CLASS_ROWS, Splitter

MIN_VALIDATION_SUBJECTS = 100
# The kurtosis is 3 for a normal target, and about the row count if one value accounts for all of the variance.
MAX_TARGET_KURTOSIS = 100
MIN_LEADING_IMPORTANCE = 0.1  # as a fraction of the importance of all columns


def _has_target_outliers(standardized_dataset: ShardedDataset, network: Network) -> bool:
    row_count = standardized_dataset.row_count
    fourth_powers = (np.square(np.square(targets)).sum(axis=0) for targets in standardized_dataset.get_targets())
    kurtosis = network.aggregator.allreduce_sum(Purpose.COLUMN_MOMENTS, fourth_powers) / row_count
    return bool(kurtosis.max() > max(MAX_TARGET_KURTOSIS, row_count / 4))


def _generate_model_selection_warnings(fit_result: FitResult, splitter: Splitter) -> Iterator[str]:
    has_kernel_model = fit_result.metrics is not None
    if has_kernel_model and splitter.has_few_minority_rows:
        yield (
            f"Fewer than {MIN_MINORITY_CLASS_ROWS} rows are outside the majority class, too few for model selection, "
            "so a smooth model was used without a search."
        )
    elif fit_result.validation:
        subject_count = sum(sum(fold.subject_counts) for fold in fit_result.validation.validation_sets)
        if subject_count < MIN_VALIDATION_SUBJECTS:
            yield "The few validation subjects also selected the model, so expect a larger error on new rows."
    elif has_kernel_model and (splitter.is_too_small or not splitter.uses_all_rows):
        yield "There are too few subjects for a validation split, so a smooth model was used without a search."


def generate_fit_warnings(
    fit_result: FitResult, site_data: SiteData, splitter: Splitter, network: Network
) -> Iterator[str]:
    """Yield warnings about the model's privacy and the reliability of its scores. Collective.

    Args:
        fit_result: The trained model.
        site_data: The rows on which it was trained.
        splitter: The splitter with which it was trained.
        network: The agents to aggregate over.
    """
    for input_spec in site_data.encoding.inputs:
        if input_spec.salt is not None and input_spec.name in site_data.split_spec.ambiguous_columns:
            yield (
                f"The model stores an effect for each category of {input_spec.name!r}, which anyone who guesses the "
                "category can look up. If they identify subjects, train again with --group-column, which stores none."
            )
    for name in site_data.split_spec.excluded_columns:
        if not site_data.split_spec.is_requested:
            yield f"{name!r} seems to label subjects, each with few rows, so it is no input."
    yield from _generate_model_selection_warnings(fit_result, splitter)
    if fit_result.loss.is_quadratic:
        standardized_dataset = site_data.dataset.map_targets(fit_result.target_scale.standardize_targets)
        if _has_target_outliers(standardized_dataset, network):
            yield "One or two outliers account for most of the target's variance. Check them, or try --loss huber."


def generate_identifier_warnings(model: Model) -> Iterator[str]:
    """Yield a warning for each leading input of `model`, by its importances, that seems to identify the rows."""
    for input_spec in model.encoding.inputs:
        importance = model.importances.get(input_spec.name, 0.0)
        if input_spec.is_possible_identifier and importance >= MIN_LEADING_IMPORTANCE:
            yield (
                f"{input_spec.name!r} has {importance:.0%} of the importance, and its distinct whole numbers look like "
                "an identifier. If it is one, it may leak the order of the rows: leave it out with --drop."
            )
