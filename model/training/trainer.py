"""One update of the weights, and the state that updates leave behind."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from ... import RunError
from ..network.base import Inputs, Network
from ..settings import TrainSettings
from ..tokens import Example
from .distributed import Gradients, ProcessGroup
from .hardware import is_out_of_memory
from .optimizer import Optimizer, learning_rate
from .progress import Progress

LONGEST_STREAK = 20  # of steps with no finite gradient; fp16 needs a few to find its loss scale
SCALE_GROWS_EVERY = 2000


@dataclass(frozen=True)
class Update:
    rate: float
    gradient_norm: float
    stop: bool  # some worker wants to, and so all do


def micro_batches(examples: Sequence[Example], tokens: int) -> Iterator[Sequence[Example]]:
    """Even runs of examples, each of about `tokens` tokens a side at most."""
    ends = np.cumsum([max(map(len, example)) for example in examples])
    if len(examples):
        count = math.ceil(ends[-1] / tokens)
        cuts = np.searchsorted(ends, np.linspace(0, ends[-1], count + 1), side="right")
        yield from (examples[a:b] for a, b in pairwise(cuts) if a < b)


def _own_copy(weight: Tensor, device: torch.device | str) -> Tensor:
    """Safetensors refuses weights that are tied or transposed, as a user's may be."""
    return weight.to(device, copy=True, memory_format=torch.contiguous_format)


class Trainer:
    def __init__(
        self,
        model: Network,
        settings: TrainSettings,
        micro_batch_tokens: int,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.model, self.settings, self.dtype = model.train(), settings, dtype
        self.micro_batch_tokens = micro_batch_tokens
        self.group = ProcessGroup()
        self.gradients = Gradients(model, self.group)
        self.optimizer = Optimizer(model, settings)
        self.progress = Progress()
        weights = model.state_dict().items() if settings.ema_decay else ()
        self.ema = {name: _own_copy(weight, weight.device) for name, weight in weights}
        self.peak_flops: float | None = None  # of all workers' devices, if known
        self.notes: list[str] = []  # for the user, on what was left uncompiled
        self._prepared: tuple[Sequence[Example], int, list[Inputs]] = (), 0, []

    def prepare(self, examples: Sequence[Example]) -> list[Inputs]:
        """This worker's micro-batches, on their way to the device. The last are remembered."""
        last, size, parts = self._prepared
        if last is not examples or size != self.micro_batch_tokens:
            mine = micro_batches(self.group.share(examples), self.micro_batch_tokens)
            parts = list(map(self.model.collate, mine))
            self._prepared = examples, self.micro_batch_tokens, parts
        return parts

    def step(
        self,
        examples: Sequence[Example],
        stop: bool = False,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Update:
        """Learn from one whole batch. Every worker passes the same one.

        The host waits for the device just once, to read the loss. `meanwhile` runs before that.
        """
        progress, predictions = self.progress, sum(len(target) for _, target in examples)
        scale = progress.loss_scale if self.dtype == torch.float16 else 1.0
        loss, norm, stop = self._find_gradients(examples, scale / predictions, stop, meanwhile)
        norm /= scale
        progress.step += 1
        rate = learning_rate(progress.step, self.settings, self.model.settings.d_model)
        if math.isfinite(norm) and math.isfinite(loss):
            clip = min(1.0, (self.settings.clip_norm or math.inf) / (norm + 1e-6))
            self._apply_gradients(clip / scale, rate)
            progress.loss_sum += loss
            progress.predictions += predictions
        else:
            self._skip()
        return Update(rate, norm, stop)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.model.device.type, self.dtype, self.dtype != torch.float32)

    def _find_gradients(
        self, examples: Sequence[Example], factor: float, stop: bool, meanwhile: Callable[[], None]
    ) -> tuple[float, float, bool]:
        """Sum all gradients. If anyone runs out of memory, all redo it in smaller bites."""
        while True:
            self.gradients.flat.zero_()
            report = self.gradients.flat.new_zeros(4, dtype=torch.float64)
            try:
                self._backward(self.prepare(examples), factor, report[0])
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                report[1].fill_(1)
            self.gradients.finish()
            report[2].fill_(stop)
            if self.group.rank == 0:  # all have the same
                report[3].copy_(self.gradients.norm())
            meanwhile()
            loss, out_of_memory, stopping, norm = self.group.sum(report)
            if not out_of_memory:
                return loss, norm, bool(stopping)
            self._halve_micro_batches(examples)

    def _backward(self, parts: list[Inputs], factor: float, total: Tensor) -> None:
        # `factor` comes from the whole batch, so how that is divided cannot change the gradient.
        for index, part in enumerate(parts):
            self._seed_dropout(index)
            if self.model.layout == "fixed":  # CUDA graphs may now reuse their memory
                torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
            with self.autocast():
                loss = self.model.loss(part, self.settings.label_smoothing)
            if index == len(parts) - 1:
                self.gradients.send_during_next_backward()
            torch.autograd.backward(loss * factor)
            total += loss.detach()

    def _seed_dropout(self, micro_batch: int) -> None:
        """With no random state to carry from step to step, a resume has none to restore."""
        origin = self.settings.seed, self.progress.step, self.group.rank, micro_batch
        seed = int(np.random.SeedSequence(origin).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.model.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _halve_micro_batches(self, examples: Sequence[Example]) -> None:
        sizes = [max(map(len, example)) for example in examples]
        if self.micro_batch_tokens <= min(sizes):
            raise RunError(
                "Out of memory with one sentence at a time, so lowering compute.micro_batch_tokens "
                "cannot help. Set compute.activation_checkpointing=true, or lower model.max_length."
            )
        self.micro_batch_tokens = min(self.micro_batch_tokens, sum(sizes)) // 2 or 1

    def _apply_gradients(self, factor: float, rate: float) -> None:
        progress = self.progress
        if factor != 1:
            self.gradients.flat *= factor
        self.optimizer.step(rate)
        progress.streak = 0
        if self.dtype == torch.float16 and progress.step % SCALE_GROWS_EVERY == 0:
            progress.loss_scale *= 2
        if self.settings.ema_decay:
            # Forget faster at first, or the random start would linger in the average.
            share = max(1 - self.settings.ema_decay, 9 / (progress.step + 9))
            weights = self.model.state_dict()
            names = [name for name, weight in weights.items() if weight.is_floating_point()]
            torch._foreach_lerp_([self.ema[n] for n in names], [weights[n] for n in names], share)
            self.ema |= {name: weights[name].clone() for name in weights.keys() - names}

    def _skip(self) -> None:
        progress = self.progress
        progress.skipped += 1
        progress.streak += 1
        if self.dtype == torch.float16:
            progress.loss_scale /= 2
        if progress.streak >= LONGEST_STREAK:
            raise RunError(
                f"Training diverged: the {progress.streak} steps up to step {progress.step} had no "
                "finite gradient. The checkpoints from before are kept. Lower train.learning_rate, "
                "raise train.warmup_steps or set train.clip_norm."
            )

    def weights(self) -> bytes:
        return save({name: _own_copy(w, "cpu") for name, w in self.model.state_dict().items()})

    def state(self) -> dict[str, bytes]:
        """What a resume needs beside the weights, as files. It holds for any number of workers."""
        return {
            "progress.json": self.progress.to_json(),
            "optimizer.safetensors": save(self.optimizer.state),
            "ema.safetensors": save(self.ema),
        }

    def restore(self, weights: bytes, state: dict[str, bytes]) -> None:
        self.model.load_state_dict(load(weights))
        self.progress = Progress.from_json(state["progress.json"])
        for kind, tensors in (("optimizer", self.optimizer.state), ("ema", self.ema)):
            for name, value in load(state[f"{kind}.safetensors"]).items():
                tensors[name].copy_(value)
