"""What `attnflow init` is asked for, and the parts that all of its recipes share."""

import json
from dataclasses import dataclass
from typing import Any

from ...data.survey import Survey
from ...model.tasks import TASKS
from .text import CHARACTERS_IN_A_TOKEN
from .timing import Machine

# A run that is given at most this long saves time on all but training.
SHORT_RUN_MINUTES = 60
AUGMENTATION = """\
  # The shares of the pairs that are put in capitals, mistyped, or given something to copy.
  augment_case: 0.01
  augment_typos: 0.02
  augment_copies: 0.02
"""
SEARCH = "\ndecode:\n  beam: 4\n  length_penalty: 1.0\n"


@dataclass(frozen=True)
class Job:
    """The task, corpus, machine and time limit for which `attnflow init` writes a recipe."""

    name: str
    task: str
    data: dict[str, Any]
    survey: Survey  # of the training text
    valid: int  # the number of validation texts
    test: int
    machine: Machine
    minutes: float | None = None  # for the whole run

    @property
    def is_short(self) -> bool:
        """Whether the run has so little time that it should save on all but training."""
        return self.minutes is not None and self.minutes <= SHORT_RUN_MINUTES

    @property
    def tokens(self) -> float:
        """The estimated tokens of the training text, counting the longer side of each pair."""
        return self.survey.characters / CHARACTERS_IN_A_TOKEN + self.survey.pairs

    @property
    def alphabet_size(self) -> int:
        """The number of characters that the survey found more than once."""
        return sum(count > 1 for count in self.survey.alphabet.values())

    def header(self) -> str:
        """Return the first lines of the recipe's YAML: its name, task and data."""
        roles = TASKS[self.task].roles
        pairs = self.survey.pairs
        unit = roles.unit if roles else "pair"
        sets = "\n".join(f"  {key}: {yaml_value(value)}" for key, value in self.data.items())
        return f"""\
# Sized for {pairs:,} {unit}s on {self.machine}. `attnflow recipes THIS_FILE` shows every setting.
name: {yaml_value(self.name)}
task: {self.task}

# Paths are relative to this file. Without `valid` or `test`, that set is split off from `train`.
data:
{sets}
"""

    def augmentation(self) -> str:
        """Return the lines of `train` that ask for augmentation, if the task takes that."""
        return AUGMENTATION if "train.augment_case" in TASKS[self.task].options else ""


def yaml_value(value: object) -> str:
    """Return a value as one line of YAML, of which JSON is a subset."""
    return json.dumps(value, ensure_ascii=False)
