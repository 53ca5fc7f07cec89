"""The training loop."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Protocol

from ..network.base import Network
from ..tokens import Example
from .progress import Validation
from .trainer import Trainer, Update


class Batch(Protocol):
    @property
    def examples(self) -> Sequence[Example]: ...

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
        update = trainer.step(batch.examples, hooks.before_step(trainer), feed.look_ahead)
        progress.position, stop = batch.next_position, update.stop
        meter.add(batch.examples, time.perf_counter() - started, trainer.model)
        if progress.step % settings.log_every == 0 or progress.step == settings.steps:
            hooks.log(progress.step, "train", meter.read(trainer, update))


class Feed:
    """Gets the next batch to the device while that still works on this one."""

    def __init__(self, batches: Iterator[Batch], trainer: Trainer) -> None:
        self.batches, self.trainer = batches, trainer
        self.ready: list[Batch] = []

    def look_ahead(self) -> None:
        if not self.ready:
            self.ready = list(islice(self.batches, 1))
            for batch in self.ready:
                self.trainer.prepare(batch.examples)

    def take(self) -> Batch:
        return self.ready.pop() if self.ready else next(self.batches)


class Meter:
    """Turns the steps since the last point into the next point on the curves."""

    def __init__(self) -> None:
        self.tokens, self.seconds, self.flops = 0, 0.0, 0.0

    def add(self, examples: Sequence[Example], seconds: float, model: Network) -> None:
        source, target = (sum(map(len, side)) for side in zip(*examples, strict=True))
        self.tokens += source + target
        self.seconds += seconds
        self.flops += model.flops(source, target, max(source, target) / len(examples))

    def read(self, trainer: Trainer, update: Update) -> dict[str, float]:
        progress = trainer.progress
        point = {
            "loss": progress.loss_sum / (progress.predictions or float("nan")),
            "learning_rate": update.rate,
            "gradient_norm": update.gradient_norm,
            "tokens_per_second": self.tokens / self.seconds,
            "skipped_steps": progress.skipped,
            "micro_batch_tokens": trainer.micro_batch_tokens,
        }
        if trainer.peak_flops and self.flops:
            point["model_flops_utilization"] = self.flops / self.seconds / trainer.peak_flops
        self.tokens, self.seconds, self.flops = 0, 0.0, 0.0
        if progress.step % trainer.settings.log_every == 0:  # a longer run has no point elsewhere
            progress.loss_sum, progress.predictions = 0.0, 0
        return point
