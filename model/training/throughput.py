"""The training speed of a group of workers, on random sentences."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..planning.outline import Lengths
from ..tokens import Example, TokenBatch
from .distributed import BUCKET_ELEMENTS, ProcessGroup
from .hardware import describe
from .trainer import Trainer

FIRST_WORD = 3
LENGTH_SPREAD = 0.1  # as in a batch that is sorted by length
WARM_STEPS = {"cpu": 1, "cuda": 5}
SECONDS = 4
SUMS = 5


@dataclass(frozen=True)
class TrainingSpeed:
    """The measured speed of training and of the link, and the conditions behind them."""

    devices: list[str]  # each worker's
    is_sharded: bool
    precision: str
    fast_path: str | None
    notes: list[str]
    warnings: list[str]
    bytes_per_second: float | None  # through each worker's link, in an all-reduce
    tokens_per_second: float
    target_tokens_per_second: float


def measure(trainer: Trainer, batch: Sequence[Example]) -> TrainingSpeed:
    """Train on a batch for a few seconds, and return the speed. Every worker calls this alike."""
    group = trainer.group
    device = trainer.model.device
    bandwidth = _bandwidth(group, device) if group.world_size > 1 else None
    size = group.world_size * sum(len(target) for _, target in batch)
    for _ in range(WARM_STEPS[device.type]):
        trainer.step(batch, size)
    started = time.perf_counter()
    steps = 0
    stopping = 0.0
    while not stopping:
        totals = trainer.step(batch, size, time.perf_counter() - started > SECONDS).totals
        steps += 1
        stopping = totals.stopping
    rate = steps / (time.perf_counter() - started)
    return TrainingSpeed(
        devices=group.gather(describe(device)),
        is_sharded=trainer.parallelism.name == "full",
        precision=trainer.precision,
        fast_path=trainer.fast_path,
        notes=trainer.notes,
        warnings=trainer.warnings,
        bytes_per_second=bandwidth,
        tokens_per_second=rate * (totals.source_tokens + size),
        target_tokens_per_second=rate * size,
    )


def random_examples(count: int, lengths: Lengths, vocab_size: int, labels: int) -> list[Example]:
    """Return examples of random tokens, of these lengths or a little less.

    With `labels`, each predicts one of so many. What is predicted follows Zipf's law, since a
    sampled softmax takes the longer, the more distinct tokens a batch has.
    """
    random = np.random.default_rng(0)
    first_gold = 0 if labels else FIRST_WORD
    gold_choices = labels or vocab_size - FIRST_WORD
    examples: list[Example] = []
    for share in random.uniform(1 - LENGTH_SPREAD, 1, count):
        given = random.integers(FIRST_WORD, vocab_size, max(1, round(share * lengths.given)))
        draws = random.random(max(1, round(share * lengths.predicted)))
        gold = first_gold - 1 + ((gold_choices + 1) ** draws).astype(np.int64)
        examples.append((given, gold))
    return examples


def collate(examples: Sequence[Example]) -> TokenBatch:
    """Batch random examples for any task. A masked model predicts at its text's first positions."""
    batch = TokenBatch.of_pairs(examples)
    return batch._replace(positions=[np.arange(len(gold)) for gold in batch.gold])


def _bandwidth(group: ProcessGroup, device: torch.device) -> float:
    """Measure the bus bandwidth, as NCCL's tests define it, for one bucket of gradients."""
    bucket = torch.empty(BUCKET_ELEMENTS, device=device)
    count = group.world_size
    seconds = []
    for _ in range(SUMS):
        started = time.perf_counter()
        torch.distributed.all_reduce(bucket.fill_(1))
        total = bucket[-1].item()
        if total != count:
            raise RuntimeError(f"{count} workers summed a 1 each, and got {total}")
        seconds.append(time.perf_counter() - started)
    return 2 * (count - 1) / count * bucket.nbytes / min(seconds)
