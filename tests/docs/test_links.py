"""The relative links in the README and the docs."""

import re

import pytest

from support.processes import REPOSITORY_ROOT

README_PATH = REPOSITORY_ROOT / "README.md"
DOC_PATHS = sorted(REPOSITORY_ROOT.glob("docs/*.md"))


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page_path", [README_PATH, *DOC_PATHS], ids=lambda path: path.name)
def test_relative_links_resolve(page_path):
    prose = re.sub(r"```.*?```", "", page_path.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target_path = page_path.parent / target if target else page_path
        assert target_path.exists(), target
        if anchor:
            assert anchor in list_anchors(target_path), anchor


def test_readme_lists_every_page():
    readme = README_PATH.read_text()
    assert [path.name for path in DOC_PATHS if f"docs/{path.name}" not in readme] == []
