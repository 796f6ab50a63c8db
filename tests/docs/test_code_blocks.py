"""The Python code blocks in the docs run, or are copies of tested examples."""

import re

import pytest

from support.processes import REPOSITORY_ROOT, run_python


def extract_python_blocks(page_name):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY_ROOT / "docs" / page_name).read_text(), re.DOTALL)


@pytest.mark.slow
def test_python_page_blocks_run(tmp_path):
    blocks = [block for block in extract_python_blocks("python.md") if "mpi4py" not in block]
    assert len(blocks) >= 4
    assert "Validation RMSE" in run_python("-c", "\n".join(blocks), cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("page_name", "script_name"),
    [("python.md", "inside_mpi.py"), ("add-a-method.md", "heavy_ball.py"), ("add-a-method.md", "trimmed_mean.py")],
)
def test_page_quotes_whole_example(page_name, script_name):
    code_after_docstring = (REPOSITORY_ROOT / "examples" / script_name).read_text().split('"""\n\n', 1)[1]
    assert code_after_docstring in extract_python_blocks(page_name)
