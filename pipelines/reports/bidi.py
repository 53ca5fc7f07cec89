"""The direction in which a text is written. A browser would guess it from the first letter."""

import re
from collections import Counter
from unicodedata import bidirectional

from markupsafe import Markup

from ...data.text.languages import is_right_to_left, script_of

CODE = re.compile(r"(</?[A-Za-z][^<>]*>|\{[ -z]*\}|&#?\w+;|%[\d$.]*[A-Za-z@])", re.ASCII)
FROM_LEFT = "\N{LEFT-TO-RIGHT ISOLATE}"
FROM_RIGHT = "\N{RIGHT-TO-LEFT ISOLATE}"
END = "\N{POP DIRECTIONAL ISOLATE}"


def direction_of(language: str) -> str:
    """Return a language's HTML writing direction: `rtl`, `ltr`, or `auto` if it is no language.

    The direction is that of the script which the tag names or implies.
    """
    if not script_of(language):
        return "auto"
    return "rtl" if is_right_to_left(language) else "ltr"


def runs_right_to_left(text: str, language: str = "") -> bool:
    """Return whether a text is to be laid out from the right.

    Its letters decide, without those of its tags. Where they run both ways, its language decides,
    or if that is not known, the majority.
    """
    classes = Counter(map(bidirectional, CODE.sub("", text)))
    from_right = classes["R"] + classes["AL"]
    direction = direction_of(language)
    if direction != "auto" and bool(from_right) == bool(classes["L"]):
        return direction == "rtl"
    return from_right > classes["L"]


def written_in(text: str, language: str) -> Markup:
    """Return the text as escaped HTML, marked with its writing direction.

    Tags and placeholders within it run from left to right in any language.
    """
    if not runs_right_to_left(text, language):
        return Markup('<bdi dir="ltr">{}</bdi>').format(text)
    parts = CODE.split(text)  # This leaves the tags and placeholders at the odd places.
    parts[1::2] = [Markup('<bdi dir="ltr">{}</bdi>').format(code) for code in parts[1::2]]
    return Markup('<bdi dir="rtl">{}</bdi>').format(Markup().join(parts))


def isolated(text: str) -> str:
    """Return a right-to-left text between Unicode's invisible marks for that, and any other as is.

    This does for plain text what `written_in` does for HTML.
    """
    if not runs_right_to_left(text):
        return text
    with_codes = CODE.sub(lambda code: f"{FROM_LEFT}{code[0]}{END}", text)
    return "\n".join(f"{FROM_RIGHT}{line}{END}" for line in with_codes.split("\n"))
