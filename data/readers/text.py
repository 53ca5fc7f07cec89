"""Turn bytes into lines of text."""

import codecs
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

import webencodings

from ... import InputError
from .records import OTHER_BREAKS
from .unpack import CHUNK_BYTES, Document

MAX_LINE_CHARACTERS = 10_000_000
# A text with no line feed in this many characters may end its lines with carriage returns.
LINE_ENDING_SAMPLE = 1 << 16


class WholeText(NamedTuple):
    """A file's text, with what it takes to write it back as the same bytes."""

    text: str
    encoding: str
    byte_order_mark: str


def decode_lines(stream: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Yield each line as soon as it arrives, with no line break in or after it."""
    texts = _decode(stream, name, _decoder(encoding, name))
    return chain.from_iterable(_line_blocks(texts, name))


def document_lines(document: Document, encoding: str) -> Iterator[str]:
    """Yield each line of a file, with no line break in or after it."""
    return chain.from_iterable(_line_blocks(document_text(document, encoding), document.name))


def document_text(document: Document, encoding: str) -> Iterator[str]:
    """Yield a file's text in pieces of any length."""
    with document.open() as stream:
        yield from _decode(stream, document.name, _decoder(encoding, document.name))


def whole_text(document: Document, encoding: str) -> WholeText:
    """Read all of a file's text into memory."""
    decoder = _decoder(encoding, document.name)
    with document.open() as stream:
        start = stream.peek(3)
        text = "".join(_decode(stream, document.name, decoder))
    is_marked = start.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    used = decoder.encoding.name if decoder.encoding else encoding
    return WholeText(text, used, "\ufeff" if is_marked else "")


def _decoder(encoding: str, name: str) -> webencodings.IncrementalDecoder:
    """Return a strict decoder for one of Python's encodings. A byte order mark overrides it."""
    try:
        "".encode(encoding)  # refuses a codec that is not for text, such as hex
    except LookupError:
        raise InputError(
            f"{name}: the `encoding` {encoding!r} is unknown. Give one of Python's names, such as "
            "utf-8, utf-16le, windows-1252, cp932, cp874 or gbk."
        ) from None
    codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
    return webencodings.IncrementalDecoder(codec, errors="strict")


def _decode(
    stream: IO[bytes], name: str, decoder: webencodings.IncrementalDecoder
) -> Iterator[str]:
    """Yield a stream's text in pieces, each as soon as it arrives."""
    # Unlike `read`, `read1` returns what has arrived without waiting for more.
    chunks = iter(partial(getattr(stream, "read1", stream.read), CHUNK_BYTES), b"")
    line = 1
    size = 0
    advice = "Set the source's `encoding` (such as windows-1252), or save the file as UTF-8."
    for chunk in chain(chunks, [b""]):
        size += len(chunk)
        # The decoder waits for three bytes, and a person who has typed one letter waits too.
        is_typed_letter = size < 3 and chunk.endswith(b"\n")
        try:
            text = decoder.decode(chunk, final=is_typed_letter or not chunk)
        except UnicodeDecodeError as error:
            line += error.object[: error.start].decode(error.encoding, "ignore").count("\n")
            raise InputError(
                f"{name}:{line}: byte 0x{error.object[error.start]:02X} is not valid here in "
                f"{decoder.encoding and decoder.encoding.name}. {advice}"
            ) from None
        except UnicodeError as error:
            raise InputError(f"{name}:{line}: {error}. {advice}") from None
        line += text.count("\n")
        if text:
            yield text


def _line_blocks(texts: Iterator[str], name: str) -> Iterator[list[str]]:
    """Cut pieces of text into lines, and yield these in lists.

    Only a line feed ends a line, since real corpora hold the other breaks in mid-sentence.
    """
    start = _through_first_line_feed(texts)
    sample = start[:LINE_ENDING_SAMPLE]
    if "\0" in sample.partition("\n")[0]:
        raise InputError(
            f"{name}:1: this is not text: it holds zero bytes. Set the source's `encoding` "
            "(such as utf-16le), or its `format`."
        )
    texts = chain([start], texts)
    if "\n" not in sample and sample.count("\r") > 1:  # as Excel's "CSV (Macintosh)" has it
        texts = (text.replace("\r", "\n") for text in texts)
    count = 0
    rest = ""
    for text in texts:
        if len(rest) + len(text.partition("\n")[0]) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{name}:{count + 1}: the line is longer than the limit of "
                f"{MAX_LINE_CHARACTERS:,} characters. Put one sentence on each line."
            )
        whole_lines, line_feed, rest = (rest + text).rpartition("\n")
        if line_feed:
            lines = _split_lines(whole_lines)
            count += len(lines)
            yield lines
    if rest:
        yield _split_lines(rest)


def _through_first_line_feed(texts: Iterator[str]) -> str:
    """Join and return a text's first pieces, until they show how its lines end."""
    pieces = []
    length = 0
    for text in texts:
        pieces.append(text)
        length += len(text)
        if "\n" in text or length >= LINE_ENDING_SAMPLE:
            break
    return "".join(pieces)


def _split_lines(block: str) -> list[str]:
    """Split a text at line feeds, drop the carriage returns before them, and blank other breaks."""
    # Whole blocks are searched and split in C: a loop over lines would take most of the time.
    if "\r" in block:
        block = "\n".join([line.rstrip("\r") for line in block.split("\n")])
    for character in OTHER_BREAKS:
        block = block.replace(character, " ")
    return block.split("\n")
