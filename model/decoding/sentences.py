"""Cutting a text into the sentences that a model translates, and what is copied between them."""

import re
from collections.abc import Iterator

from ..settings import DecodeSettings
from .placeholders import MARKUP, Kind, Part, joined, sliced, starts_of, tag_pairs, unpaired_as_void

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
                rf"\{a}(?:[^\{a}\{b}]|\{a}[^\{a}\{b}]*\{b}){{1,5000}}\{b}"
                for a, b in map(list, _BRACKETS)
            ),
            *(f"{a}[^{b}]{{1,5000}}{b}" for a, b in map(list, _QUOTES)),
            *(rf"(?<!\w){a}.{{1,5000}}?{b}(?!\w)" for a, b in map(list, ('""', "''", "‘’"))),
            r'(?<=\d)"',  # an inch mark, since it closes none of those
        ]
    )
)
_WHOLE_SENTENCE = re.compile(r"[(\[（【][^\Wa-z\d].{8,}[.!?。！？].")


def split(
    parts: list[Part], language: str, decode: DecodeSettings
) -> tuple[list[list[Part]], list[str]]:
    """The sentences, and the text before the first, between each two and after the last."""
    masked = "".join(map(_mask, parts))
    if not decode.split_sentences:
        bounds = [(0, len(masked))]
    else:
        if decode.mend_text and _OPENING_MARK.search(masked):
            masked = _unquoted(masked, language)
        bounds = list(_sentences(masked, language))
    starts = starts_of(parts)
    pairs = [
        (starts[a], starts[a + 1], starts[b], starts[b + 1]) for a, b in tag_pairs(parts).items()
    ]
    sentences, gaps, done = [], [], 0
    for each in bounds:
        start, end = _with_tags(*_trimmed(masked, *each, language, decode), pairs, masked)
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
    from sentencex import segment

    at = 0
    for block in text.split("\n"):
        for sentence in filter(None, map(str.strip, segment(language, block) if block else ())):
            start = text.index(sentence, at)
            at = start + len(sentence)
            yield start, at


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


def _with_tags(
    start: int, end: int, pairs: list[tuple[int, int, int, int]], masked: str
) -> tuple[int, int]:
    """Tags at its edges are copied, unless their partners stand within it."""
    first, last = start, end
    for before, opening_end, closing, after in pairs:
        if before < start < closing < end and set(masked[opening_end:start]) <= {" "}:
            first = min(first, before)
        if start < before < end <= closing and set(masked[end:closing]) <= {" "}:
            last = max(last, after)
    return first, last


def _has_words(sentence: list[Part], decode: DecodeSettings) -> bool:
    text = joined([part for part in sentence if part.kind == Kind.TEXT])
    only_text = len(sentence) == 1 and bool(text)
    return any(map(str.isalpha, text)) or (only_text and not decode.mend_text)


def _output(parts: list[Part]) -> str:
    return "".join(part.output for part in parts)
