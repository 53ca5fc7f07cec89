"""How much of the store a training's checkpoints take."""

import math

from ...model.settings import TrainSettings

RESUMABLE = 2  # checkpoints that keep their optimizer, so that a damaged one has another behind it
BYTES_PER_WEIGHT = 4


def checkpoints_bytes(weights: int, settings: TrainSettings) -> int:
    """Return the most bytes that a training's checkpoints of so many weights take at one time."""
    saves = math.ceil(settings.steps / settings.checkpoint_every)
    copies = min(saves, settings.keep_last + settings.keep_best + RESUMABLE)
    states = min(saves, RESUMABLE + 1)  # The oldest goes only once the newest is whole.
    copies += states * (3 if settings.ema_decay else 2)
    return BYTES_PER_WEIGHT * weights * copies
