"""An MPI rank parses only its partition of a table, and gets the same data as the simulator, which parses all rows."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from support.format_writers import WRITER_BY_FORMAT
from support.processes import run_python
from support.table_files import write_file

RANK_SCRIPT = """
import json, sys
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import InputError
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.io.readers.delimited import DelimitedFile
from dgd_mpi.network.mpi import MPI
from dgd_mpi.network.mpi.neighbour_exchange import MpiNetwork
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.pipeline.problem import load_problem

matrix = gossip_matrix("ring", 3)
mpi_network = MpiNetwork(MPI.COMM_WORLD, matrix)
chunk_lengths = []
parse_chunk = DelimitedFile._parse_chunk

def record_chunk(self, text, *arguments):
    chunk_lengths.append(len(text))
    return parse_chunk(self, text, *arguments)

DelimitedFile._parse_chunk = record_chunk

def load_shard(keywords, network, shard_index):
    chunk_lengths.clear()
    try:
        site_data = load_problem(Settings.from_keywords(target="y", **keywords), network, [], None).site_data
    except InputError as error:
        return {"error": str(error)}
    shard = site_data.dataset.shards[shard_index]
    arrays = [shard.inputs[:], shard.targets, shard.split_keys, shard.weights, shard.times]
    arrays += [shard.subjects.ids, shard.subjects.agent_fractions]
    names = "encoding", "split_spec", "distinct_row_count", "skipped_row_count", "agent_names", "notes"
    return {
        "arrays": [None if array is None else array.tolist() for array in arrays],
        "subject_counts": site_data.dataset.subject_counts,
        **{name: getattr(site_data, name) for name in names},
    }

results = {}
for case, keywords in json.loads(sys.argv[1]).items():
    expected = load_shard(keywords, Simulator(matrix), MPI.COMM_WORLD.rank)
    full_length = sum(chunk_lengths)
    actual = load_shard(keywords, mpi_network, 0)
    spec = actual.get("split_spec")
    results[case] = {
        "matches_simulator": actual == expected,
        "error": actual.get("error"),
        "split_kind": spec and ("time" if spec.timeline else spec.kind),
        "parsed_fraction": sum(chunk_lengths) / max(full_length, 1),
    }
results_by_rank = MPI.COMM_WORLD.gather(results)
if results_by_rank:
    print(json.dumps(results_by_rank))
"""


def make_frame(row_count=600):
    rng = np.random.default_rng(0)
    towns = rng.choice(["Ayr", "Bath", "Cork", "Derby"], row_count)
    frame = pd.DataFrame({"a": rng.normal(size=row_count), "b": rng.normal(size=row_count), "town": towns})
    return frame.assign(y=frame["a"] + (towns == "Ayr") + rng.normal(size=row_count))


def write_cases(directory):
    """Write the file of each case, and return the settings keywords by case name."""
    keywords_by_case = {}

    def add_case(name, content, **keywords):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        keywords_by_case[name] = {"data": str(write_file(directory, content, name)), **keywords}

    frame = make_frame()
    indices = np.arange(len(frame))
    text = frame.to_csv(index=False)
    lines = text.splitlines(keepends=True)
    multiline_frame = frame.assign(town=frame["town"] + '\n"north", of\n\nthe river')
    incomplete_frame = frame.assign(y=frame["y"].where(indices % 7 > 0), w=indices % 4)
    add_case("default", frame)
    add_case("uneven", frame, deal="uneven")
    add_case("crlf", "\ufeffA title\r\n\r\n" + text.replace("\n", "\r\n").replace("\r\n0.", "\r\n\r\n0.").rstrip())
    add_case("gzip", gzip.compress(text.encode()))
    add_case("quoted", multiline_frame)
    add_case("missing-targets", incomplete_frame, weight_column="w")
    add_case("site-column", incomplete_frame, site_column="town", weight_column="w")
    add_case("sorted", incomplete_frame, deal="sorted:a")
    add_case("duplicates", pd.concat([frame, frame[:200]]))
    add_case(
        "subjects", frame.assign(patient=indices // 5, b=np.random.default_rng(0).normal(size=len(frame))[indices // 5])
    )
    add_case("autocorrelated", frame.assign(b=np.sin(indices / 9), y=np.sin(indices / 9) + frame["a"] / 9))
    add_case("classes", frame.assign(y=np.where(frame["y"] > 0, "high", "None")))
    add_case(
        "literal-quote", multiline_frame.to_csv(index=False).replace('"Ayr\n""north"", of\n\nthe river"', '5" Ayr')
    )
    add_case("cr", text.replace("\n", "\r"))
    add_case("trailing-empty-rows", text + ",,,\n,,,\n")
    add_case("short-row", "".join([*lines[:400], "1,2\n", *lines[400:]]))
    add_case("totals", text + "1,2,Total,3\n")
    add_case("invalid-number", multiline_frame.assign(b=frame["b"].astype(object).mask(indices == 300, "oops")))
    add_case("no-target", frame.assign(y=np.nan))
    add_case("parquet", frame.to_parquet())
    add_case("long-integers", frame.assign(patient=2**60 + indices // 4), group_column="patient")
    for format_name in "xlsx", "stata-118", "arrow", "json-lines", "parquet-directory":
        WRITER_BY_FORMAT[format_name](frame, directory / format_name)
        keywords_by_case[format_name] = {"data": str(directory / format_name)}
    return keywords_by_case


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Return, for each case, the list of the results of the three ranks."""
    keywords_by_case = write_cases(tmp_path_factory.mktemp("partitioned"))
    results_by_rank = json.loads(run_python("-c", RANK_SCRIPT, json.dumps(keywords_by_case), ranks=3).stdout)
    return {case: [rank_results[case] for rank_results in results_by_rank] for case in keywords_by_case}


def test_ranks_match_simulator_except_for_redacted_errors(results):
    mismatched_cases = [case for case in results if not all(result["matches_simulator"] for result in results[case])]
    assert mismatched_cases == ["short-row", "invalid-number"]  # only the rank that parsed a cell may quote it


def test_ranks_infer_split_kind(results):
    expected = {
        "default": "random",
        "subjects": "group",
        "autocorrelated": "runs",
        "classes": "random",
        "literal-quote": "random",
        "long-integers": "group",
        "xlsx": "random",
        "parquet-directory": "random",
    }
    assert {case: results[case][0]["split_kind"] for case in expected} == expected


ERROR_LOCATIONS = {"short-row": "line 401:", "totals": "line 602:", "invalid-number": "line 1202, column 'b'"}


@pytest.mark.parametrize("case", ERROR_LOCATIONS)
def test_every_rank_reports_error_location(case, results):
    assert all(ERROR_LOCATIONS[case] in result["error"] for result in results[case])


@pytest.mark.parametrize(
    ("cases", "max_fraction"),
    [(["default", "crlf", "gzip", "quoted", "duplicates", "subjects"], 0.36), (["missing-targets", "sorted"], 0.7)],
    ids=["one-pass", "two-passes"],
)
def test_non_root_rank_parses_one_third_per_pass(cases, max_fraction, results):
    assert 0 < max(result["parsed_fraction"] for case in cases for result in results[case][1:]) < max_fraction
