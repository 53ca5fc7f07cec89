"""The lines that a command reads, and where it writes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from stat import S_IMODE
from typing import BinaryIO

from ... import InputError
from ...data.readers import InputFile, decode_lines, read_lines


def count_lines(name: str | None, encoding: str) -> int | None:
    """Count a file's lines, or return None if it cannot be read twice or has a fault."""
    with suppress(InputError):
        if name and Path(name).is_file():
            return sum(1 for _ in lines_of(name, encoding))
    return None


def lines_of(name: str | None, encoding: str) -> Iterator[str]:
    """Return the lines of a file or a pipe, or without a name those of standard input."""
    if name is None:
        if sys.stdin is None:
            raise InputError("Standard input is closed. Give a text, or a file with -i.")
        return decode_lines(sys.stdin.buffer, "standard input", encoding)
    if not Path(name).exists():
        raise InputError(f"{name}: no such file.")
    if Path(name).is_fifo() or Path(name).is_char_device():  # as from <(...), which cannot seek
        return decode_lines(Path(name).open("rb"), name, encoding)
    return read_lines(InputFile(Path(name), name), encoding)


@contextmanager
def output_to(name: str | None) -> Iterator[BinaryIO]:
    """Open a command's output: standard output, a pipe or a device, or else a file.

    A file is replaced only by a whole result, so it may also be the input.
    """
    if name is None or name == "-":
        yield sys.stdout.buffer
        return
    path = Path(os.path.realpath(name))
    try:
        is_special = Path(name).exists() and not path.is_file()
        file = Path(name).open("wb") if is_special else _open_partial(path)  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write {name}: {error.strerror}.") from None
    written = Path(file.name)
    try:
        with file:
            yield file
        if not is_special:
            written.replace(path)
    finally:
        if not is_special and written.exists() and not written.stat().st_size:
            written.unlink()


def _open_partial(path: Path) -> BinaryIO:
    """Create `PATH.partial`, or the next free name, with the permissions that `path` has."""
    names = (Path(f"{path}.partial{number if number > 1 else ''}") for number in count(1))
    try:
        mode = S_IMODE(path.stat().st_mode)
    except FileNotFoundError:
        mode = None
    file = next(name for name in names if not os.path.lexists(name)).open("xb")
    if mode is not None:
        os.fchmod(file.fileno(), mode)
    return file
