"""The typed schema of report.json and of the scores that `evaluate` prints. `report.Report` is the root."""
