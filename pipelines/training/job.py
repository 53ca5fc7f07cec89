"""What the flow hands to the training workers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...infra.storage.artifact import Artifact
from ..recipe.schema import Recipe
from .trajectory import Trajectory

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    trajectory: Trajectory
    tokens: Artifact
    weights: list[float]
    vocabulary: bytes
    valid: tuple[list[str], list[str]]
    parent: Artifact | None = None  # the model folder to start from

    def __call__(self, device: "torch.device") -> Exception | None:
        from .worker import work  # only workers import PyTorch

        return work(self, device)
