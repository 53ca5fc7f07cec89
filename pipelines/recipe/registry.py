"""What a recipe asks of a model before it may be `champion`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator

from ...data.settings import DataSettings
from ...model.settings import EvaluateSettings
from ...model.tasks import Task
from ...model.tasks.scores import metrics_for


def _flatten_floors(given: Any) -> Any:
    """Return `registry.require` as one mapping by dotted key, without the floors set to `null`.

    An override such as `registry.require.test.bleu=30` arrives as nested blocks.
    """
    if not isinstance(given, dict | None):
        return given
    floors = dict(_dotted_items(given or {}, prefix=""))
    return {key: floor for key, floor in floors.items() if floor is not None}


def _dotted_items(block: dict[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield each value in nested mappings with its dotted key. Raise ValueError for a boolean."""
    for key, value in block.items():
        if isinstance(value, dict):
            yield from _dotted_items(value, f"{prefix}{key}.")
        elif isinstance(value, bool):
            raise ValueError(f"{prefix}{key} should be a number, not true or false")
        else:
            yield f"{prefix}{key}", value


Floors = Annotated[dict[str, float], BeforeValidator(_flatten_floors)]


@dataclass(frozen=True, kw_only=True)
class RegistrySettings:
    """A recipe's `registry` block: the conditions under which a model becomes the champion."""

    metric: str | None = None
    """The main score: `chrf`, `ter`, `comet`, one of `evaluate.metrics`. Left out: the task's."""
    margin: float = 0.0
    """A model becomes `champion` only if its main validation score is better by more than this."""
    require: Floors = field(default_factory=dict)
    """The worst that a score may be, by set and metric: `{test.bleu: 30, valid.ter: 60}`."""
    max_shrink: float | None = None
    """The share, such as 0.2, by which the kept corpus may be smaller than the champion's."""

    def __post_init__(self) -> None:
        if self.max_shrink is not None and not 0 <= self.max_shrink <= 1:
            raise ValueError(f"max_shrink is a share from 0 to 1, not {self.max_shrink:g}")

    @property
    def named_metrics(self) -> set[str]:
        """The keys of the metrics that choose the champion or have a floor."""
        floored = {key.rpartition(".")[2] for key in self.require}
        return floored | {self.metric} if self.metric else floored

    def check(self, data: DataSettings, task: Task, evaluate: EvaluateSettings) -> None:
        """Raise ValueError if a key names a set or a metric that the run will not score.

        Such a slip is thus found now, and not after training.
        """
        sets = [name for name in (*data.sets, *data.split_off) if name != "train"]
        metrics = metrics_for(task, settings=evaluate, needs_ter=True)
        if self.metric is not None and self.metric not in metrics:
            raise ValueError(
                f"registry.metric is {self.metric!r}, and must be a score that this recipe gives "
                f"({', '.join(metrics)}). The block `evaluate` adds COMET, or your own function"
            )
        for key in self.require:
            name, _, metric = key.rpartition(".")
            if name not in sets or metric not in metrics:
                raise ValueError(
                    f"registry.require names {key}, and must name a set ({', '.join(sets)}), a dot "
                    f"and a score that this recipe gives ({', '.join(metrics)})"
                )
