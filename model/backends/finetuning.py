"""The defaults for training a parent model further, which differ from those for a new model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..settings import AverageSettings, LoraSettings, TrainSettings

EPOCHS = 3


@dataclass(frozen=True)
class Tuning:
    """How a parent model is trained further, where the recipe does not say."""

    backend_defaults: dict[str, Any]  # The keys of `train` that suit the parent's architecture.
    left_out: list[str]  # The dotted keys that the recipe does not give.
    lora: LoraSettings | None

    def training(
        self, given: TrainSettings, tokens: int, epoch_steps: Callable[[int], int]
    ) -> TrainSettings:
        """Return the settings with fine-tuning's defaults, for a text of so many tokens.

        `tokens` counts the longer side. `epoch_steps` gives the steps of one epoch, for a size of
        batch.
        """
        power_of_two = 1 << (tokens // 1000).bit_length()
        settings = self._filled(
            given,
            batch_tokens=min(max(512, power_of_two), 8192),
            schedule="linear",
            clip_norm=1.0,
            **self.backend_defaults,
        )
        if "train.steps" in self.left_out:
            settings = replace(settings, epochs=given.epochs or EPOCHS)
        settings = settings.in_steps(epoch_steps)
        return self._filled(
            settings,
            warmup_steps=min(max(1, settings.steps // 20), 500),
            checkpoint_every=min(math.ceil(settings.steps / 4), TrainSettings.checkpoint_every),
            log_every=min(max(1, settings.steps // 30), TrainSettings.log_every),
        )

    def averaging(self, given: AverageSettings) -> AverageSettings:
        """Return the recipe's averaging, or else the last checkpoint alone.

        The rate falls to nearly nothing, which does what averaging would.
        """
        return AverageSettings(last=1) if "average" in self.left_out else given

    def _filled(self, settings: TrainSettings, **defaults: Any) -> TrainSettings:
        """Return the settings with these defaults for the keys that the recipe leaves out."""
        wanted = {key: value for key, value in defaults.items() if f"train.{key}" in self.left_out}
        return replace(settings, **wanted)
