"""The direction in which a text is written. A browser would guess it from the first letter."""

import re

from markupsafe import Markup

from ...data.text.languages import is_right_to_left, script_of

CODE = re.compile(r"(</?[A-Za-z][^<>]*>|\{[ -z]*\}|&#?\w+;|%[\d$.]*[A-Za-z@])", re.ASCII)


def direction_of(language: str) -> str:
    """`rtl` or `ltr`, by the script that the tag names or implies. `auto` if it is no language."""
    if not script_of(language):
        return "auto"
    return "rtl" if is_right_to_left(language) else "ltr"


def written_in(text: str, language: str) -> Markup:
    """Tags and placeholders run from left to right in any language."""
    direction = direction_of(language)
    parts = CODE.split(text) if direction == "rtl" else [text]
    parts[1::2] = [Markup('<bdi dir="ltr">{}</bdi>').format(each) for each in parts[1::2]]
    return Markup('<bdi dir="{}">{}</bdi>').format(direction, Markup().join(parts))
