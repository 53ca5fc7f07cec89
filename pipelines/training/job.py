"""What the flow hands to the training workers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...infra.storage.artifact import Artifact
from ...model.tasks import TRANSLATE, Task
from ...model.vocabulary import Vocabulary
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
    task: Task = TRANSLATE

    @property
    def parameters(self) -> int:
        return self.recipe.model.parameters(Vocabulary(self.vocabulary).size, len(self.task.labels))

    def __call__(self, device: "torch.device") -> Exception | None:
        from .worker import work  # only workers import PyTorch

        return work(self, device)
