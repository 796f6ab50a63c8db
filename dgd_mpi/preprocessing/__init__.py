"""Distributed preprocessing: fitting one encoding for all sites from secure aggregates, and applying it to new rows."""
