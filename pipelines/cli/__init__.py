"""The command line. Each command imports what it needs when it runs, so `--help` is instant."""

import errno
import io
import json
import os
import signal
import sys
from importlib import import_module

from ... import InputError, RunError, Stopped
from ...infra import offline  # noqa: F401
from .parser import parse

STATUSES: dict[type[BaseException], int] = {
    InputError: 2,
    UnicodeEncodeError: 2,  # a name on the disk that is not UTF-8
    Stopped: 75,
    KeyboardInterrupt: 75,
    RunError: 1,
    OSError: 1,
}
WRONG_PATH = (errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR, errno.EISDIR)


def main(argv: list[str] | None = None) -> None:
    arguments = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as for the files we write
    module, _, function = arguments.handler.partition(".")
    try:
        if sys.stdout is None:
            raise InputError("Standard output is closed. Send it to /dev/null instead.")
        _require_utf8(sys.argv[1:] if argv is None else argv)
        getattr(import_module(f".{module}", __name__), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os._exit(128 + signal.SIGPIPE)
    except tuple(STATUSES) as error:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        status = 2 if getattr(error, "errno", None) in WRONG_PATH else status
        message = str(error) or "Stopped."
        answer = {"error": message, **getattr(error, "partial", {})}
        _last_words("stderr", f"{message}\n" if status == 75 else f"error: {message}\n")
        if getattr(arguments, "json", False):
            _last_words("stdout", f"{json.dumps(answer)}\n")
        sys.exit(status)


def _last_words(stream: str, text: str) -> None:
    from ..console.terminal import printable

    try:
        if file := getattr(sys, stream):
            print(printable(text), end="", file=file, flush=True)
    except OSError:  # it has hung up or is full, and Python would change the status for that
        setattr(sys, stream, None)


def _require_utf8(words: list[str]) -> None:
    """Refuse an argument or a working folder that no record, tokenizer or report could hold."""
    for word in [*words, os.getcwd()]:  # noqa: PTH109
        try:
            word.encode()
        except UnicodeEncodeError:
            raise InputError(f"{word[:200]!a} is not UTF-8. Rename or retype it.") from None
