"""Inspecting the features to which a numeric input is encoded."""

from support.encoding import find_input, fit_encoding


def fit_feature_names(sites, **options):
    """Return the names of the numeric features of the input "x". There are none if it is dropped."""
    encoding, _ = fit_encoding(sites, **options)
    spec = find_input(encoding)
    return [feature.name for feature in spec.numeric_features] if spec else []
