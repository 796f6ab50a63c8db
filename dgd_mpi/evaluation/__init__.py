"""Evaluation of a fitted model of any type: scores, prediction intervals, importances and effect curves."""
