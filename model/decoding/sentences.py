"""Cutting a text into the sentences that a model translates, and what is copied between them."""

import re
from collections.abc import Iterator

from ..settings import DecodeSettings
from .placeholders import MARKUP, Kind, Part, joined, partners, sliced, starts_of, unpaired_as_void

_LIST_MARKS = re.compile(  # of Markdown's headings, lists, tasks and quotations, and their like
    r"(?:(?:#{1,6}|[-*+•◦▪‣·–—]|\d{1,3}(?:\.\d{1,3})*[.)]|\(?[a-z]\)|\(\d{1,3}\)"
    r"|\[[ xX]\])\s+|>\s*)*"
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
        bounds = [_trimmed(masked, 0, len(masked), decode)]
    else:
        if decode.mend_text and _OPENING_MARK.search(masked):
            masked = _unquoted(masked, language)
        bounds = [_trimmed(masked, *each, decode) for each in _sentences(masked, language)]
    starts = starts_of(parts)
    pairs = [
        (starts[a], starts[a + 1], starts[b], starts[b + 1]) for a, b in partners(parts).items()
    ]
    sentences, gaps, done = [], [], 0
    for start, end in bounds:
        start, end = _with_tags(start, end, pairs, masked)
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
    """A splitter leaves a quoted passage whole. Here its marks become breaks."""

    def opened(found: re.Match[str]) -> str:
        inner = _unquoted(found[0][1:-1], language)
        several = "\n" in inner or len(list(_sentences(inner, language))) > 1
        return f"\n{inner}\n" if several or _WHOLE_SENTENCE.fullmatch(found[0]) else found[0]

    return _QUOTED.sub(opened, text)


def _trimmed(masked: str, start: int, end: int, decode: DecodeSettings) -> tuple[int, int]:
    text = masked[start:end].rstrip()
    rest = text.lstrip()
    if decode.mend_text and (marks := _LIST_MARKS.match(rest)):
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
