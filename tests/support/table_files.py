"""Two small tables, and helpers that write them as files and read them back."""

import numpy as np

from dgd_mpi.config.data import ParseSettings, TableSettings
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.source import ReadOptions
from dgd_mpi.io.table import Table
from dgd_mpi.loading.prediction_input import encode_file

from support.graphs import create_ring_network
from support.loading import load_sites_from_files

# The price table has one categorical input, two numeric inputs and a target.
ROW_COUNT = 60
_RNG = np.random.default_rng(0)
SIZES, MASSES, PRICES = (np.round(_RNG.uniform(1, maximum, ROW_COUNT), 2) for maximum in (9, 9000, 99))
# Their order by name is also their order by frequency, which hashed categories have.
CITIES = _RNG.permutation(np.repeat(["New York", "Oslo", "Rome"], [22, 20, 18]))
NUMERIC_INPUTS = np.column_stack([SIZES, MASSES])
STANDARDIZED_INPUTS = (NUMERIC_INPUTS - NUMERIC_INPUTS.mean(axis=0)) / NUMERIC_INPUTS.std(axis=0)
ENCODED_INPUTS = np.column_stack([STANDARDIZED_INPUTS, CITIES[:, None] == np.unique(CITIES)])

# The numeric table has three columns and no header.
NUMERIC_TABLE = np.round(np.random.default_rng(0).uniform(1, 90, (30, 3)), 2)


def format_price_table(separator=",", format_number=str, format_city=str):
    rows = [
        [format_city(city), *map(format_number, numbers)]
        for city, *numbers in zip(CITIES, SIZES, MASSES, PRICES, strict=True)
    ]
    return "".join(separator.join(row) + "\n" for row in [["city", "size", "mass", "price"], *rows])


PRICE_CSV = format_price_table()


def format_german_number(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def format_numeric_rows(separator=",", prefix=""):
    """Return `NUMERIC_TABLE` as text. Each line starts with `prefix`, formatted with the row index."""
    return "".join(
        prefix.format(index) + separator.join(map(str, row)) + "\n" for index, row in enumerate(NUMERIC_TABLE)
    )


def write_file(directory, content, name="table.csv"):
    """Write `content`, a string or bytes, without newline translation, and return the path."""
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_content(directory, content):
    """Write `content` to a file without an extension, and return the header and table read from it."""
    source = open_source(str(write_file(directory, content, "table")), ReadOptions())
    column_indices = {name: index for index, name in enumerate(source.header.column_names)}
    return source.header, Table.concatenate(list(source.read_tables(column_indices)))


def decode_categories(column):
    codes, categories = column.to_categorical()
    return [categories[code] for code in codes]


def load_training_file(path, target="price", agent_count=1, **options):
    settings = TableSettings(target=(target,) if target else (), **options)
    return load_sites_from_files(str(path), settings, create_ring_network(agent_count))


def encode_prediction_file(encoding, path, **parse_options):
    return np.vstack([batch[:] for batch in encode_file(encoding, str(path), ParseSettings(**parse_options))])
