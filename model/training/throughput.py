"""The training speed of a group of workers, on the paper's base model and random sentences."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..backends.native.backend import NativeBackend
from ..settings import ModelSettings, TrainSettings
from ..tokens import Example
from .distributed import BUCKET_ELEMENTS, ProcessGroup
from .hardware import describe
from .setup import new_trainer

VOCAB_SIZE = 37_000
FIRST_WORD = 3
TOKENS = {"cpu": 1024, "cuda": 25_000}  # a side, for each worker
WARM_STEPS = {"cpu": 1, "cuda": 5}
SECONDS = 4
SUMS = 5


@dataclass(frozen=True)
class TrainingSpeed:
    """The measured speed of training and of the link, and the conditions behind them."""

    devices: list[str]  # each worker's
    precision: str
    fast_path: str | None
    notes: list[str]
    warnings: list[str]
    bytes_per_second: float | None  # through each worker's link, in an all-reduce
    tokens_per_second: float
    target_tokens_per_second: float


def measure(device: torch.device, **options: Any) -> TrainingSpeed:
    """Train for a few seconds, and return the speed. Every worker calls this alike.

    The options are those of `new_trainer`.
    """
    group = ProcessGroup()
    batch = _batch(TOKENS[device.type])
    bandwidth = _bandwidth(group, device) if group.world_size > 1 else None
    size = group.world_size * sum(len(target) for _, target in batch)
    settings = TrainSettings(batch_tokens=size)
    trainer = new_trainer(
        NativeBackend(ModelSettings()), settings, VOCAB_SIZE, device, trial=batch, **options
    )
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
        precision=trainer.precision,
        fast_path=trainer.fast_path,
        notes=trainer.notes,
        warnings=trainer.warnings,
        bytes_per_second=bandwidth,
        tokens_per_second=rate * (totals.source_tokens + size),
        target_tokens_per_second=rate * size,
    )


def _batch(tokens: int) -> list[Example]:
    """Return random pairs with about so many tokens a side, and 30 a sentence as in news."""
    random = np.random.default_rng(0)
    lengths = random.integers(27, 34, (tokens // 30, 2))
    return [tuple(random.integers(FIRST_WORD, VOCAB_SIZE, n) for n in pair) for pair in lengths]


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
