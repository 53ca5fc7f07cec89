"""What a translation must keep of its source: placeholders, numbers and terms; and no loops."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import regex

from .placeholders import Kind, Part, joined, tag_pairs, whole_word

NUMBER = re.compile(
    r"(?:(?<![\w.,)%-])[-−.])?"  # a sign, or a decimal point
    r"(?:\d{1,3}(?: \d{3})+(?!\d)|\d+)(?:[.,:'’\u00a0\u202f]\d+)*"
)
# A date's numbers may come in any order.
_DATE = re.compile(r"(?<![\d.])(\d\d?)\.(\d\d?)\.(\d{4}|\d\d)(?!\d)")
_SEPARATOR = r"[.,:'’\s٫٬]"
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_TAG = re.compile(r"</\w+>?|<\w+/?>")
_ORDINARY = (Kind.TEXT, Kind.TERM)
LOOP = 4  # the same letters this many times in a row
LONGEST_UNIT = 60  # letters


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
    return [each for each in strays(source) if each in "".join(pieces[::2])]


def cut_at(placeholders: Sequence[str], text: str) -> list[str]:
    """The text in pieces, of which every second one is one of these."""
    return list(_pattern(frozenset(placeholders)).split(text)) if placeholders else [text]


@lru_cache(maxsize=256)
def _pattern(placeholders: frozenset[str]) -> Any:
    """An address with a letter added is another one, but %d and a number may touch a word."""

    def one(text: str) -> str:
        if NUMBER.fullmatch(text):
            return rf"(?<!\d){regex.escape(text)}(?!\d)"
        return str(regex.escape(text)) if text[0] in "%$" else whole_word(text)

    longest_first = sorted(placeholders, key=len, reverse=True)
    return regex.compile(f"({'|'.join(map(one, longest_first))})", cache_pattern=False)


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
    filled = [bool(joined(parts[a + 1 : b]).strip()) for a, b in pairs.items()]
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


def lost_numbers(source: Sequence[Part], translation: str) -> list[str]:
    """A number may change its separators, its script and its leading zeros, and nothing else."""
    if not (wanted := numbers(source)):
        return []
    others = [part.output for part in source if part.kind != Kind.TEXT]  # such as <g1> or %2$s
    rest = _in_ascii(" ".join(cut_at(others, translation)[::2]))
    lost, rest = [], _DATE.sub(r"\1/\2/\3", rest)
    for number in sorted(wanted, key=len, reverse=True):
        rest, found = re.subn(_spellings(_in_ascii(number)), "#", rest, count=1)
        lost += [number] * (not found)
    return lost


def _spellings(number: str) -> str:
    """A pattern for the same number, however it is punctuated."""
    first, *groups = re.split(r"\D", number.lstrip("-−"))
    first = first.lstrip("0")
    cuts = sorted({0, *range(len(first), 0, -3)})
    pattern = f"{_SEPARATOR}?".join(first[a:b] for a, b in pairwise(cuts))
    for group in groups:  # only a thousands separator may go
        pattern += rf"(?:{_SEPARATOR}|\s?h\s?|[/-]){'?' * bool(first and len(group) == 3)}{group}"
    sign = "[-−–]" if number[0] in "-−" else r"(?<!\d)(?<!\d[.,])"
    return rf"{sign}0*{pattern or 0}(?![.,]?\d)"


def _in_ascii(text: str) -> str:
    return re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text)


def lost_terms(source: Sequence[Part], translation: str) -> list[Part]:
    lost, terms = [], (part for part in source if part.kind == Kind.TERM)
    for term in sorted(terms, key=lambda term: -len(term.translation)):
        translation, found = regex.subn(whole_word(term.translation), " ", translation, count=1)
        lost += [term] * (not found)
    return lost


def letters(text: str) -> str:
    return "".join(_LETTERS.findall(text.casefold()))


@cache
def loop_pattern(times: int, longest: int = LONGEST_UNIT) -> re.Pattern[str]:
    return re.compile(rf"(.{{1,{longest}}}?)\1{{{times - 1}}}")


def loops(text: str, times: int = LOOP) -> bool:
    text = letters(text)
    return bool(loop_pattern(times, min(LONGEST_UNIT, len(text) // times + 1)).search(text))


def repeats(source: str, translation: str, times: int = LOOP) -> bool:
    """Whether it goes round in circles where its source does not, or runs far too long."""
    if len(translation) > 3 * len(source) + 40:
        return True
    return loops(translation, times) and not loops(source, times)


def faults(
    source: Sequence[Part], translation: str, times: int = LOOP, in_markup: bool = False
) -> dict[str, str]:
    """What is wrong with a translation, in words, by the kind of fault.

    `in_markup` says that the source is a sentence of a text that has placeholders elsewhere.
    """
    found = {}
    if broken := broken_placeholders(source, translation, in_markup):
        found["tags"] = f"the translation does not keep {' '.join(broken)} as the source has it"
    if lost := lost_numbers(source, translation):
        found["numbers"] = f"the translation lacks the number {' and '.join(lost)}"
    if terms := lost_terms(source, translation):
        wanted = " and ".join(f"{term.translation} for {term.text}" for term in terms)
        found["terms"] = f"the translation lacks the glossary's {wanted}"
    if repeats("".join(part.output for part in source), translation, times):
        found["repeats"] = "the translation repeats itself"
    return found
