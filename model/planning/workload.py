"""What is trained and on which devices, as far as memory and time depend on it."""

import math
from dataclasses import dataclass
from typing import Literal

from ..settings import TrainSettings
from .outline import FP32, Lengths, Outline

Sharding = Literal["auto", "none", "full"]


@dataclass(frozen=True, kw_only=True)
class Devices:
    """The devices of a group of workers. Where those differ, this is the smallest."""

    name: str
    kind: Literal["cpu", "cuda"]
    workers: int
    memory: int  # bytes for each worker; on a CPU, its share of its machine's
    taken: int = 0  # how many of those bytes other processes hold
    value_bytes: int = FP32  # of the type in which matrices are multiplied

    @property
    def free(self) -> int:
        """The bytes that are left for each worker."""
        return max(0, self.memory - self.taken)


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A network with its examples, its training settings and what `compute` asks for."""

    outline: Outline
    lengths: Lengths
    settings: TrainSettings
    sharding: Sharding = "auto"
    micro_batch_tokens: int | None = None
    activation_checkpointing: bool = False

    @property
    def recomputes(self) -> bool:
        """Whether each layer runs again in the backward pass."""
        return self.activation_checkpointing and self.outline.can_recompute

    @property
    def passes(self) -> int:
        """The number of times that a step runs each example through the network."""
        return 2 if self.settings.r_drop else 1

    def share_of(self, workers: int) -> int:
        """Return how many tokens a side each of so many workers gets in a step."""
        return math.ceil(self.settings.batch_tokens / workers)
