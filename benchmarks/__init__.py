"""Benchmarks of speed and accuracy. Run `python -m benchmarks --help` from the repository root."""
