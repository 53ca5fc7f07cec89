"""FSDP's all-gathers and reduce-scatters, for workers that do not all run the same layers.

FSDP by itself hangs unless every worker asks for the same collectives in the same order. Ours do
not: one has fewer micro-batches, runs out of memory, ends its search sooner or drops a layer. So
before each collective the workers tell each other which one they need next. Mostly they agree. If
not, one is chosen, and the others help with it: they add their shards to an all-gather, or zeros to
a reduce-scatter. A worker that has finished goes on helping until all have.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .... import RunError
from ..shards import local, rows_per_shard


@dataclass(frozen=True, eq=False)
class Block:
    """A module whose matrices FSDP gathers together, and the layout of its collectives."""

    module: Any  # an `FSDPModule`
    matrices: list[Tensor]  # sharded, in FSDP's order
    gathered_dtype: torch.dtype | None  # of those with floating point, unless they keep their own

    def packed_shards(self) -> Tensor:
        """Return the bytes that this worker gives to the block's all-gather."""
        parts = []
        for matrix in self.matrices:
            shard = local(matrix).detach().flatten()
            dtype = self.gathered_dtype if shard.is_floating_point() else None
            padded = shard.new_zeros(_padded_size(matrix), dtype=dtype)
            padded[: len(shard)] = shard
            parts.append(padded.view(torch.uint8))
        return torch.cat(parts)

    def gradient_shards(self) -> tuple[list[Tensor], list[int]]:
        """Return this worker's gradients, and the room for each in the block's reduce-scatter."""
        trained = [matrix for matrix in self.matrices if matrix.grad is not None]
        gradients = [local(matrix.grad).flatten() for matrix in trained]
        return gradients, list(map(_padded_size, trained))


class Collective(NamedTuple):
    """One of the three collectives that a block needs in a forward and a backward pass."""

    kind: Literal["gather", "gather for backward", "reduce"]
    block: Block


class Coordinator:
    """The agreement among the workers on which collective they run next."""

    def __init__(self, blocks: Sequence[Block], device: torch.device) -> None:
        self.device = device
        self.is_in_backward = False
        self.checks_layout = False
        # The agreement goes over Gloo even on GPUs, so that no host waits for its card.
        self._hosts = dist.new_group(backend="gloo")
        self._cycle = _usual_order(blocks)
        self._positions = {collective: index for index, collective in enumerate(self._cycle)}
        self._next_position = 0
        for block in blocks:
            block.module.set_custom_all_gather(_AllGather(self, block))
            block.module.set_custom_reduce_scatter(_ReduceScatter(self, block))

    def wait_for_turn(self, wanted: Collective | None) -> None:
        """Help with the others' collectives until all workers ask for this one.

        None asks for nothing, and so returns once all workers have finished.
        """
        while True:
            chosen, is_unanimous = self._vote(wanted)
            if is_unanimous:
                break
            if chosen is not None and chosen != wanted:
                self._help_with(chosen)
        self._next_position = 0 if wanted is None else self._positions[wanted] + 1

    def _vote(self, wanted: Collective | None) -> tuple[Collective | None, bool]:
        """Return the wanted collective that comes soonest, and whether all workers want that.

        Those that are ahead thus wait for the others, and then share their collectives again.
        """
        length = len(self._cycle)
        distance = length
        if wanted is not None:
            distance = (self._positions[wanted] - self._next_position) % length
        # An all-to-all takes one trip over the network, and a ring one for each worker.
        distances = torch.empty(self._hosts.size(), dtype=torch.int64)
        dist.all_to_all_single(distances, torch.full_like(distances, distance), group=self._hosts)
        nearest = int(distances.min())
        if nearest == length:
            return None, True
        chosen = self._cycle[(self._next_position + nearest) % length]
        return chosen, nearest == int(distances.max())

    @torch.inference_mode(False)  # A search may be the caller, and shards cannot be read in that.
    @torch.no_grad()
    def _help_with(self, collective: Collective) -> None:
        """Take part in a collective that only other workers need.

        Its buffers are made before it is asked for, so running out of memory leaves none waiting.
        """
        self._synchronize_streams()
        workers = dist.get_world_size()
        if collective.kind == "reduce":
            gradients, sizes = collective.block.gradient_shards()
            summed = gradients[0].new_empty(sum(sizes))
            zeros = summed.new_zeros(workers * len(summed))
            self.wait_for_turn(collective)
            dist.reduce_scatter_single(summed, zeros)
            for gradient, part in zip(gradients, summed.split_with_sizes(sizes), strict=True):
                gradient += part[: len(gradient)]
        else:
            shards = collective.block.packed_shards()
            gathered = shards.new_empty(workers * len(shards))
            self.wait_for_turn(collective)
            dist.all_gather_single(gathered, shards)
        self._synchronize_streams()

    def _synchronize_streams(self) -> None:
        """Wait for all of a GPU's streams, since helping may interrupt any of FSDP's."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


@dataclass(frozen=True)
class _Communication:
    """A stand-in for one of FSDP's own collectives on one block."""

    coordinator: Coordinator
    block: Block

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Return a buffer for the collective, as FSDP would by itself."""
        return torch.empty(size, dtype=dtype, device=device)


class _AllGather(_Communication):
    """FSDP's all-gather of a block's matrices, once all workers are ready for it."""

    def __call__(
        self, output_tensor: Tensor, input_tensor: Tensor, group: Any, async_op: bool = False
    ) -> None:
        coordinator = self.coordinator
        shards = input_tensor.view(torch.uint8)
        if coordinator.checks_layout and not shards.equal(self.block.packed_shards()):
            raise RunError(
                f"PyTorch {torch.__version__} lays out its shards in a way that this attnflow does "
                "not know. Upgrade attnflow, or set compute.sharding=none."
            )
        kind: Any = "gather for backward" if coordinator.is_in_backward else "gather"
        coordinator.wait_for_turn(Collective(kind, self.block))
        dist.all_gather_single(output_tensor.view(torch.uint8), shards)


class _ReduceScatter(_Communication):
    """FSDP's reduce-scatter of a block's gradients, once all workers are ready for it."""

    def __call__(
        self, output_tensor: Tensor, input_tensor: Tensor, group: Any, op: Any, **options: Any
    ) -> None:
        self.coordinator.wait_for_turn(Collective("reduce", self.block))
        dist.reduce_scatter_single(output_tensor, input_tensor)


def _usual_order(blocks: Sequence[Block]) -> list[Collective]:
    """Return all collectives in the order of a pass that runs each block once.

    The backward pass fetches each block before it reduces the one that it has just left.
    """
    order = [Collective("gather", block) for block in blocks]
    order.append(Collective("gather for backward", blocks[-1]))
    for index in reversed(range(len(blocks))):
        if index > 0:
            order.append(Collective("gather for backward", blocks[index - 1]))
        order.append(Collective("reduce", blocks[index]))
    return order


def _padded_size(matrix: Tensor) -> int:
    """Return the number of elements in each worker's shard of a matrix, with its padding."""
    rows = rows_per_shard(matrix.shape[0], dist.get_world_size())
    return rows * matrix.shape[1:].numel()
