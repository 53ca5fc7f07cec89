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
        """Return a translation of `text` with the placeholder back in place of the number.

        Return None if the number is gone, or has changed places with a field such as %s, so that
        the program's values would go to the wrong fields.
        """

        def restored(match: re.Match[str]) -> str:
            return self.placeholder if _number_value(match[0]) == self.number else match[0]

        pieces = (
            _NUMBER.sub(restored, part.text) if part.kind == Kind.TEXT else part.text
            for part in parse(translation)
        )
        result = "".join(pieces)
        is_sound = result != translation and _field_signature(result) == _field_signature(
            self.original
        )
        return result if is_sound else None


def numbers_by_form(rule: PluralRule) -> list[list[int]]:
    """Return some whole numbers for each plural form. A form only for fractions gets none."""
    forms = {number: rule.form_of(number) for number in _SAMPLES}
    return [[number for number in forms if forms[number] == form] for form in range(rule.forms)]


def source_for(singular: str, plural: str, numbers: Sequence[int]) -> NumberedText | str:
    """Return the source text to translate for the plural form that these numbers take.

    Where it can be done, the text shows one of the numbers in place of the count's placeholder.
    """
    placeholder = _count_placeholder(singular, plural)
    is_for_one = 1 in numbers and 2 not in numbers
    is_for_one_alone = list(numbers) == [1]
    if placeholder is None:
        has_same_fields = _field_signature(singular) == _field_signature(plural)
        singular_will_do = is_for_one_alone or (is_for_one and has_same_fields)
        return singular if singular_will_do else plural

    if is_for_one:
        # French has this form for 0 too, and Russian for 21, so "One file" will not do for them.
        counted = (
            singular if is_for_one_alone else _singular_with_count(singular, plural, placeholder)
        )
        if counted and _field_signature(counted) == _field_signature(plural):
            return _with_number(counted, placeholder, 1)
        if is_for_one_alone:
            return singular
    taken = set(map(_number_value, _NUMBER.findall(_words_only(plural))))
    free = [number for number in numbers if number != 1 and number not in taken]
    return _with_number(plural, placeholder, free[0]) if free else plural


class _Count(NamedTuple):
    """The placeholder that shows a message's count."""

    text: str
    position: int  # among the message's fields


class _Evidence(NamedTuple):
    """The signs that a field of a plural shows the count, from the strongest to the weakest."""

    is_only_in_plural: bool
    looks_numeric: bool  # by its name or its format
    noun_nearness: int
    is_named_as_count: bool


def _count_placeholder(singular: str, plural: str) -> _Count | None:
    """Return the plural's field that shows the count, judged by its name, place and format."""
    singular_words = set(_WORD.findall(_words_only(singular).lower()))
    singular_fields = {part.text for part in parse(singular) if _is_field(part)}
    parts = parse(plural)
    field_places = [place for place, part in enumerate(parts) if _is_field(part)]
    evidence_of: dict[_Count, _Evidence] = {}
    for position, place in enumerate(field_places):
        field = parts[place].text
        is_integer = bool(_INTEGER_FORMAT.fullmatch(field))
        is_named = bool(_COUNT_NAME.search(field))
        evidence = _Evidence(
            is_only_in_plural=field not in singular_fields,
            looks_numeric=is_named or is_integer,
            noun_nearness=_noun_nearness(_text_after(parts, place), singular_words, is_integer),
            is_named_as_count=is_named,
        )
        if any(evidence):
            evidence_of[_Count(field, position)] = evidence
    if not evidence_of:
        return None
    return max(evidence_of, key=lambda count: evidence_of[count])


def _text_after(parts: Sequence[Part], place: int) -> str:
    """Return the text that follows a field, past a closing tag as in `<b>%d</b> files`."""
    following = parts[place + 1 : place + 3]
    if not following or _is_field(following[0]):
        return ""
    if following[0].kind == Kind.CLOSE:
        return following[1].text if len(following) == 2 else ""
    return following[0].text


def _noun_nearness(text_after: str, singular_words: set[str], is_integer: bool) -> int:
    """Score how soon after a field comes a word that the singular lacks: 3 at once, 0 never."""
    # A field such as %s gets less reach, since it stands for a name in "%s has new files".
    reach = _NOUN_DISTANCE if is_integer else _NOUN_DISTANCE - 1
    for distance, word in enumerate(_WORD.findall(text_after.lower())[:reach]):
        if word not in singular_words:
            return _NOUN_DISTANCE - distance
    return 0


def _singular_with_count(singular: str, plural: str, count: _Count) -> str | None:
    """Return the singular with the count's placeholder in it, or None if it has no place for one.

    "One file" beside "%d files" gives "%d file".
    """
    if _field_signature(singular) == _field_signature(plural):
        return singular
    singular_words = singular.split(" ")
    plural_words = plural.split(" ")
    if count.text not in plural_words:
        return None
    place = plural_words.index(count.text)
    if place >= len(singular_words):
        return None
    singular_rest = " ".join(singular_words[place + 1 :])
    plural_rest = " ".join(plural_words[place + 1 :])
    is_parallel = len(singular_words) == len(plural_words) and singular_rest[:1] == plural_rest[:1]
    if not is_parallel and singular_words[place].lower() not in _WORDS_FOR_ONE:
        return None
    singular_words[place] = count.text
    return " ".join(singular_words)


def _with_number(text: str, count: _Count, number: int) -> NumberedText | str:
    """Return a message with a number for its count, or unchanged if that would join another."""
    parts = parse(text)
    fields = [place for place, part in enumerate(parts) if _is_field(part)]
    places = [place for place in fields if parts[place].text == count.text]
    if parts[places[0]].keeps_its_turn:  # another %d is another value
        places = [fields[count.position]]
    pieces = [str(number) if place in places else part.text for place, part in enumerate(parts)]
    numbered = NumberedText("".join(pieces), number, count.text, text)
    return numbered if numbered.with_placeholder(numbered.text) == text else text


def _is_field(part: Part) -> bool:
    """Return whether a part of a message is a field that takes a value, such as %d or {name}."""
    return part.kind == Kind.FIELD and part.text[0] in "%{$" and part.text != "%%"


def _field_signature(text: str) -> tuple[list[str], list[str]]:
    """Return a message's positional fields in their order, and its named fields sorted.

    A translation must have the same.
    """
    fields = [part for part in parse(text) if _is_field(part)]
    positional = [part.text for part in fields if part.keeps_its_turn]
    return positional, sorted(part.text for part in fields if not part.keeps_its_turn)


def _words_only(text: str) -> str:
    """Return a message's plain text, without its placeholders and tags."""
    return " ".join(part.text for part in parse(text) if part.kind == Kind.TEXT)


def _number_value(number: str) -> int:
    """Return the value of a number in any script's digits, or -1 if it has 20 digits or more."""
    digits = "".join(filter(str.isdecimal, number))
    return int(digits) if len(digits) < 20 else -1
