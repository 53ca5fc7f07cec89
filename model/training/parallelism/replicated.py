"""Data parallelism, in which each worker holds the whole network. One worker is such a group."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Self, TypeVar

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from ...network.base import Network
from ...weights import release_pages
from ..distributed import BucketedGradients, ProcessGroup, squared_norm
from ..hardware import describe
from .base import MatrixFunction, Parallelism, training_dtype

T = TypeVar("T")


class Replicated(Parallelism):
    """A copy of the network on each worker. Their gradients are summed once a step."""

    name = "none"
    allows_fast_paths = True

    gradients: BucketedGradients

    def __init__(self, model: Network) -> None:
        self.model = model
        self.group = ProcessGroup()
        self.gradients = BucketedGradients(model, self.group)
        self.devices_differ = False

    @staticmethod
    def building() -> AbstractContextManager[object]:
        """Return a context that does nothing, since the whole network fits in memory."""
        return nullcontext()

    @classmethod
    def place(cls, model: Network, device: torch.device, dtype: torch.dtype) -> Self:
        """Move a network to the device, and give it the first worker's weights.

        On a CPU, frozen weights that are mapped from the parent's files stay so.
        """
        for weight in model.parameters():
            stored = weight.data
            weight.data = stored.to(device, training_dtype(weight), copy=weight.requires_grad)
            release_pages(stored)
        model.to(device)
        weights = model.state_dict(keep_vars=True)
        parents = {weights[name] for name in model.unchanged}  # Each worker has read the same.
        tensors = (*model.parameters(), *model.buffers())
        ProcessGroup().broadcast(tensor for tensor in tensors if tensor not in parents)
        replicated = cls(model)
        replicated.devices_differ = len(set(replicated.group.gather(describe(device)))) > 1
        return replicated

    def backward(self, forward: Callable[[], Tensor], factor: float, is_last: bool) -> Tensor:
        """Run one micro-batch. The last one's backward pass overlaps with the gradients' sum."""
        loss = forward()
        if is_last:
            self.gradients.send_during_next_backward()
        torch.autograd.backward(loss * factor)
        return loss.detach()

    def sum_gradients(self) -> None:
        """Send the gradients that have not gone yet, and wait for their sums."""
        self.gradients.finish()

    def share_of_squared_norm(self) -> Tensor:
        """Return the squared norm on the first worker, and zero on the others."""
        flat = self.gradients.flat
        return squared_norm(flat if self.group.rank == 0 else flat[:0])

    def on_whole_matrices(self, function: MatrixFunction, held: Tensor, rows: int) -> Tensor:
        """Apply a function to a stack of matrices, which are whole already.

        Unlike devices would round it differently and drift apart, so they take the first's result.
        """
        result = function(held)
        if self.devices_differ:
            self.group.broadcast([result])
        return result

    def evaluate(self, function: Callable[[], T]) -> T:
        """Return the result of a function that runs the network."""
        # The cache keeps a weight with an adapter from being computed anew for every token.
        with parametrize.cached():
            return function()

    @property
    def writes_checkpoints(self) -> bool:
        """Whether this is the first worker, which writes each checkpoint alone."""
        return self.group.rank == 0

    def gather_among_writers(self, value: T) -> list[T]:
        """Return the one writer's value in a list."""
        return [value]
