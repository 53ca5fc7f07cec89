"""How long a user waits for whole commands."""

import json
import shutil
import time
from contextlib import suppress

import psutil
from bench import Bench, Failed

RAY_PROGRAMS = {"gcs_server", "raylet"}
SENTENCE = "A man in a blue shirt is riding a bicycle down the street.\n"


def commands(bench: Bench) -> None:
    """From an empty home. The model is kept for the row `decoding`."""
    shutil.rmtree(bench.home, ignore_errors=True)
    result, seconds, saw_ray = _run(bench)
    bench.results.add("multi30k, seconds", "the whole command", seconds)
    for name, stage in result["stages"].items():
        bench.results.add("multi30k, seconds", name, stage["seconds"])
    for name, scores in result["scores"].items():
        bench.results.add("multi30k, BLEU", name, scores["bleu"])
    shutil.rmtree(bench.model, ignore_errors=True)
    shutil.copytree(result["model"], bench.model, copy_function=shutil.copyfile)
    if not saw_ray:
        raise Failed("commands: saw no Ray in the first run, so cannot vouch for a cached one")
    waits(bench)


def waits(bench: Bench) -> None:
    """The short commands alone, after an earlier `commands`."""
    if not bench.model.exists():
        raise Failed("waits needs what the row `commands` leaves")
    for _ in bench.rounds((), usual=3):
        _, seconds, saw_ray = _run(bench)
        bench.results.add("multi30k, cached", "seconds", seconds)
        bench.results.add("multi30k, cached", "starts Ray", "yes" if saw_ray else "no")
        bench.results.add("translate", "seconds to the first line", _first_line(bench))


def _run(bench: Bench) -> tuple[dict, float, bool]:
    started, saw_ray = time.perf_counter(), False
    command = bench.start("run", "multi30k", *bench.overrides(), "--json")
    while not saw_ray and command.poll() is None:
        with suppress(psutil.Error):
            children = psutil.Process(command.pid).children(recursive=True)
            saw_ray = any(child.name() in RAY_PROGRAMS for child in children)
        time.sleep(0.2)
    result = json.loads(bench.output(command))
    return result, time.perf_counter() - started, saw_ray


def _first_line(bench: Bench) -> float:
    started = time.perf_counter()
    with bench.start("translate", bench.model) as command:
        command.stdin.write(SENTENCE)
        command.stdin.close()
        line, seconds = command.stdout.readline(), time.perf_counter() - started
    if command.returncode or not line.strip():
        raise Failed(f"attnflow translate; see {bench.work / 'attnflow.log'}")
    return seconds
