"""The settings of a run, each declared once in a frozen dataclass. Imports no numpy, so that --help is fast."""
