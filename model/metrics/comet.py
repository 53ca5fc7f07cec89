"""COMET, through its own command.

Its package needs NumPy 1 and ours needs NumPy 2, so it has to live in another environment.
"""

import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ... import InputError, RunError
from ...data.text.normalization import tidy
from .base import Outputs, RatioMetric, Statistics
from .references import first_of_each_line

COMMAND = "comet-score"
INSTALL = "`pipx install unbabel-comet`, then `pipx runpip unbabel-comet install 'setuptools<82'`"


@dataclass(frozen=True)
class Comet(RatioMetric):
    """The mean of COMET's sentence scores, from 0 to 100 as sacreBLEU's scores are."""

    key: str = "comet"
    title: str = "COMET"
    model: str = "Unbabel/wmt22-comet-da"  # a name on Hugging Face, or a .ckpt file
    gpus: int = 0

    needs_model = True

    def statistics(self, outputs: Outputs) -> Statistics:
        """Run COMET on the sources, the hypotheses and each line's first reference."""
        sides = {
            "sources": outputs.sources,
            "translations": outputs.hypotheses,
            "references": first_of_each_line(outputs.references),
        }
        with TemporaryDirectory() as folder:
            result = Path(folder, "scores")
            arguments = [f"--model={self.model}", f"--gpus={self.gpus}", f"--to_json={result}"]
            for name, texts in sides.items():
                file = Path(folder, name)
                file.write_text("".join(f"{tidy(text)}\n" for text in texts), "utf-8")
                arguments += [f"--{name}", str(file)]
            _run_command([*arguments, "--quiet"], f"failed with the model {self.model}")
            (rows,) = json.loads(result.read_bytes()).values()
        return Statistics([[100 * row["COMET"], 1] for row in rows], f"nrefs:1|model:{self.model}")


def is_checkpoint_file(model: str) -> bool:
    """Return whether a COMET model is given as a checkpoint's path, and not as a name on a hub."""
    return model.endswith(".ckpt")


def checkpoint_digests(model: str) -> dict[str, str]:
    """Return the SHA-256 of each file that this machine has of the COMET checkpoint at a path.

    COMET reads the checkpoint, and the `hparams.yaml` in the folder above the checkpoint's.
    """
    checkpoint = Path(model)
    files = {"checkpoint": checkpoint, "settings": checkpoint.parent.parent / "hparams.yaml"}
    digests = {}
    for name, path in files.items():
        if path.is_file():
            with path.open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def require_comet() -> None:
    """Raise an error unless COMET's command starts, which a run checks before it trains."""
    _run_command(["--help"], f"does not start (install it with {INSTALL})")


def _run_command(arguments: list[str], failure: str) -> None:
    """Run `comet-score`. If it fails, raise an error with `failure` and its last line of stderr."""
    if not shutil.which(COMMAND):
        raise InputError(
            f"COMET needs the command {COMMAND} on the PATH. Install it in an environment of its "
            f"own, as with {INSTALL}."
        )
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    process = subprocess.run([COMMAND, *arguments], capture_output=True, env=variables, check=False)
    if process.returncode:
        lines = process.stderr.decode(errors="replace").strip().splitlines()
        cause = lines[-1] if lines else ""
        raise RunError(f"{COMMAND} {failure}: {cause}")
