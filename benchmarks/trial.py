"""One contender's one run, in a process and a folder of its own, and the stopwatch on it."""

import json
import math
import os
import re
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from corpus import Corpus

from attnflow.model.settings import ModelSettings, TrainSettings

TASK, RESULT = Path("task.json"), Path("result.json")


def peak_megabytes(process: int | str = "self") -> float:
    """The largest resident set so far. `getrusage` would count the parent's from before exec."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 976.6


def finish(**result: object) -> None:
    """Leave at once: a toolkit would catch an exception, or go on to save its model."""
    RESULT.write_text(json.dumps(result))
    os._exit(0)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Training ends after `steps` and `seconds` both, not counting the warm-up.

    With a `goal`, it ends at that validation BLEU, or else after `seconds`.
    """

    corpus: Corpus
    model: ModelSettings
    train: TrainSettings
    threads: int
    precision: str = "auto"  # as `compute.precision`; for a peer, `auto` is fp32
    warm_steps: int = 0
    steps: int = 1
    seconds: float = 0.0
    goal: float | None = None
    product_rate: bool = False  # also measure large matrix products, straight afterwards

    @classmethod
    def read(cls) -> Self:
        task = json.loads(TASK.read_text())
        task["corpus"] = Corpus(Path(task["corpus"]))
        task["model"], task["train"] = (
            ModelSettings(**task["model"]),
            TrainSettings(**task["train"]),
        )
        return cls(**task)

    def set_peers_precision(self) -> None:
        """Make all of this process's PyTorch multiply in the trial's precision.

        Sockeye and Eole have mixed precision for GPUs alone, so it is switched on around them.
        """
        import torch

        if self.precision in ("bf32", "bf16"):
            torch.backends.mkldnn.matmul.fp32_precision = "bf16"
        if self.precision == "bf16":
            torch.set_autocast_enabled("cpu", True)
            torch.set_autocast_cache_enabled(False)  # It would keep the first step's weights.

    def task(self) -> dict:
        return asdict(self) | {"corpus": str(self.corpus.folder)}


class Stopwatch:
    """Runs from one update's end to the next one's, and so counts data loading."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.steps: list[tuple[float, float, float]] = []  # source tokens, target tokens, seconds
        self.curve: list[tuple[int, float, float]] = []  # step, seconds, BLEU
        self.next_check = trial.train.steps // 2
        self.start()

    def start(self) -> None:
        self.mark = time.perf_counter()

    def lap(self, source: float, target: float, translate: Callable | None = None) -> bool:
        """Count an update's real tokens. True when the trial is over.

        `translate` gives the validation set's greedy translations, and is off the clock.
        """
        trial = self.trial
        self.steps.append((source, target, time.perf_counter() - self.mark))
        counted = self.steps[trial.warm_steps :]
        over = len(counted) >= trial.steps and sum(step[2] for step in counted) >= trial.seconds
        if trial.goal is not None and (over or len(self.steps) >= self.next_check):
            over |= self.check(translate) >= trial.goal
        self.start()
        return over

    def check(self, translate: Callable[[], list[str]]) -> float:
        from sacrebleu import corpus_bleu

        trial, step, seconds = self.trial, len(self.steps), sum(step[2] for step in self.steps)
        bleu = corpus_bleu(translate(), [trial.corpus.text("valid.de")]).score
        self.curve.append((step, seconds, bleu))
        print(f"step {step}, {seconds:.1f} s: {bleu:.2f} BLEU", flush=True)
        # Checks are dear. They come closer as the goal does, but not once the schedule has run out.
        planned = trial.train.steps
        share = min(0.25, max(0.08, 0.05 * (trial.goal - bleu))) if step < planned else 0.25
        self.next_check = step + math.ceil(share * planned)
        if step < planned:
            self.next_check = min(self.next_check, planned)
        return bleu

    def result(self, process: int | str = "self") -> dict:
        steps = self.steps[self.trial.warm_steps :]
        return {"steps": steps, "curve": self.curve, "peak_mb": peak_megabytes(process)}
