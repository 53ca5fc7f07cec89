"""One update of the weights, and the state that updates leave behind."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ... import RunError
from ..devices import is_out_of_memory
from ..network.base import Inputs, Network
from ..network.packing import send
from ..settings import TrainSettings
from ..tasks import TRANSLATE, Task
from ..tokens import Example
from ..weights import Weights
from .optimizer import Optimizer, learning_rate
from .parallelism.base import Parallelism
from .parallelism.replicated import Replicated
from .progress import Progress
from .sampled_softmax import CandidateSampler
from .shards import load_into, local, whole
from .snapshot import Snapshot, TrainingState

LONGEST_STREAK = 20  # of steps with no finite gradient; fp16 needs a few to find its loss scale
SCALE_GROWS_EVERY = 2000


class Totals(NamedTuple):
    """The numbers that the workers sum after a backward pass."""

    loss: float
    squared_gradient_norm: float
    out_of_memory: float
    stopping: float
    examples: float
    source_tokens: float
    predictions: float


@dataclass(frozen=True)
class Update:
    """The outcome of one training step."""

    rate: float
    gradient_norm: float
    totals: Totals


class _Prepared(NamedTuple):
    """A batch's micro-batches on the device, and what they were made from."""

    examples: Sequence[Example]
    micro_batch_tokens: int
    inputs: list[Inputs]


def micro_batches(examples: Sequence[Example], tokens: int) -> Iterator[Sequence[Example]]:
    """Cut a batch into even runs of examples, each of about `tokens` tokens a side at most."""
    if not len(examples):
        return
    ends = np.cumsum([max(map(len, example)) for example in examples])
    count = math.ceil(ends[-1] / tokens)
    cuts = np.searchsorted(ends, np.linspace(0, ends[-1], count + 1), side="right")
    yield from (examples[start:end] for start, end in pairwise(cuts) if start < end)


class Trainer:
    """One worker's network, optimizer and progress, which `step` advances by a batch.

    Without a `parallelism`, each worker has a whole copy of the network.
    """

    def __init__(
        self,
        model: Network,
        settings: TrainSettings,
        micro_batch_tokens: int,
        dtype: torch.dtype = torch.float32,
        task: Task = TRANSLATE,
        parallelism: Parallelism | None = None,
    ) -> None:
        self.model = model.train()
        self.settings = settings
        self.micro_batch_tokens = micro_batch_tokens
        self.dtype = dtype
        self.task = task
        self.parallelism = parallelism or Replicated(model)
        self.group = self.parallelism.group
        self.gradients = self.parallelism.gradients
        self.optimizer = Optimizer(self.parallelism, settings, dtype)
        self.progress = Progress()
        averaged = model.checkpoint_tensors() if settings.ema_decay else {}
        self.ema = {
            name: w.clone(memory_format=torch.contiguous_format) for name, w in averaged.items()
        }
        self.sampler: CandidateSampler | None = None  # for a sampled softmax
        self.peak_flops: float | None = None  # of all workers' devices, if known
        self.fast_path: str | None = None  # its name
        self.notes: list[str] = []  # for the user, on what was left uncompiled
        self.warnings: list[str] = []  # for the user, on what failed
        self._prepared = _Prepared((), 0, [])

    def prepare(self, examples: Sequence[Example]) -> list[Inputs]:
        """Cut a batch into micro-batches, and start copying them to the device.

        The last result is remembered, so a batch can be prepared ahead of its step.
        """
        size = self.micro_batch_tokens
        if self._prepared.examples is not examples or self._prepared.micro_batch_tokens != size:
            inputs = [self.task.inputs(self.model, part) for part in micro_batches(examples, size)]
            self._prepared = _Prepared(examples, size, inputs)
        return self._prepared.inputs

    def step(
        self,
        examples: Sequence[Example],
        target_tokens: int | None = None,
        stop: bool = False,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Update:
        """Update the weights from one batch, of which each worker passes its share.

        `target_tokens` is the size of the whole batch, as the plan knows it. Where noise makes the
        number of predictions another, the gradient is corrected once they have been counted.
        The host waits for the device just once, to read the loss. `meanwhile` runs before that.
        """
        progress = self.progress
        expected = target_tokens or sum(self.group.gather(_count_tokens(examples, side=1)))
        scale = progress.loss_scale if self.dtype == torch.float16 else 1.0
        totals = self._find_gradients(examples, scale / expected, stop, meanwhile)
        scale *= totals.predictions / expected
        norm = math.sqrt(totals.squared_gradient_norm) / scale
        progress.step += 1
        rate = learning_rate(progress.step, self.settings, self.model.settings.d_model)
        if math.isfinite(norm) and math.isfinite(totals.loss):
            clip = min(1.0, (self.settings.clip_norm or math.inf) / (norm + 1e-6))
            self._apply_gradients(clip / scale, rate)
            progress.loss_sum += totals.loss
            progress.predictions += int(totals.predictions)
        else:
            self._skip_step()
        return Update(rate, norm, totals)

    @property
    def precision(self) -> str:
        """The name of the type in which matrices are multiplied, such as `bfloat16`."""
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> AbstractContextManager[object]:
        """Return a context in which the network computes in the trainer's precision."""
        return torch.autocast(self.model.device.type, self.dtype, self.dtype != torch.float32)

    def loss(self, inputs: Inputs) -> Tensor:
        """Run the forward pass of one micro-batch, and return the task's summed loss."""
        if self.model.layout == "fixed":  # CUDA graphs may now reuse their memory.
            torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
        with self.autocast():
            return self.task.loss(self.model, inputs, self.settings)

    def _find_gradients(
        self, examples: Sequence[Example], factor: float, stop: bool, meanwhile: Callable[[], None]
    ) -> Totals:
        """Compute the gradients of `factor` times the loss, and sum them over all workers.

        If any worker runs out of memory, all start again with smaller micro-batches.
        """
        sizes = [len(examples), _count_tokens(examples, side=0), _count_tokens(examples, side=1)]
        while True:
            self.gradients.flat.zero_()
            loss_and_norm = self.gradients.flat.new_zeros(2, dtype=torch.float64)
            out_of_memory = False
            try:
                self._backward(self.prepare(examples), factor, loss_and_norm[0])
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                out_of_memory = True
            self.parallelism.sum_gradients()
            loss_and_norm[1].copy_(self.parallelism.share_of_squared_norm())
            counts = np.array([out_of_memory, stop, *sizes], dtype=np.float64)
            report = torch.cat([loss_and_norm, send(counts, loss_and_norm.device)])
            meanwhile()
            totals = Totals(*self.group.sum(report))
            if not totals.out_of_memory:
                return totals
            self._halve_micro_batches(examples)

    def _backward(self, parts: list[Inputs], factor: float, total_loss: Tensor) -> None:
        """Accumulate the gradients of each micro-batch, and add its loss to `total_loss`.

        `factor` comes from the whole batch, so how that is divided cannot change the gradient.
        """
        for index, part in enumerate(parts):
            self._seed_dropout(index)
            if self.sampler:
                part = self.sampler.with_candidates(part, self.progress.step + 1)
            is_last = index == len(parts) - 1
            total_loss += self.parallelism.backward(partial(self.loss, part), factor, is_last)

    def _seed_dropout(self, micro_batch: int) -> None:
        """Seed PyTorch's generators from the run's seed, the step, the worker and the micro-batch.

        With no random state to carry from step to step, a resume has none to restore.
        """
        origin = self.settings.seed, self.progress.step, self.group.rank, micro_batch
        seed = int(np.random.SeedSequence(origin).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.model.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _halve_micro_batches(self, examples: Sequence[Example]) -> None:
        """Halve the size of a micro-batch, or raise RunError if it holds just one example."""
        own_lengths = [max(map(len, example)) for example in examples]
        lengths = list(chain(*self.group.gather(own_lengths)))
        if self.micro_batch_tokens <= min(lengths):
            raise RunError(
                "Out of memory with one sentence at a time, so lowering compute.micro_batch_tokens "
                "cannot help. Set compute.activation_checkpointing=true, or lower model.max_length."
            )
        self.micro_batch_tokens = max(1, min(self.micro_batch_tokens, sum(lengths)) // 2)

    def _apply_gradients(self, factor: float, rate: float) -> None:
        """Scale the gradients by `factor`, step at the learning rate `rate`, and update the EMA."""
        progress = self.progress
        if factor != 1:
            self.gradients.flat *= factor
        self.optimizer.step(rate)
        progress.streak = 0
        if self.dtype == torch.float16 and progress.step % SCALE_GROWS_EVERY == 0:
            progress.loss_scale *= 2
        if self.settings.ema_decay:
            self._update_ema(self.settings.ema_decay)

    def _update_ema(self, decay: float) -> None:
        """Move the exponential moving average towards the weights. Whole numbers are copied."""
        # It forgets faster at first, or the random start would linger in the average.
        share = max(1 - decay, 9 / (self.progress.step + 9))
        weights = self.model.checkpoint_tensors()
        names = [name for name, weight in weights.items() if weight.is_floating_point()]
        averages = [local(self.ema[name]) for name in names]
        torch._foreach_lerp_(averages, [local(weights[name]) for name in names], share)
        self.ema |= {name: weights[name].clone() for name in weights.keys() - names}

    def _skip_step(self) -> None:
        """Count a step whose gradient is not finite, and raise RunError after too many in a row."""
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
        """Copy this worker's part of the weights and the state to the CPU, waiting for no GPU."""
        state = TrainingState(self.progress, self.optimizer.state, self.ema)
        return Snapshot(self.model.checkpoint_tensors(), state)

    def weights(self) -> Weights:
        """Return a copy of the current weights, in temporary files."""
        return _in_temporary_files(self.model.checkpoint_tensors())

    def state(self) -> TrainingState:
        """Return a copy of the progress, the optimizer and the average, in temporary files."""
        optimizer = _in_temporary_files(self.optimizer.state)
        ema = _in_temporary_files(self.ema)
        return TrainingState(deepcopy(self.progress), optimizer, ema)

    def restore(self, weights: Mapping[str, Tensor], state: TrainingState) -> None:
        """Set the weights, the progress, the optimizer and the average to a checkpoint's."""
        for name, tensor in self.model.checkpoint_tensors().items():
            if name in weights:  # An older checkpoint may lack an adapter, which then adds zero.
                load_into(tensor, weights, name)
        self.progress = deepcopy(state.progress)
        for name in state.optimizer:
            load_into(self.optimizer.state[name], state.optimizer, name)
        for name in state.ema:
            load_into(self.ema[name], state.ema, name)


def _in_temporary_files(tensors: Mapping[str, Tensor]) -> Weights:
    """Return a copy of whole tensors. Sharded ones are gathered in turn, by all workers alike."""
    return Weights.temporary((name, whole(tensor)) for name, tensor in tensors.items())


def _count_tokens(examples: Sequence[Example], side: int) -> int:
    """Return the number of given tokens (side 0) or of predictions (side 1) in the examples."""
    return sum(len(example[side]) for example in examples)
