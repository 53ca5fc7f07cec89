"""Choose the reader for a file."""

from collections.abc import Iterator, Sequence

from ..source import Languages, ReadOptions
from .aligned import read_aligned_lines
from .records import InputFile, Pair, Skipped
from .text import document_lines
from .unpack import Document


def read_pairs(
    files: Sequence[InputFile], options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    source, target = map(Document, files)
    return read_aligned_lines(source, target, options.encoding)


def read_lines(file: InputFile, encoding: str = "utf-8") -> Iterator[str]:
    return document_lines(Document(file), encoding)
