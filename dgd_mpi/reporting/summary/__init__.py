"""The text summary of a run, and the text output of `evaluate`."""
