"""The stored specification of one input column: its numeric features or categories, and its reference statistics."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from dgd_mpi.io.category_hashes import extract_stored_key, hash_category
from dgd_mpi.io.dates import compute_cyclic_feature
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.serialization import from_stored_dict, stored_as, to_stored_dict

MissingFrequency = Literal["none", "some", "many"]


@dataclass(frozen=True)
class NumericFeature:
    """One encoded column: (x - mean) / scale, or 0 where x is missing.

    Attributes:
        name: What x is: "value", "empty" (1 for a missing value, else 0), or one of `dates.CYCLIC_FEATURE_NAMES`.
    """

    name: str
    mean: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class MagnitudeStatistics:
    """The distribution of the magnitudes of a column's nonzero values in training."""

    # The root mean square (RMS) of the nonzero values.
    nonzero_rms: float = field(metadata=stored_as("typical"))
    # The RMS of log(magnitude / nonzero RMS) over the values below the nonzero RMS, and over those above it.
    lower_log_rms: float = field(metadata=stored_as("below"))
    upper_log_rms: float = field(metadata=stored_as("above"))
    sign: int  # 1 or -1 if only that sign meets the minimum cell size, otherwise 0


@dataclass(frozen=True)
class ReferenceStatistics:
    """The training statistics of a column, against which new rows are checked for drift."""

    # How often values were missing. Below the minimum cell size it is "none".
    missing_frequency: MissingFrequency = field(metadata=stored_as("gaps"))
    # Later dates, new sites or new categories are expected, and are not drift.
    allows_new_values: bool = field(default=False, metadata=stored_as("is_open"))
    magnitudes: MagnitudeStatistics | None = field(default=None, metadata=stored_as("sizes"))

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that the model file stores."""
        return to_stored_dict(self) | {"sizes": to_stored_dict(self.magnitudes) if self.magnitudes else None}

    @classmethod
    def from_json(cls, payload: dict[str, Any]) -> "ReferenceStatistics":
        """Construct the statistics from a `payload` that `to_json` returned."""
        magnitudes = payload["sizes"] and from_stored_dict(MagnitudeStatistics, payload["sizes"])
        return from_stored_dict(cls, {**payload, "sizes": magnitudes})


@dataclass(frozen=True)
class InputSpec:
    """How one input column is encoded."""

    name: str
    kind: str  # "number", "date" or "category"
    numeric_features: list[NumericFeature] = field(default_factory=list, metadata=stored_as("parts"))
    categories: list[str] = field(default_factory=list)  # those with a one-hot column; "" is a missing value
    # The categories that are target-encoded, which takes one encoded column for any number of them.
    target_encoded_categories: list[str] = field(default_factory=list, metadata=stored_as("levels"))
    # None under --plain, and in a model of format 1.
    reference_statistics: ReferenceStatistics | None = field(default=None, metadata=stored_as("usual"))
    # Whether the training dates had a time zone. None if they were written as numbers or in GMT, and before format 3.
    has_time_zone: bool | None = None
    is_duration: bool = False  # the numbers are durations in seconds
    has_past_dates: bool = False  # two-digit years end at the present year, not in 2068
    is_possible_identifier: bool = False  # the numbers are distinct integers that seem to label the rows
    # If not None, both lists of categories hold the results of `hash_category` with this salt, by descending frequency.
    salt: str | None = None

    @property
    def known_categories(self) -> list[str]:
        """The categories that category indices refer to: the target-encoded ones if any, or else the one-hot ones."""
        return self.target_encoded_categories or self.categories

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that the model file stores."""
        payload = to_stored_dict(self) | {
            "parts": [to_stored_dict(feature) for feature in self.numeric_features],
            "usual": self.reference_statistics.to_json() if self.reference_statistics else None,
        }
        return {key: value for key, value in payload.items() if key != "salt" or value is not None}

    @classmethod
    def from_json(cls, payload: dict[str, Any]) -> "InputSpec":
        """Construct a specification from a `payload` that `to_json` returned."""
        reference = payload.get("usual") and ReferenceStatistics.from_json(payload["usual"])
        features = [from_stored_dict(NumericFeature, feature_payload) for feature_payload in payload["parts"]]
        payload = {"has_past_dates": _had_past_dates_before_format_3(payload["name"]), **payload}
        return from_stored_dict(cls, {**payload, "parts": features, "usual": reference})


def _had_past_dates_before_format_3(column_name: str) -> bool:
    """Return `has_past_dates` for a model of format 1 or 2, which lacks the key and decided it from `column_name`."""
    tokens = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column_name)).lower()
    return bool(re.search(r"birth|\bborn\b|\bdob\b|\bbuilt\b", tokens))


class KnownCategories:
    """A container of the strings that match a category of any of `inputs`, in any spelling."""

    def __init__(self, inputs: Sequence[InputSpec]) -> None:
        self._inputs = inputs

    def __contains__(self, text: object) -> bool:
        for spec in self._inputs:
            key = extract_stored_key(hash_category(str(text), spec.salt), spec.salt)
            if any(extract_stored_key(category, spec.salt) == key for category in spec.known_categories):
                return True
        return False


def compute_feature_values(values: Array, feature_name: str) -> Array:
    """Return the unscaled `NumericFeature` named `feature_name` from a column's `values`: numbers, or seconds."""
    if feature_name == "value":
        return values
    if feature_name == "empty":
        return np.isnan(values).astype(np.float64)
    return compute_cyclic_feature(values, feature_name)
