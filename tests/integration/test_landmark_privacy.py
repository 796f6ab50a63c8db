"""What the landmarks in a saved model reveal about the training rows."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.metrics import roc_auc_score

import dgd_mpi

from support.datasets import make_smooth_data

pytestmark = pytest.mark.usefixtures("skip_explanations")

KERNEL_SETTINGS = {"kernel": "gaussian", "gamma": 0.05, "iterations": 3}


def load_landmarks(output_directory):
    """Return the landmarks of all experts in the units of the input columns, using only the model file."""
    encoding = dgd_mpi.load(output_directory).encoding
    with np.load(output_directory / "model.npz") as archive:
        landmarks = np.vstack([archive[name] for name in archive if name.endswith("map.landmarks")])
    assert landmarks.shape[1] == encoding.encoded_column_count
    features = [feature for column in encoding.inputs for feature in column.numeric_features]
    scales = [feature.scale for feature in features]
    return landmarks[:, : len(features)] * scales + [feature.mean for feature in features]


def test_landmark_is_not_convex_combination_of_few_binary_rows(tmp_path):
    """A weighted mean of k binary rows has at most 2^k distinct entries."""
    inputs = (np.random.default_rng(0).random((600, 80)) < 0.4) * 1
    dgd_mpi.fit(inputs, inputs.sum(axis=1), simulate=3, n_features=200, out=tmp_path, **KERNEL_SETTINGS)
    assert min(len(np.unique(landmark.round(9))) for landmark in load_landmarks(tmp_path)) > 2**6


@pytest.mark.parametrize("rows_per_subject", [1, 12])
def test_landmark_distance_does_not_predict_membership(tmp_path, rows_per_subject):
    rng = np.random.default_rng(0)
    subjects = rng.standard_normal((600, 8))
    member_rows = np.repeat(subjects[:300], rows_per_subject, axis=0)
    inputs = np.column_stack([member_rows, rng.standard_normal(len(member_rows))])
    dgd_mpi.fit_sites(np.split(inputs, 3), np.split(inputs[:, 0], 3), n_features=600, out=tmp_path, **KERNEL_SETTINGS)
    distances = KDTree(load_landmarks(tmp_path)[:, :8]).query(subjects)[0]
    assert roc_auc_score(np.arange(600) < 300, -distances) < 0.56


def test_landmarks_lie_outside_affine_span_of_small_site(tmp_path):
    sites = [np.random.default_rng(row_count).standard_normal((row_count, 9)) for row_count in (5, 300, 301)]
    dgd_mpi.fit_sites(sites, [x[:, 0] for x in sites], n_features=600, out=tmp_path, **KERNEL_SETTINGS)
    origin = sites[0][0]
    complement_basis = np.linalg.svd(sites[0][1:] - origin)[2][4:]
    assert np.linalg.norm((load_landmarks(tmp_path) - origin) @ complement_basis.T, axis=1).min() > 0.01


def test_landmark_noise_is_not_determined_by_seed(tmp_path):
    """If it were, the landmarks of two tables would be an exact linear function of each other."""
    landmark_sets = []
    for data_seed in range(2):
        output_directory = tmp_path / str(data_seed)
        dgd_mpi.fit(
            *make_smooth_data(90, data_seed), simulate=3, n_features=80, out=output_directory, **KERNEL_SETTINGS
        )
        landmark_sets.append(load_landmarks(output_directory))
    assert np.abs(np.corrcoef(np.hstack(landmark_sets).T)[:3, 3:]).max() < 0.5
