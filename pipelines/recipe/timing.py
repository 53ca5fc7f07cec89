"""How long a run will take on this machine. It is an estimate from a count of the arithmetic."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from ...model.tasks import Task
from ..console.terminal import plural

if TYPE_CHECKING:
    from ...model.network.base import Network

ENGINE_SECONDS = 90  # to start and stop them, and for the stages that hardly compute
SECONDS_FOR_A_PAIR = 1e-4  # to read, clean and tokenize it
SECONDS_FOR_A_WEIGHT = 2e-6  # to copy, hash, load and save it, all through a run
# The shares of a large matrix product's speed that training and searching get.
TRAINING_SHARE, SEARCH_SHARE = {True: 0.15, False: 0.4}, {True: 0.02, False: 0.2}  # by GPU


class Machine(NamedTuple):
    cores: int
    gpus: int
    flops: float  # of a matrix product

    @classmethod
    def here(cls) -> Self:
        import torch

        from ...model.training.hardware import peak_flops

        gpus = torch.cuda.device_count()
        kind = (torch.device("cuda"), torch.float16) if gpus else (torch.device("cpu"), torch.float)
        return cls(torch.get_num_threads(), gpus, max(1, gpus) * peak_flops(*kind))

    def __str__(self) -> str:
        return plural(self.gpus, "GPU") if self.gpus else plural(self.cores, "CPU core")


@dataclass(frozen=True)
class Timing:
    epoch: float  # seconds for a pass over the training text
    rest: float  # and for all that is not training

    @classmethod
    def of(
        cls,
        machine: Machine,
        network: "Network",
        task: Task,
        tokens: tuple[float, float],
        pairs: int,
        greedy: int,
        searched: int,
    ) -> Self:
        """`tokens` are the mean of each side. The last two count the texts that are answered."""

        def flops(source: float, target: float) -> float:
            return network.flops(round(100 * source), round(100 * target), max(tokens)) / 100

        beam, on_gpu = task.default_decode.beam if task.has_references else 1, machine.gpus > 0
        forward = (greedy * flops(*tokens) + searched * flops(tokens[0], beam * tokens[1])) / 3
        rest = ENGINE_SECONDS + SECONDS_FOR_A_PAIR * pairs + SECONDS_FOR_A_WEIGHT * network.size
        return cls(
            pairs * flops(*tokens) / (TRAINING_SHARE[on_gpu] * machine.flops),
            rest + forward / (SEARCH_SHARE[on_gpu] * machine.flops),
        )

    def seconds(self, epochs: float) -> float:
        return self.rest + epochs * self.epoch

    def epochs_in(self, minutes: float) -> float:
        """At least a quarter of the time goes to training."""
        return max(60 * minutes - self.rest, 15 * minutes) / (self.epoch or 1)
