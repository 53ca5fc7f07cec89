"""How the data stages scale: their time and memory on corpora of several sizes.

    python benchmarks/data_scale.py [--pairs 450000 4500000] [--beside FOLDER]

Each size goes through the real command, up to `tokenize`. `--beside` runs another release on the
same text, from a folder that holds its package `attnflow`.

The text is generated: distinct pairs of about 24 words a side, drawn by Zipf's law from 200,000
made-up words. Most words of a target translate those of its source, so that `clean` learns a
lexicon and scores every pair with it, as it does on real text.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import psutil
from sentencepiece import SentencePieceProcessor

WORDS = 200_000
FREE_SHARE = 0.25  # of a target's words, which translate no word of its source
PAIRS_AT_ONCE = 50_000
STAGES = ("ingest", "clean", "vocab", "tokenize")
RECIPE = 'data: {source: en, target: de, train: "corpus.{lang}"}'


def made_up_words(seed: int) -> np.ndarray:
    """Return the words of a language, the commonest and shortest first."""
    random = np.random.default_rng(seed)
    vowels = ("a", "e", "i", "o", "u", "en", "er")
    syllables = np.array([first + rest for first in "bcdfghklmnprstvwz" for rest in vowels])
    sizes = (np.log10(np.arange(WORDS) + 1) * 0.6 + 1.2).astype(int)
    return np.array(["".join(random.choice(syllables, size)) for size in sizes], dtype=object)


def write_corpus(folder: Path, pairs: int) -> None:
    """Write so many pairs as corpus.en and corpus.de."""
    random = np.random.default_rng(0)
    shares = np.cumsum(1 / np.arange(1, WORDS + 1))
    spellings = {"en": made_up_words(0), "de": made_up_words(1)}
    for start in range(0, pairs, PAIRS_AT_ONCE):
        lengths = random.gamma(4, 5, min(PAIRS_AT_ONCE, pairs - start)).astype(int) + 5
        ends = np.cumsum(lengths).tolist()
        source, free = np.searchsorted(shares, random.random((2, ends[-1])) * shares[-1])
        target = np.where(random.random(ends[-1]) < FREE_SHARE, free, source)
        for language, meanings in (("en", source), ("de", target)):
            words = spellings[language][meanings].tolist()
            with (folder / f"corpus.{language}").open("a") as file:
                file.writelines(" ".join(words[a:b]) + ".\n" for a, b in pairwise([0, *ends]))


@dataclass
class Measurement:
    """What one run of the command took. Its processes are read once a second."""

    stages: dict  # as `--json` gives them
    cpu_seconds: float  # of all processes
    all_bytes: int  # the peak proportional set size of all processes together
    largest_bytes: int  # the peak resident set of the largest process

    @property
    def seconds(self) -> float:
        """The time of the data stages together."""
        return sum(self.stages[stage]["seconds"] for stage in STAGES)

    def __str__(self) -> str:
        by_stage = ", ".join(f"{stage} {self.stages[stage]['seconds']:.1f}" for stage in STAGES)
        return (
            f"{self.seconds:.1f} s ({by_stage}), {self.cpu_seconds:.0f} CPU s; peak memory "
            f"{self.all_bytes / 1e9:.2f} GB, the largest process {self.largest_bytes / 1e9:.2f} GB"
        )


def run(folder: Path, release: Path | None = None) -> Measurement:
    """Run the data stages on the corpus in a folder, in a new home."""
    (folder / "scale.yaml").write_text(RECIPE)
    arguments = ["run", "scale.yaml", "--until", STAGES[-1], "--json"]
    environment = os.environ | {"ATTNFLOW_HOME": tempfile.mkdtemp(dir=folder)}
    if release:
        environment["PYTHONPATH"] = str(release.resolve())
    command = [sys.executable, "-m", "attnflow", *arguments]
    process = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
    cpu_seconds = {}
    all_bytes = largest_bytes = 0
    while process.poll() is None:
        total = 0
        with suppress(psutil.Error):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error, OSError, IndexError):
                    cpu_seconds[each.pid] = sum(each.cpu_times()[:2])
                    total += proc_bytes(each.pid, "smaps_rollup", "Pss:")
                    largest_bytes = max(largest_bytes, proc_bytes(each.pid, "status", "VmHWM:"))
        all_bytes = max(all_bytes, total)
        time.sleep(1)
    stages = json.loads(process.stdout.read())["stages"]
    return Measurement(stages, sum(cpu_seconds.values()), all_bytes, largest_bytes)


def proc_bytes(process: int, file: str, field: str) -> int:
    """Return a size that Linux reports in one of a process's files."""
    text = Path(f"/proc/{process}/{file}").read_text()
    return 1024 * int(text.split(field)[1].split()[0])


def bare_rate(folder: Path, model: Path) -> float:
    """Return the pairs a second of SentencePiece alone, on every core, with the text in memory."""
    pieces = SentencePieceProcessor(str(model), num_threads=os.cpu_count())
    lines = []
    for language in ("en", "de"):
        with (folder / f"corpus.{language}").open() as file:
            lines += [line.rstrip("\n") for line in islice(file, PAIRS_AT_ONCE)]
    started = time.perf_counter()
    pieces.encode(lines)
    return len(lines) / 2 / (time.perf_counter() - started)


def measure(folder: Path, pairs: int, beside: Path | None) -> None:
    """Print what the data stages take on so many pairs, and what another release takes."""
    write_corpus(folder, pairs)
    text_bytes = sum(path.stat().st_size for path in folder.iterdir())
    print(f"{pairs:,} pairs, {text_bytes / 1e9:.2f} GB", flush=True)
    ours = run(folder)
    print(f"  {ours}", flush=True)
    bare = bare_rate(folder, Path(ours.stages["vocab"]["path"], "sentencepiece.model"))
    share = pairs / ours.stages["tokenize"]["seconds"] / bare
    print(f"  tokenize: {share:.2f} of bare SentencePiece's {bare:,.0f} pairs/s", flush=True)
    if beside:
        theirs = run(folder, beside)
        print(f"  {beside}: {theirs}")
        print(f"  We take {ours.seconds / theirs.seconds:.2f} times as long.", flush=True)


def main() -> None:
    """Measure each size that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, nargs="+", default=[450_000, 4_500_000])
    parser.add_argument("--beside", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    for pairs in arguments.pairs:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), pairs, arguments.beside)


if __name__ == "__main__":
    main()
