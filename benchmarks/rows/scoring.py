"""`attnflow score` as a user types it, beside the `sacrebleu` command."""

import random
import subprocess
import sys
import time

from bench import ATTNFLOW, Bench, Failed

LINES = 2000


def chinese(lines: int) -> tuple[list[str], list[str]]:
    """Seeded hypotheses and references: words of Han characters, in sentences of news length."""
    dice = random.Random(0)
    characters = [chr(0x4E00 + number) for number in range(3000)]
    odds = [1 / (rank + 10) for rank in range(8000)]
    words = ["".join(dice.choices(characters, odds[:3000], k=dice.choice((1, 2, 2)))) for _ in odds]
    hypotheses, references = [], []
    for _ in range(lines):
        right = dice.choices(words, odds, k=round(dice.lognormvariate(3.1, 0.5)))
        given = [word if dice.random() < 0.7 else dice.choices(words, odds)[0] for word in right]
        start, end = sorted(dice.choices(range(len(given)), k=2))
        hypotheses.append("".join(given[start:end] + given[:start] + given[end:]) + "。")
        references.append("".join(right) + "。")
    return hypotheses, references


def scoring(bench: Bench) -> None:
    for name, lines in zip(("hyp.zh", "ref.zh"), chinese(LINES), strict=True):
        (bench.work / name).write_text("\n".join(lines) + "\n", "utf-8")
    theirs = "-m sacrebleu ref.zh -i hyp.zh -l en-zh -m bleu chrf --confidence"
    commands = {
        "ours": [*ATTNFLOW, "score", "hyp.zh", "--ref", "ref.zh", "--target", "zh"],
        "sacrebleu": [sys.executable, *theirs.split()],
    }
    rounds = []
    for order in bench.rounds(list(commands), usual=3):
        rounds.append(seconds := {})
        for who in order:
            started = time.perf_counter()
            done = subprocess.run(commands[who], cwd=bench.work, capture_output=True, text=True)
            if done.returncode:
                raise Failed(f"scoring, {who}: {done.stderr.strip()}")
            seconds[who] = time.perf_counter() - started
            bench.results.add(f"scoring {LINES:,} lines of Chinese, seconds", who, seconds[who])
    bench.results.compare("scoring, ratio of seconds", rounds, min)
