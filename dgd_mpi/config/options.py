"""Declaration and validation of settings. One declaration defines a flag, a Python keyword and its help text."""

import json
import math
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar

from dgd_mpi.errors import InputError

MAX_MAGNITUDE_BY_TYPE = {int: 2**64, float: 1e15}


@dataclass(frozen=True)
class ValueRange:
    """The valid values of a numeric setting.

    Attributes:
        description: Completes the error message "--flag must be ...".
        contains: Returns whether a value is valid.
    """

    description: str
    contains: Callable[[float], bool]


POSITIVE = ValueRange("above 0", lambda value: value > 0)
NON_NEGATIVE = ValueRange("0 or more", lambda value: value >= 0)
FRACTION_BELOW_ONE = ValueRange("at least 0 and below 1", lambda value: 0 <= value < 1)
POSITIVE_FRACTION = ValueRange("above 0 and at most 1", lambda value: 0 < value <= 1)


@dataclass(frozen=True)
class Option:
    """The specification of one setting.

    Attributes:
        value_type: bool, int, float, str, or tuple for a list of strings.
        default: The value that replaces None. It is appended to the help text if it is truthy.
        metavar: The placeholder for the value in --help. With None, argparse shows the choices.
        help: The help text, which is also the entry in docs/flags.md.
        choices: The valid values of a string setting. Empty if any string is valid.
        valid_range: The valid values of a numeric setting.
        affects_result: Whether a resumed run must use the same value as its checkpoint.
    """

    value_type: type
    default: Any
    metavar: str | None
    help: str
    choices: tuple[str, ...] = ()
    valid_range: ValueRange | None = None
    affects_result: bool = True


def define_setting(value_type: type, default: Any, metavar: str | None, help: str, **option_fields: Any) -> Any:
    """Return a dataclass field for a `SettingsGroup`. The arguments are the attributes of its `Option`."""
    return field(default=default, metadata={"option": Option(value_type, default, metavar, help, **option_fields)})


# Declares a setting that may change when a run is resumed.
define_runtime_setting = partial(define_setting, affects_result=False)


def format_flag(name: str) -> str:
    """Return the command-line flag of the setting `name`, such as "--step-size" for "step_size"."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class SettingsGroup:
    """The base class of a group of related settings. Construction validates each value; None selects the default.

    Attributes:
        title: The heading of the group in --help and in docs/flags.md.
    """

    title: ClassVar[str]

    def __post_init__(self) -> None:
        for name, option in self.get_options().items():
            value = getattr(self, name)
            object.__setattr__(self, name, option.default if value is None else _validate_value(name, option, value))

    @classmethod
    def get_options(cls) -> dict[str, Option]:
        """Return the group's options by setting name, in declaration order."""
        return {setting.name: setting.metadata["option"] for setting in fields(cls)}

    def find_set_flag(self, *names: str) -> str:
        """Return the flag of the first setting in `names` that differs from its default, or "" if none does."""
        options = self.get_options()
        return next((format_flag(name) for name in names if getattr(self, name) != options[name].default), "")


def _validate_value(name: str, option: Option, value: Any) -> Any:
    """Return `value` converted to the option's type, or raise InputError."""
    if option.value_type is tuple:
        return tuple(map(str, [value] if isinstance(value, str | numbers.Number) else value))
    if option.value_type is bool:
        return bool(value)
    if option.value_type is str:
        return _validate_string(format_flag(name), option, value)
    return _validate_number(format_flag(name), option, value)


def _validate_string(flag: str, option: Option, value: Any) -> str:
    if isinstance(value, Mapping):  # the contents of a JSON file, in place of its path
        value = json.dumps(dict(value), default=str)
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if not text:
        raise InputError(f"{flag} is empty; give it a value, or omit it")
    if option.choices and text not in option.choices:
        raise InputError(f"{flag} must be one of {', '.join(option.choices)}, not {text!r}")
    return text


def _validate_number(flag: str, option: Option, value: Any) -> Any:
    max_magnitude = MAX_MAGNITUDE_BY_TYPE[option.value_type]
    if isinstance(value, int | float) and max_magnitude < abs(value) < math.inf:
        raise InputError(f"{flag} must be at most {max_magnitude:.2g} in magnitude")
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or option.value_type(value) != value:
        expected = "an integer" if option.value_type is int else "a finite number"
        raise InputError(f"{flag} must be {expected}, not {value!r}")
    if option.valid_range and not option.valid_range.contains(float(value)):
        raise InputError(f"{flag} must be {option.valid_range.description}, not {value}")
    return option.value_type(value)
