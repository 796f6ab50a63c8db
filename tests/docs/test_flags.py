"""The flag reference matches the product. `python tests/docs/test_flags.py` regenerates docs/flags.md."""

from pathlib import Path

from dgd_mpi.config.algorithm import BUILT_IN_METHODS
from dgd_mpi.config.options import format_flag
from dgd_mpi.config.settings import OPTIONS, SETTINGS_GROUPS
from dgd_mpi.methods import METHODS

PAGE_PATH = Path(__file__).resolve().parents[2] / "docs" / "flags.md"


def format_flag_row(name):
    option = OPTIONS[name]
    value = (option.metavar or "|".join(option.choices)) + " ..." * (option.value_type is tuple)
    default = f" (default: {option.default})" if option.default else ""
    cells = f"`{f'{format_flag(name)} {value}'.strip()}`", option.help + default
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def generate_page():
    """Return the page's current introduction, followed by a table for each group of settings."""
    text = PAGE_PATH.read_text().split("\n## ")[0]
    for group in SETTINGS_GROUPS:
        text += f"\n## {group.title[0].upper()}{group.title[1:]}\n\n| Flag | Meaning |\n|---|---|\n"
        text += "".join(map(format_flag_row, group.get_options()))
    return text


def test_flag_reference_is_current():
    assert PAGE_PATH.read_text() == generate_page()


def test_method_help_lists_every_built_in_method():
    expected = {name for name, method in METHODS.items() if method.is_built_in()}
    assert set(BUILT_IN_METHODS.split(", ")) == expected


if __name__ == "__main__":
    PAGE_PATH.write_text(generate_page())
