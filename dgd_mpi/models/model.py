"""A trained model and its file format. Loading it and predicting need no MPI."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from dgd_mpi.errors import InputError, UnfamiliarInputWarning
from dgd_mpi.io.archive import ArrayGroups, read_archive, write_archive
from dgd_mpi.io.output_directory import MODEL_FILE, REPORT_FILE, read_report
from dgd_mpi.models.base import Predictor
from dgd_mpi.models.intervals import IntervalModel
from dgd_mpi.models.registry import get_predictor_class
from dgd_mpi.models.scenarios.predictor import ScenarioPredictor
from dgd_mpi.models.site_averaging import average_over_sites
from dgd_mpi.objectives.losses import LogisticLoss, Loss, PoissonLoss, SquaredLoss, TweedieLoss
from dgd_mpi.preprocessing.drift import DriftReport
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.schema.privacy import PrivacyBudget
from dgd_mpi.utils.arrays import Array, RowMatrix, iter_block_slices
from dgd_mpi.utils.serialization import from_stored_dict, stored_as, to_stored_dict
from dgd_mpi.utils.threads import get_worker_count, limit_blas_threads

MODEL_FORMAT_VERSION = 3


def restore_label_dtype(labels: list[str]) -> Array:
    """Return the class labels as booleans or integers if they spell those, so that they equal the original targets."""
    if labels == ["False", "True"]:
        return np.array([False, True])
    are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels)
    return np.array([int(label) for label in labels] if are_integers else labels)


def _squeeze_single_output(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values


def _map_row_blocks(compute_block: Callable[[slice], Array], row_count: int, block_row_count: int = 8192) -> Array:
    """Stack the results of `compute_block` for blocks of rows, using a thread pool if there are several blocks."""
    blocks = list(iter_block_slices(row_count, block_row_count))
    if len(blocks) <= 1:
        return compute_block(slice(None))
    with limit_blas_threads(), ThreadPoolExecutor(get_worker_count()) as pool:
        return np.vstack(list(pool.map(compute_block, blocks)))


@dataclass(frozen=True)
class TargetStatistics:
    """Properties of the training targets. A model of format 1 has none of them.

    Attributes:
        variance_power: Under a log link, the power of the mean to which the variance is proportional: 1 for Poisson.
        is_non_negative: For each target, whether none of its training values was negative.
        means: The mean of each target, or the frequency of each class.
        is_proportion: For each target, whether all its training values were from 0 to 1, and many were exactly 1.
    """

    variance_power: float | None = field(default=None, metadata=stored_as("power"))
    is_non_negative: list[bool] | None = field(default=None, metadata=stored_as("never_negative"))
    means: list[float] | None = None
    is_proportion: list[bool] | None = None

    @classmethod
    def from_loss(cls, loss: Loss) -> "TargetStatistics":
        """Return the statistics with only the variance power, which `loss` determines."""
        return cls(loss.power if isinstance(loss, PoissonLoss | TweedieLoss) else None)


@dataclass(frozen=True, eq=False)
class Model:
    """Encodes rows, computes their scores with the predictor, and applies the inverse link to those.

    Attributes:
        encoding: Converts a table's columns to numbers.
        predictor: Maps encoded rows to scores.
        importances: Each input's fraction of the total importance. Empty if it was not measured.
        target_statistics: Determines the link, and which predictions are clipped at 0 or 1.
        interval_models: For each expert of a `ScenarioPredictor`, or else for the one predictor, a list with one for
            each target. Empty if no intervals were calibrated.
        shared_shrinkage: For each output, the weight of its training mean in the prediction for a row without a known
            site. Empty if the site is no input, and in format 2.
        privacy_budget: The guarantee of differential privacy, if it was trained with --epsilon.
    """

    encoding: Encoding
    predictor: Predictor
    importances: dict[str, float] = field(default_factory=dict)
    target_statistics: TargetStatistics = TargetStatistics()
    interval_models: list[list[IntervalModel]] = field(default_factory=list)
    shared_shrinkage: list[float] = field(default_factory=list)
    privacy_budget: PrivacyBudget | None = None

    @property
    def target_names(self) -> list[str]:
        """The names of the target columns."""
        return self.encoding.target_names

    @property
    def classes(self) -> list[str] | None:
        """The class labels, if the loss was logistic."""
        return self.encoding.classes

    @property
    def loss(self) -> Loss:
        """The loss by which the model is evaluated. It has the link of the training loss."""
        variance_power = self.target_statistics.variance_power
        if variance_power is None:
            return SquaredLoss() if self.classes is None else LogisticLoss()
        return PoissonLoss() if variance_power == 1 else TweedieLoss(variance_power)

    def predict(self, data: Any, site: object = None) -> Array:
        """Predict the targets or the class labels.

        Args:
            data: An array, a data frame or the path of a file.
            site: The site of all rows. By default each row is at the site that its site column names, if any.

        Returns:
            Shape (row_count,), or (row_count, target_count) if there are several targets.
        """
        scores = self._encode_and_apply(self.scores, data, site)
        if self.classes is not None:
            return restore_label_dtype(self.classes)[self.scores_to_probabilities(scores).argmax(axis=1)]
        return _squeeze_single_output(self.predictions(scores))

    def predict_proba(self, data: Any, site: object = None) -> Array:
        """Return probabilities with shape (row_count, class_count), ordered as `classes`. See `predict`'s arguments.

        Raises:
            InputError: The model is not a classifier.
        """
        if self.classes is None:
            raise InputError("this model predicts numbers; probabilities need one trained with the logistic loss")
        return self.scores_to_probabilities(self._encode_and_apply(self.scores, data, site))

    def predict_interval(self, data: Any, level: float = 0.9, site: object = None) -> tuple[Array, Array]:
        """Return the lower and upper bounds of prediction intervals, each with the shape of `predict`'s result.

        Args:
            data: As in `predict`.
            level: The probability that an interval covers its target.
            site: As in `predict`.

        Raises:
            InputError: `level` is not between 0 and 1, or the model has no intervals.
        """
        if warning := self.validate_interval_level(level):
            warnings.warn(warning, stacklevel=2)

        def compute_bounds(inputs: RowMatrix) -> Array:
            return np.hstack(self.compute_interval_bounds(inputs, self.scores(inputs), level))

        lower, upper = np.hsplit(self._encode_and_apply(compute_bounds, data, site), 2)
        return _squeeze_single_output(lower), _squeeze_single_output(upper)

    def to_archive(self) -> tuple[dict[str, Any], ArrayGroups]:
        """Return the metadata and the arrays that a model file stores, which `from_archive` reads."""
        predictor_metadata, groups = self.predictor.to_archive()
        interval_models = list(chain.from_iterable(self.interval_models))
        metadata = {
            "family": self.predictor.family,
            "encoding": self.encoding.to_json(),
            "importances": self.importances,
            "outcome": to_stored_dict(self.target_statistics),
            "bands": len(interval_models),
        }
        if self.shared_shrinkage:
            metadata["shared_shrinkage"] = self.shared_shrinkage
        if self.privacy_budget:
            metadata["budget"] = self.privacy_budget.to_dict()
        interval_groups = {f"band{index}": model.to_arrays() for index, model in enumerate(interval_models)}
        return metadata | predictor_metadata, groups | interval_groups

    @classmethod
    def from_archive(cls, metadata: dict[str, Any], groups: ArrayGroups) -> "Model":
        """Rebuild a model from the `metadata` and the array `groups` of a model file of any format."""
        groups = defaultdict(dict, groups)  # a file does not store empty groups
        model_name = metadata.get("family", "kernel")  # format 1 has no other model type
        is_mixture = model_name == ScenarioPredictor.family
        predictor_class = ScenarioPredictor if is_mixture else get_predictor_class(model_name)
        encoding, interval_count = Encoding.from_json(metadata["encoding"]), metadata.get("bands", 0)
        interval_models = [IntervalModel.from_arrays(groups[f"band{index}"]) for index in range(interval_count)]
        expert_slices = iter_block_slices(interval_count, len(encoding.target_names))
        return cls(
            encoding=encoding,
            predictor=predictor_class.from_archive(metadata, groups),
            importances=metadata.get("importances", {}),
            target_statistics=from_stored_dict(TargetStatistics, metadata.get("outcome", {})),
            interval_models=[interval_models[expert_slice] for expert_slice in expert_slices],
            shared_shrinkage=metadata.get("shared_shrinkage", []),
            privacy_budget=PrivacyBudget.from_dict(metadata["budget"]) if "budget" in metadata else None,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to the file `path`, which `load` reads."""
        write_archive(Path(path), "model", MODEL_FORMAT_VERSION, *self.to_archive())

    def scores(self, inputs: RowMatrix) -> Array:
        """Map encoded `inputs`, shape (row_count, column_count), to scores with shape (row_count, output_count)."""
        return _map_row_blocks(lambda rows: self._compute_block_scores(inputs[rows]), len(inputs))

    def predictions(self, scores: Array) -> Array:
        """Convert `scores` to the targets' units, or for a classifier to each output's probability.

        The shape is unchanged. A target that was never negative in training gets no negative prediction, and a
        proportion gets none above 1.
        """
        return self._clip_to_target_range(self.loss.apply_inverse_link(scores))

    def scores_to_probabilities(self, scores: Array) -> Array:
        """Convert a classifier's `scores` to probabilities with shape (row_count, class_count)."""
        probabilities = LogisticLoss().apply_inverse_link(scores)
        return np.hstack([1 - probabilities, probabilities]) if probabilities.shape[1] == 1 else probabilities

    def validate_interval_level(self, level: float) -> str | None:
        """Check that the model has intervals at `level`, and return the text of a warning if they are extrapolated.

        Raises:
            InputError: `level` is not between 0 and 1, or the model has no intervals.
        """
        if not isinstance(level, Real) or not 0 < level < 1:
            raise InputError(f"an interval's level must be a number between 0 and 1, such as 0.9, got {level!r}")
        if self.classes is not None:
            raise InputError("this model predicts classes, which have probabilities and no intervals")
        if not self.interval_models:
            raise InputError(
                "this model has no intervals, because it had no calibration rows. Train again on about 100 subjects "
                "or more (200 with a time-based hold-out), and without --plain or --validation 0"
            )
        max_level = min(model.max_calibrated_level for model in self.interval_models[0])
        if level <= max_level:
            return None
        if not max_level:
            return f"The calibration subjects are too few for any level, so level {100 * level:g}% is extrapolated."
        return f"The calibration rows support levels up to {max_level:.1%}, so level {100 * level:g}% is extrapolated."

    def compute_interval_bounds(self, inputs: RowMatrix, scores: Array, level: float) -> tuple[Array, Array]:
        """Return the lower and upper bounds of prediction intervals, each with shape (row_count, target_count).

        Args:
            inputs: Encoded rows, shape (row_count, column_count).
            scores: The result of `predict_scores` for them.
            level: The probability that an interval covers its target.
        """
        self.validate_interval_level(level)

        def compute_half_widths(rows: slice) -> Array:
            block_inputs, block_scores = inputs[rows], scores[rows]
            half_widths = np.empty(block_scores.shape)
            for expert_index, indices in self._partition_rows(block_inputs):
                for target_index, model in enumerate(self.interval_models[expert_index]):
                    half_widths[indices, target_index] = self._compute_half_widths(
                        model, block_inputs[indices], block_scores[indices, target_index], level
                    )
            return half_widths

        predictions = self.predictions(scores)
        half_widths = _map_row_blocks(compute_half_widths, len(scores))
        return self._clip_to_target_range(predictions - half_widths), self._clip_to_target_range(
            predictions + half_widths
        )

    def _partition_rows(self, rows: Array) -> Iterable[tuple[int, Array | slice]]:
        """Return the index of each expert that serves some of the encoded `rows`, with those rows."""
        if isinstance(self.predictor, ScenarioPredictor):
            return self.predictor.partition_rows(rows)
        return [(0, slice(None))]

    def _find_unknown_site_rows(self, rows: Array) -> Array:
        """Return a mask of the encoded `rows` that the shared model serves."""
        return self.encoding.decode_site_indices(rows) < 0 if self.encoding.site_feature else np.zeros(len(rows), bool)

    def _compute_shared_scores(self, rows: Array) -> Array:
        """Return the scores of the model that all sites share: the mean prediction over sites, after shrinkage.

        Means and probabilities are averaged, since a site with no positives would dominate an average of scores.
        """
        encoding, predict_scores = self.encoding, self.predictor.predict_scores
        if discriminant := encoding.site_feature and encoding.site_feature.discriminant:
            return discriminant.average_scores(rows, lambda *pairs: predict_scores(encoding.assign_sites(*pairs)))

        def compute_means(site_rows: Array) -> Array:
            # A predictor may hold the outputs of several models side by side, and the link applies to each apart.
            return self.loss.apply_inverse_link(predict_scores(site_rows).reshape(-1, encoding.output_count))

        means = average_over_sites(encoding, compute_means, rows)
        if self.shared_shrinkage:
            means += (np.array(self.target_statistics.means) - means) * self.shared_shrinkage
        return self.loss.apply_link(means).reshape(len(rows), -1)

    def _compute_block_scores(self, rows: Array) -> Array:
        predict_scores, is_unknown = self.predictor.predict_scores, self._find_unknown_site_rows(rows)
        if not is_unknown.any():
            return predict_scores(rows)
        shared_scores = self._compute_shared_scores(rows[is_unknown])
        scores = np.empty((len(rows), shared_scores.shape[1]))
        scores[is_unknown] = shared_scores
        if not is_unknown.all():
            scores[~is_unknown] = predict_scores(rows[~is_unknown])
        return scores

    def _compute_half_widths(self, model: IntervalModel, rows: Array, scores: Array, level: float) -> Array:
        """Return one target's half-widths. At an unknown site, within-site and between-site parts add as squares."""
        half_widths, is_unknown = model.compute_half_widths(rows, scores, level), self._find_unknown_site_rows(rows)
        if model.site_spread and is_unknown.any():
            mean_squares = average_over_sites(
                self.encoding,
                lambda site_rows: np.square(model.compute_half_widths(site_rows, scores[is_unknown], level)),
                rows[is_unknown],
            )
            half_widths[is_unknown] = np.hypot(np.sqrt(mean_squares), model.site_spread.compute_half_width(level))
        return half_widths

    def _clip_to_target_range(self, values: Array) -> Array:
        statistics = self.target_statistics
        if statistics.is_non_negative:
            values = np.maximum(values, np.where(statistics.is_non_negative, 0, -np.inf))
        if statistics.is_proportion:
            values = np.minimum(values, np.where(statistics.is_proportion, 1, np.inf))
        return values

    def _encode_and_apply(self, compute_outputs: Callable[[RowMatrix], Array], data: Any, site: object) -> Array:
        """Encode `data`, apply `compute_outputs` to the encoded rows, and warn of inputs unlike the training rows."""
        from dgd_mpi.loading.prediction_input import encode_array, encode_file

        encoding = self.encoding.bind_site(site)
        drift_report = DriftReport(encoding, self.importances)
        if isinstance(data, str | os.PathLike):
            blocks = encode_file(encoding, os.fspath(data), observer=drift_report)
            outputs = np.vstack([compute_outputs(block) for block in blocks])
        else:
            outputs = compute_outputs(encode_array(encoding, data, drift_report))
        for message in filter(None, [*drift_report.format_warnings(), drift_report.format_site_warning(site, "site=")]):
            warnings.warn(message, UnfamiliarInputWarning, stacklevel=3)
        return outputs


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model from `path`, which is a model file or the output directory of a run.

    Raises:
        InputError: There is no model, or its file is corrupt or has a newer format.
    """
    path = Path(path)
    if (path / REPORT_FILE).exists() and not (path / MODEL_FILE).exists():
        read_report(path)  # raises if the report explains why the run has no model
    metadata, groups = read_archive(path / MODEL_FILE if path.is_dir() else path, "model", MODEL_FORMAT_VERSION)
    return Model.from_archive(metadata, groups)
