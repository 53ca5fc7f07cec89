"""What a translation must keep of its source: placeholders, numbers and terms; and no loops."""

import re
from collections import Counter
from collections.abc import Sequence

from .loops import ROUNDS, repeats
from .numbers import NUMBER, NumberCheck, check_numbers
from .placeholders import Kind, Part, joined, tag_pairs
from .words import cut_at

_TAG = re.compile(r"</\w+>?|<\w+/?>")
_ORDINARY = (Kind.TEXT, Kind.TERM)
REPEATS = "the translation repeats itself"


def broken_placeholders(source: Sequence[Part], translation: str, in_markup: bool) -> list[str]:
    """Return the placeholders that a translation loses, doubles, misorders or makes up."""
    wanted = [part for part in source if part.kind not in _ORDINARY]
    if not wanted and not in_markup:  # in plain text a bare < or & does no harm
        return _TAG.findall(translation) if "<" in strays(source) else []
    known = {part.text: part for part in wanted}
    pieces = cut_at(list(known), translation)
    written = [
        known[text] if index % 2 else Part(Kind.TEXT, text) for index, text in enumerate(pieces)
    ]
    in_terms = cut_at(list(known), " ".join(part.translation for part in source))[1::2]
    needed = Counter([*(part.text for part in wanted), *in_terms])
    present = Counter(pieces[1::2])
    if needed != present:
        return list((needed - present) + (present - needed))
    if not in_terms and _structure(source, known) != _structure(written, known):
        return list(known)
    between = "".join(pieces[::2])
    return [character for character in strays(source) if character in between]


def strays(source: Sequence[Part]) -> list[str]:
    """Return the characters that would spoil a source's markup or format, were they added."""
    ordinary = "".join(part.output for part in source if part.kind in _ORDINARY)
    special = joined([part for part in source if part.kind not in _ORDINARY])
    risky = [character for character in "<&>%{}[]$" if character in "<&" + special]
    return [character for character in risky if character not in ordinary]


def _structure(parts: Sequence[Part], known: dict[str, Part]) -> tuple[list[bool], list[str]]:
    """Return what two well-placed sets of the same placeholders have in common.

    That is how many pairs of tags hold something, and the order of those that keep their turn.
    """
    parts = [part if part.kind in _ORDINARY else _as_tag(known[part.text]) for part in parts]
    pairs = tag_pairs(parts)
    paired = {index for pair in pairs.items() for index in pair}
    is_filled = [
        closing > opening + 2 or bool(joined(parts[opening + 1 : closing]).strip())
        for opening, closing in pairs.items()
    ]
    in_turn = [
        part.text
        for index, part in enumerate(parts)
        if part.keeps_its_turn or (part.kind in (Kind.OPEN, Kind.CLOSE) and index not in paired)
    ]
    return sorted(is_filled), in_turn


def _as_tag(part: Part) -> Part:
    """Mark a placeholder as opening or closing if it is written so, whether or not it is paired.

    A tag whose partner stands in another sentence may be written like one that has its own here.
    """
    if not part.name or part.text.endswith("/>"):
        return part
    return part._replace(kind=Kind.CLOSE if part.text[1] == "/" else Kind.OPEN)


def numbers(source: Sequence[Part]) -> list[str]:
    """Return the numbers in a source's ordinary text."""
    texts = (part.text for part in source if part.kind == Kind.TEXT)
    return [number for text in texts for number in NUMBER.findall(text)]


def kept_numbers(source: Sequence[Part], translation: str) -> NumberCheck:
    """Return which numbers a translation lost or converted, but for those within placeholders."""
    text = "; ".join(part.text for part in source if part.kind == Kind.TEXT)
    if not NUMBER.search(text):
        return NumberCheck([], [])
    others = [part.output for part in source if part.kind != Kind.TEXT]
    return check_numbers(text, " ".join(cut_at(others, translation)[::2]))


def lost_terms(source: Sequence[Part], translation: str) -> list[Part]:
    """Return the terms whose translations are missing. One that stands twice is needed twice."""
    terms = [part for part in source if part.kind == Kind.TERM]
    present = Counter(cut_at([term.translation for term in terms], translation)[1::2])
    lost = []
    for term in terms:
        present[term.translation] -= 1
        if present[term.translation] < 0:
            lost.append(term)
    return lost


def faults(
    source: Sequence[Part], translation: str, rounds: int = ROUNDS, in_markup: bool = False
) -> dict[str, str]:
    """Return a message for each kind of fault in a translation: tags, numbers, terms, repeats.

    `in_markup` says that the source is a sentence of a text that has placeholders elsewhere.
    """
    messages = {}
    if broken := broken_placeholders(source, translation, in_markup):
        messages["tags"] = f"the translation does not keep {' '.join(broken)} as the source has it"
    if lost := kept_numbers(source, translation).lost:
        messages["numbers"] = f"the translation lacks the number {' and '.join(lost)}"
    if terms := lost_terms(source, translation):
        wanted = " and ".join(f"{term.translation} for {term.text}" for term in terms)
        messages["terms"] = f"the translation lacks the glossary's {wanted}"
    if repeats("".join(part.output for part in source), translation, rounds):
        messages["repeats"] = REPEATS
    return messages
