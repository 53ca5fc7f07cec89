"""One update of the weights, and the state that updates leave behind."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor

from ... import RunError
from ..network.base import Inputs, Network
from ..network.packing import send
from ..settings import TrainSettings
from ..tokens import Example
from .distributed import Gradients, ProcessGroup
from .hardware import is_out_of_memory
from .optimizer import Optimizer, learning_rate
from .progress import Progress
from .snapshot import Snapshot, own_copy

LONGEST_STREAK = 20  # of steps with no finite gradient; fp16 needs a few to find its loss scale
SCALE_GROWS_EVERY = 2000


class Totals(NamedTuple):
    """What the workers sum after a backward pass."""

    loss: float
    gradient_norm: float  # given by the first alone
    out_of_memory: float
    stopping: float
    examples: float
    source_tokens: float
    predictions: float


@dataclass(frozen=True)
class Update:
    rate: float
    gradient_norm: float
    totals: Totals


def micro_batches(examples: Sequence[Example], tokens: int) -> Iterator[Sequence[Example]]:
    """Even runs of examples, each of about `tokens` tokens a side at most."""
    ends = np.cumsum([max(map(len, example)) for example in examples])
    if len(examples):
        count = math.ceil(ends[-1] / tokens)
        cuts = np.searchsorted(ends, np.linspace(0, ends[-1], count + 1), side="right")
        yield from (examples[a:b] for a, b in pairwise(cuts) if a < b)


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
        self.ema = {name: own_copy(weight, weight.device) for name, weight in weights}
        self.peak_flops: float | None = None  # of all workers' devices, if known
        self.fast_path: str | None = None  # its name
        self.notes: list[str] = []  # for the user, on what was left uncompiled
        self.warnings: list[str] = []  # and on what failed
        self._prepared: tuple[Sequence[Example], int, list[Inputs]] = (), 0, []

    def prepare(self, examples: Sequence[Example]) -> list[Inputs]:
        """The micro-batches, on their way to the device. The last are remembered."""
        last, size, parts = self._prepared
        if last is not examples or size != self.micro_batch_tokens:
            parts = list(map(self.model.collate, micro_batches(examples, self.micro_batch_tokens)))
            self._prepared = examples, self.micro_batch_tokens, parts
        return parts

    def step(
        self,
        examples: Sequence[Example],
        target_tokens: int | None = None,
        stop: bool = False,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Update:
        """Learn from one batch, of which each worker passes its share.

        `target_tokens` is the size of the whole batch, as the plan knows it. Where noise makes the
        number of predictions another, the gradient is corrected once they have been counted.
        The host waits for the device just once, to read the loss. `meanwhile` runs before that.
        """
        progress = self.progress
        expected = target_tokens or sum(self.group.gather(sum(len(each[1]) for each in examples)))
        scale = progress.loss_scale if self.dtype == torch.float16 else 1.0
        totals = self._find_gradients(examples, scale / expected, stop, meanwhile)
        scale *= totals.predictions / expected
        loss, norm = totals.loss, totals.gradient_norm / scale
        progress.step += 1
        rate = learning_rate(progress.step, self.settings, self.model.settings.d_model)
        if math.isfinite(norm) and math.isfinite(loss):
            clip = min(1.0, (self.settings.clip_norm or math.inf) / (norm + 1e-6))
            self._apply_gradients(clip / scale, rate)
            progress.loss_sum += loss
            progress.predictions += int(totals.predictions)
        else:
            self._skip()
        return Update(rate, norm, totals)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.model.device.type, self.dtype, self.dtype != torch.float32)

    def loss(self, inputs: Inputs) -> Tensor:
        """The forward pass of one micro-batch."""
        smoothing, r_drop = self.settings.label_smoothing, self.settings.r_drop
        if self.model.layout == "fixed":  # CUDA graphs may now reuse their memory
            torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
        with self.autocast():
            if r_drop:
                return self.model.r_drop_loss(inputs, smoothing, r_drop)
            return self.model.loss(inputs, smoothing)

    def _find_gradients(
        self, examples: Sequence[Example], factor: float, stop: bool, meanwhile: Callable[[], None]
    ) -> Totals:
        """Sum all gradients. If anyone runs out of memory, all redo it in smaller bites."""
        sizes = [sum(len(example[side]) for example in examples) for side in (0, 1)]
        while True:
            self.gradients.flat.zero_()
            report, out_of_memory = self.gradients.flat.new_zeros(2, dtype=torch.float64), False
            try:
                self._backward(self.prepare(examples), factor, report[0])
            except RuntimeError as error:
                if not (out_of_memory := is_out_of_memory(error)):
                    raise
            self.gradients.finish()
            if self.group.rank == 0:  # all have the same
                report[1].copy_(self.gradients.norm())
            counts = np.array([out_of_memory, stop, len(examples), *sizes], dtype=np.float64)
            report = torch.cat([report, send(counts, report.device)])
            meanwhile()
            if not (totals := Totals(*self.group.sum(report))).out_of_memory:
                return totals
            self._halve_micro_batches(examples)

    def _backward(self, parts: list[Inputs], factor: float, total: Tensor) -> None:
        # `factor` comes from the whole batch, so how that is divided cannot change the gradient.
        for index, part in enumerate(parts):
            self._seed_dropout(index)
            loss = self.loss(part)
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
        sizes = list(chain(*self.group.gather([max(map(len, each)) for each in examples])))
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

    def snapshot(self) -> Snapshot:
        weights = self.model.state_dict()
        return Snapshot(self.progress, weights, self.optimizer.state, self.ema)

    def weights(self) -> bytes:
        return self.snapshot().weights()

    def state(self) -> dict[str, bytes]:
        return self.snapshot().state()

    def restore(self, weights: bytes, state: dict[str, bytes]) -> None:
        self.model.load_state_dict(load(weights))
        self.progress = Progress.from_json(state["progress.json"])
        for kind, tensors in (("optimizer", self.optimizer.state), ("ema", self.ema)):
            for name, value in load(state[f"{kind}.safetensors"]).items():
                tensors[name].copy_(value)
