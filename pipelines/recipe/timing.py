"""An estimate of how long a run will take on this machine, from a count of its arithmetic."""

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
TRAINING_SHARE = {"gpu": 0.15, "cpu": 0.4}
SEARCH_SHARE = {"gpu": 0.02, "cpu": 0.2}


class Machine(NamedTuple):
    """A machine's CPU cores, GPUs and peak speed."""

    cores: int
    gpus: int
    flops: float  # of a matrix product

    @classmethod
    def here(cls) -> Self:
        """Count this machine's cores and GPUs, and find its peak speed."""
        import torch

        from ...model.training.hardware import peak_flops

        gpus = torch.cuda.device_count()
        if gpus:
            flops = gpus * peak_flops(torch.device("cuda"), torch.float16)
        else:
            flops = peak_flops(torch.device("cpu"), torch.float)
        return cls(torch.get_num_threads(), gpus, flops)

    def __str__(self) -> str:
        return plural(self.gpus, "GPU") if self.gpus else plural(self.cores, "CPU core")


@dataclass(frozen=True)
class Timing:
    """The estimated seconds of a run, split into an epoch and everything but training."""

    epoch: float  # seconds for a pass over the training text
    rest: float  # seconds for all that is not training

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
        """Estimate the timing of a run that trains `network` on `pairs` examples.

        `tokens` are the mean source and target lengths. `greedy` and `searched` count the texts
        that the run decodes greedily and with beam search.
        """
        source_tokens, target_tokens = tokens

        def training_flops(source: float, target: float) -> float:
            # Counted for a hundred examples, since the mean lengths are fractions.
            return network.flops(round(100 * source), round(100 * target), max(tokens)) / 100

        device = "gpu" if machine.gpus else "cpu"
        beam = task.scoring_beam(task.default_decode)
        example_flops = training_flops(source_tokens, target_tokens)
        beam_flops = training_flops(source_tokens, beam * target_tokens)
        # A forward pass is a third of a training step.
        decoding_flops = (greedy * example_flops + searched * beam_flops) / 3
        overhead = ENGINE_SECONDS + SECONDS_FOR_A_PAIR * pairs + SECONDS_FOR_A_WEIGHT * network.size
        return cls(
            epoch=pairs * example_flops / (TRAINING_SHARE[device] * machine.flops),
            rest=overhead + decoding_flops / (SEARCH_SHARE[device] * machine.flops),
        )

    def seconds(self, epochs: float) -> float:
        """Return the seconds of a whole run that trains for this many epochs."""
        return self.rest + epochs * self.epoch

    def epochs_in(self, minutes: float) -> float:
        """Return how many epochs fit a run of this many minutes, of which at least a quarter
        trains."""
        return max(60 * minutes - self.rest, 15 * minutes) / (self.epoch or 1)
