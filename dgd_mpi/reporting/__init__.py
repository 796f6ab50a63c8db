"""The outputs of a run: its directory, the text summary, the HTML report and prediction files."""
