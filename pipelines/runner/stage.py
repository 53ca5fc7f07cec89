"""The decorator that makes a plain function a stage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, Generic, ParamSpec, Protocol, TypeVar

from .report import StageResult
from .workspace import Workspace

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Stage(Generic[P, T]):
    """A function from a workspace and its inputs to a `StageResult`, with its version."""

    function: Callable[Concatenate[Workspace, P], StageResult[T]]
    version: int
    always: str = ""

    @property
    def name(self) -> str:
        """The function's name, which is also that of its file and of its folder in the store."""
        return self.function.__name__

    def __call__(
        self, workspace: Workspace, /, *args: P.args, **kwargs: P.kwargs
    ) -> StageResult[T]:
        return self.function(workspace, *args, **kwargs)


class RunStage(Protocol):
    """What the pipeline calls each stage through: a run's runner, or a dry run's."""

    def __call__(self, stage: Stage[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Give the stage a workspace and these inputs, and return its value."""


def stage(
    version: int, always: str = ""
) -> Callable[[Callable[Concatenate[Workspace, P], StageResult[T]]], Stage[P, T]]:
    """Return a decorator that makes a function a stage.

    Raise `version` when the same settings and inputs give another output. `always` is for a stage
    that acts on MLflow's registry, and says why it is never known to be cached. A dry run leaves
    such a stage out, and a run first lets MLflow take all that was logged before it.
    """
    return lambda function: Stage(function, version, always)
