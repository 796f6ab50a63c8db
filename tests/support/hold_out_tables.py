"""Tables whose rows are independent, grouped by subject, serially correlated, or nearly duplicated."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from dgd_mpi.config.data import TableSettings

from support.datasets import make_smooth_data
from support.graphs import create_ring_network
from support.loading import load_sites_from_arrays

DATES = pd.date_range("2021-01-01", periods=600)
CALENDAR_COLUMNS = {"year": DATES.year, "month": DATES.month, "day": DATES.day}


def make_independent_table(row_count=600):
    inputs, targets = make_smooth_data(row_count)
    return pd.DataFrame(inputs, columns=list("abc")).assign(y=targets)


def make_panel_table(subject_count=120, rows_per_subject=5, seed=0, first_subject_index=0):
    """Return repeated observations with a random effect per subject, which a model can memorise.

    The inputs "a", "b" and "c" are constant within a subject. The column "subject_index" identifies the subject.
    """
    rng = np.random.default_rng(seed)
    subject_indices = np.repeat(np.arange(subject_count), rows_per_subject)
    frame = pd.DataFrame(rng.standard_normal((subject_count, 3))[subject_indices], columns=list("abc"))
    frame["d"] = rng.normal(size=len(frame))
    subject_effects = rng.standard_normal(subject_count)[subject_indices]
    frame["y"] = frame["a"] + frame["d"] + subject_effects + 0.1 * rng.standard_normal(len(frame))
    return frame.assign(subject_index=first_subject_index + subject_indices)


def rename_subject_column(frame, column_name, is_numeric=False):
    """Replace "subject_index" with the column `column_name`, which holds strings unless `is_numeric`."""
    identifiers = frame["subject_index"] if is_numeric else frame["subject_index"].map("P{}".format)
    return frame.assign(**{column_name: identifiers}).drop(columns="subject_index")


def make_autocorrelated_table(row_count=1500):
    """Return a table whose inputs and noise are AR(1) processes."""
    processes = lfilter([0.2], [1, -0.98], np.random.default_rng(0).standard_normal((row_count, 4)), axis=0)
    return pd.DataFrame(processes[:, :3], columns=list("abc")).assign(y=processes[:, 0] + processes[:, 3])


def make_near_duplicate_table(subject_count, rows_per_subject, seed=0):
    """Return shuffled rows in which a subject's inputs repeat with small noise, and its target repeats exactly."""
    rng = np.random.default_rng(seed)
    subject_indices = np.repeat(np.arange(subject_count), rows_per_subject)
    inputs = rng.normal(size=(subject_count, 5))
    noisy_inputs = inputs[subject_indices] + 0.02 * rng.normal(size=(len(subject_indices), 5))
    targets = inputs[:, 0] + rng.normal(size=subject_count)
    return shuffle_rows(pd.DataFrame(noisy_inputs, columns=list("abcde")).assign(y=targets[subject_indices]))


def shuffle_rows(frame):
    return frame.sample(frac=1, random_state=0)


def create_network(frames):
    """Return one agent for each of several `frames`, or three agents among which a single frame is partitioned."""
    return create_ring_network(3 if len(frames) == 1 else len(frames))


def load_frames(frames, drop=(), network=None):
    """Return the `SiteData` of `frames`, with the target "y"."""
    inputs = [frame.drop(columns="y") for frame in frames]
    targets = [frame["y"] for frame in frames]
    return load_sites_from_arrays(inputs, targets, TableSettings(drop=drop), network or create_network(frames))
