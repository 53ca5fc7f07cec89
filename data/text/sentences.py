"""Cutting a text into the sentences that a model translates, and what is copied between them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from .placeholders import (
    MARKUP,
    Kind,
    Part,
    joined,
    sliced,
    starts_of,
    tag_pairs,
    unpaired_as_void,
)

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
_OPENING_MARKS = "".join(marks[0] for marks in _BRACKETS + _QUOTES) + "\"'‘"
_OPENING_MARK = re.compile(f"[{re.escape(_OPENING_MARKS)}]")
_IN_BRACKETS = [  # with at most one level of the same brackets within
    rf"\{left}(?:[^\{left}\{right}]|\{left}[^\{left}\{right}]*\{right}){{1,5000}}+\{right}"
    for left, right in map(list, _BRACKETS)
]
_IN_QUOTES = [f"{left}[^{left}{right}]{{1,5000}}+{right}" for left, right in map(list, _QUOTES)]
# These marks are apostrophes and inches too. No search runs past the next opening mark, so many
# unclosed ones cost little.
_IN_AMBIGUOUS_QUOTES = [
    rf"(?<!\w){left}(?:(?!(?<!\w){left}(?:\w|(?<!{right}))).){{1,5000}}?{right}(?!\w)"
    for left, right in map(list, ('""', "''", "‘’"))
]
_INCH_MARK = r'(?<=\d)"'  # It comes last, and so matches only a mark that closes no quotation.
_QUOTED = re.compile("|".join([*_IN_BRACKETS, *_IN_QUOTES, *_IN_AMBIGUOUS_QUOTES, _INCH_MARK]))
_WHOLE_SENTENCE = re.compile(r"[(\[（【][^\Wa-z\d].{8,}[.!?。！？].")

_WINDOW = 10_000  # characters that the splitter gets at once; unclosed quotes cost it their square
_SENTENCE_ENDS = ".!?;。！？；।؟"
_CLAUSE_ENDS = ",:，、：،–—"
# The merits of the places at which a long sentence may be cut.
_AFTER_SENTENCE = 8.0
_AFTER_CLAUSE = 6.5
_AFTER_SPACE = 4.0
_COST_WITHIN_TAGS = 1.5
_COST_OF_DISTANCE = 3  # for a cut that is a whole piece's length away from the even one
Span = tuple[int, int]  # the start and the end of some characters


class Split(NamedTuple):
    """A text as the sentences to translate, and the text that is copied around them."""

    sentences: list[list[Part]]
    gaps: list[str]  # before the first sentence, between each two, and after the last


def split(parts: list[Part], language: str, *, at_sentences: bool, clean_up: bool) -> Split:
    """Cut a text into its sentences, or without `at_sentences` take it as one.

    With `clean_up`, quotation marks around sentences, the marks of lists and sentences without
    letters are copied.
    """
    masked = "".join(map(_mask, parts))
    spans = [(0, len(masked))]
    if at_sentences:
        if clean_up and _OPENING_MARK.search(masked):
            masked = _break_at_quotes(masked, language)
        spans = list(_sentence_spans(masked, language))
    spans = [_without_spaces(masked, span) for span in spans]
    if clean_up:
        spans = [_without_list_marks(masked, span, language) for span in spans]
    return _cut(parts, masked, spans, clean_up)


def split_further(sentence: list[Part], count: int, *, clean_up: bool) -> Split:
    """Cut a long sentence into about `count` pieces: at clauses, or else between words.

    No cut falls within a placeholder or a term, and few fall between a pair of tags.
    """
    masked = "".join(map(_mask, sentence))
    merits = _merits_of_cuts(sentence, masked)
    size = len(masked) / count
    cuts = {0, len(masked)}
    for number in range(1, count):
        aim = number * size
        near = range(max(1, int(aim - size / 2)), min(len(masked), int(aim + size / 2) + 1))
        scores = {
            place: merits[place] - _COST_OF_DISTANCE * abs(place - aim) / size
            for place in near
            if place in merits
        }
        if scores:
            cuts.add(max(scores, key=scores.__getitem__))
    if len(cuts) == 2 and merits:
        cuts.add(min(merits, key=lambda place: abs(place - len(masked) / 2)))
    spans = (_without_spaces(masked, span) for span in pairwise(sorted(cuts)))
    return _cut(sentence, masked, spans, clean_up)


def _merits_of_cuts(sentence: list[Part], masked: str) -> dict[int, float]:
    """Score each character at which a piece of a sentence may begin. Higher is better."""
    merits = {}
    depth = 0  # of pairs of tags
    last = ""  # the last character that is no space
    for part, start in zip(sentence, starts_of(sentence), strict=False):
        if part.kind in (Kind.OPEN, Kind.CLOSE):
            depth += 1 if part.kind == Kind.OPEN else -1
        length = len(part.text) if part.kind == Kind.TEXT else 1
        for place in range(start, start + length):
            if masked[place].isspace():
                continue
            is_combining = unicodedata.category(masked[place]).startswith("M")
            if last and not is_combining:
                merit = _merit_after(last, has_space=masked[place - 1].isspace())
                merits[place] = merit - _COST_WITHIN_TAGS if depth else merit
            last = masked[place]
    return merits


def _merit_after(character: str, has_space: bool) -> float:
    """Score a cut after this character, which a space may follow."""
    if has_space or not character.isascii():
        if character in _SENTENCE_ENDS:
            return _AFTER_SENTENCE
        if character in _CLAUSE_ENDS:
            return _AFTER_CLAUSE
    return _AFTER_SPACE if has_space else 0.0


def _cut(parts: list[Part], masked: str, spans: Iterable[Span], clean_up: bool) -> Split:
    """Take each span that has words as a sentence, and all the rest as gaps."""
    starts = starts_of(parts)
    tags = _TagPairs(parts, starts, masked)
    sentences = []
    gaps = []
    done = 0
    for span in spans:
        start, end = tags.widen(span)
        sentence = sliced(parts, starts, start, end)
        if _needs_translating(sentence, clean_up):
            gaps.append(_output(sliced(parts, starts, done, start)))
            sentences.append(unpaired_as_void(sentence) if tags.closing_of else sentence)
            done = end
    gaps.append(_output(sliced(parts, starts, done, len(masked))))
    return Split(sentences, gaps)


def _mask(part: Part) -> str:
    """Return a part's text for the splitter: a placeholder becomes as many harmless characters."""
    if part.kind == Kind.TEXT:
        return part.text
    if part.kind == Kind.BLOCK:
        return "\n" * len(part.text)
    filler = " " if part.kind in MARKUP else "X"
    return filler * len(part.text)


def _sentence_spans(text: str, language: str) -> Iterator[Span]:
    """Yield the span of each sentence of a text. A line break always ends one."""
    start = 0
    for line in text.split("\n"):
        yield from _sentence_spans_between(text, start, start + len(line), language)
        start += len(line) + 1


def _sentence_spans_between(text: str, place: int, end: int, language: str) -> Iterator[Span]:
    """Yield the span of each sentence of `text[place:end]`, which is read window by window."""
    from sentencex import segment

    long_start = None  # of a sentence that is longer than a window
    while place < end:
        window_end = min(place + _WINDOW, end)
        segments = map(str.strip, segment(language, text[place:window_end]))
        sentences = [sentence for sentence in segments if sentence]
        if window_end < end and len(sentences) <= 1:
            long_start = place if long_start is None else long_start
            place = window_end
            continue
        if window_end < end:
            sentences.pop()  # It may go on, and so opens the next window.
        for sentence in sentences:
            start = text.index(sentence, place)
            place = start + len(sentence)
            yield start if long_start is None else long_start, place
            long_start = None
        if window_end == end:
            break
    if long_start is not None:
        yield long_start, end


def _break_at_quotes(text: str, language: str) -> str:
    """Put line breaks in place of the quotation marks and brackets around whole sentences.

    The splitter would leave a quoted passage whole. It also takes two inch marks for a quotation,
    so each becomes a double prime.
    """

    def replacement(match: re.Match[str]) -> str:
        quoted = match[0]
        if quoted == '"':
            return "″"
        inner = _break_at_quotes(quoted[1:-1], language)
        has_several = "\n" in inner or len(list(_sentence_spans(inner, language))) > 1
        if has_several or _WHOLE_SENTENCE.fullmatch(quoted):
            return f"\n{inner}\n"
        return quoted[0] + inner + quoted[-1]

    return _QUOTED.sub(replacement, text)


def _without_spaces(masked: str, span: Span) -> Span:
    """Narrow a span by the spaces at its two ends."""
    start, end = span
    text = masked[start:end].rstrip()
    return start + len(text) - len(text.lstrip()), start + len(text)


def _without_list_marks(masked: str, span: Span, language: str) -> Span:
    """Narrow a span by the marks of a list, a heading or a quotation that open it."""
    start, end = span
    text = masked[start:end]
    date = _GERMAN_DATE.search(text) if language == "de" else None
    marks = _LIST_MARKS.match(text[: date.start()] if date else text)
    return (start + marks.end(), end) if marks else span


class _TagPairs:
    """Where a text's pairs of tags stand, counted in characters."""

    def __init__(self, parts: list[Part], starts: list[int], masked: str) -> None:
        self.masked = masked
        self.closing_of = {}  # the start of a closing tag, by the start of its partner
        self.opening_of = {}  # the start of an opening tag, by the end of its partner
        for opening, closing in tag_pairs(parts).items():
            self.closing_of[starts[opening]] = starts[closing]
            self.opening_of[starts[closing + 1]] = starts[opening]

    def widen(self, span: Span) -> Span:
        """Widen a sentence's span over the tags at its edges whose partners stand within it."""
        start, end = span
        if not self.closing_of or start == end:
            return span
        first = place = start
        while place > 0 and self.masked[place - 1] == " ":
            place -= 1
            if start < self.closing_of.get(place, -1) < end:
                first = place
        last = place = end
        while place < len(self.masked) and self.masked[place] == " ":
            place += 1
            if start < self.opening_of.get(place, -1) < end:
                last = place
        return first, last


def _needs_translating(sentence: list[Part], clean_up: bool) -> bool:
    """Whether a sentence goes to the model: it has letters, or is plain text without `clean_up`."""
    text = joined([part for part in sentence if part.kind == Kind.TEXT])
    is_plain_text = len(sentence) == 1 and bool(text)
    return any(map(str.isalpha, text)) or (is_plain_text and not clean_up)


def _output(parts: list[Part]) -> str:
    """Return the parts as they are copied: with each term's translation in its place."""
    return "".join(part.output for part in parts)
