"""The command line. Each command imports what it needs when it runs, so `--help` is instant."""

import io
import json
import os
import signal
import sys
from importlib import import_module

from ... import InputError, RunError, Stopped
from ...infra import offline  # noqa: F401
from .parser import parse

STATUSES = {InputError: 2, Stopped: 75, KeyboardInterrupt: 75, RunError: 1, OSError: 1}


def main(argv: list[str] | None = None) -> None:
    arguments = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as for the files we write
    module, _, function = arguments.handler.partition(".")
    try:
        getattr(import_module(f".{module}", __name__), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os._exit(128 + signal.SIGPIPE)
    except tuple(STATUSES) as error:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        message = str(error) or "Stopped."
        print(message if status == 75 else f"error: {message}", file=sys.stderr)
        if getattr(arguments, "json", False):
            print(json.dumps({"error": message, **getattr(error, "partial", {})}))
        sys.exit(status)
