"""Plain text that is not a translation: documents, and lines that begin with their label."""

import re
from collections.abc import Iterator
from itertools import islice

from ..source import Languages, ReadOptions
from .records import Pair, Skipped
from .text import document_lines
from .unpack import Document

MAX_CHARACTERS = 4_000_000  # a longer document is cut at a line's end
# For each value of `documents`: the size in characters from which a document ends at a blank line,
# and the size from which it ends with any line.
SPLIT_AT = {
    "lines": (0, 0),
    "paragraphs": (0, MAX_CHARACTERS),
    "passages": (300, 1000),
    "file": (MAX_CHARACTERS, MAX_CHARACTERS),
}
_FASTTEXT = re.compile(r"__label__(\S+)")
_LABEL_CELL = re.compile(r'^"?(\w[\w.-]*)"?[;,|](?! )|[;,|]"?(\w[\w.-]*)"?\s*$')  # first or last


def read_documents(document: Document, options: ReadOptions, _: Languages) -> Iterator[Pair]:
    """Cut a text file into documents, as `options.documents` says, and yield each as a source.

    A document keeps its own spaces, line breaks and blank lines.
    """
    size_to_end_at_blank, size_to_end_anywhere = SPLIT_AT[options.documents]
    first, last = options.lines or (1, None)
    numbered_lines = enumerate(document_lines(document, options.encoding), 1)
    lines: list[str] = []
    start_line = 0
    size = 0
    for number, line in islice(numbered_lines, first - 1, last):
        keeps_blank_line = lines and size < size_to_end_at_blank
        if line.strip() or keeps_blank_line:
            if not lines:
                start_line = number
            lines.append(line)
            size += len(line) + 1
            if size < size_to_end_anywhere:
                continue
        if lines:
            yield _as_document(lines, start_line)
        lines = []
        size = 0
    if lines:
        yield _as_document(lines, start_line)


def _as_document(lines: list[str], start_line: int) -> Pair:
    """Return a pair with these lines as its source, less the empty last ones, and no target."""
    return Pair("\n".join(lines).rstrip("\n"), "", start_line)


def read_labelled(
    document: Document, options: ReadOptions, _: Languages
) -> Iterator[Pair | Skipped]:
    """Yield a text and its label from each line of `label text` or fastText's `__label__a text`."""
    for number, line in enumerate(document_lines(document, options.encoding), 1):
        labels = _FASTTEXT.findall(line)
        text = _FASTTEXT.sub("", line).strip()
        if text and not labels:
            first_word, *rest = text.split(maxsplit=1)
            labels = [first_word]
            text = "".join(rest)
        if len(labels) > 1:
            yield Skipped("several_labels", number)
        elif labels:
            yield Pair(text, labels[0], number) if text else Skipped("empty", number)


def has_columns(document: Document, encoding: str) -> bool:
    """Return whether a file of labelled texts is a table.

    It is one if most of its first lines have a tab, or a label that a separator sets apart.
    """
    lines = list(islice(filter(str.strip, document_lines(document, encoding)), 50))
    table_lines = [line for line in lines if "\t" in line.strip() or _LABEL_CELL.search(line)]
    return len(table_lines) > len(lines) / 2 and not _FASTTEXT.search(lines[0])
