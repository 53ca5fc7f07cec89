"""The training loop."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from ..network.base import Network
from ..tokens import Example
from .progress import Validation
from .trainer import Totals, Trainer, Update

BATCHES_AHEAD = 32  # enough to hide the reading of the next shards


class Batch(Protocol):
    """One step's examples, as the batch plan deals them to one worker."""

    @property
    def examples(self) -> Sequence[Example]:
        """This worker's share of the batch's examples."""

    @property
    def target_tokens(self) -> int:
        """The number of target tokens in the whole batch, over all workers."""

    @property
    def next_position(self) -> list[int]:
        """The position in the batch plan of the batch after this one."""


class Hooks(Protocol):
    """The calls through which the loop logs, saves and learns that it should stop."""

    def before_step(self, trainer: Trainer) -> bool:
        """Return True to make every worker save and stop after the coming step."""

    def log(self, step: int, kind: str, values: dict[str, float]) -> None:
        """Record one point of the curves. `kind` is "train" or "valid"."""

    def save(self, trainer: Trainer) -> None:
        """Store a checkpoint of the trainer as it now stands."""


def train(
    trainer: Trainer,
    batches: Iterator[Batch],
    validate: Callable[[Trainer], dict[str, float]],
    hooks: Hooks,
) -> bool:
    """Train from the trainer's current step. Return True at the end, or False if asked to stop."""
    progress = trainer.progress
    settings = trainer.settings
    prefetcher = Prefetcher(batches, trainer)
    meter = Meter()
    stop = False
    while True:
        if progress.validation_due(settings):
            progress.validations.append(Validation(progress.step, validate(trainer)))
            hooks.log(progress.step, "valid", progress.validations[-1].scores)
            hooks.save(trainer)
        elif stop:
            hooks.save(trainer)
        if progress.step >= progress.last_step(settings):
            return True
        if stop:
            return False

        started = time.perf_counter()
        batch = prefetcher.take()
        stop = hooks.before_step(trainer)
        update = trainer.step(batch.examples, batch.target_tokens, stop, prefetcher.prepare_next)
        progress.position = batch.next_position
        stop = bool(update.totals.stopping)
        meter.add(update.totals, time.perf_counter() - started, trainer.model)
        if progress.step % settings.log_every == 0 or progress.step == settings.steps:
            hooks.log(progress.step, "train", meter.take_point(trainer, update))


class Prefetcher:
    """A queue of batches that a thread builds ahead of the steps that need them."""

    def __init__(self, batches: Iterator[Batch], trainer: Trainer) -> None:
        self.batches = batches
        self.trainer = trainer
        self.builder = ThreadPoolExecutor(1)
        self.coming = deque(self._build_another() for _ in range(BATCHES_AHEAD))

    def prepare_next(self) -> None:
        """Start copying the next batch to the device, if it has been built."""
        upcoming = self.coming[0]
        if upcoming.done() and not upcoming.exception():
            self.trainer.prepare(upcoming.result().examples)

    def take(self) -> Batch:
        """Remove the next batch from the queue and return it, waiting until it is built."""
        self.coming.append(self._build_another())
        return self.coming.popleft().result()

    def _build_another(self) -> Future[Batch]:
        """Ask the thread for one more batch."""
        return self.builder.submit(lambda: next(self.batches))


class Meter:
    """The tokens, time and arithmetic of the steps since the last point on the curves."""

    def __init__(self) -> None:
        self._reset()

    def add(self, totals: Totals, seconds: float, model: Network) -> None:
        """Count one step, which took so many seconds."""
        source_tokens = int(totals.source_tokens)
        target_tokens = int(totals.predictions)
        self.source_tokens += source_tokens
        self.target_tokens += target_tokens
        self.seconds += seconds
        mean_length = max(source_tokens, target_tokens) / totals.examples
        self.flops += model.flops(source_tokens, target_tokens, mean_length)

    def take_point(self, trainer: Trainer, update: Update) -> dict[str, float]:
        """Return the next point of the training curves, and start counting anew."""
        progress = trainer.progress
        point = {
            "loss": progress.loss_sum / (progress.predictions or math.nan),
            "learning_rate": update.rate,
            "gradient_norm": update.gradient_norm,
            "tokens_per_second": (self.source_tokens + self.target_tokens) / self.seconds,
            "target_tokens_per_second": self.target_tokens / self.seconds,
            "skipped_steps": progress.skipped,
            "micro_batch_tokens": trainer.micro_batch_tokens,
        }
        if trainer.peak_flops and self.flops:
            point["model_flops_utilization"] = self.flops / self.seconds / trainer.peak_flops
        self._reset()
        # At a last step between two intervals the sum goes on, as it would in a longer run.
        if progress.step % trainer.settings.log_every == 0:
            progress.loss_sum = 0.0
            progress.predictions = 0
        return point

    def _reset(self) -> None:
        """Set all counts to zero."""
        self.source_tokens = 0.0
        self.target_tokens = 0.0
        self.seconds = 0.0
        self.flops = 0.0
