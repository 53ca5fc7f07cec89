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

FAILED = 1
BAD_INPUT = 2
STOPPED = 75
EXIT_STATUSES: dict[type[BaseException], int] = {
    InputError: BAD_INPUT,
    UnicodeEncodeError: BAD_INPUT,  # a name on the disk that is not UTF-8
    Stopped: STOPPED,
    KeyboardInterrupt: STOPPED,
    RunError: FAILED,
    OSError: FAILED,
}
WRONG_PATH = (errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR, errno.EISDIR)


def main(argv: list[str] | None = None) -> None:
    """Run the command that `argv` names, and turn an expected error into a message and a status."""
    arguments = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as for the files we write
    module, _, function = arguments.handler.partition(".")
    try:
        if sys.stdout is None:
            raise InputError("Standard output is closed. Send it to /dev/null instead.")
        _require_utf8(sys.argv[1:] if argv is None else argv)
        command = getattr(import_module(f".{module}", __name__), function)
        command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os._exit(128 + signal.SIGPIPE)
    except tuple(EXIT_STATUSES) as error:
        status = _exit_status(error)
        message = str(error) or "Stopped."
        _print_at_exit("stderr", f"{message}\n" if status == STOPPED else f"error: {message}\n")
        if getattr(arguments, "json", False):
            answer = {"error": message, **getattr(error, "partial", {})}
            _print_at_exit("stdout", f"{json.dumps(answer)}\n")
        sys.exit(status)


def _exit_status(error: BaseException) -> int:
    """Return the exit status for an expected error. A wrong path counts as bad input."""
    if getattr(error, "errno", None) in WRONG_PATH:
        return BAD_INPUT
    return next(status for kind, status in EXIT_STATUSES.items() if isinstance(error, kind))


def _print_at_exit(stream: str, text: str) -> None:
    """Print to "stdout" or "stderr", and drop that stream if it cannot be written."""
    from ..console.terminal import printable

    try:
        if file := getattr(sys, stream):
            print(printable(text), end="", file=file, flush=True)
    except OSError:  # it has hung up or is full, and Python would change the status for that
        setattr(sys, stream, None)


def _require_utf8(arguments: list[str]) -> None:
    """Raise InputError if an argument or the working folder's path is not UTF-8.

    No record, tokenizer or report could hold such a name.
    """
    for text in [*arguments, os.getcwd()]:  # noqa: PTH109
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"{text[:200]!a} is not UTF-8. Rename or retype it.") from None
