"""The table of purposes in docs/privacy.md, compared with the source."""

import re

import pytest

from dgd_mpi.privacy.aggregator import Aggregator
from dgd_mpi.privacy.purposes import Purpose

from support.processes import REPOSITORY_ROOT

# The terms of the table's last column. Every other method is "open".
PROTECTION_BY_METHOD = {
    Aggregator.allreduce_sum.__name__: "masked",
    Aggregator.allreduce_sum_many.__name__: "masked",
    Aggregator.allreduce_integer_sum.__name__: "masked",
    Aggregator.reduce_integer_sum.__name__: "masked",
    Aggregator.reduce_sum.__name__: "masked",
    Aggregator.threshold_counts.__name__: "masked",
    Aggregator.gather.__name__: "sealed",
    Aggregator.scatter.__name__: "sealed",
}


@pytest.fixture(scope="module")
def table_rows():
    """The name, description and protections of each purpose."""
    page = (REPOSITORY_ROOT / "docs" / "privacy.md").read_text()
    return re.findall(r"^\| `(\w+)` \| (.*?) \| (.*?) \|$", page, re.MULTILINE)


def test_purpose_table_matches_enum_descriptions(table_rows):
    expected = {purpose.name: purpose.value[0].upper() + purpose.value[1:] for purpose in Purpose}
    assert {name: description for name, description, _ in table_rows} == expected


def test_purpose_table_matches_aggregator_calls(table_rows):
    source = "".join(path.read_text() for path in (REPOSITORY_ROOT / "dgd_mpi").rglob("*.py"))
    protections_by_purpose = {}
    for method_name, purpose_name in re.findall(r"\.(\w+)\(\s*Purpose\.(\w+)", source):
        protections_by_purpose.setdefault(purpose_name, set()).add(PROTECTION_BY_METHOD.get(method_name, "open"))
    assert {name: set(protections.lower().split(", ")) for name, _, protections in table_rows} == protections_by_purpose
