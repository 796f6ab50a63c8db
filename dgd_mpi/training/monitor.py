"""The metrics of an evaluation step, and the early-stopping tests on them.

All agents get the same global metrics, so they take the same decisions without further communication.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dgd_mpi.network.base import Network
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.preprocessing.target_scaling import TargetScale
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.training.validation import Validator
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

# One entry of the history, made of JSON values. Two keys are internal: "sums" holds unnormalised global sums, and "own"
# holds the metrics of each local agent, which stay in their process.
EvaluationRecord = dict[str, Any]
# Called at each evaluation step with its record and the iterates of the local agents.
EvaluationCallback = Callable[[EvaluationRecord, Array], None]

CONSENSUS_TOLERANCE = 1e-12  # a smaller relative distance from the mean iterate is rounding error


@dataclass(frozen=True, eq=False)
class Monitor:
    """Computes the record of an evaluation step.

    Attributes:
        network: The agents.
        target_scale: Converts errors to the targets' units.
        is_releasable: For each local agent, whether its training error describes enough subjects to be reported.
        validator: None without validation rows.
        excess_risk: Maps the local iterates to the excess risk of each. None unless the true function is known.
        callback: The training loop calls it after each evaluation step.
        mean_iterates: Each mean iterate that is validated is appended to it, and its record stores the index.
        withholds_training_error: Whether a few subjects dominate the training rows, so that records omit their errors.
    """

    network: Network
    target_scale: TargetScale
    is_releasable: Sequence[bool]
    validator: Validator | None = None
    excess_risk: Callable[[Array], Array] | None = None
    callback: EvaluationCallback | None = None
    mean_iterates: list[Array] = field(default_factory=list)
    withholds_training_error: bool = False

    def evaluate_iterates(
        self, iterates: Array, risk: Risk, message_count: int, byte_count: int, totals_only: bool, is_last: bool = True
    ) -> EvaluationRecord:
        """Return the metrics of `iterates`. Collective.

        Args:
            iterates: Shape (local_agent_count, output_count * feature_count).
            risk: Gives the training errors.
            message_count: The messages that this process has sent in the stage.
            byte_count: Their size.
            totals_only: Whether the method sends only sums, so that all agents have the same iterate.
            is_last: Whether the stage ends here. Otherwise the training errors may be estimates.
        """
        network, validator, compute_rmse = self.network, self.validator, self.target_scale.compute_rmse
        if totals_only:
            mean_iterate, perturbation = iterates[0], 0 * iterates[0]
        else:
            mean_iterate, perturbation = self._compute_mean_and_perturbation(iterates)
        squared_distances = np.square(iterates - mean_iterate).sum(axis=1)
        local_errors = risk.sum_squared_errors(iterates) if is_last else risk.estimate_squared_errors(iterates)
        local_validation = validator.evaluate_shared_iterate(mean_iterate) if validator else None
        local_rmse = compute_rmse(local_errors, risk.weight_sums)
        local_metrics = self._compute_local_metrics(iterates, local_rmse)
        if totals_only and not self.excess_risk:
            extrema = np.full((2, 3), np.nan)
        else:
            extrema = self._reduce_extrema(squared_distances, local_metrics)

        is_first = np.arange(len(iterates)) == 0
        summands = [local_errors, risk.weight_sums, squared_distances, message_count * is_first, byte_count * is_first]
        if validator:
            # Validating every iterate at every agent would cost n times as much, and send each iterate to all. The
            # worst is approximated by a point as far from the mean as the farthest agent, in a direction in which the
            # agents differ.
            max_distance, farthest_validation = extrema[0, 0] ** 0.5, local_validation
            if max_distance > CONSENSUS_TOLERANCE * np.linalg.norm(mean_iterate):
                farthest_iterate = mean_iterate + max_distance * perturbation / np.linalg.norm(perturbation)
                farthest_validation = validator.evaluate_shared_iterate(farthest_iterate)
            summands += [local_validation, farthest_validation]
        sums = network.aggregator.allreduce_sum_many(Purpose.ERRORS, zip(*summands, strict=True))
        errors, training_weight, squared_distance_sum, total_messages, total_bytes, *validation_sums = sums

        training_rmse = float(compute_rmse(errors, training_weight))
        max_rmse, min_rmse = np.where(np.isfinite(extrema[:, 1]), extrema[:, 1], training_rmse).tolist()
        training_errors = {
            "training_rmse": training_rmse,
            "least_training_rmse": min_rmse,
            "greatest_training_rmse": max_rmse,
        }
        squared_norm = max(mean_iterate @ mean_iterate, 1e-300)
        record: EvaluationRecord = {
            "messages": int(total_messages),
            "bytes": int(total_bytes),
            **({} if self.withholds_training_error else training_errors),
            "disagreement": float(np.sqrt(squared_distance_sum / network.size / squared_norm)),
            "sums": {"squared_error": float(errors.sum())},
            "own": local_metrics,
        }
        if self.excess_risk:
            record["excess_risk"], record["least_excess_risk"] = extrema[:, 2].tolist()
        if validator:
            mean_sums, farthest_sums = validation_sums
            weight, output_count = validator.total_weight, len(errors)
            record["validation_rmse"] = float(compute_rmse(mean_sums[:output_count], weight))
            record["farthest_agent_validation_rmse"] = float(compute_rmse(farthest_sums[:output_count], weight))
            record["validation_loss"] = float(max(mean_sums[-1], farthest_sums[-1]) / weight)
            record["sums"] |= {
                "validation": mean_sums.tolist(),
                "held_out": weight,
                "mean_iterate": len(self.mean_iterates),
            }
            self.mean_iterates.append(mean_iterate.copy())
        return record

    def _compute_mean_and_perturbation(self, iterates: Array) -> tuple[Array, Array]:
        """Return the mean iterate, and a random linear combination of the agents' deviations from it."""
        network = self.network
        weights = create_rng(0, "wobble").standard_normal(network.size)
        local_summands = zip(iterates, (weights - weights.mean())[network.agents, None] * iterates, strict=True)
        iterate_sum, perturbation = network.aggregator.allreduce_sum_many(Purpose.ITERATES, local_summands)
        return iterate_sum / network.size, perturbation

    def _reduce_extrema(self, squared_distances: Array, local_metrics: list[dict[str, Any]]) -> Array:
        """Return the maxima and minima over all agents, with shape (2, 3), ignoring withheld and missing values.

        The columns are the squared distance from the mean iterate, the training RMSE and the excess risk.
        """
        rows = [
            [squared_distance, metrics["training_rmse"], metrics.get("excess_risk")]
            for squared_distance, metrics in zip(squared_distances, local_metrics, strict=True)
        ]
        values = np.array(rows, float)  # None becomes NaN
        signed_values = np.stack([values, -values], axis=1)
        signed_values = np.where(np.isnan(signed_values), -np.inf, signed_values)
        return self.network.aggregator.allreduce_max(Purpose.ERRORS, signed_values) * [[1], [-1]]

    def _compute_local_metrics(self, iterates: Array, training_rmse: Array) -> list[dict[str, Any]]:
        """Return the metrics of each local agent, with None for a withheld value."""
        local_metrics: list[dict[str, Any]] = [
            {"training_rmse": rmse if is_releasable and not self.withholds_training_error else None}
            for rmse, is_releasable in zip(training_rmse.tolist(), self.is_releasable, strict=True)
        ]
        if self.excess_risk:
            for metrics, excess_risk in zip(local_metrics, self.excess_risk(iterates).tolist(), strict=True):
                metrics["excess_risk"] = excess_risk
        return local_metrics


def strip_local_metrics(record: EvaluationRecord) -> EvaluationRecord:
    """Return the part of `record` that every agent may see."""
    return {key: value for key, value in record.items() if key != "own"}


def merge_fold_records(fold_records: Sequence[Sequence[EvaluationRecord]]) -> list[EvaluationRecord]:
    """Return the first fold's records, each with the validation loss of all folds and their records under "folds".

    `fold_records` has the records of each fold. A fold that converged early repeats its last one.
    """
    merged_records = []
    for step_index, first_record in enumerate(fold_records[0]):
        step_records = [records[min(step_index, len(records) - 1)] for records in fold_records]
        loss = np.average(
            [record["validation_loss"] for record in step_records],
            weights=[record["sums"]["held_out"] for record in step_records],
        )
        merged_records.append(first_record | {"validation_loss": float(loss), "folds": step_records})
    return merged_records


def select_best_record(records: Sequence[EvaluationRecord]) -> EvaluationRecord:
    """Return the one of `records` with the lowest validation loss."""
    return min(records, key=lambda record: record["validation_loss"])


def compute_mean_iterate_loss(record: EvaluationRecord) -> float:
    """Return the validation loss of the mean iterate in `record`, which excludes the cost of disagreement."""
    return record["sums"]["validation"][-1] / record["sums"]["held_out"]


def find_first_near_best(records: Sequence[EvaluationRecord], max_loss_ratio: float) -> EvaluationRecord:
    """Return the first of `records` whose validation loss is at most `max_loss_ratio` times the lowest."""
    max_loss = max_loss_ratio * select_best_record(records)["validation_loss"]
    return next(record for record in records if record["validation_loss"] <= max_loss)


def has_plateaued(records: Sequence[EvaluationRecord], min_iterations: float, loss_ratio: float) -> bool:
    """Return whether the second half of the iterations so far has failed to reduce the validation loss.

    Args:
        records: The stage's records.
        min_iterations: The result is False before this iteration.
        loss_ratio: The best loss must fall below this multiple of the best loss of the first half.
    """
    iteration = records[-1]["iteration"]
    first_half = [record for record in records if record["iteration"] <= iteration / 2]
    if iteration < min_iterations or not first_half:
        return False
    best_loss = select_best_record(records)["validation_loss"]
    return bool(best_loss >= loss_ratio * select_best_record(first_half)["validation_loss"])
