"""The training loop."""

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
    @property
    def examples(self) -> Sequence[Example]:
        """This worker's share."""

    @property
    def target_tokens(self) -> int:
        """Of all the shares."""

    @property
    def next_position(self) -> list[int]:
        """Where the plan goes on after this batch."""


class Hooks(Protocol):
    def before_step(self, trainer: Trainer) -> bool:
        """True asks every worker to save and stop after this step."""

    def log(self, step: int, kind: str, values: dict[str, float]) -> None: ...

    def save(self, trainer: Trainer) -> None: ...


def train(
    trainer: Trainer,
    batches: Iterator[Batch],
    validate: Callable[[Trainer], dict[str, float]],
    hooks: Hooks,
) -> bool:
    """Train from wherever the trainer stands. True at the end, False if asked to stop before."""
    progress, settings, meter, stop = trainer.progress, trainer.settings, Meter(), False
    feed = Feed(batches, trainer)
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
        batch = feed.take()
        stop = hooks.before_step(trainer)
        update = trainer.step(batch.examples, batch.target_tokens, stop, feed.look_ahead)
        progress.position, stop = batch.next_position, bool(update.totals.stopping)
        meter.add(update.totals, time.perf_counter() - started, trainer.model)
        if progress.step % settings.log_every == 0 or progress.step == settings.steps:
            hooks.log(progress.step, "train", meter.read(trainer, update))


class Feed:
    """Builds batches in a thread, and sends the next to the device while that works on this one."""

    def __init__(self, batches: Iterator[Batch], trainer: Trainer) -> None:
        self.trainer, builder = trainer, ThreadPoolExecutor(1)
        self.build: Callable[[], Future[Batch]] = lambda: builder.submit(lambda: next(batches))
        self.coming = deque(self.build() for _ in range(BATCHES_AHEAD))

    def look_ahead(self) -> None:
        if self.coming[0].done() and not self.coming[0].exception():
            self.trainer.prepare(self.coming[0].result().examples)

    def take(self) -> Batch:
        self.coming.append(self.build())
        return self.coming.popleft().result()


class Meter:
    """Turns the steps since the last point into the next point on the curves."""

    def __init__(self) -> None:
        self.sources = self.targets = self.seconds = self.flops = 0.0

    def add(self, totals: Totals, seconds: float, model: Network) -> None:
        source, target = int(totals.source_tokens), int(totals.predictions)
        self.sources += source
        self.targets += target
        self.seconds += seconds
        self.flops += model.flops(source, target, max(source, target) / totals.examples)

    def read(self, trainer: Trainer, update: Update) -> dict[str, float]:
        progress = trainer.progress
        point = {
            "loss": progress.loss_sum / (progress.predictions or float("nan")),
            "learning_rate": update.rate,
            "gradient_norm": update.gradient_norm,
            "tokens_per_second": (self.sources + self.targets) / self.seconds,
            "target_tokens_per_second": self.targets / self.seconds,
            "skipped_steps": progress.skipped,
            "micro_batch_tokens": trainer.micro_batch_tokens,
        }
        if trainer.peak_flops and self.flops:
            point["model_flops_utilization"] = self.flops / self.seconds / trainer.peak_flops
        self.sources = self.targets = self.seconds = self.flops = 0.0
        if progress.step % trainer.settings.log_every == 0:  # a longer run has no point elsewhere
            progress.loss_sum, progress.predictions = 0.0, 0
        return point
