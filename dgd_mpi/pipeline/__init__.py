"""Whole jobs, from settings to results. The entry points are `train.run_job` and the functions of `evaluate`."""
