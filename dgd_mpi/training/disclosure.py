"""Statistical disclosure control: the rules that decide whether the scores on a set of rows are withheld.

A withheld score is None in the schema. Single cells of a confusion matrix and single bins of a curve are suppressed
where they are aggregated, so that their sums are never sent.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from dgd_mpi.data.shards import ShardedDataset, create_dataset, has_dominant_subjects, select_pooled_rows
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.network.base import Network
from dgd_mpi.schema.scores import Scores

# The keys of an evaluation record that hold validation errors. "sums" and "own" hold them among other values.
_VALIDATION_RECORD_KEYS = "validation_rmse", "farthest_agent_validation_rmse", "validation_loss", "sums", "own"


class WithholdingReason(Enum):
    """Why the scores of a set of rows would disclose the data of its subjects."""

    TOO_FEW_SUBJECTS = "The {rows_name} describe fewer than {min_count}, whose data their scores would reveal."
    DOMINANT_SUBJECTS = (
        "A few subjects hold most of the weight of the {rows_name}, and the scores would reveal their data."
    )

    def format_message(self, rows_name: str, network: Network) -> str:
        """Return the reason as a sentence about `rows_name`, such as "test rows", under the policy of `network`."""
        return self.value.format(rows_name=rows_name, min_count=network.aggregator.policy.format_min_count())


def is_exempt_run(site_data: SiteData, network: Network) -> bool:
    """Return whether a run on `site_data` releases its overall scores unconditionally.

    That holds under --plain, and for a single agent below the minimum count, whose user is warned not to share the run.
    """
    return site_data.encoding.is_plain or (network.size == 1 and not site_data.dataset.meets_min_count[0])


def find_withholding_reason(dataset: ShardedDataset, network: Network) -> WithholdingReason | None:
    """Return why the overall scores on `dataset` must be withheld, or None if they may be released. Collective."""
    if not dataset.has_enough_subjects:
        return WithholdingReason.TOO_FEW_SUBJECTS
    if has_dominant_subjects(dataset.shards, network):
        return WithholdingReason.DOMINANT_SUBJECTS
    return None


def withhold_site_scores(
    site_scores: Sequence[Scores | None], dataset: ShardedDataset, network: Network
) -> list[Scores | None]:
    """Return the local agents' `site_scores` on `dataset`, with None for those that must not leave their agent."""
    is_reportable = dataset.find_reportable_agents(network.agents)
    return [scores if is_released else None for scores, is_released in zip(site_scores, is_reportable, strict=True)]


class ValidationDisclosure:
    """The run's one decision on its validation errors, which every output follows. They are withheld until it is made.

    Args:
        site_data: All rows.
        network: The agents.

    Attributes:
        withholding_reason: Why all validation errors are withheld. None if those pooled over the folds are released.
        releases_fold_errors: Whether the errors of single folds, which the history holds, are released too. If one
            fold's are withheld, all are, since it could be recovered from the others and the pooled error.
    """

    def __init__(self, site_data: SiteData, network: Network) -> None:
        self._site_data = site_data
        self._network = network
        self._is_decided = False
        self.withholding_reason: WithholdingReason | None = None
        self.releases_fold_errors = False

    def withholds_errors(self, dataset: ShardedDataset) -> bool:
        """Return whether the overall errors on `dataset` must appear in no output. Collective."""
        is_exempt = is_exempt_run(self._site_data, self._network)
        return not is_exempt and find_withholding_reason(dataset, self._network) is not None

    def decide_release(self, fold_sets: Sequence[ShardedDataset]) -> None:
        """Make the decision on the validation rows of each fold, `fold_sets`, unless it has been made. Collective."""
        if self._is_decided:
            return
        self._is_decided, network = True, self._network
        self.releases_fold_errors = not any(self.withholds_errors(fold_set) for fold_set in fold_sets)
        if not self.releases_fold_errors:  # a union of releasable folds is releasable
            self.withholding_reason = find_withholding_reason(self._pool_folds(fold_sets), network)

    def redact_record(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return the evaluation `record`, without its validation errors unless they are released."""
        if not self.releases_fold_errors and "validation_rmse" in record:
            return {key: value for key, value in record.items() if key not in _VALIDATION_RECORD_KEYS}
        # The sums include the training error, which the monitor may have withheld.
        return {key: value for key, value in record.items() if key != "sums" or "training_rmse" in record}

    def _pool_folds(self, fold_sets: Sequence[ShardedDataset]) -> ShardedDataset:
        shards = select_pooled_rows(self._site_data.dataset, fold_sets)
        # The shards are not marked private, since each fold has already excluded its exposed sites.
        return create_dataset(shards, False, self._network)
