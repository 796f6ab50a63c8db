"""HTML building blocks on ElementTree. Every string becomes a text node, so user data cannot inject markup."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from matplotlib.figure import Figure

from dgd_mpi.reporting.html import plot_style
from dgd_mpi.utils.formatting import format_number, sanitize_text

Content = Element | str
Elements = Iterator[Element]

MAX_EXPANDED_ROWS = 16  # further rows of a table are collapsed


def format_aligned_number(value: float, significant_digits: int = 4) -> str:
    """Format `value` to `significant_digits` with trailing zeros, so that the numbers in a table column align."""
    if abs(value) >= 10 ** (significant_digits - 1):
        return format_number(value, significant_digits)
    return f"{value:#.{significant_digits}g}"


def create_element(tag_name: str, *contents: Content, css_class: str = "", **attributes: str) -> Element:
    """Return an HTML element. Control characters in its text and attributes become spaces.

    Args:
        tag_name: The type of element.
        *contents: Its child elements and text, in order.
        css_class: Its `class` attribute, if not empty.
        **attributes: Its other attributes.
    """
    element = Element(tag_name, {name: sanitize_text(value) for name, value in attributes.items()})
    if css_class:
        element.set("class", css_class)
    for content in contents:
        if not isinstance(content, str):
            element.append(content)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + sanitize_text(content)
        else:
            element.text = (element.text or "") + sanitize_text(content)
    return element


def render_note(text: str) -> Element:
    """Render `text` as a paragraph in small type."""
    return create_element("p", text, css_class="note")


def render_table(header: Sequence[str], rows: Iterable[Sequence[Content]], css_class: str = "") -> Element:
    """Render `header` and `rows` as a table of `css_class`. The first column is left-aligned, the others right."""
    header_row = create_element("tr", *(create_element("th", name, scope="col") for name in header))
    body_rows = (create_element("tr", *(create_element("td", cell) for cell in row)) for row in rows)
    table = create_element(
        "table", create_element("thead", header_row), create_element("tbody", *body_rows), css_class=css_class
    )
    return create_element("div", table, css_class="scrollable")


def render_collapsible_table(header: Sequence[str], rows: Sequence[Sequence[Content]]) -> Element:
    """Render `header` and `rows` as a table whose rows after `MAX_EXPANDED_ROWS` are collapsed."""
    container = create_element("div", render_table(header, rows[:MAX_EXPANDED_ROWS]))
    if collapsed_rows := rows[MAX_EXPANDED_ROWS:]:
        summary = create_element("summary", f"The other {len(collapsed_rows):,}")
        container.append(create_element("details", summary, render_table(header, collapsed_rows)))
    return container


def render_bar(fraction: float, text: str) -> Element:
    """Render `text` beside a bar that fills `abs(fraction)` of its track, in another colour if negative."""
    fill = create_element(
        "span", style=f"width:{min(abs(fraction), 1):.1%}", css_class="negative" if fraction < 0 else "positive"
    )
    return create_element("span", text, create_element("span", fill, css_class="track"), css_class="bar")


def _render_image(figure: Figure, caption: str) -> Element:
    """Embed `figure` as an SVG image, with the first sentence of `caption` as its alternative text."""
    data_url = "data:image/svg+xml;base64," + base64.b64encode(plot_style.render_svg(figure)).decode()
    return create_element("img", src=data_url, alt=caption.partition(". ")[0])


def render_figure(figure: Figure, caption: str) -> Element:
    """Render a wide `figure` above `caption`. It scrolls on a narrow screen, where its text would be too small."""
    image = create_element("div", _render_image(figure, caption), css_class="scrollable wide")
    return create_element("figure", image, create_element("figcaption", caption))


def render_gallery(figures: Iterable[Figure], caption: str) -> Element:
    """Render small `figures` above one `caption`, with as many side by side as fit."""
    images = create_element("div", *(_render_image(figure, caption) for figure in figures), css_class="gallery")
    return create_element("figure", images, create_element("figcaption", caption))
