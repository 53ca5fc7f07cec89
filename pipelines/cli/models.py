"""translate."""

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from ... import InputError
from ...data.readers import InputFile, decode_lines, read_lines
from ...model.decoding.text import TextTranslator
from ..terminal import Terminal
from .translation import here, on_ray

DECODE_FLAGS = ("beam", "length_penalty", "temperature", "top_k", "seed", "split_sentences")


def translate(arguments: Namespace) -> None:
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")  # or a busy machine slows PyTorch tenfold
    name = arguments.input if arguments.input not in (None, "-") else None
    lines, terminal = _lines(name, arguments.encoding), Terminal()
    typed = name is None and sys.stdin.isatty()
    if name is None:  # a thread reads it, and Python would abort at its exit to close it
        sys.stdin.detach()  # type: ignore[union-attr]
    with _output(arguments.output) as output:
        results = (on_ray if arguments.ray else here)(
            _load(arguments), arguments.n_best or 1, lines
        )
        # A bar would get in the way of typing, or of translations on the same screen.
        watched = typed or output.isatty()
        with nullcontext(None) if watched else terminal.progress("translate") as advance:
            done, total = 0, cache(partial(_count, name, arguments.encoding))
            for n_best, remarks in results:
                for number, cause in remarks:
                    terminal.warn(f"{name or 'standard input'}:{done + number}: {cause}.")
                for done, best in enumerate(n_best, start=done + 1):  # noqa: B020
                    listed = (f"{done}\t{each.score:.4f}\t{each.text}" for each in best)
                    text = "\n".join(listed) if arguments.n_best else best[0].text
                    output.write(f"{text}\n".encode())
                output.flush()
                if advance:
                    advance(done, total(), f"{done:,} lines")


def _load(arguments: Namespace) -> TextTranslator:
    gc.disable()  # it would spend half a second on the objects that importing PyTorch makes
    from ..api import load
    from ..references import is_export

    if arguments.ray and is_export(arguments.model):
        raise InputError("--ray cannot use a CTranslate2 export. Give the model it was made from.")
    device = "cpu" if arguments.ray else None
    translator = load([arguments.model, *arguments.ensemble], device=device)
    gc.freeze()
    gc.enable()
    given = {key: value for key in DECODE_FLAGS if (value := getattr(arguments, key)) is not None}
    if arguments.sample or arguments.top_k:
        given.setdefault("temperature", translator.decode.temperature or 1.0)
    try:
        return translator.using(replace(translator.decode, **given))
    except ValueError as error:
        raise InputError(f"{error}.") from None


def _count(name: str | None, encoding: str) -> int | None:
    """The lines of a file that can be read twice. A fault in it is reported where it is met."""
    with suppress(InputError):
        if name and Path(name).is_file():
            return sum(1 for _ in _lines(name, encoding))
    return None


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
