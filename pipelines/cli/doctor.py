"""doctor."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from ... import RunError
from ...infra.home import Home
from ..console.terminal import Terminal, near, plural
from ..diagnostics.doctor import Doctor
from ..recipe.loading import load_recipe


def doctor(arguments: Namespace) -> None:
    words = [*filter(None, [arguments.recipe]), *arguments.overrides]
    recipe = words.pop(0) if words and "=" not in words[0] else "demo"
    compute, home, checks = load_recipe(recipe, words).compute, Home.find(), []
    home.create()
    with (
        TemporaryDirectory(prefix="attnflow-", dir="/tmp") as scratch,
        _output_to(log := home.path / "doctor.log") as terminal,
    ):
        for check in (visit := Doctor(home, compute, Path(scratch))).checks():
            checks.append(check)
            verdict = ("ok      ", "green") if check.ok else ("FAILED  ", "bold red")
            terminal.say(f"  {check.name:<11}", verdict, check.detail)
    rates = ("tokens_per_second", "target_tokens_per_second")
    result = {name: getattr(visit.measured, name, None) for name in rates}
    result["checks"] = list(map(asdict, checks))
    if failed := [check.name for check in checks if not check.ok]:
        error = RunError(
            f"{plural(len(failed), 'check')} failed: {', '.join(failed)}. See also {near(log)}"
        )
        error.partial = result  # type: ignore[attr-defined]
        raise error
    if arguments.json:
        print(json.dumps(result))


@contextmanager
def _output_to(log: Path) -> Iterator[Terminal]:
    """Take what the engines print, also from native code. The terminal is for people."""
    with log.open("w") as file, os.fdopen(os.dup(1)) as out, os.fdopen(os.dup(2), "w") as err:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
        try:
            yield Terminal(err)
        finally:
            print(end="", flush=True)
            for stream, before in {1: out, 2: err}.items():
                os.dup2(before.fileno(), stream)
