"""The work folder, and how anything is started in it."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from corpus import FILES, Corpus
from results import Results
from trial import RESULT, TASK

from attnflow.data.settings import VocabSettings
from attnflow.infra.cluster.training import WORKER_ENVIRONMENT

HERE = Path(__file__).resolve().parent
ENVIRONMENTS = {"worker": WORKER_ENVIRONMENT, "plain": {}}
ATTNFLOW = [sys.executable, "-m", "attnflow"]


class Failed(Exception):
    """A row cannot go on. The other rows can."""


class Bench:
    def __init__(self, options: Namespace, results: Results) -> None:
        self.options, self.results, self.work = options, results, options.work
        self.home, self.model = self.work / "home", self.work / "model"

    def install_peers(self) -> None:
        wanted, folder = HERE / "peers.txt", self.work / "peers"
        installed = folder / wanted.name
        if not installed.exists() or installed.read_text() != wanted.read_text():
            shutil.rmtree(folder, ignore_errors=True)
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            if subprocess.call([*install, "--no-compile", "--target", folder, "-r", wanted]):
                sys.exit(f"pip could not install the peers in {wanted}.")
            shutil.copy(wanted, installed)

    def corpus(self, settings: VocabSettings) -> Corpus:
        return Corpus.prepare(self.options.data, self.work, settings)

    def lines(self, name: str) -> list[str]:
        """Of one of Multi30k's files, such as `test.en`."""
        return gzip.decompress((self.options.data / FILES[name]).read_bytes()).decode().splitlines()

    def trained_model(self) -> Path:
        if not (model := self.options.model or self.model).exists():
            raise Failed("this row needs a model: give --model, or run the row `commands` first")
        return model

    def rounds(self, contenders: Sequence, usual: int) -> Iterator[Sequence]:
        """Every other round is in reverse, so that a drifting machine favours nobody."""
        for number in range(self.options.rounds or usual):
            yield contenders[:: -1 if number % 2 else 1]

    def trial(self, who: str, program: str, task: dict, environment: str = "worker") -> dict | None:
        """Run one of `contenders`. A failure is recorded, and costs only this one figure."""
        folder = self.work / "trials" / "".join(filter(str.isalnum, who))
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / TASK).write_text(json.dumps(task))
        peers = None if program == "ours" else self.work / "peers"
        variables = self.variables() | ENVIRONMENTS[environment]
        paths = filter(None, (HERE, peers, variables.get("PYTHONPATH")))
        variables["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        variables["OMP_NUM_THREADS"] = variables["MKL_NUM_THREADS"] = str(self.options.threads)
        command, started = [sys.executable, "-m", f"contenders.{program}"], time.perf_counter()
        with (folder / "log").open("w") as log:
            subprocess.run(command, cwd=folder, env=variables, stdout=log, stderr=log)
        if not (folder / RESULT).exists():
            self.results.fail(f"{who}; see {folder / 'log'}")
            return None
        result = json.loads((folder / RESULT).read_text())
        self.results.trials.append({"who": who, "wall": time.perf_counter() - started, **result})
        return result

    def variables(self) -> dict[str, str]:
        """A user's environment: nothing tuned, and no cluster or server but the run's own."""
        left_out = {*WORKER_ENVIRONMENT, "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "PREFECT_API_URL"}
        kept = {name: value for name, value in os.environ.items() if name not in left_out}
        return kept | {"ATTNFLOW_HOME": str(self.home), "CUDA_VISIBLE_DEVICES": ""}

    def start(self, *arguments: object) -> subprocess.Popen:
        """Start a real `attnflow` command."""
        with (self.work / "attnflow.log").open("a") as log:
            return subprocess.Popen(
                [*ATTNFLOW, *map(str, arguments)],
                cwd=self.work,
                env=self.variables(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            )

    def output(self, command: subprocess.Popen) -> str:
        output, _ = command.communicate()
        if command.returncode:
            raise Failed(f"attnflow {command.args[3]}; see {self.work / 'attnflow.log'}")
        return output

    def overrides(self, *more: str) -> list[str]:
        """What is changed in the `multi30k` recipe."""
        return [f"data.mirror={self.options.data}", *self.options.set, *more]
