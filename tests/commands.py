"""Running the real command, in a folder of its own, and watching what it starts."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psutil

# Taken before any test has started an engine in this process, which would add to it.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("ATTNFLOW_", "MLFLOW_", "PREFECT_", "RAY_", "DO_NOT_TRACK"))
}
# Overrides that make `demo` take seconds.
SMALL = [
    "vocab.size=500",
    "model={d_model: 16, heads: 2, d_ff: 32, encoder_layers: 1, decoder_layers: 1, dropout: 0.1}",
    "train={steps: 20, batch_tokens: 256, warmup_steps: 5, checkpoint_every: 5, log_every: 1}",
    "train.valid_sentences=8",
    "average.last=3",
    "decode={beam: 2, max_extra_tokens: 3}",
]


class Workplace:
    """A user's folder. Every process started from it carries a mark, so that none can hide."""

    def __init__(self, folder, **environment):
        self.folder, self.mark = Path(folder), uuid.uuid4().hex
        self.home = self.folder / ".attnflow"
        self.environment = ENVIRONMENT | {"TEST_MARK": self.mark, "SPT_NOENV": "1"} | environment
        self.folder.mkdir(parents=True, exist_ok=True)

    def start(self, *words, before=(), log="stderr.txt"):
        command = Path(sys.executable).with_name("attnflow")
        return self.spawn([*before, command, *map(str, words)], log)

    def python(self, code):
        (self.folder / "script.py").write_text(code)
        return self.spawn([sys.executable, "script.py"])

    def spawn(self, command, log="stderr.txt"):
        with (self.folder / log).open("w") as errors:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    @property
    def errors(self):
        return (self.folder / "stderr.txt").read_text()

    def run(self, *words, status=0, before=(), timeout=900):
        """The command's `--json` result."""
        process = self.start(*words, "--json", before=before)
        output, _ = process.communicate(timeout=timeout)
        assert process.returncode == status, self.errors
        return json.loads(output)

    def records(self):
        records = [json.loads(path.read_text()) for path in self.home.glob("runs/*/run.json")]
        return sorted(records, key=lambda record: record["started"])

    def processes(self, named=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("TEST_MARK") == self.mark
                if ours and named in " ".join([process.name(), *process.cmdline()[:5]]):
                    found.append(process)
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()


def wait_until(condition, seconds=300, every=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every)
    return value


def mlflow_client(home):
    import attnflow.infra.offline  # noqa: F401, I001
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{quote(str(home / 'mlflow.db'))}")


def curve(client, run_id, name):
    return sorted((point.step, point.value) for point in client.get_metric_history(run_id, name))
