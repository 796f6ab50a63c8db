"""Hyperparameter search for the kernel model, by cross-validated ridge regression on subsamples.

`model_space` is the entry point, `config` holds every tuning constant, and `fixed_feature_map` builds a feature map
without a search.
"""
