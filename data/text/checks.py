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
    """Those that are lost, doubled, out of turn or wrongly nested, and markup that is made up."""
    wanted = [part for part in source if part.kind not in _ORDINARY]
    if not wanted and not in_markup:  # in plain text a bare < or & does no harm
        return _TAG.findall(translation) if "<" in strays(source) else []
    known = {part.text: part for part in wanted}
    pieces = cut_at(list(known), translation)
    found = [known[text] if n % 2 else Part(Kind.TEXT, text) for n, text in enumerate(pieces)]
    in_terms = cut_at(list(known), " ".join(part.translation for part in source))[1::2]
    needed, present = Counter([*(part.text for part in wanted), *in_terms]), Counter(pieces[1::2])
    if needed != present:
        return list((needed - present) + (present - needed))
    if not in_terms and _shape(source, known) != _shape(found, known):
        return list(known)
    between = "".join(pieces[::2])
    return [each for each in strays(source) if each in between]


def strays(source: Sequence[Part]) -> list[str]:
    """The characters that would spoil the markup or the format, if a translation added them."""
    ordinary = "".join(part.output for part in source if part.kind in _ORDINARY)
    special = joined([part for part in source if part.kind not in _ORDINARY])
    return [c for c in "<&>%{}[]$" if (c in "<&" or c in special) and c not in ordinary]


def _shape(parts: Sequence[Part], known: dict[str, Part]) -> object:
    """What is the same for two well-placed sets of the same placeholders."""
    parts = [part if part.kind in _ORDINARY else _as_tag(known[part.text]) for part in parts]
    pairs = tag_pairs(parts)
    paired = {at for pair in pairs.items() for at in pair}
    filled = [b > a + 2 or bool(joined(parts[a + 1 : b]).strip()) for a, b in pairs.items()]
    in_turn = [
        part.text
        for at, part in enumerate(parts)
        if part.keeps_its_turn or (part.kind in (Kind.OPEN, Kind.CLOSE) and at not in paired)
    ]
    return sorted(filled), in_turn


def _as_tag(part: Part) -> Part:
    """Also one whose partner stands in another sentence, since that may be written alike."""
    if not part.name or part.text.endswith("/>"):
        return part
    return part._replace(kind=Kind.CLOSE if part.text[1] == "/" else Kind.OPEN)


def numbers(source: Sequence[Part]) -> list[str]:
    return [n for part in source if part.kind == Kind.TEXT for n in NUMBER.findall(part.text)]


def kept_numbers(source: Sequence[Part], translation: str) -> NumberCheck:
    """What became of the source's numbers. Those within <g1>, %2$s or a term are none."""
    text = "; ".join(part.text for part in source if part.kind == Kind.TEXT)
    if not NUMBER.search(text):
        return NumberCheck([], [])
    others = [part.output for part in source if part.kind != Kind.TEXT]
    return check_numbers(text, " ".join(cut_at(others, translation)[::2]))


def lost_terms(source: Sequence[Part], translation: str) -> list[Part]:
    """The terms whose translations are missing. A term that stands twice is needed twice."""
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
    """What is wrong with a translation, in words, by the kind of fault.

    `in_markup` says that the source is a sentence of a text that has placeholders elsewhere.
    """
    found = {}
    if broken := broken_placeholders(source, translation, in_markup):
        found["tags"] = f"the translation does not keep {' '.join(broken)} as the source has it"
    if lost := kept_numbers(source, translation).lost:
        found["numbers"] = f"the translation lacks the number {' and '.join(lost)}"
    if terms := lost_terms(source, translation):
        wanted = " and ".join(f"{term.translation} for {term.text}" for term in terms)
        found["terms"] = f"the translation lacks the glossary's {wanted}"
    if repeats("".join(part.output for part in source), translation, rounds):
        found["repeats"] = REPEATS
    return found
