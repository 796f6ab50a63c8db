"""Experiments that test the paper's claims, compare methods and measure speed-up.

`study NAME` imports the module NAME of this package and calls its `run_study(flags) -> StudyResult`, where `flags`
holds the parsed arguments that `flags.py` declares for that study.
"""
