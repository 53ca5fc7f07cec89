"""What a recipe asks of a model before it may be `champion`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator

from ...data.settings import DataSettings
from ...model.metrics import metric_keys
from ...model.settings import EvaluateSettings
from ...model.tasks import Task


def _by_dotted_key(given: Any) -> Any:
    """`registry.require.test.bleu=30` comes as nested blocks. `null` takes a floor away."""

    def leaves(block: dict[Any, Any], above: str) -> Iterator[tuple[str, Any]]:
        for key, value in block.items():
            if isinstance(value, dict):
                yield from leaves(value, f"{above}{key}.")
            elif isinstance(value, bool):
                raise ValueError(f"{above}{key} should be a number, not true or false")
            else:
                yield f"{above}{key}", value

    if not isinstance(given, dict | None):
        return given
    return {key: floor for key, floor in dict(leaves(given or {}, "")).items() if floor is not None}


Floors = Annotated[dict[str, float], BeforeValidator(_by_dotted_key)]


@dataclass(frozen=True, kw_only=True)
class RegistrySettings:
    margin: float = 0.0
    """A model becomes `champion` only if its main validation score is better by more than this."""
    require: Floors = field(default_factory=dict)
    """The worst that a score may be, by set and metric: `{test.bleu: 30, valid.ter: 60}`."""
    max_shrink: float | None = None
    """The share, such as 0.2, by which the kept corpus may be smaller than the champion's."""

    def __post_init__(self) -> None:
        if self.max_shrink is not None and not 0 <= self.max_shrink <= 1:
            raise ValueError(f"max_shrink is a share from 0 to 1, not {self.max_shrink:g}")

    def check(self, data: DataSettings, task: Task, evaluate: EvaluateSettings) -> None:
        """A floor for a score that the run will not have is found now, and not after training."""
        sets = [name for name in (*data.sets, *data.split_off) if name != "train"]
        metrics = [*task.metrics, *task.likelihood_metrics]
        if task.translates:
            metrics = metric_keys(evaluate.paper_bleu, evaluate.tokenized_bleu)
            metrics += ["comet"] * bool(evaluate.comet)
        for key in self.require:
            name, _, metric = key.rpartition(".")
            if name not in sets or metric not in metrics:
                raise ValueError(
                    f"registry.require names {key}, and must name a set ({', '.join(sets)}), a dot "
                    f"and a score that this recipe gives ({', '.join(metrics)})"
                )
