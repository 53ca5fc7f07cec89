"""The check that a fast path gives the plain path's loss and gradients on the device at hand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..kernels import onednn
from ..tokens import Example
from .trainer import Trainer, micro_batches

TRIAL_TOKENS = 512
# The share by which the loss, or any parameter's gradient, may differ. Rounding gives far less.
FP32_TOLERANCE = 0.02
HALF_TOLERANCE = 0.25


class SelfCheck:
    """A comparison of fast paths with the plain path, which must be on when this is made.

    Without examples, it finds only a fast path that fails to start.
    """

    def __init__(self, trainer: Trainer, examples: Sequence[Example]) -> None:
        self.trainer = trainer
        self.model = trainer.model
        size = min(TRIAL_TOKENS, trainer.micro_batch_tokens)
        self.examples = next(micro_batches(examples, size), ())
        is_half = onednn.rounds_products() or trainer.dtype.itemsize < 4
        self.tolerance = HALF_TOLERANCE if is_half else FP32_TOLERANCE
        with _without_dropout(self.model):
            self.plain = self._measure() if self.examples else {}

    def fault_of(self, switch_on: Callable[[], None]) -> str | None:
        """Switch on a fast path, and describe how it fails or differs. None means it passed."""
        try:
            switch_on()
            return self._compare() if self.examples else None
        except Exception as error:  # Compilers raise errors of every kind.
            first_lines = str(error).splitlines()[:2]
            return " ".join([f"{type(error).__name__}:", *first_lines]).strip()

    def _compare(self) -> str | None:
        """Describe the first way in which the current path departs from the plain one, if any."""
        with _without_dropout(self.model):
            fast = self._measure()
        norms = torch.stack([plain.norm() for plain in self.plain.values()])
        norms[1:].clamp_(min=norms[1:].mean())  # Some gradients are zero but for rounding.
        errors = torch.stack([(fast[name] - plain).norm() for name, plain in self.plain.items()])
        for name, share in zip(self.plain, (errors / norms).tolist(), strict=True):
            if not share <= self.tolerance:
                return f"{name} differs from the plain path's by {share:.0%}"
        # With dropout there is nothing to compare with, but that is the graph that training needs.
        with_dropout = torch.stack([tensor.norm() for tensor in self._measure().values()])
        if not with_dropout.isfinite().all():
            return "with dropout, its gradient is not finite"
        return None

    def _measure(self) -> dict[str, Tensor]:
        """Return the trial batch's loss and each gradient, under the names that a message uses.

        The model, its gradients and the random numbers are left as they were.
        """
        model = self.model
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
            loss = self.trainer.loss(self.trainer.task.inputs(model, self.examples))
            gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
        for name, buffer in buffers.items():
            model.get_buffer(name).copy_(buffer)
        results = {"the loss": loss}
        for name, gradient in zip(trained, gradients, strict=True):
            results[f"the gradient of {name}"] = gradient
        # They are copied, since a CUDA graph reuses its memory.
        return {name: tensor.detach().clone() for name, tensor in results.items()}


@contextmanager
def _without_dropout(model: nn.Module) -> Iterator[None]:
    """Switch off the model's dropout within the block, since each path draws other masks."""
    rates = {module: module.p for module in model.modules() if isinstance(module, nn.Dropout)}
    try:
        for dropout in rates:
            dropout.p = 0.0
        yield
    finally:
        for dropout, rate in rates.items():
            dropout.p = rate
