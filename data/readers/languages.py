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

_SOURCE_WORDS = {"source", "src", "original", "input", "msgid"}
_TARGET_WORDS = {
    "target",
    "tgt",
    "trg",
    "translation",
    "translated",
    "output",
    "reference",
    "msgstr",
}
_ROLE_WORDS = _SOURCE_WORDS | _TARGET_WORDS
_FILLERS = {"text", "sentence", "sentences", "sent", "segment", "string", "phrase"}
# Indonesian and Norwegian, but as labels nearly always a row number.
_COUNTERS = {"id", "no", "nr"}


class OtherLanguages(InputError):
    """The error for a file that lacks the two wanted languages, and may well hold others."""


def side_of(tag: str, languages: Languages) -> int | None:
    """Return 0 if a tag names the source language, 1 for the target, and None for any other."""
    sides = [side for side in (0, 1) if matches(tag, languages[side])]
    if len(sides) == 2:  # such as en and en-GB
        sides = [side for side in sides if parse_tag(tag) == parse_tag(languages[side])]
    return sides[0] if len(sides) == 1 else None


def best_matches(tags: Sequence[str], languages: Languages, side: int) -> list[int]:
    """Return the positions of the tags that name the source (0) or the target (1) language.

    Exact tags come alone, if there are any. Otherwise regional ones count too.
    """
    matching = [index for index, tag in enumerate(tags) if side_of(tag, languages) == side]
    exact = [index for index in matching if parse_tag(tags[index]) == parse_tag(languages[side])]
    return exact or matching


@dataclass
class SeenTags:
    """The language tags of one file so far. A side keeps to the script in which it began."""

    languages: Languages
    stated: set[str] = field(default_factory=set)
    scripts: dict[int, str] = field(default_factory=dict)  # by side

    def keeps_script(self, side: int, tag: str) -> bool:
        """Return whether a tag agrees with the first script that was stated for its side.

        The first script is remembered here. A tag that states no script always agrees.
        """
        script = stated_script(tag)
        return not script or self.scripts.setdefault(side, script) == script

    def choose(self, tags: Sequence[str], side: int) -> int | str:
        """Return the position of the tag to read for one side, or the reason why there is none."""
        self.stated.update(tags)
        positions = best_matches(tags, self.languages, side)
        for position in positions:
            if self.keeps_script(side, tags[position]):
                return position
        return "other_script" if positions else "missing_language"


def is_reversed(source: str | None, target: str | None, languages: Languages) -> bool | None:
    """Return whether a file states the reverse of our direction, or None for other languages."""

    def agrees_with(direction: Languages) -> bool:
        stated = zip((source, target), direction, strict=True)
        return all(matches(tag, language) for tag, language in stated if tag)

    if agrees_with(languages):
        return False
    return True if agrees_with(languages.swapped) else None


def wrong_languages(file_name: str, stated: Iterable[str], languages: Languages) -> InputError:
    """Return the error for a file that states other languages than the two wanted ones."""
    return OtherLanguages(
        f"{file_name}: it has no pairs of {languages.source} and {languages.target}. "
        f"Its languages are: {', '.join(sorted(stated)) or 'not stated'}."
    )


def label_language(label: str, languages: Languages) -> str:
    """Return the language tag that a label such as "English (US)" or "text_de" names, or ""."""
    if len(label) > 60 or label.rstrip().endswith((".", "!", "?")):  # This is a sentence.
        return ""
    tag_by_name = _tags_by_name(languages)
    before_brackets = label.partition("(")[0]
    for text in (label, before_brackets):
        words = [word for word in _label_words(text) if word not in _ROLE_WORDS]
        name = " ".join(words)
        if name in tag_by_name:
            return tag_by_name[name]
        may_have_subtags = words and words[0] in tag_by_name and re.search(r"[-_(]", text)
        if may_have_subtags and regions_and_scripts().issuperset(words[1:]):
            return "-".join([tag_by_name[words[0]], *words[1:]])
    return ""


def label_role(label: str) -> int | None:
    """Return 0 for a label such as "Source text", 1 for one such as "Translation", or else None."""
    words = _label_words(label.removeprefix("translation."))
    if len(words) != 1:
        return None
    if words[0] in _SOURCE_WORDS:
        return 0
    return 1 if words[0] in _TARGET_WORDS else None


def _label_words(label: str) -> list[str]:
    """Split a label into words in lower case, without fillers such as "text" and "sentence"."""
    words = re.split(r"[\s\-_.:/()\[\]*]+", label.casefold())
    return [word for word in words if word and word not in _FILLERS]


@cache
def _tags_by_name(languages: Languages) -> dict[str, str]:
    """Return language tags by what a label may call them: a code, or a name.

    The names are those in English and in the two given languages.
    """
    our_codes = [base_language(language) for language in languages]
    tags = {}
    for locale in (*our_codes, "en"):
        for tag, name in language_names(locale).items():
            has_two_letter_code = len(tag.partition("-")[0]) == 2
            if has_two_letter_code or tag in our_codes:
                tags[" ".join(_label_words(name))] = tag
    tags |= {code: code for code in tags.values() if len(code) == 2 and code not in _COUNTERS}
    # Only our own three-letter codes count: too many of the others are everyday words.
    for code in our_codes:
        tags |= {alias: code for alias in codes_for(code) if alias not in _COUNTERS}
    tags |= {code: code for code in our_codes}
    tags |= {language.lower(): language for language in languages if language.isalpha()}
    return tags
