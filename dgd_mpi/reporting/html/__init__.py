"""The HTML report, and the plot style that it shares with the studies. The submodules require matplotlib."""

from dgd_mpi.errors import InputError


def require_matplotlib(feature_name: str) -> None:
    """Raise InputError if matplotlib is not installed. `feature_name` is what needs it, such as "the report"."""
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"{feature_name} requires matplotlib, which is not installed. Install the plot extra: "
            "pip install '.[plot]' in dgd_mpi's source directory"
        ) from error
