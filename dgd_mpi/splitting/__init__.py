"""Validation splits that respect dependence between rows: subjects, time, serial correlation and duplicates."""
