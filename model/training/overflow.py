"""The check that a checkpoint's activations fit in fp16.

Models that were trained in bf16, such as T5 and Gemma, reach values past fp16's largest. Scaling
the loss cannot help, since it is the forward pass that overflows.
"""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from ..network.base import Network
from ..tasks import Task
from ..tokens import Example
from .trainer import micro_batches

TRIAL_TOKENS = 256
HEADROOM = 32  # for other texts, for dropout, and for weights that training moves


def fits_fp16(model: Network, task: Task, trial: Sequence[Example]) -> bool:
    """Return whether every layer stays far below fp16's limit on a trial batch in fp32."""
    examples = next(micro_batches(trial, TRIAL_TOKENS), None)
    if not examples:
        return False
    peaks: list[Tensor] = []

    def record(_: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        """Note the largest magnitude in each of a layer's inputs and in its output."""
        for value in (*inputs, output):
            if isinstance(value, Tensor) and value.is_floating_point() and value.numel():
                peaks.append(value.abs().max().float())

    was_training = model.training
    with ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            if not any(module.children()):
                hooks.enter_context(module.register_forward_hook(record))
        model.eval()(task.inputs(model, examples))
    model.train(was_training)
    return bool(torch.stack(peaks).max() * HEADROOM < torch.finfo(torch.float16).max)
