"""The workers that train together, and the sums that they share. One worker is a group too."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .shards import local, shaped_like

T = TypeVar("T")
BUCKET_ELEMENTS = 8_000_000  # 32 MB: large enough to fill a link, small enough to start early
NORM_ELEMENTS = 1_000_000  # A CPU's sum of many more squares in fp32 is off by far over rounding.


class ProcessGroup:
    """All the workers of a training, as one of them sees them."""

    def __init__(self) -> None:
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.world_size = dist.get_world_size() if dist.is_initialized() else 1

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Return this worker's part of the items, which may be empty.

        They are dealt like cards, which evens out the lengths.
        """
        return items[self.rank :: self.world_size]

    def sum(self, values: Tensor) -> list[float]:
        """Sum a tensor over all workers, in place, and return the result as a list."""
        if self.world_size > 1:
            dist.all_reduce(values)
        return values.tolist()

    def gather(self, value: T) -> list[T]:
        """Return every worker's value, in the order of their ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give every worker the first one's tensors, however a user's module drew them."""
        if self.world_size == 1:
            return
        for tensor in tensors:
            shared = tensor.detach().contiguous()
            dist.broadcast(shared, 0)
            tensor.detach().copy_(shared)


class Gradients:
    """The gradients of some parameters, as views of one array. A sharded one has its rows there."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        sizes = [local(parameter).numel() for parameter in parameters]
        self.flat = local(parameters[0]).new_zeros(sum(sizes))
        for parameter, part in zip(parameters, self.flat.split_with_sizes(sizes), strict=True):
            parameter.grad = shaped_like(parameter, part)


class BucketedGradients(Gradients):
    """All gradients in one array, summed over the workers once a step while the backward pass runs.

    DistributedDataParallel does much the same, but hangs unless every worker completes a backward
    pass. Here a worker with no examples, or one that ran out of memory, still joins each sum.
    """

    def __init__(self, model: nn.Module, group: ProcessGroup) -> None:
        # The reverse order is roughly that in which the gradients get ready.
        parameters = [p for p in model.parameters() if p.requires_grad][::-1]
        super().__init__(parameters)
        self.buckets: list[Tensor] = []
        self._sizes: list[int] = []  # parameters in each bucket
        self._waiting: list[int] = []  # of those, how many the last backward pass has yet to reach
        self._sums: list[dist.Work] = []
        if group.world_size == 1:
            return
        start = end = count = 0
        for parameter in parameters:
            end += parameter.numel()
            count += 1
            parameter.register_post_accumulate_grad_hook(partial(self._ready, len(self.buckets)))  # type: ignore[no-untyped-call]
            if end - start >= BUCKET_ELEMENTS or end == len(self.flat):
                self.buckets.append(self.flat[start:end])
                self._sizes.append(count)
                start = end
                count = 0

    def send_during_next_backward(self) -> None:
        """Have the next backward pass start each bucket's sum as soon as it fills that bucket."""
        self._waiting = list(self._sizes)

    def finish(self) -> None:
        """Send the buckets that have not gone yet, and wait for all the sums."""
        self._waiting = [0] * len(self.buckets)
        self._send()
        for work in self._sums:
            work.wait()
        self._waiting = []
        self._sums = []

    def _ready(self, bucket: int, _: Tensor) -> None:
        """Note that one more gradient of a bucket is complete, and send the full buckets."""
        if self._waiting:
            self._waiting[bucket] -= 1
            self._send()

    def _send(self) -> None:
        """Start summing the full buckets, in order, since all workers must keep one sequence."""
        for bucket in range(len(self._sums), len(self.buckets)):
            if self._waiting[bucket]:
                break
            self._sums.append(dist.all_reduce(self.buckets[bucket], async_op=True))


def squared_norm(values: Tensor) -> Tensor:
    """Return the sum of the squares of a flat array, in fp64."""
    size = len(values) if values.is_cuda else NORM_ELEMENTS
    norms = [torch.linalg.vector_norm(part) for part in values.split(max(1, size))]  # type: ignore[no-untyped-call]
    return torch.stack(norms).double().square().sum()
