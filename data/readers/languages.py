"""Tell which language a tag, a column's label or a file's name stands for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from ... import InputError
from ..source import Languages
from ..text.languages import (
    base_language,
    codes_for,
    language_names,
    matches,
    parse_tag,
    regions_and_scripts,
    stated_script,
)

_ROLES = (
    {"source", "src", "original", "input", "msgid"},
    {"target", "tgt", "trg", "translation", "translated", "output", "reference", "msgstr"},
)
_FILLERS = {"text", "sentence", "sentences", "sent", "segment", "string", "phrase"}
# Indonesian and Norwegian, but as labels nearly always a row number.
_COUNTERS = {"id", "no", "nr"}


class OtherLanguages(InputError):
    """A file lacks the two languages that are asked for, and may well hold others."""


def side_of(tag: str, languages: Languages) -> int | None:
    """0 for the source language, 1 for the target, None for any other."""
    sides = [side for side in (0, 1) if matches(tag, languages[side])]
    if len(sides) == 2:  # such as en and en-GB
        sides = [side for side in sides if parse_tag(tag) == parse_tag(languages[side])]
    return sides[0] if len(sides) == 1 else None


def best_matches(tags: Sequence[str], languages: Languages, side: int) -> list[int]:
    """The positions of the tags for one side: the exact ones, or else the regional ones."""
    found = [index for index, tag in enumerate(tags) if side_of(tag, languages) == side]
    exact = [index for index in found if parse_tag(tags[index]) == parse_tag(languages[side])]
    return exact or found


@dataclass
class SeenTags:
    """The language tags of one file so far. A side keeps to the script in which it began."""

    languages: Languages
    stated: set[str] = field(default_factory=set)
    scripts: dict[int, str] = field(default_factory=dict)  # by side

    def keeps_script(self, side: int, tag: str) -> bool:
        script = stated_script(tag)
        return not script or self.scripts.setdefault(side, script) == script

    def choose(self, tags: Sequence[str], side: int) -> int | str:
        """The position of the tag to read for one side, or the reason why there is none."""
        self.stated.update(tags)
        found = best_matches(tags, self.languages, side)
        reason = "other_script" if found else "missing_language"
        return next((at for at in found if self.keeps_script(side, tags[at])), reason)


def is_reversed(source: str | None, target: str | None, languages: Languages) -> bool | None:
    """Whether a file's own direction is opposite to ours. None if it has other languages."""
    for swap, wanted in ((False, languages), (True, languages[::-1])):
        stated = zip((source, target), wanted, strict=True)
        if all(not tag or matches(tag, language) for tag, language in stated):
            return swap
    return None


def wrong_languages(name: str, found: Iterable[str], languages: Languages) -> InputError:
    return OtherLanguages(
        f"{name}: it has no pairs of {languages.source} and {languages.target}. "
        f"Its languages are: {', '.join(sorted(found)) or 'not stated'}."
    )


def label_language(label: str, languages: Languages) -> str:
    """The tag that a label such as "English (US)" or "text_de" names, or else ""."""
    if len(label) > 60 or label.rstrip().endswith((".", "!", "?")):
        return ""
    names = _language_names(languages)
    for text in (label, label.partition("(")[0]):
        words = [word for word in _words(text) if word not in _ROLES[0] | _ROLES[1]]
        if " ".join(words) in names:
            return names[" ".join(words)]
        is_tag = words and words[0] in names and re.search(r"[-_(]", text)
        if is_tag and regions_and_scripts().issuperset(words[1:]):
            return "-".join([names[words[0]], *words[1:]])
    return ""


def label_role(label: str) -> int | None:
    """0 for a label such as "Source text", 1 for one such as "Translation", or else None."""
    words = _words(label.removeprefix("translation."))
    return next((side for side in (0, 1) if len(words) == 1 and words[0] in _ROLES[side]), None)


def _words(label: str) -> list[str]:
    words = re.split(r"[\s\-_.:/()\[\]*]+", label.casefold())
    return [word for word in words if word and word not in _FILLERS]


@cache
def _language_names(languages: Languages) -> dict[str, str]:
    """Languages by code, and by their names in English and in both of ours."""
    ours = [base_language(language) for language in languages]
    names = {
        " ".join(_words(name)): tag
        for locale in (*ours, "en")
        for tag, name in language_names(locale).items()
        if len(tag.partition("-")[0]) == 2 or tag in ours
    }
    codes = {code: code for code in names.values() if len(code) == 2 and code not in _COUNTERS}
    # Only our own three-letter codes: too many of the others are everyday words.
    aliases = {code: own for own in ours for code in codes_for(own) if code not in _COUNTERS}
    as_given = {language.lower(): language for language in languages if language.isalpha()}
    return names | codes | aliases | {code: code for code in ours} | as_given
