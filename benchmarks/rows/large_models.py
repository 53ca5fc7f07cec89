"""The memory that LoRA takes on a large checkpoint in bf16, beside `transformers` with PEFT."""

import gzip
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import Bench
from peaks import Peak, PeakWatcher

PEER = "transformers with PEFT"
LONGEST_LINE = 50  # characters
PAIRS = 200
SENTENCE = "A dog runs."


def lora(bench: Bench) -> None:
    """Take 1.1 billion parameters through every stage of `attnflow run`, and then translate."""
    with _recipe(bench, "1.1B", {"rank": 16}) as (recipe, parameters):

        def add(who: str, peak: Peak, target: str = "") -> None:
            """Add both kinds of memory as figures."""
            for kind, size in peak._asdict().items():
                bench.results.add(f"1.1B, {kind} bytes a parameter", who, size / parameters, target)

        if "ours" in bench.options.only:
            commands = {
                "run": ["run", recipe, f"compute.threads={bench.options.threads}"],
                "translate": ["translate", f"models:/{recipe.stem}/1", SENTENCE],
            }
            for name, arguments in commands.items():
                add(f"ours, the largest process of {name}", _peak_of(bench, arguments), "at most 4")
        if "peer" in bench.options.only and (peak := _trial(bench, PEER, recipe)):
            add(PEER, peak)


def int4(bench: Bench) -> None:
    """Train 3 billion parameters in 4 bits."""
    with _recipe(bench, "3B", {"rank": 16, "base": "int4"}) as (recipe, _):
        for who in ({"ours": "ours", "peer": PEER}[name] for name in bench.options.only):
            if peak := _trial(bench, who, recipe):
                for kind, size in peak._asdict().items():
                    target = "at most 5" if who == "ours" else ""
                    bench.results.add(f"3B in 4 bits, {kind} GB", who, size / 1e9, target)


def _peak_of(bench: Bench, arguments: list) -> Peak:
    """Run an `attnflow` command, and return the most memory that any one of its processes held."""
    command = bench.start(*arguments)
    with PeakWatcher(command.pid) as watcher:
        bench.output(command)
    for process, peak in watcher.peaks.items():
        bench.results.trials.append({"who": watcher.titles[process][:200], **peak._asdict()})
    return watcher.largest


def _trial(bench: Bench, who: str, recipe: Path) -> Peak | None:
    """Run a contender in one process, and return its memory unless it fails."""
    environment = "worker" if who == "ours" else "plain"
    result = bench.trial(who, "lora", {"who": who, "recipe": str(recipe)}, environment)
    return Peak(result["resident"], result["private"]) if result else None


@contextmanager
def _recipe(bench: Bench, size: str, lora: dict) -> Iterator[tuple[Path, int]]:
    """Write a checkpoint and a recipe that tunes it, and yield that with the number of parameters.

    The gigabytes of both, and of the runs, are deleted afterwards.
    """
    from random_checkpoint import SHAPES, write_checkpoint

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
        "train": {"steps": 2, "batch_tokens": 96, "checkpoint_every": 2},
        "export": {"huggingface": "bf16"},
    }
    recipe = folder / "large.yaml"
    recipe.write_text(json.dumps(document))
    usual_home = bench.home
    bench.home = folder / "home"
    try:
        yield recipe, write_checkpoint(folder / "checkpoint", SHAPES[size], sources + targets)
    finally:
        bench.home = usual_home
        shutil.rmtree(folder)
        for leftover in (*bench.work.glob("trials/*/home"), *bench.work.glob("trials/*/merged")):
            shutil.rmtree(leftover)


def _lines(file: Path) -> list[str]:
    """Return the lines of a gzipped file."""
    return gzip.decompress(file.read_bytes()).decode().splitlines()
