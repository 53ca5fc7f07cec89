"""COMET, through its own command.

Its package needs NumPy 1 and ours needs NumPy 2, so it has to live in another environment.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from ... import InputError, RunError
from ...data.text.normalization import tidy
from .measurement import Measurement
from .metrics import Texts

COMMAND = "comet-score"
INSTALL = "`pipx install unbabel-comet`, then `pipx runpip unbabel-comet install 'setuptools<82'`"


def require_comet() -> None:
    """Before training, after which it would be too late to find that it does not start."""
    _run(["--help"], f"does not start (install it with {INSTALL})")


def _run(arguments: list[str], failure: str) -> None:
    if not shutil.which(COMMAND):
        raise InputError(
            f"COMET needs the command {COMMAND} on the PATH. Install it in an environment of its "
            f"own, as with {INSTALL}."
        )
    its_own = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run([COMMAND, *arguments], capture_output=True, env=its_own, check=False)
    if done.returncode:
        cause = "".join(done.stderr.decode(errors="replace").strip().splitlines()[-1:])
        raise RunError(f"{COMMAND} {failure}: {cause}")


def comet(
    model: str, sources: Texts, hypotheses: Texts, reference: Texts, gpus: int = 0
) -> Measurement:
    """From 0 to 100, as sacreBLEU's scores are. `model` is a name, or a .ckpt file."""
    with TemporaryDirectory() as folder:
        arguments = [f"--model={model}", f"--gpus={gpus}", f"--to_json={folder}/scores"]
        sides = {"sources": sources, "translations": hypotheses, "references": reference}
        for name, texts in sides.items():
            Path(folder, name).write_text("".join(f"{tidy(each)}\n" for each in texts), "utf-8")
            arguments += [f"--{name}", f"{folder}/{name}"]
        _run([*arguments, "--quiet"], f"failed with the model {model}")
        (rows,) = json.loads(Path(folder, "scores").read_bytes()).values()
    return Measurement("comet", [[100 * row["COMET"], 1] for row in rows], f"nrefs:1|model:{model}")
