"""The loader of user-defined methods for `study methods --load`."""

import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from dgd_mpi.cli.runner import CommandParser
from dgd_mpi.errors import InputError
from dgd_mpi.studies.flags import add_load_flag


def _load_method_file(path: Path) -> None:
    """Execute the Python file at `path`, which must register at least one method."""
    if not path.is_file():
        raise InputError(f"--load: there is no file {path}")
    from dgd_mpi.methods import METHODS

    previous_methods = dict(METHODS)
    module = ModuleType(f"_loaded_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.resolve().parent))  # lets the file import modules from its directory, as a script can
    SourceFileLoader(module.__name__, str(path)).exec_module(module)
    if previous_methods == METHODS:
        raise InputError(f"--load: {path} defines no method; subclass dgd_mpi.Method, and give the class a `name`")


def load_custom_methods(argv: Sequence[str] | None) -> None:
    """Execute the files that `--load` names in `argv`, or in `sys.argv` if it is None.

    Call this before building the full parser, because a method can declare additional flags.
    """
    arguments = sys.argv[1:] if argv is None else argv
    if "methods" in arguments[:1]:
        parser = CommandParser(add_help=False, allow_abbrev=False)
        add_load_flag(parser)
        for path in parser.parse_known_args(arguments)[0].load:
            _load_method_file(Path(path))
