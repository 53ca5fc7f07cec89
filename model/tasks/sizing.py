"""What has been measured of the best way to size and train a task's models."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class SizingAdvice:
    """How a recipe that `attnflow init` writes for a task departs from the general presets."""

    blocks: Mapping[str, str] = field(default_factory=dict)  # keys of `model`
    feed_forward_share: float = 1.0  # of the preset's `d_ff`, which those blocks need
    step_cost: float = 1.0  # how much longer a step takes than its arithmetic alone would say
    is_tuned_with_muon: bool = False  # whether its rates, batches and regularisers were measured
    spared_epochs: int = 0  # in fine-tuning, where a pass costs more
