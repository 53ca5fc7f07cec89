"""Timing the training steps of a new model on this machine's CPU, on random tokens."""

from dataclasses import replace

import torch

from ...model.backends.native.backend import NativeBackend
from ...model.planning.outline import Lengths
from ...model.settings import ModelSettings, NoiseSettings, TrainSettings
from ...model.tasks import Task
from ...model.training.setup import new_trainer
from ...model.training.throughput import collate, measure, random_examples


def step_seconds(
    shape: ModelSettings, vocab_size: int, task: Task, lengths: Lengths, settings: TrainSettings
) -> float:
    """Train for a few seconds in the precision that a run would take, and return a step's time."""
    labels = task.fewest_labels
    configured = task.configured(NoiseSettings(), map(str, range(labels)))
    share_that_fits = min(1, shape.max_length / lengths.longer_side)  # A run cuts or divides texts.
    lengths = Lengths(lengths.given * share_that_fits, lengths.predicted * share_that_fits)
    examples = max(1, round(settings.batch_tokens / lengths.longer_side))
    batch = random_examples(examples, lengths, vocab_size, labels)
    trainer = new_trainer(
        NativeBackend(shape),
        settings,
        vocab_size,
        torch.device("cpu"),
        task=replace(configured, collate=collate),
    )
    predictions = sum(len(gold) for _, gold in batch)
    return predictions / measure(trainer, batch).target_tokens_per_second
