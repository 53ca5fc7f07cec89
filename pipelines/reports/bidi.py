"""The direction in which a text is written. A browser would guess it from the first letter."""

import re

from markupsafe import Markup

from ...data.text.languages import is_right_to_left, script_of

CODE = re.compile(r"(</?[A-Za-z][^<>]*>|\{[ -z]*\}|&#?\w+;|%[\d$.]*[A-Za-z@])", re.ASCII)


def direction_of(language: str) -> str:
    """Return a language's HTML writing direction: `rtl`, `ltr`, or `auto` if it is no language.

    The direction is that of the script which the tag names or implies.
    """
    if not script_of(language):
        return "auto"
    return "rtl" if is_right_to_left(language) else "ltr"


def written_in(text: str, language: str) -> Markup:
    """Return the text as escaped HTML, marked with the writing direction of its language.

    Tags and placeholders within it run from left to right in any language.
    """
    direction = direction_of(language)
    parts = CODE.split(text) if direction == "rtl" else [text]
    # Splitting leaves the tags and placeholders at the odd places.
    parts[1::2] = [Markup('<bdi dir="ltr">{}</bdi>').format(code) for code in parts[1::2]]
    return Markup('<bdi dir="{}">{}</bdi>').format(direction, Markup().join(parts))
