"""The direction in which a text is written. A browser would guess it from the first letter."""

import re

from markupsafe import Markup

from ...model.normalization import base_code

RIGHT_TO_LEFT = {"Adlm", "Arab", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa"}
CODE = re.compile(r"(</?[A-Za-z][^<>]*>|\{[ -z]*\}|&#?\w+;|%[\d$.]*[A-Za-z@])", re.ASCII)


def direction_of(language: str) -> str:
    """`rtl` or `ltr`, by the script that the tag names or implies. `auto` if it is no language."""
    from babel.core import get_global

    likely = get_global("likely_subtags").get(base_code(language), "")
    scripts = re.findall(r"[-_]([A-Z][a-z]{3})(?![a-z])", f"{language.title()} {likely}")
    return "auto" if not scripts else "rtl" if scripts[0] in RIGHT_TO_LEFT else "ltr"


def written_in(text: str, language: str) -> Markup:
    """Tags and placeholders run from left to right in any language."""
    direction = direction_of(language)
    parts = CODE.split(text) if direction == "rtl" else [text]
    parts[1::2] = [Markup('<bdi dir="ltr">{}</bdi>').format(each) for each in parts[1::2]]
    return Markup('<bdi dir="{}">{}</bdi>').format(direction, Markup().join(parts))
