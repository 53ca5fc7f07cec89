"""The lines that a command reads, and where it writes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ... import InputError
from ...data.readers import InputFile, decode_lines, read_lines


def count_lines(name: str | None, encoding: str) -> int | None:
    """The lines of a file that can be read twice. A fault in it is reported where it is met."""
    with suppress(InputError):
        if name and Path(name).is_file():
            return sum(1 for _ in lines_of(name, encoding))
    return None


def lines_of(name: str | None, encoding: str) -> Iterator[str]:
    if name is None:
        return decode_lines(sys.stdin.buffer, "standard input", encoding)
    if not Path(name).exists():
        raise InputError(f"{name}: no such file.")
    if Path(name).is_fifo() or Path(name).is_char_device():  # as from <(...), which cannot seek
        return decode_lines(Path(name).open("rb"), name, encoding)
    return read_lines(InputFile(Path(name), name), encoding)


@contextmanager
def output_to(name: str | None) -> Iterator[BinaryIO]:
    """A file is replaced only by a whole result, so it may also be the input."""
    if name in (None, "-"):
        yield sys.stdout.buffer
        return
    path = Path(str(name))
    is_special = path.exists() and not path.is_file()
    written = path if is_special else path.resolve().with_name(f"{path.name}.partial")
    try:
        file = written.open("wb")
    except OSError as error:
        raise InputError(f"Cannot write {name}: {error.strerror}.") from None
    try:
        with file:
            yield file
        if not is_special:
            written.replace(path.resolve())
    finally:
        if not is_special and written.exists() and not written.stat().st_size:
            written.unlink()
