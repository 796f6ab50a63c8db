"""docs/walkthrough.md shows the real output of its commands.

`python tests/docs/test_walkthrough.py` regenerates that output.
"""

import re
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

if __name__ == "__main__":  # under pytest, the `pythonpath` setting makes `support` importable
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.processes import REPOSITORY_ROOT, run_python

PAGE_PATH = REPOSITORY_ROOT / "docs" / "walkthrough.md"
CONSOLE_BLOCK_PATTERN = re.compile(r"(?<=```console\n).*?(?=```)", re.DOTALL)
SCORE_LINES_PATTERN = re.compile(r"^Validation.*^Intervals[^\n]*\n", re.DOTALL | re.MULTILINE)
NUMBER_PATTERN = re.compile(r"-?\d[\d,]*\.?\d*")


def capture_output(command_line, working_directory):
    """Return the output of `command_line`. For a training run, return only the summary's lines on its scores."""
    arguments = shlex.split(command_line)
    if arguments[0] == "head":
        line_count = -int(arguments[1])
        return "".join((working_directory / arguments[2]).read_text().splitlines(keepends=True)[:line_count])
    rank_count = int(arguments[2]) if arguments[0] == "mpiexec" else None
    stdout = run_python(*arguments[arguments.index("python") + 1 :], ranks=rank_count, cwd=working_directory).stdout
    return SCORE_LINES_PATTERN.search(stdout)[0] if "--data" in arguments else stdout


def generate_page(working_directory):
    """Run the page's script and commands, and return the page with their output."""
    text = PAGE_PATH.read_text()
    run_python("-c", re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], cwd=working_directory)

    def run_console_block(match):
        command_lines = re.findall(r"^\$ (.*)", match[0], re.MULTILINE)
        return "".join(f"$ {line}\n{capture_output(line, working_directory)}" for line in command_lines)

    return CONSOLE_BLOCK_PATTERN.sub(run_console_block, text)


@pytest.mark.slow
def test_walkthrough_output_is_current(tmp_path):
    committed_page, generated_page = PAGE_PATH.read_text(), generate_page(tmp_path)
    assert NUMBER_PATTERN.sub(" ", generated_page).split() == NUMBER_PATTERN.sub(" ", committed_page).split()
    # Rounding on another processor can make the search select another model, with a similar error.
    for metric_pattern in r"RMSE ([\d.]+)", r"coverage ([\d.]+)%":
        expected = list(map(float, re.findall(metric_pattern, committed_page)))
        assert expected
        assert list(map(float, re.findall(metric_pattern, generated_page))) == pytest.approx(expected, rel=0.08)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        PAGE_PATH.write_text(generate_page(Path(temporary_directory)))
