"""scikit-learn estimators that train in the simulator. They require the `sklearn` extra."""

import os
import warnings
from collections import Counter
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    validate_data,
)

from dgd_mpi import api
from dgd_mpi.errors import InputError
from dgd_mpi.io.number_format import ParseOptions, make_category_key
from dgd_mpi.io.readers.frame_conversion import to_frame, to_named_frame
from dgd_mpi.io.table import Column
from dgd_mpi.models.model import Model, restore_label_dtype
from dgd_mpi.preprocessing.class_labels import InsufficientClassSizeError
from dgd_mpi.reporting.run import Run
from dgd_mpi.utils.arrays import Array

MIN_ROWS_PER_AGENT = 10  # the agent count is reduced to satisfy this
SMALL_DATASET_ROW_COUNT = 2 * MIN_ROWS_PER_AGENT  # a dataset with fewer distinct rows is deduplicated
MAX_DEDUPLICATION_ROW_COUNT = 100 * SMALL_DATASET_ROW_COUNT  # a larger dataset is not searched for duplicates


def _validate_sample_weight(sample_weight: Any, row_count: int) -> Array:
    weights = np.ones(row_count) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != (row_count,):
        raise InputError(f"sample_weight has shape {weights.shape}, expected ({row_count},): one weight per row.")
    return weights


def _deduplicate_small_dataset(inputs: Array, targets: Array, weights: Array) -> tuple[Array, Array] | None:
    """Merge the duplicate rows of a small dataset and sort the rows by value.

    With so few rows, the random validation split would otherwise make the model depend on the row order, and on
    whether a row is repeated or weighted.

    Returns:
        The index of the first occurrence of each distinct row with a positive weight, and the summed weight of its
        occurrences. None if the dataset is not small, or if a weight is invalid.
    """
    if len(inputs) > MAX_DEDUPLICATION_ROW_COUNT or not (weights >= 0).all():
        return None
    row_indices = np.flatnonzero(weights)
    rows = np.column_stack([inputs, targets])[row_indices]
    _, first_indices, inverse_indices = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    if not 0 < len(first_indices) < SMALL_DATASET_ROW_COUNT:
        return None
    return row_indices[first_indices], np.bincount(inverse_indices, weights[row_indices])


class _BaseDecentralisedEstimator(BaseEstimator):
    """The parameters, input validation and training call that the regressor and the classifier share."""

    def __init__(
        self,
        agents: int = 4,
        *,
        model: str | None = None,
        topology: str | None = None,
        features: str | None = None,
        n_features: int | None = None,
        kernel: str | None = None,
        gamma: float | None = None,
        method: str = "auto",
        iterations: int | None = None,
        ridge: float = 0.0,
        epsilon: float | None = None,
        delta: float | None = None,
        schema: str | os.PathLike[str] | dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.agents = agents
        self.model = model
        self.topology = topology
        self.features = features
        self.n_features = n_features
        self.kernel = kernel
        self.gamma = gamma
        self.method = method
        self.iterations = iterations
        self.ridge = ridge
        self.epsilon = epsilon
        self.delta = delta
        self.schema = schema
        self.random_state = random_state
        self.settings = settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _is_private(self) -> bool:
        """Whether training is differentially private, so that nothing else may depend on the rows."""
        return (self.settings or {}).get("epsilon", self.epsilon) is not None

    def _validate_inputs(self, inputs: Any, reset: bool) -> tuple[Any, int]:
        """Return the validated inputs and their row count. With `reset`, record the column count and names.

        A table with named columns is returned unchanged, since the model matches its columns by name, in any order.
        An array of objects, strings or dates keeps its dtype, and its cells are parsed like those of a table.
        """
        frame = to_named_frame(inputs, "The inputs")
        if frame is None:
            checks_rows = not (reset and self._is_private)
            array = validate_data(
                self, inputs, reset=reset, dtype=None, ensure_all_finite=False, ensure_min_samples=int(checks_rows)
            )
            if checks_rows and array.dtype.kind in "biuf":
                array = check_array(array, dtype=np.float64, ensure_all_finite="allow-nan", input_name="X")
            return array, len(array)
        if reset:
            self.n_features_in_ = len(frame.columns)
            self.__dict__.pop("feature_names_in_", None)
            if frame.column_names is not None:
                self.feature_names_in_ = np.array(frame.column_names, object)
        return inputs, frame.row_count

    def _validate_prediction_inputs(self, X: Any) -> tuple[Any, int]:
        check_is_fitted(self)
        return self._validate_inputs(X, reset=False)

    def _validate_targets(self, y: Any, **check_parameters: bool) -> tuple[Array, list[str] | None]:
        """Return the targets and their column names, by which training detects a target that is also an input."""
        frame = to_named_frame(y, "The targets")
        targets = y if frame is None else np.column_stack(frame.columns)
        if self._is_private:  # a list gets the object dtype, so that no element determines the type of the others
            targets = np.asarray(targets, None if hasattr(targets, "dtype") else object)
        else:
            targets = validate_data(self, y=targets, **check_parameters)
        return targets, (frame or to_frame(y, "The targets", allow_1d=True)).column_names

    def _build_keywords(self, row_count: int) -> dict[str, Any]:
        """Convert the estimator's parameters to keywords of `api.fit`, for `row_count` rows of non-zero weight."""
        keywords = {name: value for name, value in self.get_params().items() if value is not None}
        agent_count = keywords.pop("agents")
        if not self._is_private:
            agent_count = min(agent_count, max(1, row_count // MIN_ROWS_PER_AGENT))
        extra_settings = keywords.pop("settings", {})
        seed = keywords.pop("random_state", None)
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        return {"simulate": agent_count, "seed": seed} | keywords | extra_settings

    def _run_training(
        self, X: Any, targets: Array, target_names: list[str] | None, sample_weight: Any, **overrides: Any
    ) -> Run:
        """Train in the simulator. `overrides` are settings that take precedence over the estimator's parameters."""
        inputs, row_count = self._validate_inputs(X, reset=True)
        check_consistent_length(np.empty((row_count, 0)), targets)
        if row_count < 2 and not self._is_private:
            raise ValueError("X has 1 sample, but training requires at least 2")  # scikit-learn matches "1 sample"
        weights = _validate_sample_weight(sample_weight, row_count)
        if isinstance(inputs, np.ndarray) and inputs.dtype == float and not self._is_private:
            numeric_targets = targets if targets.dtype.kind != "U" else np.unique(targets, return_inverse=True)[1]
            if deduplicated := _deduplicate_small_dataset(inputs, numeric_targets, weights):
                row_indices, weights = deduplicated
                inputs, targets = inputs[row_indices], targets[row_indices]
        keywords = self._build_keywords(int(np.count_nonzero(weights))) | overrides
        target_table = dict(zip(target_names, np.atleast_2d(targets.T), strict=True)) if target_names else targets
        return api.fit(inputs, target_table, sample_weight=None if (weights == 1).all() else weights, **keywords)


class DecentralisedRegressor(RegressorMixin, _BaseDecentralisedEstimator):
    """A regressor trained by simulated agents, among which the rows are partitioned at random.

    Except for `agents`, `random_state` and `settings`, each parameter is the train flag of the same name. None selects
    the flag's default, which for most of them is a choice by validation error. Data frames and dicts of columns are
    matched by column name, and arrays by position. All may contain strings, dates and missing values.

    Args:
        agents: The number of agents. It is reduced if an agent would have fewer than 10 rows.
        model: "auto", which may blend the kernel model with boosted trees, or "kernel".
        topology: The communication graph, such as "ring", or the path of an edge list.
        features: The feature map: "landmarks", "fourier" or "linear".
        n_features: The number of features of that map.
        kernel: "gaussian", "laplace", "matern", "polynomial" or "linear".
        gamma: The kernel coefficient on standardised columns. It disables the kernel search and metric learning.
        method: The optimisation method, such as "dgd" or "cg".
        iterations: The exact number of iterations. None uses early stopping.
        ridge: The L2 penalty.
        epsilon: Train with differential privacy. It needs `schema`.
        delta: The delta of that guarantee.
        schema: A Frictionless Table Schema, as a path or a dict.
        random_state: An integer seed, a `RandomState` to draw one from, or None to use numpy's global state.
        settings: Any other keywords of `dgd_mpi.fit`. They take precedence over the parameters above.

    Attributes:
        model_: The trained model.
        report_: The report of the run, with the contents of report.json.
        n_features_in_: The number of input columns in `fit`.
        feature_names_in_: Their names, if the inputs had named columns.

    Example:
        >>> import numpy as np
        >>> from dgd_mpi import DecentralisedRegressor
        >>> X = np.random.default_rng(0).uniform(-2, 2, (400, 2))
        >>> y = np.sin(X[:, 0]) + X[:, 1]
        >>> regressor = DecentralisedRegressor(agents=4, n_features=32).fit(X, y)
        >>> regressor.score(X, y) > 0.95
        True
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the model, and return this estimator.

        Args:
            X: The inputs, with shape `(row_count, column_count)`.
            y: Numeric targets, with shape `(row_count,)` or `(row_count, target_count)`.
            sample_weight: Non-negative weights with shape `(row_count,)`. A weight of 2 counts as two copies of a row.
        """
        targets, target_names = self._validate_targets(y, multi_output=True, y_numeric=True)
        if targets.dtype.kind in "US":
            raise InputError("y contains strings. For class labels, use DecentralisedClassifier.")
        run = self._run_training(X, targets, target_names, sample_weight)
        self.model_, self.report_ = run.model, run.report
        self._target_shape = targets.shape[1:]
        return self

    def predict(self, X: Any) -> Array:
        """Return predictions for `X`, with shape `(row_count,)` or `(row_count, target_count)`, like `y` in `fit`."""
        inputs, _ = self._validate_prediction_inputs(X)
        return self.model_.predict(inputs).reshape(-1, *self._target_shape)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        """Return prediction intervals.

        Args:
            X: The inputs, with shape `(row_count, column_count)`.
            level: The nominal coverage: the expected fraction of targets that lie inside their intervals.

        Returns:
            The lower and the upper bounds, each with the shape of `predict(X)`.
        """
        inputs, _ = self._validate_prediction_inputs(X)
        lower, upper = self.model_.predict_interval(inputs, level)
        return lower.reshape(-1, *self._target_shape), upper.reshape(-1, *self._target_shape)


def _format_class_labels(classes: Array) -> list[str]:
    """Return one distinct string label per class, in the form that the table parser produces.

    A label gets its class index as a suffix if the parser would merge it with another, such as 7 and 007, or would
    treat it as a missing value or a proportion.
    """
    raw_labels = [str(label) for label in classes.tolist()]
    column = Column.from_text(raw_labels, ParseOptions())
    codes, categories = column.to_categorical()
    parsed_labels = [categories[code] for code in codes]
    key_counts = Counter(map(make_category_key, parsed_labels))
    labels = []
    for class_index, (raw_label, parsed_label) in enumerate(zip(raw_labels, parsed_labels, strict=True)):
        key = make_category_key(parsed_label)
        is_unambiguous = key and key_counts[key] == 1 and not 0 < column.numbers[class_index] < 1
        labels.append(parsed_label if is_unambiguous else f"{raw_label.strip()} (class {class_index})".lstrip())
    return labels


class DecentralisedClassifier(ClassifierMixin, _BaseDecentralisedEstimator):
    """A classifier trained with the logistic loss by simulated agents. It has `DecentralisedRegressor`'s parameters.

    A class with fewer than 10 subjects is excluded from training: its probability is 0, and `fit` warns. If fewer than
    two classes remain, no model is trained, and the predicted probabilities are the class priors. With `epsilon`,
    the classes are instead those of `schema`.

    Attributes:
        classes_: The sorted class labels, with shape `(class_count,)`.
        model_: The trained model, whose class labels are strings, or None if no model was trained.
        report_: The report of the run, with the contents of report.json, or None if no model was trained.
        n_features_in_: The number of input columns in `fit`.
        feature_names_in_: Their names, if the inputs had named columns.

    Example:
        >>> import numpy as np
        >>> from dgd_mpi import DecentralisedClassifier
        >>> X = np.random.default_rng(0).uniform(-2, 2, (400, 2))
        >>> y = np.where(X[:, 0] > X[:, 1], "high", "low")
        >>> classifier = DecentralisedClassifier(n_features=32, iterations=100).fit(X, y)
        >>> classifier.predict([[1.5, -1.5]]).tolist()
        ['high']
    """

    model_: Model | None
    report_: dict[str, Any] | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the model, and return this estimator.

        Args:
            X: The inputs, with shape `(row_count, column_count)`.
            y: The class labels, with shape `(row_count,)`.
            sample_weight: Non-negative weights with shape `(row_count,)`. A weight of 2 counts as two copies of a row.
        """
        targets, target_names = self._validate_targets(y)
        if self._is_private:  # the classes are those of the schema, whichever occur
            run = self._run_training(X, targets, target_names, sample_weight, loss="logistic")
            self.model_, self.report_ = run.model, run.report
            self.classes_ = restore_label_dtype(run.model.classes or [])
            self._fitted_class_indices = list(range(len(self.classes_)))
            return self
        check_classification_targets(targets)
        self.classes_, class_indices = np.unique(targets, return_inverse=True)
        labels = _format_class_labels(self.classes_)
        try:
            run = self._run_training(X, np.array(labels)[class_indices], target_names, sample_weight, loss="logistic")
        except InsufficientClassSizeError as error:
            warnings.warn(f"{error} The class priors are predicted for every row.", stacklevel=2)
            class_weights = np.bincount(class_indices, _validate_sample_weight(sample_weight, len(class_indices)))
            self.model_ = self.report_ = None
            self._class_priors = class_weights / class_weights.sum()
            return self
        self.model_, self.report_ = run.model, run.report
        label_keys = list(map(make_category_key, labels))
        self._fitted_class_indices = [label_keys.index(make_category_key(label)) for label in run.model.classes or ()]
        if excluded_classes := np.delete(self.classes_, self._fitted_class_indices).tolist():
            warnings.warn(
                f"The classes {excluded_classes} have too few subjects, and are never predicted.", stacklevel=2
            )
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return class probabilities for `X`, with shape `(row_count, class_count)`, in the order of `classes_`."""
        inputs, row_count = self._validate_prediction_inputs(X)
        if self.model_ is None:
            return np.tile(self._class_priors, (row_count, 1))
        probabilities = np.zeros((row_count, len(self.classes_)))
        probabilities[:, self._fitted_class_indices] = self.model_.predict_proba(inputs)
        return probabilities

    def predict(self, X: Any) -> Array:
        """Return the most probable class for each row of `X`, with shape `(row_count,)`."""
        class_indices = self.predict_proba(X).argmax(axis=1)  # raises NotFittedError before `classes_` is accessed
        return self.classes_[class_indices]
