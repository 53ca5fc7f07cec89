"""SVG, in which text stays text: the viewer's own fonts shape it, so every script comes out right.

A plotting library would draw the letters itself, in the fonts of whichever machine ran it.
"""

import re
import unicodedata
from collections.abc import Iterable

from markupsafe import Markup, escape

INK = "#1f272d"  # the colour of text
QUIET = "#66727d"  # the colour of lesser text, such as an axis's numbers
GRID = "#e3e7ea"
COLOURS = ("#2272b4", "#e8710a", "#2e9e5b", "#c82d4c", "#8a63bf", "#8c564b", "#d662b0", "#17a2b8")
FONT_SIZE = 12

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def element(name: str, *content: str, **attributes: object) -> Markup:
    """Return an SVG element with this content and these attributes. Plain strings are escaped.

    An underscore in an attribute's name becomes a dash, as in `stroke_width`.
    """
    attribute_text = "".join(_attribute(key, value) for key, value in attributes.items())
    inside = Markup("").join(content)
    return Markup(_NOT_IN_XML.sub("\ufffd", f"<{name}{attribute_text}>{inside}</{name}>"))


def _attribute(key: str, value: object) -> str:
    """Format one XML attribute, after a space, with its value escaped and any float rounded."""
    if isinstance(value, float):
        value = round(value, 2)
    return f' {key.replace("_", "-")}="{escape(value)}"'


def picture(width: float, height: float, parts: Iterable[Markup], title: str) -> Markup:
    """Return a whole SVG of these parts on a white ground, to stand in a page or to be a file."""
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
    """Return an SVG text element at (x, y), centred vertically and aligned by `anchor`."""
    return element("text", words, x=x, y=y, dy=".35em", text_anchor=anchor, **attributes)


def line(x1: float, y1: float, x2: float, y2: float, colour: str, **attributes: object) -> Markup:
    """Return an SVG line of this colour from (x1, y1) to (x2, y2)."""
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, **attributes)


def width_of(texts: Iterable[str]) -> float:
    """Estimate the width in pixels of the widest of these texts. Only the viewer knows exactly."""
    return FONT_SIZE * max(map(_width_in_ems, texts), default=0)


def _width_in_ems(label: str) -> float:
    """Estimate a text's width in units of the font size. East Asian characters are wider."""
    return sum(
        1.05 if unicodedata.east_asian_width(character) in "WF" else 0.62 for character in label
    )
