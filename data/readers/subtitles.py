"""SubRip and WebVTT: two files whose cues are paired by their times."""

import html
import re
from collections.abc import Iterator

from ... import InputError
from .records import Pair, Skipped, pair_or_skipped
from .text import document_lines
from .unpack import Document

_TIME = r"(?:(\d+):)?(\d\d):(\d\d)[,.](\d{3})"
TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}")
_STYLING = re.compile(r"<rt>.*?</rt>|</?[a-zA-Z\d][^<>]*>|\{\\[^{}]*\}")
_ENTITY = re.compile(r"&#?\w+;")

Times = tuple[int, ...]
"""The hours, minutes, seconds and milliseconds of a cue's start, and then those of its end."""


def read_subtitles(source: Document, target: Document, encoding: str) -> Iterator[Pair | Skipped]:
    """Yield the pairs of cues that have the same times in two subtitle files.

    Files in which fewer than half of the cues have a partner are refused.
    """
    sources = _read_cues(source, encoding)
    targets = _read_cues(target, encoding)
    shared = sources.keys() & targets.keys()
    if len(shared) < max(len(sources), len(targets)) / 2:
        raise InputError(
            f"{source.name} and {target.name}: these are subtitles of {len(sources):,} and "
            f"{len(targets):,} cues, of which only {len(shared):,} have the same times. Align "
            "them first, and give the result as a table or as plain lines."
        )
    for number, times in enumerate(sorted(sources.keys() | targets.keys()), 1):
        yield pair_or_skipped(sources.get(times, ""), targets.get(times, ""), number)


def _read_cues(document: Document, encoding: str) -> dict[Times, str]:
    """Return the plain text of each cue of a subtitle file, by its times.

    A cue's text runs from its times to the next blank line. Cues of the same times are joined.
    """
    cues: dict[Times, list[str]] = {}
    lines: list[str] = []
    for line in document_lines(document, encoding):
        if timing := TIMING.match(line):
            if lines and lines[-1].isdecimal():  # this cue's number, with no blank line before it
                lines.pop()
            times = tuple(int(part or 0) for part in timing.groups())
            lines = cues.setdefault(times, [])
        elif line.strip():
            lines.append(line.strip())
        else:
            lines = []
    if not cues:
        raise InputError(
            f"{document.name}: found no cues, so these are not subtitles. For plain text, set the "
            "source's `format` to lines."
        )
    return {times: _without_styling(" ".join(lines)) for times, lines in cues.items()}


def _without_styling(text: str) -> str:
    """Return a cue's text without its styling tags, and with its HTML entities as characters."""
    text = _STYLING.sub("", text)
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text).strip()
