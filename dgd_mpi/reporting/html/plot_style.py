"""The matplotlib style and helpers of all plots. Figures are created without pyplot, so they need no display."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, Locator, LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from dgd_mpi.utils.files import open_atomic
from dgd_mpi.utils.formatting import sanitize_text

# The first six are from Okabe and Ito's palette, which is safe for colour-blind readers.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933", "#444444"
BLUE, ORANGE, GREEN = COLOURS[:3]
GREY = "#777777"
MARKERS = "osD^vPX"
GAMMA = "\N{GREEK SMALL LETTER GAMMA}"
MAX_LABEL_LENGTH = 56
SMALL_PLOT_WIDTH_INCHES = 3.5  # fits the screen of a phone
MAX_SMALL_TITLE_LENGTH = 34  # the characters that fit that width
_RC_PARAMS: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.5,
    "errorbar.capsize": 2,
    "svg.fonttype": "none",  # the browser renders the text, so any script is supported
}


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the style while figures are drawn and saved. Ignore the user's matplotlibrc, which may enable TeX."""
    with matplotlib.style.context(_RC_PARAMS, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def create_subplots(subplot_count: int, width: float = 4.6, height: float = 3.8) -> tuple[Figure, list[Axes]]:
    """Return a figure and its row of `subplot_count` axes, each `width` by `height` inches."""
    figure = Figure((subplot_count * width, height), layout="constrained")
    return figure, list(figure.subplots(1, subplot_count, squeeze=False)[0])


def create_small_plot(title: str, height: float) -> tuple[Figure, Axes]:
    """Return a gallery figure of `height` inches and its axes. `title` is escaped, so it can be user data."""
    figure, (axes,) = create_subplots(1, SMALL_PLOT_WIDTH_INCHES, height)
    figure.suptitle(escape_label(title, MAX_SMALL_TITLE_LENGTH), x=0.02, ha="left", size=_RC_PARAMS["axes.titlesize"])
    return figure, axes


def get_series_style(series_index: int) -> dict[str, Any]:
    """Return the colour and marker of the series at `series_index`, as keyword arguments of `Axes.plot`."""
    return {"color": COLOURS[series_index % len(COLOURS)], "marker": MARKERS[series_index % len(MARKERS)]}


def escape_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `text` with its middle elided beyond `max_length`, and with `$` escaped so that it is not mathtext."""
    half_length = max_length // 2
    shortened = text if len(text) <= max_length else f"{text[:half_length]}…{text[-half_length:]}"
    return sanitize_text(shortened).replace("$", r"\$")


def create_legend_handle(label: str, **line_style: Any) -> Line2D:
    """Return a proxy artist that shows `line_style` under `label` in a legend. It is grey by default."""
    line_style.setdefault("color", GREY)
    return Line2D([], [], label=label, **line_style)


def add_bottom_legend(figure: Figure, handles: list[Any], column_count: int = 5) -> None:
    """Add a legend of `handles` below the axes of `figure`, in at most `column_count` columns.

    The figure grows by the height of the legend, so that the axes keep their size.
    """
    entry_widths_inches = sorted((0.6 + 0.068 * len(handle.get_label()) for handle in handles), reverse=True)
    while column_count > 1 and sum(entry_widths_inches[:column_count]) > figure.get_figwidth():
        column_count -= 1
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(handles) / column_count))
    figure.legend(handles=handles, loc="outside lower center", ncols=column_count)


def set_compact_ticks(axis: Axis, prefer_integers: bool = False) -> None:
    """Give `axis` few and short tick labels, at integers if `prefer_integers`. Call after plotting."""
    has_long_labels = max(map(abs, axis.get_view_interval())) >= 10_000
    axis.set_major_locator(MaxNLocator(4 if has_long_labels else 5, steps=[1, 2, 5, 10], integer=prefer_integers))
    if has_long_labels:
        axis.set_major_formatter(EngFormatter(sep=""))


def _create_log_locator(limit_ratio: float, allows_dense_ticks: bool) -> Locator:
    """Return the tick locator of a logarithmic axis whose upper limit is `limit_ratio` times its lower limit."""
    if not allows_dense_ticks:
        return LogLocator(subs=(1, 3)) if limit_ratio > 4 else MaxNLocator(3, steps=[1, 2, 2.5, 5, 10])
    if limit_ratio > 3:
        return LogLocator(subs=(1, 2, 5) if limit_ratio > 8 else range(1, 10))
    return MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10])


def set_log_scale(axes: Axes, axis_names: str = "xy") -> None:
    """Make the `axis_names` of `axes` logarithmic. Call after plotting.

    An axis that spans few decades gets additional ticks, labelled with plain numbers.
    """
    for axis_name in axis_names:
        axes.set(**{f"{axis_name}scale": "log"})
        axis = axes.xaxis if axis_name == "x" else axes.yaxis
        lower, upper = axis.get_view_interval()
        if upper / lower < 400:
            allows_dense_ticks = axis_name == "y" or (lower > 0.01 and upper < 2000)  # long x labels would overlap
            axis.set_major_locator(_create_log_locator(upper / lower, allows_dense_ticks))
            axis.set_major_formatter(EngFormatter(sep="") if upper > 2000 else StrMethodFormatter("{x:,.6g}"))
            axis.set_minor_formatter(NullFormatter())


def write_png(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` atomically, as a PNG image."""
    with open_atomic(path) as file:
        figure.savefig(file, format="png", dpi=110)


def render_svg(figure: Figure) -> bytes:
    """Return `figure` as an SVG document without metadata."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return buffer.getvalue()
