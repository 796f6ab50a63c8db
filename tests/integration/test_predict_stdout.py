"""What the `predict` command writes to standard output, and its exit on a broken pipe."""

import subprocess
import sys

import pytest

from dgd_mpi import predict

from support.town_tables import make_town_table, train_on_tables


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("predict")
    train_on_tables(directory, make_town_table(50), drop="town", simulate=1, out=directory / "run")
    return directory / "run"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param("1, 07\n2,08\n", " 07", id="one-space"),
        pytest.param('1, 07\n2,"0,8"\n', " 07", id="quoted"),
        pytest.param("1, 07\n2, 08\n", "07", id="all-spaces"),
    ],
)
def test_keep_strips_leading_space_only_if_every_separator_has_one(run_directory, tmp_path, capsys, rows, expected):
    (tmp_path / "rows.csv").write_text("a,id\n" + rows)
    assert predict.main([str(run_directory), str(tmp_path / "rows.csv"), "--keep", "id"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split(",")[0].strip('"') == expected


def test_predict_exits_silently_on_broken_pipe(tmp_path):
    train_on_tables(tmp_path, make_town_table(), make_town_table(20_000), drop="town", simulate=1, out=tmp_path / "run")
    command = [sys.executable, "-m", "dgd_mpi.predict", tmp_path / "run", tmp_path / "test.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
        assert process.stderr.read() == b""
