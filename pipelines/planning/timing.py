"""An estimate of how long a run will take, from a count of its arithmetic."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from ..console.terminal import plural

if TYPE_CHECKING:
    from ...model.planning.outline import Lengths, Outline

ENGINE_SECONDS = 90  # to start and stop them, and for the stages that hardly compute
SECONDS_FOR_A_PAIR = 1e-4  # to read, clean and tokenize it
# To import a library, and to load and check the model in several processes.
SECONDS_FOR_A_WEIGHT = 2e-6
MOST_LOADING_SECONDS = 200  # A large model is mapped.
SECONDS_FOR_A_BYTE = 3e-8  # of the model, which a run copies or hashes about six times at 200 MB/s
# The shares of a large matrix product's speed that training and searching get.
TRAINING_SHARE = {"gpu": 0.15, "cpu": 0.4}
SEARCH_SHARE = {"gpu": 0.02, "cpu": 0.2}
# From this width on, a GPU spends less of its time on what lies between the products.
WIDE_MODEL = 1024
WIDE_MODELS_GPU_SHARE = 0.3
SECONDS_FOR_A_LAYER = 2e-3  # to launch its kernels, forward and backward, however few the tokens


class Machine(NamedTuple):
    """A machine's CPU cores, GPUs and peak speed."""

    cores: int
    gpus: int
    flops: float  # of a matrix product

    @classmethod
    def here(cls, on_gpu: bool = True) -> Self:
        """Count this machine's cores and, if `on_gpu`, its GPUs, and find its peak speed."""
        import torch

        from ...model.training.hardware import peak_flops

        gpus = torch.cuda.device_count() if on_gpu else 0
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
    shortest_pass: float  # seconds that a micro-batch takes at least

    @classmethod
    def of(
        cls,
        machine: Machine,
        outline: "Outline",
        beam: int,
        lengths: "Lengths",
        pairs: int,
        greedy: int,
        searched: int,
        sampled_softmax: int = 0,
    ) -> Self:
        """Estimate the timing of a run that trains a network on `pairs` examples.

        `greedy` and `searched` count the texts that the run decodes greedily and with the beam.
        """
        device = "gpu" if machine.gpus else "cpu"
        training_share = TRAINING_SHARE[device]
        if machine.gpus and outline.network.settings.d_model >= WIDE_MODEL:
            training_share = WIDE_MODELS_GPU_SHARE
        example_flops = outline.example_flops(lengths)
        training_flops = example_flops - outline.flops_spared(lengths, sampled_softmax)
        beam_flops = outline.example_flops(lengths, hypotheses=beam)
        # A forward pass is a third of a training step.
        decoding_flops = (greedy * example_flops + searched * beam_flops) / 3
        loading = min(SECONDS_FOR_A_WEIGHT * outline.parameters, MOST_LOADING_SECONDS)
        copying = SECONDS_FOR_A_BYTE * outline.model_bytes
        overhead = ENGINE_SECONDS + SECONDS_FOR_A_PAIR * pairs + loading + copying
        return cls(
            epoch=pairs * training_flops / (training_share * machine.flops),
            rest=overhead + decoding_flops / (SEARCH_SHARE[device] * machine.flops),
            shortest_pass=SECONDS_FOR_A_LAYER * len(outline.layers) if machine.gpus else 0,
        )

    def seconds(self, epochs: float) -> float:
        """Return the seconds of a whole run that trains for this many epochs."""
        return self.rest + epochs * self.epoch

    def epochs_in(self, minutes: float) -> float:
        """Return how many epochs fit a run of this many minutes, of which at least a quarter
        trains."""
        return max(60 * minutes - self.rest, 15 * minutes) / (self.epoch or 1)
