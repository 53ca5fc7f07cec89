"""translate."""

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from ... import InputError
from ...data.readers import InputFile, decode_lines, read_lines
from ..terminal import Terminal

LINES_AT_ONCE = 1000


def translate(arguments: Namespace) -> None:
    from ..api import load

    os.environ.setdefault("GOMP_SPINCOUNT", "5000")  # or a busy machine slows PyTorch tenfold
    name = arguments.input if arguments.input not in (None, "-") else None
    lines = _lines(name, arguments.encoding)
    at_once = 1 if name is None and sys.stdin.isatty() else LINES_AT_ONCE
    with _output(arguments.output) as output:
        translator, done = load(arguments.model), 0
        from ...model.decoding.translator import LongInputWarning

        while chunk := list(islice(lines, at_once)):
            with warnings.catch_warnings(record=True, action="always") as caught:
                translations = translator.translate(chunk, beam=arguments.beam)
            for long in (w.message for w in caught if isinstance(w.message, LongInputWarning)):
                Terminal().warn(f"{name or 'standard input'}:{done + long.number}: {long.cause}.")
            output.write("".join(f"{text}\n" for text in translations).encode())
            output.flush()
            done += len(chunk)


def _lines(name: str | None, encoding: str) -> Iterator[str]:
    if name is None:
        return decode_lines(sys.stdin.buffer, "standard input", encoding)
    if not Path(name).exists():
        raise InputError(f"{name}: no such file.")
    if Path(name).is_fifo() or Path(name).is_char_device():  # as from <(...), which cannot seek
        return decode_lines(Path(name).open("rb"), name, encoding)
    return read_lines(InputFile(Path(name), name), encoding)


@contextmanager
def _output(name: str | None) -> Iterator[BinaryIO]:
    """A file is replaced only by a whole translation, so it may also be the input."""
    if name in (None, "-"):
        yield sys.stdout.buffer
        return
    path = Path(str(name))
    is_special = path.exists() and not path.is_file()
    partial = path if is_special else path.resolve().with_name(f"{path.name}.partial")
    try:
        file = partial.open("wb")
    except OSError as error:
        raise InputError(f"Cannot write {name}: {error.strerror}.") from None
    try:
        with file:
            yield file
        if not is_special:
            partial.replace(path.resolve())
    finally:
        if not is_special and partial.exists() and not partial.stat().st_size:
            partial.unlink()
