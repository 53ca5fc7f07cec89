"""Pair two files that hold one side each: plain lines, or WMT's SGML."""

import re
from collections.abc import Iterator
from itertools import chain, zip_longest
from xml.sax.saxutils import unescape

from ... import InputError
from .records import Pair, one_line
from .text import document_lines
from .unpack import Document

# WMT's SGML has bare & and < in its text, which XML and HTML parsers refuse or swallow.
_TAG = re.compile(r"<(doc|seg|/seg)(\s[^<>]*)?>", re.IGNORECASE)
_ID = re.compile(r"""\s(?:doc)?id\s*=\s*("[^"]*"|'[^']*'|\S+)""", re.IGNORECASE)


def read_aligned_lines(source: Document, target: Document, encoding: str) -> Iterator[Pair]:
    rows = zip_longest(document_lines(source, encoding), document_lines(target, encoding))
    for number, (left, right) in enumerate(rows, 1):
        if left is not None and right is not None:
            yield Pair(left, right, number)
            continue
        count, only_blanks = number - 1, True
        for row in chain([(left, right)], rows):
            count += 1
            only_blanks = only_blanks and not (row[0] or row[1] or "").strip()
        if not only_blanks:
            counts = (number - 1, count) if left is None else (count, number - 1)
            raise InputError(
                f"{source.name} has {counts[0]:,} lines but {target.name} has {counts[1]:,}. "
                "Each line of one must translate the same line of the other."
            )


def read_sgml(source: Document, target: Document, encoding: str) -> Iterator[Pair]:
    """Pair segments by document and id, since the two files need not keep one order."""
    sources, targets = _segments(source, encoding), _segments(target, encoding)
    if unmatched := sources.keys() ^ targets.keys():
        doc, seg = min(unmatched)
        raise InputError(
            f"{source.name} has {len(sources):,} segments and {target.name} has {len(targets):,}, "
            f"but segment {seg} of document {doc!r} is in only one of them. "
            "They must be the two sides of one test set."
        )
    for number, (key, text) in enumerate(sources.items(), 1):
        yield Pair(text, targets[key], number)


def _segments(document: Document, encoding: str) -> dict[tuple[str, str], str]:
    text = "\n".join(document_lines(document, encoding))
    segments: dict[tuple[str, str], str] = {}
    doc, position = "", 0
    tags = _TAG.finditer(text)
    for tag in tags:
        found = _ID.search(tag[2] or "")
        identifier = found[1].strip("\"'") if found else None
        if tag[1].lower() == "doc":
            doc, position = (identifier, 0) if identifier else (doc, position)
            continue
        end = next(tags, None)
        if tag[1].lower() != "seg" or end is None or end[1].lower() != "/seg":
            line = text.count("\n", 0, tag.start()) + 1
            raise InputError(f"{document.name}:{line}: <seg> and </seg> do not match.")
        position += 1
        content = unescape(text[tag.end() : end.start()], {"&quot;": '"', "&apos;": "'"})
        # A document comes once for each reference translation. The first counts.
        segments.setdefault((doc, identifier or str(position)), one_line(content.strip()))
    if not segments:
        raise InputError(
            f"{document.name}: found no <seg> elements, so this is not one side of a WMT test "
            "set. For plain text, set the source's `format` to lines."
        )
    return segments
