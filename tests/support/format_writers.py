"""Functions that write a pandas data frame in each format that is read through a data frame."""

import pyarrow as pa
import pyreadstat


def write_arrow_stream(frame, path):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


def write_workbook(frame, path):
    with open(path, "wb") as file:
        frame.to_excel(file, index=False, engine="xlsxwriter")


def write_parquet_directory(frame, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    frame[: len(frame) // 2].to_parquet(path / "part-0.parquet", index=False)
    frame[len(frame) // 2 :].to_parquet(path / "part-1.parquet", index=False)


WRITER_BY_FORMAT = {
    "xlsx": write_workbook,
    "stata-114": lambda frame, path: frame.to_stata(path, write_index=False),
    "stata-118": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "spss": lambda frame, path: pyreadstat.write_sav(frame, path),
    "spss-compressed": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "spss-portable": lambda frame, path: pyreadstat.write_por(frame.rename(columns=str.upper), path),
    "sas": lambda frame, path: pyreadstat.write_sas7bdat(frame, path),
    "sas-transport": lambda frame, path: pyreadstat.write_xport(frame, path),
    "arrow": lambda frame, path: frame.to_feather(path),
    "arrow-stream": write_arrow_stream,
    "json-lines": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "parquet-directory": write_parquet_directory,
}
