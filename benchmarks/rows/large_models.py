"""The memory that fine-tuning a large checkpoint takes, beside PEFT's and beside `attnflow plan`.

Ours is always a real `attnflow` command, of which every process is watched.
"""

import gzip
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import Bench
from peaks import Peak, PeakWatcher

PEER = "transformers with PEFT"
WORKER = "RayTrainWorker"  # a part of a training worker's command line
LONGEST_LINE = 50  # characters
PAIRS = 200
SENTENCE = "A dog runs."
UNTIL_TRAIN = ["--until", "train"]
# The first checkpoint is written while the third step runs.
FULL_TUNING = "train.steps=3"
LAYOUTS = {
    "one worker": "compute={workers: 1, sharding: none, threads: 1}",
    "each of two, sharded": "compute={workers: 2, sharding: full, threads: 1}",
}
# A step of LoRA is then about the largest micro-batch that a CPU is given for that model.
BATCH_TOKENS = {"310M": 128, "1.1B": 96, "3B": 48}


def sharding(bench: Bench) -> None:
    """Tune all of a T5 of 310 million parameters on one worker, and sharded over two."""
    with _recipe(bench, "310M", lora=None) as (recipe, _):
        peaks = []
        for who, layout in LAYOUTS.items():
            arguments = [recipe, FULL_TUNING, layout]
            worker = _watch(bench, "run", *arguments, *UNTIL_TRAIN).largest(WORKER)
            _add_gigabytes(bench, "310M", who, worker)
            _add_plan(bench, f"310M, {who}", arguments, worker)
            peaks.append(worker.private)
            shutil.rmtree(bench.home)  # The second run would find the first one's result.
    alone, sharded = peaks
    bench.results.add("310M, private GB", "sharded / one worker", sharded / alone)


def lora(bench: Bench) -> None:
    """Take 1.1 billion parameters through every stage of `attnflow run`, and then translate."""
    with _recipe(bench, "1.1B", {"rank": 16}) as (recipe, parameters):

        def add(who: str, peak: Peak) -> None:
            """Add both kinds of memory as figures."""
            for kind, size in peak._asdict().items():
                bench.results.add(f"1.1B, {kind} bytes a parameter", who, size / parameters)

        if "ours" in bench.options.only:
            run = _watch(bench, "run", recipe)
            add("ours, the largest process of run", run.largest())
            _add_plan(bench, "1.1B", [recipe], run.largest(WORKER))
            translate = _watch(bench, "translate", f"models:/{recipe.stem}/1", SENTENCE)
            add("ours, translate", translate.largest())
        if "peer" in bench.options.only and (peak := _peak_of_peer(bench, recipe)):
            add(PEER, peak)


def int4(bench: Bench) -> None:
    """Train 3 billion parameters in 4 bits."""
    what = "3B in 4 bits"
    with _recipe(bench, "3B", {"rank": 16, "base": "int4"}) as (recipe, _):
        if "ours" in bench.options.only:
            run = _watch(bench, "run", recipe, *UNTIL_TRAIN)
            _add_gigabytes(bench, what, "ours, the largest process", run.largest())
            _add_plan(bench, what, [recipe], run.largest(WORKER))
        if "peer" in bench.options.only and (peak := _peak_of_peer(bench, recipe)):
            _add_gigabytes(bench, what, PEER, peak)


def _add_gigabytes(bench: Bench, what: str, who: str, peak: Peak) -> None:
    """Add both kinds of memory as figures."""
    for kind, size in peak._asdict().items():
        bench.results.add(f"{what}, {kind} GB", who, size / 1e9)


def _add_plan(bench: Bench, what: str, arguments: list, worker: Peak) -> None:
    """Add the memory that `attnflow plan` gives for a run's worker, beside what that has held."""
    plan = json.loads(bench.output(bench.start("plan", *arguments, "--json")))
    bench.results.trials.append({"who": f"plan of {what}", **plan})
    planned = plan["bytes_per_worker"]
    figure = f"{what}, a worker's private GB"
    bench.results.add(figure, "measured", worker.private / 1e9)
    bench.results.add(figure, "planned", planned / 1e9)
    bench.results.add(figure, "planned / measured", planned / worker.private)


def _watch(bench: Bench, *arguments: object) -> PeakWatcher:
    """Run an `attnflow` command, and return the peaks of its processes."""
    command = bench.start(*arguments)
    with PeakWatcher(command.pid) as watcher:
        bench.output(command)
    for process, peak in watcher.peaks.items():
        bench.results.trials.append({"who": watcher.titles[process][:200], **peak._asdict()})
    return watcher


def _peak_of_peer(bench: Bench, recipe: Path) -> Peak | None:
    """Run the peer on a recipe's model and text, and return its memory unless it fails."""
    result = bench.trial(PEER, "lora", {"recipe": str(recipe)}, "plain")
    return Peak(result["resident"], result["private"]) if result else None


@contextmanager
def _recipe(bench: Bench, size: str, lora: dict | None) -> Iterator[tuple[Path, int]]:
    """Write a checkpoint and a recipe that tunes it, and yield that with the number of parameters.

    The gigabytes of both, and of the runs, are deleted afterwards.
    """
    from random_checkpoint import write_checkpoint

    folder = bench.work / "large"
    folder.mkdir(exist_ok=True)
    sources, targets = (_lines(bench.options.data / f"val.{side}.gz") for side in ("en", "de"))
    pairs = [
        pair for pair in zip(sources, targets, strict=True) if max(map(len, pair)) <= LONGEST_LINE
    ]
    text = folder / "text.tsv"
    text.write_text("".join(f"{source}\t{target}\n" for source, target in pairs[:PAIRS]))
    document = {
        "finetune": {"model": str(folder / "checkpoint"), "lora": lora},
        "data": {"source": "en", "target": "de", "train": str(text), "split_size": 2},
        "model": {"max_length": 16},
        "train": {"steps": 2, "batch_tokens": BATCH_TOKENS[size], "checkpoint_every": 2},
        "export": {"huggingface": "bf16"},
        "compute": {"threads": bench.options.threads},
    }
    recipe = folder / "large.yaml"
    recipe.write_text(json.dumps(document))
    usual_home = bench.home
    bench.home = folder / "home"
    try:
        yield recipe, write_checkpoint(folder / "checkpoint", size, sources + targets)
    finally:
        bench.home = usual_home
        shutil.rmtree(folder)
        for merged in bench.work.glob("trials/*/merged"):
            shutil.rmtree(merged)


def _lines(file: Path) -> list[str]:
    """Return the lines of a gzipped file."""
    return gzip.decompress(file.read_bytes()).decode().splitlines()
