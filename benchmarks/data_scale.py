"""How the data stages scale: time and memory for a corpus, and for one ten times its size.

    python benchmarks/data_scale.py [--pairs 450000]

Each size goes through the real command, up to one step of a very small model. The text is
generated: distinct pairs of about 24 words a side, drawn by Zipf's law from 200,000 made-up words.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
from sentencepiece import SentencePieceProcessor

WORDS = 200_000
STAGES = ("ingest", "clean", "vocab", "tokenize", "train")
RECIPE = """
data: {source: en, target: de, train: "corpus.{lang}"}
model: {d_model: 16, heads: 2, d_ff: 16, encoder_layers: 1, decoder_layers: 1}
train: {steps: 1, valid_sentences: 1}
"""


def write_corpus(folder: Path, pairs: int) -> None:
    for seed, language in enumerate(("en", "de")):
        random = np.random.default_rng(seed)
        syllables = [
            a + b for a in "bcdfghklmnprstvwz" for b in ("a", "e", "i", "o", "u", "en", "er")
        ]
        sizes = np.log10(np.arange(WORDS) + 1) * 0.6 + 1.2  # frequent words are short
        words = np.array(["".join(random.choice(syllables, int(n))) for n in sizes], dtype=object)
        shares = np.cumsum(1 / np.arange(1, WORDS + 1))
        with (folder / f"corpus.{language}").open("w") as file:
            for start in range(0, pairs, 50_000):
                lengths = np.random.default_rng(start).gamma(4, 5, min(50_000, pairs - start)) + 5
                ends = np.cumsum(lengths.astype(int)).tolist()
                drawn = words[
                    np.searchsorted(shares, random.random(ends[-1]) * shares[-1])
                ].tolist()
                file.writelines(
                    " ".join(drawn[a:b]) + ".\n" for a, b in zip([0, *ends], ends, strict=False)
                )


def run(folder: Path) -> tuple[dict, float, float]:
    """The result, and the peak proportional set size in GB of all processes and of the trainer."""
    (folder / "scale.yaml").write_text(RECIPE)
    command = [sys.executable, "-m", "attnflow", "run", "scale.yaml", "--until", "train", "--json"]
    environment = os.environ | {"ATTNFLOW_HOME": str(folder / "home")}
    process = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
    peak = trainer = 0.0
    while process.poll() is None:
        total = 0.0
        with suppress(psutil.Error):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error, IndexError):
                    total += (size := each.memory_full_info().pss / 1e9)
                    trainer = max(trainer, size * ("RayTrainWorker" in each.cmdline()[0]))
        peak = max(peak, total)
        time.sleep(2)
    return json.loads(process.stdout.read()), peak, trainer


def bare_rate(folder: Path, model: Path, pairs: int) -> float:
    """Pairs a second for SentencePiece alone, on every core, with the text already in memory."""
    pieces, seconds = SentencePieceProcessor(str(model), num_threads=os.cpu_count()), 0.0
    for language in ("en", "de"):
        with (folder / f"corpus.{language}").open() as file:
            lines = [line.rstrip("\n") for line in islice(file, pairs)]
        started = time.perf_counter()
        for start in range(0, pairs, 100_000):
            pieces.encode(lines[start : start + 100_000])
        seconds += time.perf_counter() - started
    return pairs / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=450_000, help="in the smaller corpus")
    small, totals = parser.parse_args().pairs, []
    for pairs in (10 * small, small):
        with tempfile.TemporaryDirectory() as name:
            write_corpus(folder := Path(name), pairs)
            text = sum(path.stat().st_size for path in folder.iterdir())
            result, peak, trainer = run(folder)
            seconds = {stage: result["stages"][stage]["seconds"] for stage in STAGES}
            bare = bare_rate(
                folder, Path(result["stages"]["vocab"]["path"], "sentencepiece.model"), small
            )
        totals.append(sum(seconds.values()) - seconds["vocab"])
        print(f"{pairs:,} pairs, {text / 1e9:.2f} GB; seconds: {seconds}")
        print(f"  peak memory {peak:.2f} GB, the trainer's {trainer:.2f} GB")
        share = pairs / seconds["tokenize"] / bare
        print(f"  tokenize: {share:.2f} of bare SentencePiece's {bare:,.0f} pairs/s")
    print(f"Ten times the text took {totals[0] / totals[1]:.1f} times as long, `vocab` aside.")


if __name__ == "__main__":
    main()
