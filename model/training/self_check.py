"""A fast path proves itself on the device at hand: it gives the plain path's loss and gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..tokens import Example
from .trainer import Trainer, micro_batches

TRIAL_TOKENS = 512
# The share by which the loss, or any parameter's gradient, may differ. Rounding gives far less.
EXACT, ROUNDED = 0.02, 0.25


class SelfCheck:
    """Make it while the plain path is on. Without examples it finds only what fails to start."""

    def __init__(self, trainer: Trainer, examples: Sequence[Example]) -> None:
        self.trainer, self.model = trainer, trainer.model
        size = min(TRIAL_TOKENS, trainer.micro_batch_tokens)
        self.examples = next(micro_batches(examples, size), ())
        rounded = torch.backends.mkldnn.matmul.fp32_precision == "bf16"  # type: ignore[attr-defined]
        self.tolerance = ROUNDED if rounded or trainer.dtype.itemsize < 4 else EXACT
        with _without_dropout(self.model):
            self.plain = self._measure() if self.examples else {}

    def fault_of(self, switch_on: Callable[[], None]) -> str | None:
        try:
            switch_on()
            return self._compare() if self.examples else None
        except Exception as error:  # compilers raise errors of every kind
            return " ".join([f"{type(error).__name__}:", *str(error).splitlines()[:2]]).strip()

    def _compare(self) -> str | None:
        with _without_dropout(self.model):
            fast = self._measure()
        sizes = torch.stack([each.norm() for each in self.plain.values()])
        sizes[1:].clamp_(min=sizes[1:].mean())  # some gradients are zero but for rounding
        errors = torch.stack([(fast[name] - each).norm() for name, each in self.plain.items()])
        for name, share in zip(self.plain, (errors / sizes).tolist(), strict=True):
            if not share <= self.tolerance:
                return f"{name} differs from the plain path's by {share:.0%}"
        # With dropout there is nothing to compare with, but that is the graph that training needs.
        finite = torch.stack([each.norm() for each in self._measure().values()]).isfinite().all()
        return None if finite else "with dropout, its gradient is not finite"

    def _measure(self) -> dict[str, Tensor]:
        """This leaves the model, its gradients and the random numbers as they were."""
        model, device = self.model, self.model.device
        learning = {name: p for name, p in model.named_parameters() if p.requires_grad}
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            loss = self.trainer.loss(model.collate(self.examples))
            gradients = torch.autograd.grad(loss, list(learning.values()), materialize_grads=True)
        for name, buffer in buffers.items():
            model.get_buffer(name).copy_(buffer)
        found = {f"the gradient of {n}": g for n, g in zip(learning, gradients, strict=True)}
        # Copies, since a CUDA graph reuses its memory.
        return {name: each.detach().clone() for name, each in {"the loss": loss, **found}.items()}


@contextmanager
def _without_dropout(model: nn.Module) -> Iterator[None]:
    """Each path draws its masks in its own way."""
    rates = {each: each.p for each in model.modules() if isinstance(each, nn.Dropout)}
    try:
        for dropout in rates:
            dropout.p = 0.0
        yield
    finally:
        for dropout, rate in rates.items():
            dropout.p = rate
