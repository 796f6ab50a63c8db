"""Fitting an encoding to per-site tables, without partitioning or a hold-out."""

import numpy as np
import pandas as pd

from dgd_mpi.config.data import TableSettings
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.io.category_hashes import hash_category
from dgd_mpi.io.column_selection import select_columns
from dgd_mpi.io.readers.frame_conversion import to_frame
from dgd_mpi.io.readers.frames import FrameSource
from dgd_mpi.io.source import ReadOptions
from dgd_mpi.io.table import Table
from dgd_mpi.preprocessing.schema_inference import EncoderFitter

from support.graphs import create_ring_network

SUBJECT_COLUMN = "subject"


def partition_columns(columns, agent_count):
    """Return one data frame for each agent, taking the rows of `columns` round-robin."""
    frame = pd.DataFrame(columns)
    return [frame.iloc[agent::agent_count] for agent in range(agent_count)]


def _build_subjects(site):
    if SUBJECT_COLUMN not in site:
        return Subjects.from_row_count(len(site))
    return Subjects(pd.factorize(site[SUBJECT_COLUMN])[0], np.ones(len(site)))


def fit_encoding(sites, is_classification=False, target_encoded=(), network=None, empty_agents=(), **options):
    """Return the encoding of `sites` and its notes as one string.

    A column named `SUBJECT_COLUMN` gives each row's subject. An input "noise" and a target "y" are added if absent.
    """
    rng = np.random.default_rng(0)
    sites = [pd.DataFrame(site) for site in sites]
    settings = TableSettings(target=("y",), **options)
    sources = []
    for agent, site in enumerate(sites):
        added_columns = {name: rng.normal(size=len(site)) for name in ("noise", "y") if name not in site}
        frame = to_frame(site.drop(columns=SUBJECT_COLUMN, errors="ignore").assign(**added_columns), "")
        sources.append(FrameSource(f"site {agent}", frame, None, ReadOptions(settings.missing)))
    selection = select_columns([source.header for source in sources], settings, is_classification)
    tables = [
        Table.concatenate(list(source.read_tables(column_indices)))
        for source, column_indices in zip(sources, selection.column_indices_by_table, strict=True)
    ]
    subjects = [_build_subjects(site) for site in sites]
    for agent in empty_agents:
        tables[agent] = tables[agent].filter_rows(np.zeros(len(tables[agent]), bool))
        subjects[agent] = subjects[agent][:0]
    names, row_counts = [table.source_name for table in tables], [len(table) for table in tables]
    network = network or create_ring_network(len(sites))
    fitter = EncoderFitter(tables, subjects, row_counts, selection, settings, network, target_encoded, names)
    return fitter.fit_encoding(None), " ".join(fitter.get_notes())


def has_exact_categories(spec, categories):
    """Return whether the input `spec` knows exactly the spellings `categories`, as text or as hashes."""
    return sorted(spec.known_categories) == sorted(hash_category(category, spec.salt) for category in categories)


def find_input(encoding, name="x"):
    return next((column for column in encoding.inputs if column.name == name), None)
