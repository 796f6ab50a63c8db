"""Generation of argparse flags from the declared settings."""

import argparse
from typing import Any

from dgd_mpi.cli.runner import CommandParser
from dgd_mpi.config.data import ParseSettings
from dgd_mpi.config.options import format_flag
from dgd_mpi.config.settings import OPTIONS, SETTINGS_GROUPS, Settings


def add_flag(parser: Any, name: str, **overrides: Any) -> None:
    """Add the flag of the setting `name` to `parser`, which may be an argument group.

    `overrides` replace the generated keyword arguments of `add_argument`.
    """
    option = OPTIONS[name]
    keywords: dict[str, Any] = {"help": option.help + (f" (default: {option.default})" if option.default else "")}
    if option.value_type is bool:
        keywords |= {"action": "store_true"}
    elif option.value_type is tuple:
        keywords |= {"action": "extend", "nargs": "+", "metavar": option.metavar}
    else:
        keywords |= {"type": option.value_type, "metavar": option.metavar, "choices": option.choices or None}
    parser.add_argument(format_flag(name), **keywords | overrides)


def add_settings_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of all settings to `parser`, with one argument group per settings group."""
    for settings_group in SETTINGS_GROUPS:
        argument_group = parser.add_argument_group(settings_group.title)
        for name in settings_group.get_options():
            add_flag(argument_group, name)


def build_settings(arguments: argparse.Namespace) -> Settings:
    """Return the settings in the parsed `arguments`. A setting without a flag in this command keeps its default."""
    return Settings.from_keywords(**{name: getattr(arguments, name, None) for name in OPTIONS})


def build_parse_settings(arguments: argparse.Namespace) -> ParseSettings:
    """Return the values of --missing, --decimal and --date-order in the parsed `arguments`."""
    return ParseSettings(**{name: getattr(arguments, name) for name in ParseSettings.get_options()})


def build_train_parser() -> CommandParser:
    """Return the argument parser of the train command."""
    parser = CommandParser(
        prog="dgd-mpi train",
        usage="[mpirun -n N] python -m dgd_mpi.train [--data PATH --target COL] [flags]",
        description="Train one model over MPI ranks that exchange iterates with their graph neighbours only.",
        allow_abbrev=False,
    )
    add_settings_flags(parser)
    return parser
