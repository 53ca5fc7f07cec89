"""Fully sharded data parallelism, by PyTorch's FSDP2.

Each worker holds some rows of every matrix, and of its gradient and its optimizer state. A block's
matrices are gathered only while it runs. Those in no block, such as a tied embedding, are gathered
for a whole pass, so a loss may read them directly. Vectors and buffers are small, and stay whole.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.utils import parametrize
from torch.utils._pytree import tree_any, tree_map
from torch.utils.checkpoint import checkpoint

from .... import RunError
from ...network.base import Network
from ...weights import release_pages
from ..distributed import Gradients, ProcessGroup, squared_norm
from ..shards import is_sharded, local, rows_per_shard
from .base import MatrixFunction, Parallelism, training_dtype
from .collectives import Block, Coordinator
from .mapped_parameters import parameters_in_files

T = TypeVar("T")
OLDEST_PYTORCH = "2.13"  # It can reset FSDP after an error, and reduce unused parameters.


class Sharded(Parallelism):
    """A network whose matrices are divided among the workers by their rows."""

    name = "full"
    allows_fast_paths = False

    def __init__(self, root: "_Root", blocks: list[Block], device: torch.device) -> None:
        self.model = root.model
        self.group = ProcessGroup()
        self._root: Any = root
        self._coordinator = Coordinator(blocks, device)
        self._writers = dist.new_group(backend="gloo")
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        matrices = [weight for weight in trained if is_sharded(weight)]
        vectors = [weight for weight in trained if not is_sharded(weight)]
        self.gradients = Gradients([*matrices, *vectors])
        boundary = sum(local(matrix).numel() for matrix in matrices)
        self._matrix_gradients = self.gradients.flat[:boundary]
        self._vector_gradients = self.gradients.flat[boundary:]
        self._gathered_parameters = self._gather_each_once(blocks)

    @staticmethod
    def building() -> AbstractContextManager[object]:
        """Return a context in which new parameters go to temporary files, and not to memory."""
        if torch.__version__ < OLDEST_PYTORCH:
            raise RunError(
                f"Sharding needs PyTorch 2.13 or later, and this is {torch.__version__}. Upgrade "
                "it, or set compute.sharding=none."
            )
        return parameters_in_files()

    @classmethod
    def place(cls, model: Network, device: torch.device, dtype: torch.dtype) -> Self:
        """Shard a network block by block, so that only one block at a time is whole in memory."""
        model.is_thread_safe = False
        sharder = _Sharder(model, device)
        # Autocast would keep a half-precision copy of every matrix until the backward pass.
        gathered_dtype = None if dtype == torch.float32 else dtype
        layers = [sharder.shard(layer, gathered_dtype) for layer in _separable_blocks(model)]
        root = _Root(model)
        blocks = [sharder.shard(root, None), *layers]
        for buffer in model.buffers():
            sharder.move(buffer)
        return cls(root, blocks, device)

    def backward(self, forward: Callable[[], Tensor], factor: float, is_last: bool) -> Tensor:
        """Run one micro-batch, whose gradients go to the workers that hold their rows."""
        try:
            loss: Tensor = self._root(forward)
            self._coordinator.is_in_backward = True
            torch.autograd.backward(loss * factor)
        except RuntimeError:
            self._root.reset_iter_state()
            for parameter in self._gathered_parameters:  # FSDP would add these to the next pass's.
                parameter.grad = None
            raise
        finally:
            self._coordinator.is_in_backward = False
        return loss.detach()

    def sum_gradients(self) -> None:
        """Help the workers that have passes left, and then sum the gradients of the vectors."""
        self._coordinator.wait_for_turn(None)
        dist.all_reduce(self._vector_gradients)

    def share_of_squared_norm(self) -> Tensor:
        """Return the squared norm of this worker's rows. The first worker adds the vectors'."""
        return squared_norm(self.gradients.flat if self.group.rank == 0 else self._matrix_gradients)

    def on_whole_matrices(self, function: MatrixFunction, held: Tensor, rows: int) -> Tensor:
        """Deal the matrices out, one to each worker at a time, and collect the results' rows."""
        workers = self.group.world_size
        _, held_rows, columns = held.shape
        results = []
        for turn in held.split(workers):  # type: ignore[no-untyped-call]
            outgoing = held.new_zeros(workers, rows_per_shard(rows, workers), columns)
            outgoing[: len(turn), :held_rows] = turn
            incoming = torch.empty_like(outgoing)
            dist.all_to_all_single(incoming, outgoing)
            if self.group.rank < len(turn):
                whole = incoming.view(1, -1, columns)[:, :rows]
                whole.copy_(function(whole))
            dist.all_to_all_single(outgoing, incoming)
            results.append(outgoing[: len(turn), :held_rows])
        return torch.cat(results)

    def evaluate(self, function: Callable[[], T]) -> T:
        """Run a function as one forward pass, and then help the workers that take longer."""
        with torch.no_grad():
            result: T = self._root(function)
        self._root.reset_iter_state()  # No backward pass follows, which would free the root.
        self._coordinator.wait_for_turn(None)
        return result

    @property
    def writes_checkpoints(self) -> bool:
        """True, since each worker writes its own rows."""
        return True

    def gather_among_writers(self, value: T) -> list[T]:
        """Return every worker's value, through a group that training itself does not use."""
        values = [value] * self.group.world_size
        dist.all_gather_object(values, value, self._writers)
        return values

    def _gather_each_once(self, blocks: list[Block]) -> list[nn.Parameter]:
        """Gather and free each block, and return the parameters that FSDP fills at each gather.

        FSDP makes them at the first gather. If that came in a search, they could not be trained.
        """
        gathered: list[nn.Parameter] = []

        def gather_each() -> None:
            for block in blocks:
                block.module.unshard()
                gathered.extend(filter(_is_matrix, block.module.parameters()))
                block.module.reshard()

        self._coordinator.checks_layout = True
        self.evaluate(gather_each)
        self._coordinator.checks_layout = False
        return gathered


class _Root(nn.Module):
    """FSDP's outermost module, whose forward pass is any function that runs the network."""

    def __init__(self, model: Network) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[[], T]) -> T:
        """Return the function's result."""
        return function()


class _Sharder:
    """The mover of a network's tensors to the device, which leaves each worker its own rows."""

    def __init__(self, model: Network, device: torch.device) -> None:
        self.device = device
        self.mesh = DeviceMesh.from_group(dist.group.WORLD, device.type)  # type: ignore[arg-type]
        self.whole = {weight for weight in model.parameters() if not _is_matrix(weight)}
        for weight in model.parameters():
            if weight in self.whole:
                self.move(weight)

    def move(self, tensor: Tensor) -> None:
        """Give a tensor the first worker's values, on the device. A trained one becomes fp32."""
        moved = torch.empty(tensor.shape, dtype=training_dtype(tensor), device=self.device)
        if dist.get_rank() == 0:
            moved.copy_(tensor.detach())
        dist.broadcast(moved.view(-1).view(torch.uint8), 0)
        release_pages(tensor.data)
        tensor.data = moved

    def shard(self, module: Any, gathered_dtype: torch.dtype | None) -> Block:
        """Shard the matrices of a module that no block within it has taken."""
        places = _matrix_places(module)
        originals = [getattr(owner, name) for owner, name in places]
        for matrix in originals:
            self.move(matrix)
        if not isinstance(module, _Root):
            _prepare_block(module)
        for part in module.modules():
            if isinstance(part, nn.RNNBase):  # cuDNN would move the weights out of FSDP's buffers.
                part.flatten_parameters = lambda: None  # type: ignore[method-assign]
        policy = MixedPrecisionPolicy(
            param_dtype=gathered_dtype,
            reduce_dtype=torch.float32 if gathered_dtype else None,
            cast_forward_inputs=False,
        )
        fully_shard(module, mesh=self.mesh, mp_policy=policy, ignored_params=self.whole)
        # FSDP has put new parameters in their place, but anything may still refer to the old ones.
        for matrix in originals:
            matrix.data = matrix.new_empty(0)
        # The gradients are summed, since the loss is divided by the whole batch already.
        module.set_gradient_divide_factor(1.0)
        module.set_force_sum_reduction_for_comms(True)
        module.set_reduce_scatter_unused_params(True, recurse=False)
        return Block(module, [getattr(owner, name) for owner, name in places], gathered_dtype)


def _is_matrix(weight: Tensor) -> bool:
    """Return whether a parameter has two or more dimensions, and has yet to be sharded."""
    return weight.ndim > 1 and weight.numel() > 0 and not is_sharded(weight)


def _matrix_places(module: nn.Module) -> list[tuple[nn.Module, str]]:
    """Return the owner and the name of each matrix to shard, once each and in FSDP's order."""
    places: dict[Tensor, tuple[nn.Module, str]] = {}
    for owner in _children_first(module):
        for name, weight in owner.named_parameters(recurse=False):
            if _is_matrix(weight):
                places.setdefault(weight, (owner, name))
    return list(places.values())


def _children_first(module: nn.Module) -> Iterator[nn.Module]:
    """Yield a module and all within it, each after its children."""
    for child in module.children():
        yield from _children_first(child)
    yield module


def _separable_blocks(model: Network) -> list[nn.Module]:
    """Return the network's blocks that have matrices, and share none with anything outside them."""
    blocks = list(dict.fromkeys(model.blocks()))
    owners: dict[Tensor, set[nn.Module]] = {}

    def note_owners(module: nn.Module, block: nn.Module) -> None:
        block = module if module in blocks else block
        for weight in module.parameters(recurse=False):
            owners.setdefault(weight, set()).add(block)
        for child in module.children():
            note_owners(child, block)

    note_owners(model, model)
    separable = []
    for block in blocks:
        matrices = list(filter(_is_matrix, block.parameters()))
        if matrices and all(owners[matrix] == {block} for matrix in matrices):
            separable.append(block)
    return separable


def _prepare_block(block: nn.Module) -> None:
    """Keep anything from holding on to a block's gathered matrices after its forward pass."""
    block.register_forward_hook(_without_views)
    # A weight plus its adapter would be kept, whole, until the backward pass.
    if any(map(parametrize.is_parametrized, block.modules())):
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def _without_views(block: nn.Module, inputs: object, output: Any) -> Any:
    """Return a block's output with a copy in place of each view.

    FSDP frees what a view of a weight shows, and misses the backward pass of a changed view.
    """

    def is_view(value: object) -> bool:
        is_tensor = isinstance(value, Tensor)
        return isinstance(value, nn.Parameter) or (is_tensor and value._base is not None)  # type: ignore[attr-defined]

    if not tree_any(is_view, output):
        return output
    return tree_map(lambda value: value.clone() if is_view(value) else value, output)
