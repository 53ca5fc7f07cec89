"""What the flow hands to the training workers."""

from dataclasses import dataclass
from typing import Any

from ...infra.cluster.workers import ComputeSettings
from ...infra.storage.artifact import Artifact
from ...model.settings import LoraSettings, ModelSettings, TrainSettings
from ...model.tasks import Task
from .checkpoints import CheckpointManager


@dataclass(frozen=True)
class Job:
    model: ModelSettings
    code: bytes
    settings: TrainSettings
    compute: ComputeSettings
    task: Task
    checkpoints: CheckpointManager
    tokens: Artifact
    weights: list[float]  # of the sources
    vocabulary: bytes
    valid: tuple[list[str], list[str]]
    language: str  # of the answers
    parent: Artifact | None  # the model folder to start from,
    freeze: tuple[str, ...]  # and its parts that stay as they are
    lora: LoraSettings | None = None


def trainer_options(compute: ComputeSettings) -> dict[str, Any]:
    """For `new_trainer`."""
    return {
        "precision": compute.precision,
        "micro_batch_tokens": compute.micro_batch_tokens,
        "recompute": compute.activation_checkpointing,
        "compile": compute.compile,
        "cuda_kernels": compute.cuda_kernels,
    }
