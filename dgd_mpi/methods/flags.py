"""Command-line flags declared by user-defined methods."""

import math
from typing import Any

from dgd_mpi.config.algorithm import CUSTOM_METHOD_OPTIONS
from dgd_mpi.config.options import Option, ValueRange, format_flag
from dgd_mpi.config.settings import OPTIONS
from dgd_mpi.errors import InputError


class Flag:
    """A descriptor that declares a hyperparameter of a method.

    In the class body, `trim = Flag(1, "help")` creates the flag `--trim`, the keyword `trim=` and `self.trim`.

    Args:
        default: The default value: an int, a float or a str. It also determines the type.
        help: The text for `--help`.
        least: The minimum of a numeric value, inclusive.
        most: The maximum of a numeric value, inclusive.
    """

    def __init__(self, default: float | str, help: str, least: float = -math.inf, most: float = math.inf) -> None:
        if type(default) not in (int, float, str):
            raise InputError(f"a Flag's default must be an int, a float or a str, not {default!r}")
        self.default = default
        range_text = f"{least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        value_range = ValueRange(range_text, lambda value: least <= value <= most)
        help_text = f"{help} (default: {default})".replace("%", "%%")
        # The option itself has no default, so that setting it for another method can be detected.
        self._option = Option(type(default), None, None, help_text, valid_range=value_range)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def register_option(self) -> None:
        """Add this flag to the settings. User-defined methods may share a flag if its type is the same.

        Raises:
            InputError: If the name belongs to a built-in flag, or to another method's flag of a different type.
        """
        existing_option = CUSTOM_METHOD_OPTIONS.get(self.name)
        if self.name in OPTIONS and not (existing_option and existing_option.value_type is self._option.value_type):
            raise InputError(f"{format_flag(self.name)} is already a flag; give your method's Flag another name")
        CUSTOM_METHOD_OPTIONS[self.name] = self._option

    def __get__(self, method: Any, owner: type) -> Any:
        return self if method is None else method.flag_values.get(self.name, self.default)
