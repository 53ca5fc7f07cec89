"""The description of a training that the flow hands to its workers."""

from dataclasses import dataclass
from typing import Any

from ...data.batches import BatchPlan
from ...data.shards import from_parquet
from ...infra.cluster.workers import ComputeSettings
from ...infra.storage.artifact import Artifact
from ...model.description import Backend
from ...model.metrics import Metric
from ...model.settings import LoraSettings, TrainSettings
from ...model.tasks import Task
from ...model.vocabulary.directions import Direction
from ...model.vocabulary.tokenizer import Vocabulary
from .checkpoints import CheckpointManager


@dataclass(frozen=True)
class Job:
    """All that a worker needs to train one model."""

    backend: Backend
    settings: TrainSettings
    compute: ComputeSettings
    task: Task
    checkpoints: CheckpointManager
    tokens: Artifact
    source_weights: list[float]  # how often each training source is drawn
    vocabulary: Vocabulary
    valid: dict[Direction, tuple[list[str], list[str]]]  # the sources and their references
    multilingual: bool
    parent: Artifact | None  # the model folder to start from
    freeze: tuple[str, ...]  # the parent's parts that stay as they are
    lora: LoraSettings | None = None
    valid_metric: Metric | None = None  # `train.valid_metric`, unless it is measured anyway


def batch_plan(
    tokens: Artifact, batch_tokens: int, seed: int, weights: list[float], window: int | None
) -> BatchPlan:
    """Return the plan by which a single worker would draw batches from the training shards."""
    names = tokens.names("train/")

    def read(index: int) -> Any:
        """Return the table in the shard with this number."""
        return from_parquet(tokens.read(names[index]))

    return BatchPlan(read, len(names), batch_tokens, seed, weights, window)


def trainer_options(compute: ComputeSettings) -> dict[str, Any]:
    """Return the keyword arguments of `new_trainer` that a recipe's `compute` decides."""
    return {
        "precision": compute.precision,
        "micro_batch_tokens": compute.micro_batch_tokens,
        "recompute": compute.activation_checkpointing,
        "compile": compute.compile,
        "cuda_kernels": compute.cuda_kernels,
    }
