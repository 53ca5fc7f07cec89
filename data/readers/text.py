"""Turn bytes into lines of text."""

import codecs
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO, cast

import webencodings

from ... import InputError
from .records import OTHER_BREAKS
from .unpack import CHUNK_BYTES, Document

MAX_LINE_CHARACTERS = 10_000_000


def decode_lines(stream: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Yield each line as soon as it arrives, with no line break in or after it."""
    return chain.from_iterable(split_lines(decode(stream, name, encoding), name))


def document_lines(document: Document, encoding: str) -> Iterator[str]:
    return chain.from_iterable(split_lines(document_text(document, encoding), document.name))


def document_text(document: Document, encoding: str) -> Iterator[str]:
    with document.open() as stream:
        yield from decode(stream, document.name, encoding)


def decode(stream: IO[bytes], name: str, encoding: str) -> Iterator[str]:
    """Yield the text in pieces of any length."""
    line = 1
    try:
        texts, _ = webencodings.iter_decode(_chunks(stream), _lookup(encoding, name), "strict")
        for text in cast("Iterator[str]", texts):
            if line == 1 and "\0" in text.partition("\n")[0]:
                raise InputError(
                    f"{name}:1: this is not {encoding} text: it holds zero bytes. Set the "
                    "source's `encoding` (such as utf-16le), or its `format` if it is not text."
                )
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise InputError(
            f"{name}:{line}: byte 0x{error.object[error.start]:02X} is not valid here in "
            f"{encoding if error.encoding == 'charmap' else error.encoding}. Set the source's "
            "`encoding` (such as windows-1252), or save the file as UTF-8."
        ) from error


def split_lines(texts: Iterable[str], name: str) -> Iterator[list[str]]:
    """Yield blocks of lines. Only "\\n" ends one: real corpora hold the rest in mid-sentence."""
    count, rest = 0, ""
    for text in texts:
        if len(rest) + len(text.partition("\n")[0]) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{name}:{count + 1}: the line is longer than the limit of "
                f"{MAX_LINE_CHARACTERS:,} characters. Put one sentence on each line."
            )
        whole, ended, rest = (rest + text).rpartition("\n")
        if ended:
            lines = _lines(whole)
            count += len(lines)
            yield lines
    if count == 0 and rest.count("\r") > 1:
        raise InputError(
            f"{name}:1: the lines end in a carriage return alone, as on old Macs. "
            "Save the file with Unix or Windows line endings."
        )
    if rest:
        yield _lines(rest)


def _lines(block: str) -> list[str]:
    # Whole blocks are searched and split in C: a loop over lines would take most of the time.
    if "\r" in block:
        block = "\n".join([line.rstrip("\r") for line in block.split("\n")])
    for character in OTHER_BREAKS:
        block = block.replace(character, " ")
    return block.split("\n")


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    # Unlike `read`, `read1` returns what has arrived without waiting for more.
    chunks = iter(partial(getattr(stream, "read1", stream.read), CHUNK_BYTES), b"")
    first = next(chunks, b"")
    # The decoder holds its input back until it has three bytes, which would stall a first line
    # of one letter. A longer spelling of the same line ending lets it through.
    yield first.replace(b"\n", b"\r\r\n") if len(first) < 3 else first
    yield from chunks


def _lookup(encoding: str, name: str) -> webencodings.Encoding:
    """Take Python's names for encodings (latin-1) as well as the web's (latin1)."""
    try:
        if known := webencodings.lookup(encoding):
            return known
        "".encode(encoding)  # refuses a codec that is not for text, such as hex
        return webencodings.Encoding(encoding, codecs.lookup(encoding))
    except LookupError:
        raise InputError(
            f"{name}: the `encoding` {encoding!r} is unknown. "
            "Usual ones are utf-8, utf-16le, windows-1252, shift_jis and gbk."
        ) from None
