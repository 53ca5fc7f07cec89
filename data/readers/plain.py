"""Plain text that is not a translation: documents, and lines that begin with their label."""

import re
from collections.abc import Iterator
from itertools import islice

from ..source import Languages, ReadOptions
from .records import Pair, Skipped
from .text import document_lines
from .unpack import Document

MAX_CHARACTERS = 4_000_000  # a longer document is cut at a line's end
# From how many characters on a document ends at a blank line, and at any line's end.
SPLIT_AT = {
    "lines": (0, 0),
    "paragraphs": (0, MAX_CHARACTERS),
    "passages": (300, 1000),
    "file": (MAX_CHARACTERS, MAX_CHARACTERS),
}
_FASTTEXT = re.compile(r"__label__(\S+)")
_LABEL_CELL = re.compile(r'^"?(\w[\w.-]*)"?[;,|](?! )|[;,|]"?(\w[\w.-]*)"?\s*$')  # first or last


def read_documents(document: Document, options: ReadOptions, _: Languages) -> Iterator[Pair]:
    """Each keeps its own spaces, line breaks and blank lines."""
    at_a_blank, anywhere = SPLIT_AT[options.documents]
    first, last = options.lines or (1, None)
    numbered = islice(enumerate(document_lines(document, options.encoding), 1), first - 1, last)
    lines, start, size = list[str](), 0, 0
    for number, line in numbered:
        if line.strip() or (lines and size < at_a_blank):
            start, size = start if lines else number, size + len(line) + 1
            lines.append(line)
            if size < anywhere:
                continue
        if lines:
            yield Pair("\n".join(lines).rstrip("\n"), "", start)
        lines, size = [], 0
    if lines:
        yield Pair("\n".join(lines).rstrip("\n"), "", start)


def read_labelled(
    document: Document, options: ReadOptions, _: Languages
) -> Iterator[Pair | Skipped]:
    """`label text`, or fastText's `__label__name text`."""
    for number, line in enumerate(document_lines(document, options.encoding), 1):
        labels, text = _FASTTEXT.findall(line), _FASTTEXT.sub("", line).strip()
        if text and not labels:
            first, *rest = text.split(maxsplit=1)
            labels, text = [first], "".join(rest)
        if len(labels) > 1:
            yield Skipped("several_labels", number)
        elif labels:
            yield Pair(text, labels[0], number) if text else Skipped("empty", number)


def has_columns(document: Document, encoding: str) -> bool:
    """Whether most of its first lines have a tab, or a label that a separator sets apart."""
    lines = list(islice(filter(str.strip, document_lines(document, encoding)), 50))
    split = [line for line in lines if "\t" in line.strip() or _LABEL_CELL.search(line)]
    return len(split) > len(lines) / 2 and not _FASTTEXT.search(lines[0])
