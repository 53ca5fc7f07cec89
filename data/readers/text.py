"""Turn bytes into lines of text."""

import codecs
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO

import webencodings

from ... import InputError
from .records import OTHER_BREAKS
from .unpack import CHUNK_BYTES, Document

MAX_LINE_CHARACTERS = 10_000_000

# A byte that cannot be decoded keeps its place in the text, as a surrogate. Python's own
# `surrogateescape` does that only for bytes above 0x7F, which is not enough for UTF-16.
_BAD_BYTE = re.compile("[\udc00-\udcff]")
codecs.register_error(__name__, lambda e: (chr(0xDC00 + e.object[e.start]), e.end))  # type: ignore


def decode_lines(stream: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Yield each line as soon as it arrives, with no line break in or after it."""
    return split_lines(_decode(stream, name, encoding), name)


def document_lines(document: Document, encoding: str) -> Iterator[str]:
    return split_lines(document_text(document, encoding), document.name)


def document_text(document: Document, encoding: str) -> Iterator[str]:
    with document.open() as stream:
        yield from _decode(stream, document.name, encoding)


def split_lines(texts: Iterable[str], name: str) -> Iterator[str]:
    """The lines of a text that comes in pieces, as from `document_text`."""
    return chain.from_iterable(_line_blocks(iter(texts), name))


def _decode(stream: IO[bytes], name: str, encoding: str) -> Iterator[str]:
    """Yield the text in pieces of any length. A byte order mark overrides the encoding."""
    decoder, line = webencodings.IncrementalDecoder(_lookup_encoding(encoding, name), __name__), 1
    # Unlike `read`, `read1` returns what has arrived without waiting for more.
    chunks = iter(partial(getattr(stream, "read1", stream.read), CHUNK_BYTES), b"")
    for chunk in chain(chunks, [b""]):
        # A typed line of one letter is whole, though too short to rule out a byte order mark.
        text = decoder.decode(chunk, final=len(chunk) < 3 and chunk[-1:] in b"\n")
        if bad := not text.isascii() and _BAD_BYTE.search(text):
            line += text.count("\n", 0, bad.start())
            raise InputError(
                f"{name}:{line}: byte 0x{ord(bad[0]) - 0xDC00:02X} is not valid here in "
                f"{decoder.encoding and decoder.encoding.name}. Set the source's `encoding` "
                "(such as windows-1252), or save the file as UTF-8."
            )
        line += text.count("\n")
        if text:
            yield text


def _lookup_encoding(encoding: str, name: str) -> webencodings.Encoding:
    """Users give the web's names (windows-874) as well as Python's (latin-1)."""
    try:
        if (known := webencodings.lookup(encoding)) and known.name != "replacement":
            return known
        "".encode(encoding)  # refuses a codec that is not for text, such as hex
        return webencodings.Encoding(encoding, codecs.lookup(encoding))
    except LookupError:
        raise InputError(
            f"{name}: the `encoding` {encoding!r} is unknown. "
            "Usual ones are utf-8, utf-16le, windows-1252, shift_jis and gbk."
        ) from None


def _line_blocks(texts: Iterator[str], name: str) -> Iterator[list[str]]:
    """Yield blocks of lines. Only "\\n" ends one: real corpora hold the rest in mid-sentence."""
    first = next(texts, "")
    if "\0" in first.partition("\n")[0]:
        raise InputError(
            f"{name}:1: this is not text: it holds zero bytes. Set the source's `encoding` "
            "(such as utf-16le), or its `format`."
        )
    texts = chain([first], texts)
    if "\n" not in first and first.count("\r") > 1:  # as Excel's "CSV (Macintosh)" has it
        texts = (text.replace("\r", "\n") for text in texts)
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
    if rest:
        yield _lines(rest)


def _lines(block: str) -> list[str]:
    # Whole blocks are searched and split in C: a loop over lines would take most of the time.
    if "\r" in block:
        block = "\n".join([line.rstrip("\r") for line in block.split("\n")])
    for character in OTHER_BREAKS:
        block = block.replace(character, " ")
    return block.split("\n")
