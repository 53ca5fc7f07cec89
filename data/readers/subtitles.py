"""SubRip and WebVTT: two files whose cues are paired by their times."""

import html
import re
from collections.abc import Iterator

from ... import InputError
from .records import Pair, Skipped, entry
from .text import document_lines
from .unpack import Document

_TIME = r"(?:(\d+):)?(\d\d):(\d\d)[,.](\d{3})"
TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}")
_STYLING = re.compile(r"<rt>.*?</rt>|</?[a-zA-Z\d][^<>]*>|\{\\[^{}]*\}")
_ENTITY = re.compile(r"&#?\w+;")
Times = tuple[int, ...]


def read_subtitles(source: Document, target: Document, encoding: str) -> Iterator[Pair | Skipped]:
    sources, targets = _cues(source, encoding), _cues(target, encoding)
    shared = sources.keys() & targets.keys()
    if len(shared) < max(len(sources), len(targets)) / 2:
        raise InputError(
            f"{source.name} and {target.name}: these are subtitles of {len(sources):,} and "
            f"{len(targets):,} cues, of which only {len(shared):,} have the same times. Align "
            "them first, and give the result as a table or as plain lines."
        )
    for number, times in enumerate(sorted(sources.keys() | targets.keys()), 1):
        yield entry(sources.get(times, ""), targets.get(times, ""), number)


def _cues(document: Document, encoding: str) -> dict[Times, str]:
    """A cue's text runs from its times to the next blank line. Cues of one time are joined."""
    cues: dict[Times, list[str]] = {}
    lines: list[str] = []
    for line in document_lines(document, encoding):
        if timing := TIMING.match(line):
            if lines and lines[-1].isdecimal():  # this cue's number, with no blank line before it
                lines.pop()
            lines = cues.setdefault(tuple(int(part or 0) for part in timing.groups()), [])
        elif line.strip():
            lines.append(line.strip())
        else:
            lines = []
    if not cues:
        raise InputError(
            f"{document.name}: found no cues, so these are not subtitles. For plain text, set the "
            "source's `format` to lines."
        )
    return {times: _plain(" ".join(lines)) for times, lines in cues.items()}


def _plain(text: str) -> str:
    return _ENTITY.sub(lambda found: html.unescape(found[0]), _STYLING.sub("", text)).strip()
