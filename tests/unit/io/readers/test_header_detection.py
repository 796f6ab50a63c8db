"""Finding the header and the first data row of a text table."""

import numpy as np
import pytest

from support.table_files import NUMERIC_TABLE, format_numeric_rows, read_content


def stack_last_three_columns(table):
    return np.column_stack([column.numbers for column in table.columns.values()][-3:])


PREAMBLES = {
    "percent": "% secret logger\n",
    "slashes": "// secret\n// more\n",
    "semicolons": "; secret; one; two\n",
    "dashes": "-- secret, one, two\n",
    "block-comment": "/*\nsecret, and more\n*/\n",
    "table-width": "! secret,made,here\n",
    "table-width-sentence": "Exported in secret, by us, today\n",
    "table-width-above-blank-line": "secret,made,here\n\n",
    "unterminated-quote": '# secret, "five\n',
    "leading-number": "2024\n12,secret\n",
    "key-value": "Station: secret\nHeight: 12 m\n=====\n",
    "longer-than-table": "# secret, line 1 of many\n" * 5000,
    "long-without-prefix": "One more secret line\n" * 25,
}


@pytest.mark.parametrize("separator", [",", ";", "\t", " "], ids=["comma", "semicolon", "tab", "space"])
@pytest.mark.parametrize("case", PREAMBLES)
def test_preamble_above_header_is_skipped(case, separator, tmp_path):
    preamble = PREAMBLES[case]
    header, table = read_content(tmp_path, preamble + separator.join("abc") + "\n" + format_numeric_rows(separator))
    assert header.column_names == ("a", "b", "c")
    np.testing.assert_array_equal(stack_last_three_columns(table), NUMERIC_TABLE)
    assert table.line_numbers[0] == preamble.count("\n") + 2
    assert "Skipped" in header.notes[0]
    assert "secret" not in repr(header.notes)


@pytest.mark.parametrize(
    "comments", ["% one\n", "// one\n\n// two, 3\n", '# "one\n'], ids=["percent", "slashes", "unterminated-quote"]
)
def test_comments_above_headerless_rows_are_skipped(comments, tmp_path):
    header, table = read_content(tmp_path, comments + format_numeric_rows())
    assert not header.has_column_names
    np.testing.assert_array_equal(stack_last_three_columns(table), NUMERIC_TABLE)


@pytest.mark.parametrize("separator", [",", " "], ids=["comma", "space"])
@pytest.mark.parametrize("last_comments", ["#\n", "# x\n", "#\n# one two three\n#\n"], ids=["bare", "short", "block"])
def test_comment_of_table_width_inside_block_is_not_header(separator, last_comments, tmp_path):
    comments = "# " + separator.join(["monthly", "sea", "level"][separator == " " :]) + "\n" + last_comments
    header, table = read_content(tmp_path, comments + format_numeric_rows(separator))
    assert not header.has_column_names
    assert table.line_numbers[0] == comments.count("\n") + 1
    np.testing.assert_array_equal(stack_last_three_columns(table), NUMERIC_TABLE)


@pytest.mark.parametrize(
    "names",
    ["2018,2019,2020", "2020,2010,1995", "2019 sales,2020 sales,2021 sales", "1/22/20,1/23/20,1/24/20",
     "2022Q1,2022Q2,2022Q3", "2019,2020,total", "true,0,1", "% change,b,c"],
)  # fmt: skip
@pytest.mark.parametrize(
    ("header_prefix", "row_prefix"),
    [("", ""), ("place,", "Land {},"), ("#,", "{},")],
    ids=["no-index", "string-index", "integer-index"],
)
def test_header_may_resemble_values(names, header_prefix, row_prefix, tmp_path):
    header, table = read_content(tmp_path, header_prefix + names + "\n" + format_numeric_rows(prefix=row_prefix))
    assert header.column_names[-3:] == tuple(names.split(","))
    np.testing.assert_array_equal(stack_last_three_columns(table), NUMERIC_TABLE)


@pytest.mark.parametrize("names", ["2021,2019,2020", "2019.0,2020.0,2021.0"])
def test_header_may_contain_unsorted_or_decimal_years(names, tmp_path):
    header, table = read_content(tmp_path, f"{names}\n{format_numeric_rows()}")
    assert (",".join(header.column_names), len(table)) == (names, 30)


def test_header_above_year_like_values_requires_evenly_spaced_years(tmp_path):
    values = np.random.default_rng(1).integers(1900, 2100, (30, 3))
    rows = "".join(",".join(map(str, row)) + "\n" for row in values)
    header, _ = read_content(tmp_path, "2018,2019,2020\n" + rows)
    assert header.column_names == ("2018", "2019", "2020")
    _, table = read_content(tmp_path, "1950,1987,2020\n" + rows)
    assert len(table) == 31


HEADERLESS_FILES = {
    "one-string": "1.5,unknown,7.25\n" + format_numeric_rows(),
    "two-strings": "Land 3,unknown,unknown,7\n" + format_numeric_rows(prefix="Land {},"),
    "missing-marker": "#N/A,2,3\n" + format_numeric_rows(),
    "hex-colours": "#ff0000,1,2,3\n" + format_numeric_rows(prefix="#0000f{},"),
    "all-years": "".join(f"{year},{year + 1},{year + 2}\n" for year in range(1990, 2021)),
}


@pytest.mark.parametrize("case", HEADERLESS_FILES)
def test_first_row_of_headerless_file_is_data(case, tmp_path):
    header, table = read_content(tmp_path, HEADERLESS_FILES[case])
    assert (header.has_column_names, len(table)) == (False, 31)


def test_header_with_unnamed_column_is_preferred_to_row_of_strings(tmp_path):
    content = ",a,b,c\n99,none given,unknown,unknown\n" + format_numeric_rows(prefix="{},")
    header, table = read_content(tmp_path, content)
    assert (header.column_names[1:], len(table)) == (("a", "b", "c"), 31)
