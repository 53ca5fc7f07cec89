"""The source sentence for each plural form of a message.

A model cannot tell which form "%d files" is to have. It is given "2 files" for Russian's form for
a few and "5 files" for that for many, and the placeholder then takes the number's place again.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..readers.po_file import PluralRule
from ..text.placeholders import Kind, Part, parse

# Zero comes late, since a model may well write "no files" for it.
_SAMPLES = (*range(1, 200), 0, 1000, 2000, 1_000_000, 2_000_000)
_NUMBER = re.compile(r"\d++(?:[,.'’٬ \xa0\u2009\u202f]\d{3}(?!\d))*+")
_COUNT_NAME = re.compile(r"%L?n$|(?i:count|num|total|amount)|\Wn\W")
_INTEGER_FORMAT = re.compile(r"%.*[diu]|%<PRI[diu].*|\{.*:.*[dn]\}")
_WORD = re.compile(r"\w+|[^\w\s]")
_WORDS_FOR_ONE = ("one", "a", "an", "1")
_NOUN_DISTANCE = 3  # the most words from a count to the noun that it counts


class NumberedText(NamedTuple):
    """A message with a number in place of the placeholder for its count."""

    text: str
    number: int
    placeholder: str
    original: str  # the message with the placeholder

    def with_placeholder(self, translation: str) -> str | None:
        """A translation of `text` with the placeholder back.

        None if the number is gone, or has changed places with a field such as %s, so that the
        program's values would go to the wrong fields.
        """

        def restored(found: re.Match[str]) -> str:
            return self.placeholder if _value(found[0]) == self.number else found[0]

        pieces = (
            _NUMBER.sub(restored, part.text) if part.kind == Kind.TEXT else part.text
            for part in parse(translation)
        )
        result = "".join(pieces)
        is_sound = result != translation and _signature(result) == _signature(self.original)
        return result if is_sound else None


def numbers_by_form(rule: PluralRule) -> list[list[int]]:
    """Some whole numbers that take each form. A form that is only for fractions has none."""
    forms = {number: rule.form_of(number) for number in _SAMPLES}
    return [[number for number in forms if forms[number] == form] for form in range(rule.forms)]


def source_for(singular: str, plural: str, numbers: Sequence[int]) -> NumberedText | str:
    """What to translate for the plural form that these numbers take."""
    placeholder = _count_placeholder(singular, plural)
    is_for_one = 1 in numbers and 2 not in numbers
    is_for_one_alone = list(numbers) == [1]
    if placeholder is None:
        has_same_fields = _signature(singular) == _signature(plural)
        return singular if is_for_one_alone or (is_for_one and has_same_fields) else plural

    if is_for_one:
        # French has this form for 0 too, and Russian for 21, so "One file" will not do for them.
        counted = singular if is_for_one_alone else _showing_count(singular, plural, placeholder)
        if counted and _signature(counted) == _signature(plural):
            return _numbered(counted, placeholder, 1)
        if is_for_one_alone:
            return singular
    taken = set(map(_value, _NUMBER.findall(_words_only(plural))))
    free = [number for number in numbers if number != 1 and number not in taken]
    return _numbered(plural, placeholder, free[0]) if free else plural


class _Count(NamedTuple):
    """The placeholder that shows a message's count."""

    text: str
    position: int  # among the message's fields


def _count_placeholder(singular: str, plural: str) -> _Count | None:
    """The field of the plural that shows the count, by its name, its place or its format."""
    singular_words = set(_WORD.findall(_words_only(singular).lower()))
    singular_fields = {part.text for part in parse(singular) if _is_field(part)}
    parts = parse(plural)
    places = [at for at, part in enumerate(parts) if _is_field(part)]
    candidates = []
    for index, at in enumerate(places):
        field = parts[at].text
        following = parts[at + 1].text if parts[at + 1 :] and not _is_field(parts[at + 1]) else ""
        if parts[at + 1 : at + 2] and parts[at + 1].kind == Kind.CLOSE:  # <b>%d</b> files
            following = "".join(part.text for part in parts[at + 2 : at + 3])
        words = _WORD.findall(following.lower())[:_NOUN_DISTANCE]
        changed = [distance for distance, word in enumerate(words) if word not in singular_words]
        is_integer = bool(_INTEGER_FORMAT.fullmatch(field))
        if not is_integer:  # %s stands for a name in "%s has new files"
            changed = [distance for distance in changed if distance < _NOUN_DISTANCE - 1]
        nearness = _NOUN_DISTANCE - changed[0] if changed else 0
        is_named = bool(_COUNT_NAME.search(field))
        evidence = (field not in singular_fields, is_named or is_integer, nearness, is_named)
        if any(evidence):
            candidates.append((evidence, _Count(field, index)))
    return max(candidates, key=lambda each: each[0])[1] if candidates else None


def _showing_count(singular: str, plural: str, count: _Count) -> str | None:
    """The singular with the count's placeholder: "%d file" for "One file" beside "%d files"."""
    if _signature(singular) == _signature(plural):
        return singular
    singular_words = singular.split(" ")
    plural_words = plural.split(" ")
    if count.text not in plural_words:
        return None
    at = plural_words.index(count.text)
    if at >= len(singular_words):
        return None
    next_initials = [" ".join(words[at + 1 :])[:1] for words in (singular_words, plural_words)]
    is_parallel = len(singular_words) == len(plural_words) and len(set(next_initials)) == 1
    if not is_parallel and singular_words[at].lower() not in _WORDS_FOR_ONE:
        return None
    singular_words[at] = count.text
    return " ".join(singular_words)


def _numbered(text: str, count: _Count, number: int) -> NumberedText | str:
    """A message with a number for its count, or as it is if the number would join another."""
    parts = parse(text)
    fields = [at for at, part in enumerate(parts) if _is_field(part)]
    places = [at for at in fields if parts[at].text == count.text]
    if parts[places[0]].keeps_its_turn:  # another %d is another value
        places = [fields[count.position]]
    pieces = [str(number) if at in places else part.text for at, part in enumerate(parts)]
    numbered = NumberedText("".join(pieces), number, count.text, text)
    return numbered if numbered.with_placeholder(numbered.text) == text else text


def _is_field(part: Part) -> bool:
    return part.kind == Kind.FIELD and part.text[0] in "%{$" and part.text != "%%"


def _signature(text: str) -> tuple[list[str], list[str]]:
    """The fields that a translation must have: the positional ones in order, and the named ones."""
    fields = [part for part in parse(text) if _is_field(part)]
    positional = [part.text for part in fields if part.keeps_its_turn]
    return positional, sorted(part.text for part in fields if not part.keeps_its_turn)


def _words_only(text: str) -> str:
    return " ".join(part.text for part in parse(text) if part.kind == Kind.TEXT)


def _value(number: str) -> int:
    """The value of a number in any script's digits, or -1 if it is far too long to be a sample."""
    digits = "".join(filter(str.isdecimal, number))
    return int(digits) if len(digits) < 20 else -1
