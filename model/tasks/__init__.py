"""The tasks. Each is a file that defines `TASK`, and is named in the one line below.

They import PyTorch only once a network answers, so that a recipe can be checked at once.
"""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any, Literal, get_args

from ..settings import NoiseSettings
from .base import Task

__all__ = ["TASKS", "TRANSLATE", "Name", "Task", "task_of"]

Name = Literal["translate", "language_model", "masked_lm", "classify", "denoise", "summarize"]
TASKS: dict[str, Task] = {name: import_module(f".{name}", __name__).TASK for name in get_args(Name)}
TRANSLATE = TASKS["translate"]


def task_of(config: Mapping[str, Any]) -> Task:
    """Return the task that a model's config names, as `Task.described` wrote it there."""
    task = config.get("task")
    if task is None:
        return TRANSLATE
    noise = task["noise"] and NoiseSettings(**task["noise"])
    return replace(TASKS[task["name"]], labels=tuple(task["labels"]), noise=noise)
