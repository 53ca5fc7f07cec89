"""What the flow hands to the training workers."""

from dataclasses import dataclass
from typing import Any

from ...data.batches import BatchPlan
from ...data.shards import from_parquet
from ...infra.cluster.workers import ComputeSettings
from ...infra.storage.artifact import Artifact
from ...model.description import Backend
from ...model.settings import LoraSettings, TrainSettings
from ...model.tasks import Task
from ...model.vocabulary.directions import Direction
from ...model.vocabulary.tokenizer import Vocabulary
from .checkpoints import CheckpointManager


@dataclass(frozen=True)
class Job:
    backend: Backend
    settings: TrainSettings
    compute: ComputeSettings
    task: Task
    checkpoints: CheckpointManager
    tokens: Artifact
    weights: list[float]  # of the sources
    vocabulary: Vocabulary
    valid: dict[Direction, tuple[list[str], list[str]]]
    multilingual: bool
    parent: Artifact | None  # the model folder to start from,
    freeze: tuple[str, ...]  # and its parts that stay as they are
    lora: LoraSettings | None = None


def batch_plan(
    tokens: Artifact, batch_tokens: int, seed: int, weights: list[float], window: int | None
) -> BatchPlan:
    """That of a single worker."""
    names = tokens.names("train/")

    def read(index: int) -> Any:
        return from_parquet(tokens.read(names[index]))

    return BatchPlan(read, len(names), batch_tokens, seed, weights, window)


def trainer_options(compute: ComputeSettings) -> dict[str, Any]:
    """For `new_trainer`."""
    return {
        "precision": compute.precision,
        "micro_batch_tokens": compute.micro_batch_tokens,
        "recompute": compute.activation_checkpointing,
        "compile": compute.compile,
        "cuda_kernels": compute.cuda_kernels,
    }
