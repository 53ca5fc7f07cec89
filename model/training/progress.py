"""How far training has come: all that a resume needs beside tensors, and what follows from it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

from ..settings import TrainSettings


@dataclass(frozen=True)
class Validation:
    step: int
    scores: dict[str, float]


@dataclass
class Progress:
    step: int = 0
    position: list[int] = field(default_factory=list)  # the batch plan's note of its next batch
    validations: list[Validation] = field(default_factory=list)
    skipped: int = 0  # steps whose gradient was not finite
    streak: int = 0  # how many of them in a row
    loss_scale: float = 2.0**13  # for fp16 only
    loss_sum: float = 0.0  # since the last point on the curve
    predictions: int = 0

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        fields = json.loads(data)
        return cls(**fields | {"validations": [Validation(**v) for v in fields["validations"]]})

    def counted(self, settings: TrainSettings) -> list[Validation]:
        """The checkpoints that count: those on the grid, and the final one.

        Where a shorter run happened to end is not among them, so it changes no result.
        """
        return [
            validation
            for validation in self.validations
            if validation.step % settings.checkpoint_every == 0 or validation.step == settings.steps
        ]

    def ranked(self, settings: TrainSettings) -> list[int]:
        """The steps of the checkpoints that count, best first."""
        counted = sorted(self.counted(settings), key=lambda each: _badness(each, settings))
        return [validation.step for validation in counted]

    def kept(self, settings: TrainSettings) -> list[int]:
        """The steps whose weights averaging may need, in order."""
        ranked = self.ranked(settings)
        return sorted({*sorted(ranked)[-settings.keep_last :], *ranked[: settings.keep_best]})

    def last_step(self, settings: TrainSettings) -> int:
        """Where training ends, as far as is known: at `steps`, or where patience ran out."""
        best, waited = float("inf"), 0
        for validation in self.counted(settings):
            badness = _badness(validation, settings)
            best, waited = (badness, 0) if badness < best else (best, waited + 1)
            if waited == settings.patience:
                return min(validation.step, settings.steps)
        return settings.steps

    def validation_due(self, settings: TrainSettings) -> bool:
        on_grid = self.step % settings.checkpoint_every == 0 or self.step == settings.steps
        latest = self.validations[-1].step if self.validations else 0
        return on_grid and latest < self.step


def _badness(validation: Validation, settings: TrainSettings) -> float:
    score = validation.scores[settings.valid_metric]
    return score if settings.valid_metric == "loss" else -score
