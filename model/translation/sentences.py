"""Cutting a text into the sentences that a model translates, and what is copied between them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise

from ...data.text.placeholders import (
    MARKUP,
    Kind,
    Part,
    joined,
    sliced,
    starts_of,
    tag_pairs,
    unpaired_as_void,
)
from ..settings import DecodeSettings

_LIST_MARKS = re.compile(  # of Markdown's headings, lists, tasks and quotations, and their like
    r"(?:(?:#{1,6}|[-*+•◦▪‣·–—]|\d{1,3}(?:\.\d{1,3})*[.)]|\(?[a-z]\)|\(\d{1,3}\)"
    r"|\[[ xX]\])\s+|>\s*)*"
)
_GERMAN_DATE = re.compile(  # whose day looks like the number of a list's item
    r"(?<![\d.])\d\d?\.\s+(?:Januar|Jänner|Februar|März|April|Mai|Ju[nl]i|August|September"
    r"|Oktober|November|Dezember)\b"
)
_BRACKETS = ("()", "[]", "（）", "【】")
_QUOTES = ("“”", "„“", "„”", "””", "«»", "»«", "‹›", "›‹", "‚‘", "「」", "『』")
_OPENING_MARK = re.compile(f"[{re.escape(''.join(p[0] for p in _BRACKETS + _QUOTES))}\"'‘]")
_QUOTED = re.compile(
    "|".join(
        [
            *(
                rf"\{a}(?:[^\{a}\{b}]|\{a}[^\{a}\{b}]*\{b}){{1,5000}}+\{b}"
                for a, b in map(list, _BRACKETS)
            ),
            *(f"{a}[^{a}{b}]{{1,5000}}+{b}" for a, b in map(list, _QUOTES)),
            *(  # no search runs past the next opening mark, so many unclosed ones cost little
                rf"(?<!\w){a}(?:(?!(?<!\w){a}(?:\w|(?<!{b}))).){{1,5000}}?{b}(?!\w)"
                for a, b in map(list, ('""', "''", "‘’"))
            ),
            r'(?<=\d)"',  # an inch mark, since it closes none of those
        ]
    )
)
_WHOLE_SENTENCE = re.compile(r"[(\[（【][^\Wa-z\d].{8,}[.!?。！？].")

_WINDOW = 10_000  # characters that the splitter gets at once; unclosed quotes cost it their square
_SENTENCE_ENDS = ".!?;。！？；।؟"
_CLAUSE_ENDS = ",:，、：،–—"
Split = tuple[list[list[Part]], list[str]]  # sentences, and the text that is copied around them


def split(parts: list[Part], language: str, decode: DecodeSettings) -> Split:
    """The sentences, and the text before the first, between each two and after the last."""
    masked = "".join(map(_mask, parts))
    if not decode.split_sentences:
        bounds = [(0, len(masked))]
    else:
        if decode.mend_text and _OPENING_MARK.search(masked):
            masked = _unquoted(masked, language)
        bounds = list(_sentences(masked, language))
    trimmed = (_trimmed(masked, *each, language, decode) for each in bounds)
    return _cut(parts, masked, trimmed, decode)


def split_further(sentence: list[Part], count: int, decode: DecodeSettings) -> Split:
    """A sentence that is too long, in about so many pieces: at clauses, or else between words.

    No cut falls within a placeholder or a term, and few fall between a pair of tags.
    """
    masked = "".join(map(_mask, sentence))
    merits = _merits_of_cuts(sentence, masked)
    size = len(masked) / count
    cuts = {0, len(masked)}
    for number in range(1, count):
        aim = number * size
        near = range(max(1, int(aim - size / 2)), min(len(masked), int(aim + size / 2) + 1))
        allowed = [at for at in near if at in merits]
        if allowed:
            cuts.add(max(allowed, key=lambda at: merits[at] - 3 * abs(at - aim) / size))
    if len(cuts) == 2 and merits:
        cuts.add(min(merits, key=lambda at: abs(at - len(masked) / 2)))
    bounds = (_stripped(masked, start, end) for start, end in pairwise(sorted(cuts)))
    return _cut(sentence, masked, bounds, decode)


def _merits_of_cuts(sentence: list[Part], masked: str) -> dict[int, float]:
    """How well a piece would begin at each place where one may."""
    merits = {}
    depth = 0  # of pairs of tags
    last = ""  # the last character that is no space
    for part, start in zip(sentence, starts_of(sentence), strict=False):
        if part.kind in (Kind.OPEN, Kind.CLOSE):
            depth += 1 if part.kind == Kind.OPEN else -1
        for at in range(start, start + (len(part.text) if part.kind == Kind.TEXT else 1)):
            if masked[at].isspace():
                continue
            if last and not unicodedata.category(masked[at]).startswith("M"):
                has_space = masked[at - 1].isspace()
                merit = 4.0 if has_space else 0.0
                if last in _SENTENCE_ENDS + _CLAUSE_ENDS and (has_space or not last.isascii()):
                    merit = 8.0 if last in _SENTENCE_ENDS else 6.5
                merits[at] = merit - 1.5 if depth else merit
            last = masked[at]
    return merits


def _cut(
    parts: list[Part], masked: str, bounds: Iterable[tuple[int, int]], decode: DecodeSettings
) -> Split:
    starts = starts_of(parts)
    pairs = [(starts[a], starts[b], starts[b + 1]) for a, b in tag_pairs(parts).items()]
    tags = _PairsOfTags(pairs, masked)
    sentences, gaps, done = [], [], 0
    for each in bounds:
        start, end = tags.widened(*each)
        sentence = sliced(parts, starts, start, end)
        if _has_words(sentence, decode):
            gaps.append(_output(sliced(parts, starts, done, start)))
            sentences.append(unpaired_as_void(sentence) if pairs else sentence)
            done = end
    return sentences, [*gaps, _output(sliced(parts, starts, done, len(masked)))]


def _mask(part: Part) -> str:
    """The same number of characters, at none of which a sentence ends by mistake."""
    filler = "\n" if part.kind == Kind.BLOCK else " " if part.kind in MARKUP else "X"
    return part.text if part.kind == Kind.TEXT else filler * len(part.text)


def _sentences(text: str, language: str) -> Iterator[tuple[int, int]]:
    start = 0
    for block in text.split("\n"):
        yield from _sentences_of_block(text, start, start + len(block), language)
        start += len(block) + 1


def _sentences_of_block(text: str, at: int, end: int, language: str) -> Iterator[tuple[int, int]]:
    from sentencex import segment

    begun = None  # the start of a sentence that is longer than a window
    while at < end:
        window_end = min(at + _WINDOW, end)
        found = list(filter(None, map(str.strip, segment(language, text[at:window_end]))))
        if window_end < end and len(found) <= 1:
            begun = at if begun is None else begun
            at = window_end
            continue
        if window_end < end:
            found.pop()  # it may go on, and so opens the next window
        for sentence in found:
            start = text.index(sentence, at)
            at = start + len(sentence)
            yield start if begun is None else begun, at
            begun = None
        if window_end == end:
            break
    if begun is not None:
        yield begun, end


def _unquoted(text: str, language: str) -> str:
    """A splitter leaves a quoted passage whole. Here its marks become breaks.

    It also takes two inch marks for a quotation, so each becomes a double prime.
    """

    def opened(found: re.Match[str]) -> str:
        if found[0] == '"':
            return "″"
        inner = _unquoted(found[0][1:-1], language)
        several = "\n" in inner or len(list(_sentences(inner, language))) > 1
        if several or _WHOLE_SENTENCE.fullmatch(found[0]):
            return f"\n{inner}\n"
        return found[0][0] + inner + found[0][-1]

    return _QUOTED.sub(opened, text)


def _trimmed(
    masked: str, start: int, end: int, language: str, decode: DecodeSettings
) -> tuple[int, int]:
    """Without the spaces around it, and the marks of a list before it."""
    text = masked[start:end].rstrip()
    rest = text.lstrip()
    date = _GERMAN_DATE.search(rest) if language == "de" else None
    if decode.mend_text and (marks := _LIST_MARKS.match(rest[: date.start() if date else None])):
        rest = rest[marks.end() :]
    return start + len(text) - len(rest), start + len(text)


def _stripped(masked: str, start: int, end: int) -> tuple[int, int]:
    text = masked[start:end].rstrip()
    return start + len(text) - len(text.lstrip()), start + len(text)


class _PairsOfTags:
    """A text's pairs of tags, each as its start, the start of its closing tag, and its end."""

    def __init__(self, pairs: list[tuple[int, int, int]], masked: str) -> None:
        self.masked = masked
        self.closing_of = {start: closing for start, closing, _ in pairs}
        self.opening_of = {end: start for start, _, end in pairs}

    def widened(self, start: int, end: int) -> tuple[int, int]:
        """A sentence's bounds. Tags at its edges are copied, unless their partners are within."""
        if not self.closing_of or start == end:
            return start, end
        first = at = start
        while at > 0 and self.masked[at - 1] == " ":
            at -= 1
            if start < self.closing_of.get(at, -1) < end:
                first = at
        last = at = end
        while at < len(self.masked) and self.masked[at] == " ":
            at += 1
            if start < self.opening_of.get(at, -1) < end:
                last = at
        return first, last


def _has_words(sentence: list[Part], decode: DecodeSettings) -> bool:
    text = joined([part for part in sentence if part.kind == Kind.TEXT])
    only_text = len(sentence) == 1 and bool(text)
    return any(map(str.isalpha, text)) or (only_text and not decode.mend_text)


def _output(parts: list[Part]) -> str:
    return "".join(part.output for part in parts)
