"""attnflow beside its peers, on the CPU. docs/performance.md gives the method.

python benchmarks/run.py [ROW ...] --data FOLDER --work FOLDER
"""

import argparse
import os
import shlex
import sys
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import ENVIRONMENTS, Bench, Failed
from corpus import FILES
from results import Results
from rows import (
    attention,
    batches,
    commands,
    confidence,
    decoding,
    finetuning,
    large_models,
    scoring,
    serving,
    training,
)

ROWS = {
    "commands": commands.commands,
    "decoding": decoding.decoding,
    "decoding-base": decoding.decoding_base,
    "confidence": confidence.confidence,
    "serving": serving.serving,
    "tiny": partial(training.speed, "tiny"),
    "base": partial(training.speed, "base"),
    "overhead": training.overhead,
    "quality": training.quality,
    "attention": attention.attention,
    "batches": batches.batches,
    "scoring": scoring.scoring,
    "finetuning": finetuning.finetuning,
    "sharding": large_models.sharding,
    "lora": large_models.lora,
    "int4": large_models.int4,
}
ON_REQUEST = {"waits": commands.waits, "soak": serving.soak, "install": lambda bench: None}


def parse() -> argparse.Namespace:
    def folder(name: str) -> Path:
        return Path(name).resolve()

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add, rows = parser.add_argument, [*ROWS, *ON_REQUEST]
    peers = sorted({*training.TRAINERS, *training.LEARNERS})
    add(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"of {', '.join(rows)}; left out: all but the last three",
    )
    add("--data", type=folder, required=True, help="holds Multi30k's train.en.gz and the others")
    add("--work", type=folder, required=True, help="for the peers, the runs and the results")
    add("--peers", nargs="+", choices=peers, help="left out: all that a row supports")
    add("--rounds", type=int, help="left out: 3, and 1 for quality")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--steps", type=int, help="fewest timed steps: 2 for tiny and base, 100 for overhead")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="change the multi30k recipe")
    add("--model", type=folder, help="to decode or serve; left out: that of commands")

    add = parser.add_argument_group("tiny and base").add_argument
    add("--seconds", type=float, default=8, help="fewest timed seconds of a trial (%(default)s)")
    add("--warm-steps", type=int, help="left out: 3 for tiny, 2 for base")
    add("--batch-tokens", type=int, default=4096, help="a side (%(default)s)")
    both = list(ENVIRONMENTS)
    add("--environments", nargs="+", choices=both, default=both, help="each peer runs in each")

    add = parser.add_argument_group("attention").add_argument
    doublings = [512 * 2**n for n in range(5)]
    add("--lengths", nargs="+", type=int, default=doublings, help="in tokens (%(default)s)")

    add = parser.add_argument_group("serving and soak").add_argument
    add("--replicas", type=int, help="left out: the command's default")
    add("--soak-seconds", type=float, default=300, help="(%(default)s)")

    add = parser.add_argument_group("lora and int4").add_argument
    sides = ["ours", "peer"]
    add("--only", nargs="+", choices=sides, default=sides, help="left out: both")

    add = parser.add_argument_group("quality").add_argument
    add("--bleu", type=float, default=30, help="the goal (%(default)s)")
    add("--limit", type=float, default=600, help="most seconds for ours (%(default)s)")
    add("--bound", type=float, default=2.5, help="a peer gets this times our time (%(default)s)")
    add("--adam-rate", type=float, default=0.005, help="for Adam in Muon's place (%(default)s)")
    add("--peer-set", nargs="+", default=[], metavar="KEY=VALUE", help="as --set, for peers alone")

    options = parser.parse_args()
    if unknown := [row for row in options.rows if row not in rows]:
        parser.error(f"{unknown[0]} is not a row. The rows are {', '.join(rows)}.")
    if missing := [name for name in FILES.values() if not (options.data / name).is_file()]:
        parser.error(f"{options.data} lacks {', '.join(missing)}.")
    ours = options.work / "results"  # since folders in it are deleted and made anew
    if options.work.exists() and any(options.work.iterdir()) and not ours.is_dir():
        parser.error(f"{options.work} holds other files. Give an empty or a new folder.")
    return options


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, os.uname().machine)


def main() -> int:
    options = parse()
    (options.work / "results").mkdir(parents=True, exist_ok=True)
    results = Results(
        options.work / "results" / time.strftime("%Y%m%d-%H%M%S"),
        command=shlex.join(sys.argv),
        hardware=f"{processor()}, {options.threads} threads",
        load_before=f"{os.getloadavg()[0]:.1f}",
        torch=version("torch"),
    )
    bench = Bench(options, results)
    if {*(options.rows or ROWS)} & {"tiny", "base", "quality", "install"}:
        bench.install_peers()
    for row in options.rows or ROWS:
        started = time.perf_counter()
        try:
            (ROWS | ON_REQUEST)[row](bench)
        except Failed as error:
            results.fail(str(error))
        print(f"({row} took {time.perf_counter() - started:.0f} s)", flush=True)
    results.save()
    print(f"\n{results.table()}\nKept in {results.path}.md and .json")
    return bool(results.failures)


if __name__ == "__main__":
    sys.exit(main())
