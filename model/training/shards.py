"""Tensors that are divided among the workers by their rows, in memory and in a checkpoint.

A set of tensors, such as the weights, is stored in these files:

    weights.safetensors                 the tensors that are not sharded
    weights.shards.json                 the number of shards, and the whole shapes of the others
    weights.shard-00000.safetensors     the first worker's rows of those, and so on

A training that is not sharded writes only the first. Reading shapes or arrays needs no PyTorch.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..weights import Weights

if TYPE_CHECKING:
    from torch import Tensor

SUFFIX = ".safetensors"


def rows_per_shard(rows: int, shards: int) -> int:
    """Return how many of a tensor's rows a shard has. The last shards may have fewer, or none."""
    return math.ceil(rows / shards)


def rows_of_shard(rows: int, shards: int, number: int) -> range:
    """Return which of a tensor's rows are in the shard with this number."""
    size = rows_per_shard(rows, shards)
    return range(rows)[number * size : (number + 1) * size]


def is_sharded(tensor: "Tensor") -> bool:
    """Return whether a tensor is a `DTensor`, without the second that importing that takes."""
    return hasattr(tensor, "to_local")


def local(tensor: Any) -> "Tensor":
    """Return what this worker holds of a tensor, in the same memory: its rows, or all of it."""
    held: Tensor = tensor.detach().to_local() if is_sharded(tensor) else tensor
    return held


def shaped_like(tensor: Any, held: "Tensor") -> "Tensor":
    """Return the tensor, divided as `tensor` is, of which this worker holds these elements."""
    held = held.view_as(local(tensor))
    if not is_sharded(tensor):
        return held
    from torch.distributed.tensor import DTensor

    layout = {"shape": tensor.shape, "stride": tensor.stride()}
    return DTensor.from_local(held, tensor.device_mesh, tensor.placements, **layout)


def whole(tensor: Any) -> "Tensor":
    """Return all of a tensor. If it is sharded, every worker must call this."""
    gathered: Tensor = tensor.full_tensor() if is_sharded(tensor) else tensor
    return gathered


def load_into(tensor: Any, stored: Mapping[str, "Tensor"], name: str) -> None:
    """Set what this worker holds of a tensor to the stored one with this name."""
    if not is_sharded(tensor):
        tensor.copy_(stored[name])
        return
    mesh = tensor.device_mesh
    rows = rows_of_shard(len(tensor), mesh.size(), mesh.get_local_rank())
    if not rows:
        return
    if isinstance(stored, ShardedWeights):
        local(tensor).copy_(stored.rows(name, rows))
    else:
        local(tensor).copy_(stored[name][rows.start : rows.stop])


def index_name(file: str) -> str:
    """Return the name of the index that goes with a file such as `weights.safetensors`."""
    return f"{file.removesuffix(SUFFIX)}.shards.json"


def shard_name(file: str, number: int) -> str:
    """Return the name of one worker's shard that goes with a file such as `weights.safetensors`."""
    return f"{file.removesuffix(SUFFIX)}.shard-{number:05}{SUFFIX}"


def files_of(file: str, names: Iterable[str]) -> list[str]:
    """Return those of the names that hold a set of tensors: its file, and any index and shards."""
    start = f"{file.removesuffix(SUFFIX)}."
    return sorted(name for name in names if name.startswith(start))


def index_of(shapes: Mapping[str, Iterable[int]], shards: int) -> bytes:
    """Return the content of the index of tensors with these whole shapes, in so many shards."""
    lists = {name: list(shape) for name, shape in shapes.items()}
    return json.dumps({"shards": shards, "shapes": lists}).encode()


class ShardedWeights(Mapping[str, "Tensor"]):
    """The tensors that a sharded training has stored, each joined when it is asked for.

    `open_file` gives the tensors of a file by its name. It is called only for those that are read.
    """

    def __init__(self, file: str, index: bytes, open_file: Callable[[str], Weights]) -> None:
        document = json.loads(index)
        self._file = file
        self._open_file = cache(open_file)
        self._unsharded = open_file(file)
        self._shard_count: int = document["shards"]
        self._sharded_shapes = {name: tuple(shape) for name, shape in document["shapes"].items()}
        self.shapes = self._unsharded.shapes | self._sharded_shapes

    def __getitem__(self, name: str) -> "Tensor":
        if name in self._unsharded:
            return self._unsharded[name]
        return self.rows(name, range(self.shapes[name][0]))

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def dtypes(self) -> dict[str, str]:
        """The type of each tensor, by its name in PyTorch. The first shard has rows of them all."""
        return self._unsharded.dtypes | self._open_file(shard_name(self._file, 0)).dtypes

    def array(self, name: str) -> NDArray[Any]:
        """Read one whole tensor without PyTorch."""
        if name in self._unsharded:
            return self._unsharded.array(name)
        pieces = self._pieces(name, range(self.shapes[name][0]))
        return np.concatenate([shard.array(name) for shard, _ in pieces])

    def rows(self, name: str, rows: range) -> "Tensor":
        """Return some rows of a tensor, from only those shards that hold them."""
        import torch

        if name in self._unsharded:
            return self._unsharded[name][rows.start : rows.stop]
        return torch.cat([shard[name][part] for shard, part in self._pieces(name, rows)])

    def _pieces(self, name: str, rows: range) -> Iterator[tuple[Weights, slice]]:
        """Yield each shard that holds some of these rows of a tensor, and their place in it."""
        size = rows_per_shard(self.shapes[name][0], self._shard_count)
        for number in range(rows.start // size, math.ceil(rows.stop / size)):
            first = number * size
            shard = self._open_file(shard_name(self._file, number))
            yield shard, slice(max(0, rows.start - first), rows.stop - first)
