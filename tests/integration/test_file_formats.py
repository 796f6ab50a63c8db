"""Loading files in formats other than delimited text."""

import zipfile

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import dgd_mpi
from dgd_mpi import evaluate, predict
from dgd_mpi.errors import InputError
from dgd_mpi.io.readers import parquet
from dgd_mpi.loading.prediction_input import load_labelled_file

from support.format_writers import WRITER_BY_FORMAT
from support.processes import run_python
from support.table_files import (
    ENCODED_INPUTS,
    NUMERIC_INPUTS,
    PRICE_CSV,
    PRICES,
    ROW_COUNT,
    encode_prediction_file,
    load_training_file,
    write_file,
)

SPARSE_INPUTS = np.where(np.arange(ROW_COUNT)[:, None] % 3 == [0, 1], 0, NUMERIC_INPUTS)
SPARSE_TABLE = np.column_stack([SPARSE_INPUTS, PRICES])


def test_load_reads_zip_with_macos_metadata(tmp_path):
    path = tmp_path / "table.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("directory/table.csv", PRICE_CSV)
        archive.writestr("__MACOSX/._table.csv", "")
    np.testing.assert_allclose(load_training_file(path).dataset.shards[0].inputs[:], ENCODED_INPUTS, atol=1e-12)


def test_load_reads_parquet_with_special_characters_in_path(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MIN_BATCH_ROWS", 1)
    monkeypatch.setattr(parquet, "compute_batch_size", lambda column_count: 25)
    duckdb.sql(f"COPY (FROM '{write_file(tmp_path, PRICE_CSV)}') TO '{tmp_path / 'table.parquet'}'")
    path = (tmp_path / "table.parquet").rename(tmp_path / "it's [1].parquet")
    np.testing.assert_allclose(load_training_file(path).dataset.shards[0].inputs[:], ENCODED_INPUTS, atol=1e-12)


WRITER_AND_TARGET_BY_FILE_NAME = {
    "table.npy": (lambda path: np.save(path, SPARSE_TABLE), "3"),
    "table.npz": (lambda path: np.savez(path, X=SPARSE_INPUTS, y=PRICES), None),
    "no_header.txt": (lambda path: np.savetxt(path, SPARSE_TABLE), "3"),
    "header.txt": (lambda path: np.savetxt(path, SPARSE_TABLE, header="size mass price"), "price"),
    "zero_based.svm": (lambda path: dump_svmlight_file(SPARSE_INPUTS, PRICES, path, comment="prices"), None),
    "one_based.svm": (lambda path: dump_svmlight_file(SPARSE_INPUTS, PRICES, path, zero_based=False), None),
}


@pytest.mark.parametrize("file_name", WRITER_AND_TARGET_BY_FILE_NAME)
def test_load_round_trips_numeric_file(file_name, tmp_path):
    write_table, target = WRITER_AND_TARGET_BY_FILE_NAME[file_name]
    path = str(tmp_path / file_name)
    write_table(path)
    site_data = load_training_file(path, target, plain=True)
    shard = site_data.dataset.shards[0]
    np.testing.assert_allclose(np.column_stack([shard.inputs, shard.targets]), SPARSE_TABLE, rtol=1e-15)
    np.testing.assert_allclose(np.column_stack(load_labelled_file(site_data.encoding, path)), SPARSE_TABLE)


def test_load_rejects_pickled_array(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}, 1]], dtype=object))
    with pytest.raises(InputError, match="plain arrays"):
        load_training_file(tmp_path / "objects.npy", "2")


def test_libsvm_prediction_input_may_omit_trailing_indices(tmp_path):
    dump_svmlight_file(SPARSE_INPUTS, PRICES, str(tmp_path / "train.svm"), zero_based=False)
    encoding = load_training_file(tmp_path / "train.svm", None, plain=True).encoding
    path = write_file(tmp_path, "0 1:4\n0\n", "new.svm")
    np.testing.assert_array_equal(encode_prediction_file(encoding, path), [[4, 0], [0, 0]])


@pytest.mark.parametrize("is_zero_based", [True, False])
def test_libsvm_files_must_share_index_base(is_zero_based, tmp_path):
    dump_svmlight_file(NUMERIC_INPUTS, PRICES, str(tmp_path / "a.svm"), zero_based=is_zero_based)
    dump_svmlight_file(NUMERIC_INPUTS, PRICES, str(tmp_path / "b.svm"), zero_based=not is_zero_based)
    encoding = load_training_file(tmp_path / "a.svm", None).encoding
    with pytest.raises(InputError, match="start at 0"):
        encode_prediction_file(encoding, tmp_path / "b.svm")
    with pytest.raises(InputError, match="start at 0"):
        load_training_file(tmp_path / "*.svm", None, agent_count=2)


@pytest.mark.parametrize("format_name", ["xlsx", "spss", "parquet-directory"])
def test_commands_accept_format(format_name, tmp_path, capsys):
    frame = pd.DataFrame(NUMERIC_INPUTS, columns=["size", "mass"]).eval("price = 3 * size")
    path, run_directory = tmp_path / "table", tmp_path / "run"
    WRITER_BY_FORMAT[format_name](frame, path)
    options = {"simulate": 2, "model": "kernel", "features": "linear", "no_calibration": True}
    dgd_mpi.run(data=path, target="price", out=run_directory, **options)
    assert predict.main([str(run_directory), str(path), "--keep", "size", "--out", str(tmp_path / "out.csv")]) == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv"), frame[["size", "price"]], atol=0.2)
    assert evaluate.main([str(run_directory), str(path)]) == 0
    assert f"{ROW_COUNT} rows" in capsys.readouterr().out


def test_forked_process_reads_parquet_after_parent(tmp_path):
    duckdb.sql("FROM range(300000)").write_parquet(str(tmp_path / "table.parquet"), row_group_size=20_000)
    script = f"""
import multiprocessing
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.source import ReadOptions

def count_rows():
    source = open_source({str(tmp_path / "table.parquet")!r}, ReadOptions(thread_count=2))
    return sum(map(len, source.read_tables({{"range": 0}})))

assert count_rows() == 300000
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(count_rows).get(timeout=20) == 300000
"""
    run_python("-c", script)
