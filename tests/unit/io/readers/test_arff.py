"""Reading ARFF files."""

import gzip

import numpy as np
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.io.conversion import parse_date_column

from support.table_files import read_content

ARFF = """% A comment, with 'a quote
@RELATION 'two words'

@attribute 'net size' REAL
@attribute grade{1,2}
% between
@attribute note string
@attribute "when" date "yyyy-MM-dd HH:mm"
@DATA
1.125, 1, 'it\\'s, 5% "so"', "2024-01-31 12:00"
% among the rows
?, 2, plain, '2024-02-01 00:00' % at the end
"""


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["uncompressed", "gzip"])
@pytest.mark.parametrize("separator", [", ", ",", "\t", " "], ids=["comma-space", "comma", "tab", "space"])
def test_arff_reader_parses_each_attribute_type(compress, separator, tmp_path):
    content = ARFF.replace(", 5", "<comma>").replace(", ", separator).replace("<comma>", ", 5")
    header, table = read_content(tmp_path, compress(content.encode()))
    assert header.column_names == ("net size", "grade", "note", "when")
    assert header.categorical_names == ("grade",)
    np.testing.assert_array_equal(table.columns["net size"].numbers, [1.125, np.nan])
    assert table.columns["note"].strings == ['it\'s, 5% "so"', "plain"]
    assert parse_date_column(table, "when", None).tolist() == [1706702400, 1706745600]
    assert table.line_numbers.tolist() == [10, 12]


INVALID_FILES = {
    "sparse": (ARFF + "{0 1, 1 2}\n", "line 13: sparse ARFF"),
    "relational": (ARFF.replace("string", "relational"), "line 7: ARFF requires"),
    "no-data-section": (ARFF.split("@DATA")[0], "without a @data line"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_arff_reader_reports_cause_of_invalid_file(case, tmp_path):
    content, message = INVALID_FILES[case]
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, content)
