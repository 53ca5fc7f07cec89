"""The command `doctor`, which checks that this machine or cluster can run a recipe."""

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
    """Run and print each check of the machine or cluster, and raise RunError if any fails."""
    overrides = list(arguments.overrides)
    if arguments.recipe:
        overrides.insert(0, arguments.recipe)
    # The recipe is optional, so the argument in its place may be the first override.
    names_recipe = overrides and "=" not in overrides[0]
    name = overrides.pop(0) if names_recipe else "demo"
    recipe = load_recipe(name, overrides)
    home = Home.find()
    home.create()
    log = home.path / "doctor.log"
    checks = []
    with (
        TemporaryDirectory(prefix="attnflow-", dir="/tmp") as scratch,
        _output_to(log) as terminal,
    ):
        examiner = Doctor(home, recipe.compute, Path(scratch), recipe if names_recipe else None)
        for check in examiner.checks():
            checks.append(check)
            verdict = ("ok      ", "green") if check.ok else ("FAILED  ", "bold red")
            terminal.say(f"  {check.name:<11}", verdict, check.detail)
    rates = ("tokens_per_second", "target_tokens_per_second")
    result = {name: getattr(examiner.measured, name, None) for name in rates}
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
    """Redirect standard output and error to `log`, and yield a terminal on the real stderr.

    This catches what the engines print, also from native code.
    """
    with log.open("w") as file, os.fdopen(os.dup(1)) as out, os.fdopen(os.dup(2), "w") as err:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
        try:
            yield Terminal(err)
        finally:
            print(end="", flush=True)
            os.dup2(out.fileno(), 1)
            os.dup2(err.fileno(), 2)
