"""SVG, in which text stays text: the viewer's own fonts shape it, so every script comes out right.

A plotting library would draw the letters itself, in the fonts of whichever machine ran it.
"""

import re
import unicodedata
from collections.abc import Iterable

from markupsafe import Markup, escape

INK, QUIET, GRID = "#1f272d", "#66727d", "#e3e7ea"
COLOURS = ("#2272b4", "#e8710a", "#2e9e5b", "#c82d4c", "#8a63bf", "#8c564b", "#d662b0", "#17a2b8")
FONT_SIZE = 12

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def element(name: str, *content: str, **attributes: object) -> Markup:
    """Plain strings are escaped. `stroke_width` stands for `stroke-width`."""
    written = "".join(
        f' {key.replace("_", "-")}="{escape(round(v, 2) if isinstance(v, float) else v)}"'
        for key, v in attributes.items()
    )
    inside = Markup("").join(content)
    return Markup(_NOT_IN_XML.sub("\ufffd", f"<{name}{written}>{inside}</{name}>"))


def picture(width: float, height: float, parts: Iterable[Markup], title: str) -> Markup:
    """A whole SVG, to stand in a page or to be a file."""
    return element(
        "svg",
        element("rect", width="100%", height="100%", fill="#fff"),
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        width=round(width),
        height=round(height),
        viewBox=f"0 0 {round(width)} {round(height)}",
        role="img",
        aria_label=title,
        font_family="system-ui, sans-serif",
        font_size=FONT_SIZE,
        fill=INK,
    )


def text(x: float, y: float, words: str, anchor: str = "start", **attributes: object) -> Markup:
    return element("text", words, x=x, y=y, dy=".35em", text_anchor=anchor, **attributes)


def line(x1: float, y1: float, x2: float, y2: float, colour: str, **attributes: object) -> Markup:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, **attributes)


def width_of(texts: Iterable[str]) -> float:
    """About the room that the longest needs. Only the viewer knows exactly."""

    def width(words: str) -> float:
        return sum(1.05 if unicodedata.east_asian_width(c) in "WF" else 0.62 for c in words)

    return FONT_SIZE * max(map(width, texts), default=0)
