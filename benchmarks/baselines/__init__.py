"""Baselines from other libraries, each in its fastest comparable configuration. Each command prints one JSON object."""
