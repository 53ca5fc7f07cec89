"""The interface through which a trainer uses a network, however that is spread over the workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ClassVar, Self, TypeVar

import torch
from torch import Tensor

from ...network.base import Network
from ..distributed import Gradients, ProcessGroup

T = TypeVar("T")
MatrixFunction = Callable[[Tensor], Tensor]  # from a stack of matrices to another of its shape


def training_dtype(tensor: Tensor) -> torch.dtype:
    """Return the type in which training holds a tensor. A trained one needs at least fp32."""
    if not tensor.requires_grad:
        return tensor.dtype
    return torch.promote_types(tensor.dtype, torch.float32)


class Parallelism(ABC):
    """One worker's part of a network that a group of workers trains together.

    All workers make the same calls in the same order, except that each calls `backward` once for
    each of its own micro-batches, which may be none.
    """

    name: ClassVar[str]  # the value of `compute.sharding` that asks for it
    allows_fast_paths: ClassVar[bool]  # whether the network may be compiled

    model: Network
    group: ProcessGroup
    gradients: Gradients  # of the parameters, or of their rows, that this worker holds

    # Starting

    @staticmethod
    @abstractmethod
    def building() -> AbstractContextManager[object]:
        """Return the context in which to build the network and give it its first weights."""

    @classmethod
    @abstractmethod
    def place(cls, model: Network, device: torch.device, dtype: torch.dtype) -> Self:
        """Spread a network from the CPU over the workers' devices, with the first one's weights.

        `dtype` is the type in which the network will multiply matrices.
        """

    # Training

    @abstractmethod
    def backward(self, forward: Callable[[], Tensor], factor: float, is_last: bool) -> Tensor:
        """Add the gradients of `factor` times the loss that `forward` computes, and return that."""

    @abstractmethod
    def sum_gradients(self) -> None:
        """Complete the sum of the gradients over all workers, even after a pass that failed."""

    @abstractmethod
    def share_of_squared_norm(self) -> Tensor:
        """Return a number whose sum over the workers is the squared norm of the whole gradient."""

    @abstractmethod
    def on_whole_matrices(self, function: MatrixFunction, held: Tensor, rows: int) -> Tensor:
        """Apply a function to matrices with so many rows, of which this worker has a stack `held`.

        The result is this worker's part of the function's result.
        """

    # Validating

    @abstractmethod
    def evaluate(self, function: Callable[[], T]) -> T:
        """Return the result of a function that runs the network any number of times.

        The function must not itself wait for other workers.
        """

    # Saving

    @property
    @abstractmethod
    def writes_checkpoints(self) -> bool:
        """Whether this worker writes a part of each checkpoint."""

    @abstractmethod
    def gather_among_writers(self, value: T) -> list[T]:
        """Return the value of each worker that writes checkpoints, in the order of their ranks.

        One background thread may call this while training goes on.
        """
