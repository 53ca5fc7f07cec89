"""Pair two files that hold one side each: plain lines, or WMT's SGML."""

import re
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import NamedTuple
from xml.sax.saxutils import unescape

from ... import InputError
from .records import Pair, one_line
from .text import document_lines
from .unpack import Document

# WMT's SGML has bare & and < in its text, which XML and HTML parsers refuse or swallow.
_TAG = re.compile(r"<(?P<name>doc|seg|/seg)(?P<attributes>\s[^<>]*)?>", re.IGNORECASE)
_ID = re.compile(r"""\s(?:doc)?id\s*=\s*("[^"]*"|'[^']*'|\S+)""", re.IGNORECASE)
_QUOTE_ENTITIES = {"&quot;": '"', "&apos;": "'"}


class _SegmentKey(NamedTuple):
    """The ids that name one segment of an SGML test set."""

    document_id: str
    segment_id: str


def read_aligned_lines(source: Document, target: Document, encoding: str) -> Iterator[Pair]:
    """Yield each line of the source file with the same line of the target file.

    One file may be longer than the other only by blank lines at its end.
    """
    rows = zip_longest(document_lines(source, encoding), document_lines(target, encoding))
    for number, (source_line, target_line) in enumerate(rows, 1):
        if source_line is not None and target_line is not None:
            yield Pair(source_line, target_line, number)
            continue
        source_count = target_count = number - 1
        surplus_has_text = False
        for extra_source, extra_target in chain([(source_line, target_line)], rows):
            if extra_source is None:
                target_count += 1
            else:
                source_count += 1
            if (extra_source or extra_target or "").strip():
                surplus_has_text = True
        if surplus_has_text:
            raise InputError(
                f"{source.name} has {source_count:,} lines but {target.name} has {target_count:,}. "
                "Each line of one must translate the same line of the other."
            )


def read_sgml(source: Document, target: Document, encoding: str) -> Iterator[Pair]:
    """Yield the pairs of a WMT test set's two SGML files, in the order of the source.

    Segments are paired by document and id, since the two files need not keep one order.
    """
    sources = _read_segments(source, encoding)
    targets = _read_segments(target, encoding)
    if unmatched := sources.keys() ^ targets.keys():
        first = min(unmatched)
        raise InputError(
            f"{source.name} has {len(sources):,} segments and {target.name} has {len(targets):,}, "
            f"but segment {first.segment_id} of document {first.document_id!r} is in only one of "
            "them. They must be the two sides of one test set."
        )
    for number, (key, text) in enumerate(sources.items(), 1):
        yield Pair(text, targets[key], number)


def _read_segments(document: Document, encoding: str) -> dict[_SegmentKey, str]:
    """Return the text of each <seg> element of an SGML file, by its document and its id."""
    text = "\n".join(document_lines(document, encoding))
    segments: dict[_SegmentKey, str] = {}
    document_id = ""
    position = 0  # within the document, for a segment that has no id
    tags = _TAG.finditer(text)
    for tag in tags:
        name = tag["name"].lower()
        identifier = _id_attribute(tag["attributes"] or "")
        if name == "doc":
            if identifier:
                document_id = identifier
                position = 0
            continue
        end_tag = next(tags, None)
        if name != "seg" or end_tag is None or end_tag["name"].lower() != "/seg":
            line = text.count("\n", 0, tag.start()) + 1
            raise InputError(f"{document.name}:{line}: <seg> and </seg> do not match.")
        position += 1
        key = _SegmentKey(document_id, identifier or str(position))
        content = unescape(text[tag.end() : end_tag.start()], _QUOTE_ENTITIES)
        # A document comes once for each reference translation. The first counts.
        segments.setdefault(key, one_line(content.strip()))
    if not segments:
        raise InputError(
            f"{document.name}: found no <seg> elements, so this is not one side of a WMT test "
            "set. For plain text, set the source's `format` to lines."
        )
    return segments


def _id_attribute(attributes: str) -> str:
    """Return the value of `id` or `docid` among a tag's attributes, or "" if it has neither."""
    match = _ID.search(attributes)
    return match[1].strip("\"'") if match else ""
