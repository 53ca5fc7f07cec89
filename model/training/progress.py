"""How far a training has come, and which checkpoints it keeps. This needs no PyTorch."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

from ..settings import TrainSettings

# The files of a checkpoint, beside its weights.
PROGRESS_FILE = "progress.json"
OPTIMIZER_FILE = "optimizer.safetensors"
LOWER_IS_BETTER = ("loss", "ter")  # The loop imports no library of metrics to ask.
EMA_FILE = "ema.safetensors"


@dataclass(frozen=True)
class Validation:
    """The scores on the validation set after one step."""

    step: int
    scores: dict[str, float]


@dataclass
class Progress:
    """The counters and the validation history of a training: all of its state but tensors."""

    step: int = 0
    position: list[int] = field(default_factory=list)  # the batch plan's note of its next batch
    validations: list[Validation] = field(default_factory=list)
    skipped: int = 0  # steps whose gradient was not finite
    streak: int = 0  # how many of them in a row
    loss_scale: float = 2.0**13  # for fp16 only
    loss_sum: float = 0.0  # since the last point on the curve
    predictions: int = 0

    def to_json(self) -> bytes:
        """Return all fields as the content of a JSON file."""
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        """Parse the progress that `to_json` wrote."""
        fields = json.loads(data)
        fields["validations"] = [Validation(**entry) for entry in fields["validations"]]
        return cls(**fields)

    def counted(self, settings: TrainSettings) -> list[Validation]:
        """Return the validations at the steps where a run with these settings validates.

        Where a shorter run happened to end is not among them, so it changes no result.
        """
        return [
            validation
            for validation in self.validations
            if is_checkpoint_step(validation.step, settings)
        ]

    def ranked(self, settings: TrainSettings) -> list[int]:
        """Return the steps of this run's checkpoints, best validation score first."""
        best_first = sorted(self.counted(settings), key=lambda entry: _badness(entry, settings))
        return [validation.step for validation in best_first]

    def kept(self, settings: TrainSettings) -> list[int]:
        """Return the steps whose weights averaging may need, in order: the last and the best."""
        ranked = self.ranked(settings)
        last = sorted(ranked)[-settings.keep_last :]
        best = ranked[: settings.keep_best]
        return sorted({*last, *best})

    def last_step(self, settings: TrainSettings) -> int:
        """Return the step at which training ends: `settings.steps`, or where patience ran out."""
        best = float("inf")
        waited = 0
        for validation in self.counted(settings):
            badness = _badness(validation, settings)
            if badness < best:
                best = badness
                waited = 0
            else:
                waited += 1
            if waited == settings.patience:
                return min(validation.step, settings.steps)
        return settings.steps

    def validation_due(self, settings: TrainSettings) -> bool:
        """Return whether the current step calls for a validation that has not yet been done."""
        latest = self.validations[-1].step if self.validations else 0
        return is_checkpoint_step(self.step, settings) and latest < self.step


def is_checkpoint_step(step: int, settings: TrainSettings) -> bool:
    """Return whether a run validates and saves after this step: at each interval, and last."""
    return step % settings.checkpoint_every == 0 or step == settings.steps


def _badness(validation: Validation, settings: TrainSettings) -> float:
    """Return a validation's score in `settings.valid_metric`, signed so that lower is better."""
    score = validation.scores[settings.valid_metric]
    return score if settings.valid_metric in LOWER_IS_BETTER else -score
