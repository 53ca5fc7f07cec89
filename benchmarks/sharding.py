"""The peak memory of a worker in full fine-tuning: one worker unsharded, and several sharded.

    python benchmarks/sharding.py [--workers 2] [--model NAME] [KEY=VALUE ...]

Each is a real `attnflow run` of three short steps on the CPU, in which a checkpoint is written
while the third step runs. The model is a T5 of 327M random weights, unless one is named. Private
memory is the anonymous memory, read every 10 ms. Resident memory adds the pages of mapped files,
such as the parent's weights, which the system shares and can drop. Linux only.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
from results import Results

TOKENIZER = "google-t5/t5-small"
SHAPE = {"d_model": 1024, "d_ff": 4096, "num_heads": 16, "num_layers": 10, "num_decoder_layers": 10}
MAKE_MODEL = f"""
import sys
import transformers

config = transformers.AutoConfig.from_pretrained({TOKENIZER!r}, **{SHAPE!r})
transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(sys.argv[1])
transformers.AutoTokenizer.from_pretrained({TOKENIZER!r}).save_pretrained(sys.argv[1])
"""
RECIPE = """
data:
  source: en
  target: de
  train: synthetic://demo/valid.{lang}
  valid: valid.tsv
  test: valid.tsv
model: {max_length: 24}
train: {steps: 3, batch_tokens: 128, checkpoint_every: 2, keep_last: 1, keep_best: 0}
average: {last: 1}
compute: {device: cpu, threads: 1, precision: fp32}
"""
VALID = "A dog runs.\tEin Hund rennt.\nA cat sleeps.\tEine Katze schläft.\n"
FIELDS = {"private": "RssAnon", "resident": "VmHWM"}


def training_workers(command: psutil.Popen) -> list[psutil.Process]:
    """Return the training workers that a command has started."""
    workers = []
    for process in command.children(recursive=True):
        with suppress(psutil.Error):
            if "RayTrainWorker" in " ".join(process.cmdline()):
                workers.append(process)
    return workers


def peaks(folder: Path, workers: int, overrides: list[str]) -> dict[str, int]:
    """Train in a new home, and return the most bytes of each kind that any one worker held."""
    highest: dict[str, int] = defaultdict(int)
    with tempfile.TemporaryDirectory(dir=folder) as home:
        run = [sys.executable, "-m", "attnflow", "run", "recipe.yaml", "--until", "train"]
        words = ["env", f"ATTNFLOW_HOME={home}", *run, f"compute.workers={workers}", *overrides]
        command = psutil.Popen(words, cwd=folder)
        watched: list[psutil.Process] = []
        while command.poll() is None:
            if len(watched) < workers:
                time.sleep(0.5)
                watched = training_workers(command)
            for process in watched:
                with suppress(OSError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    for kind, field in FIELDS.items():
                        if match := re.search(rf"{field}:\s+(\d+) kB", status):
                            highest[kind] = max(highest[kind], 1024 * int(match[1]))
            time.sleep(0.01)
    if command.returncode:
        raise SystemExit(command.returncode)
    return highest


def main() -> None:
    """Print each layout's peaks, and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2, help="that share the model")
    parser.add_argument("--model", help="a checkpoint's name or its absolute path")
    parser.add_argument("overrides", nargs="*", help="such as compute.precision=bf16")
    options = parser.parse_args()
    results = Results(None, command=shlex.join(sys.argv))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "recipe.yaml").write_text(RECIPE)
        (folder / "valid.tsv").write_text(VALID)
        model = options.model or folder / "parent"
        if not options.model:
            subprocess.run([sys.executable, "-Pc", MAKE_MODEL, model], check=True)
        overrides = [f"finetune.model={model}", *options.overrides]
        alone = peaks(folder, 1, ["compute.sharding=none", *overrides])
        sharded = peaks(folder, options.workers, ["compute.sharding=full", *overrides])
    for kind in FIELDS:
        what = f"peak {kind} GB of a worker"
        target = "at most 0.65" if kind == "private" and options.workers == 2 else ""
        results.add(what, "1, unsharded", alone[kind] / 1e9)
        results.add(what, f"{options.workers}, sharded", sharded[kind] / 1e9)
        results.add(what, "sharded / unsharded", sharded[kind] / alone[kind], target)
    print(f"\n{results.table()}")


if __name__ == "__main__":
    main()
