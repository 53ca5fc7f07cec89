"""A model's weights on disk: safetensors shards, named and indexed as Hugging Face does.

Tensors are mapped when they are read and streamed when they are written, so a model is never held
in memory as a whole. Only reading a tensor imports PyTorch.
"""

import hashlib
import json
import math
import mmap
import shutil
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from .safetensors_format import (
    NamedTensors,
    StoredTensor,
    header_of,
    in_file_order,
    read_blocks,
    read_header,
    spool_tensors,
    write_shard,
)

if TYPE_CHECKING:
    from torch import Tensor

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SHARD_BYTES = 5_000_000_000
# The dtypes in which a model can be stored, by the names that recipes have for them.
FLOAT_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}

# The address of each mapping that `Weights.mapped` has made, for as long as a tensor uses it.
_ADDRESSES: weakref.WeakKeyDictionary[mmap.mmap, int] = weakref.WeakKeyDictionary()


class Scratch:
    """A temporary folder, which is deleted once nothing refers to this object."""

    _living: ClassVar[weakref.WeakSet["Scratch"]] = weakref.WeakSet()

    def __init__(self) -> None:
        self.path = Path(mkdtemp(prefix="attnflow-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        self._living.add(self)

    @classmethod
    def delete_all(cls) -> None:
        """Delete the folders that are left, for a process that ends without its exit handlers."""
        for scratch in list(cls._living):
            shutil.rmtree(scratch.path, ignore_errors=True)


class Weights(Mapping[str, "Tensor"]):
    """The tensors of some safetensors files, by name. Each is mapped from disk on being asked for.

    `scratch` is the temporary folder of the files, if they are in one, and is kept alive.
    """

    def __init__(self, path: Path, shards: Sequence[str], scratch: Scratch | None = None) -> None:
        self.path = path
        self.shards = [path / name for name in shards]
        self.scratch = scratch

    @classmethod
    def at(cls, path: Path, scratch: Scratch | None = None) -> Self:
        """Return the weights of a model's folder: its one file, or the shards in its index."""
        if (path / WEIGHTS).exists() or not (path / INDEX).exists():
            return cls(path, [WEIGHTS], scratch)
        shards = json.loads((path / INDEX).read_bytes())["weight_map"].values()
        return cls(path, sorted({Path(shard).name for shard in shards}), scratch)

    @classmethod
    def of_file(cls, file: Path, scratch: Scratch | None = None) -> Self:
        """Return the tensors of one safetensors file."""
        return cls(file.parent, [file.name], scratch)

    @classmethod
    def temporary(cls, tensors: NamedTensors) -> Self:
        """Write tensors to a temporary folder, which lasts as long as the returned weights."""
        scratch = Scratch()
        write_weights(scratch.path, tensors)
        return cls.at(scratch.path, scratch)

    def __getitem__(self, name: str) -> "Tensor":
        shard, _ = self._places[name]
        with safe_open(shard, "pt") as file:
            tensor: Tensor = file.get_tensor(name)
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weights) and self.digest() == other.digest()

    def array(self, name: str) -> NDArray[Any]:
        """Read one tensor without PyTorch. NumPy has no bf16 and no fp8."""
        shard, stored = self._places[name]
        values = np.fromfile(shard, stored.dtype_name, math.prod(stored.shape), offset=stored.start)
        return values.reshape(stored.shape)

    def mapped(self) -> dict[str, "Tensor"]:
        """Return every tensor, with one mapping of each shard. No change reaches the files."""
        mappings = {shard: _map(shard) for shard in self.shards}
        return {
            name: _mapped_tensor(mappings[shard], stored)
            for name, (shard, stored) in self._places.items()
        }

    @property
    def is_folder(self) -> bool:
        """Whether `from_pretrained` would load these weights from their folder, and no others."""
        has_adapter = (self.path / "adapter_config.json").exists()  # It would add that unchecked.
        return self.shards == Weights.at(self.path).shards and not has_adapter

    @property
    def files(self) -> list[Path]:
        """The shards, and their index if there is one."""
        is_indexed = self.shards != [self.path / WEIGHTS] and (self.path / INDEX).exists()
        return [*self.shards, self.path / INDEX] if is_indexed else self.shards

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each tensor."""
        return {name: stored.shape for name, (_, stored) in self._places.items()}

    @property
    def dtypes(self) -> dict[str, str]:
        """The type of each tensor, by its name in PyTorch, such as `bfloat16`."""
        return {name: stored.dtype_name for name, (_, stored) in self._places.items()}

    def digest(self) -> str:
        """Return the SHA-256 of the one safetensors file that would hold all these tensors.

        So it does not depend on how they are sharded. The registry knows weights by it.
        """
        tensors = in_file_order(stored for _, stored in self._places.values())
        digest = hashlib.sha256(header_of(tensors))
        for stored in tensors:
            shard, _ = self._places[stored.name]
            with shard.open("rb") as file:
                for block in read_blocks(file, stored):
                    digest.update(block)
        return digest.hexdigest()

    @cached_property
    def _places(self) -> dict[str, tuple[Path, StoredTensor]]:
        """The shard of each tensor, and its place there."""
        return {
            stored.name: (shard, stored) for shard in self.shards for stored in read_header(shard)
        }


class ComputedWeights(Mapping[str, "Tensor"]):
    """Tensors by name, each of which a function computes anew whenever it is asked for."""

    def __init__(self, makers: Mapping[str, Callable[[], "Tensor"]]) -> None:
        self.makers = makers

    def __getitem__(self, name: str) -> "Tensor":
        return self.makers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self.makers)

    def __len__(self) -> int:
        return len(self.makers)


def write_weights(
    path: Path,
    tensors: NamedTensors,
    shard_bytes: int = SHARD_BYTES,
    metadata: dict[str, str] | None = None,
) -> Weights:
    """Write a stream of named tensors into a folder, holding only one of them at a time."""
    path.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=path) as spool:
        shards = _split(spool_tensors(tensors, spool), shard_bytes)
        if len(shards) == 1:
            write_shard(path / WEIGHTS, shards[0], spool, metadata)
            return Weights(path, [WEIGHTS])
        weight_map: dict[str, str] = {}
        for number, shard in enumerate(shards, start=1):
            name = f"model-{number:05}-of-{len(shards):05}.safetensors"
            write_shard(path / name, shard, spool, metadata)
            weight_map |= {stored.name: name for stored in shard}
    total_size = sum(stored.size for shard in shards for stored in shard)
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    (path / INDEX).write_text(json.dumps(index, indent=2, sort_keys=True))
    return Weights(path, sorted(set(weight_map.values())))


def write_tensor_file(file: Path, tensors: NamedTensors) -> Weights:
    """Write a stream of named tensors as one safetensors file, holding one of them at a time."""
    with TemporaryFile(dir=file.parent) as spool:
        write_shard(file, spool_tensors(tensors, spool), spool)
    return Weights.of_file(file)


def is_weight_file(name: str) -> bool:
    """Return whether a file of a model's folder is a shard of its weights, or their index."""
    return name.endswith(".safetensors") or name == INDEX


def main_dtype(weights: Weights) -> str:
    """Return the half-precision dtype that most of a model's weights have, or else `float32`."""
    shapes = weights.shapes
    counts: Counter[str] = Counter()
    for name, dtype in weights.dtypes.items():
        counts[dtype] += math.prod(shapes[name])
    commonest = max(counts, key=counts.__getitem__, default="float32")
    return commonest if commonest in FLOAT_DTYPES.values() else "float32"


def release_pages(tensor: "Tensor") -> None:
    """Take a tensor of `Weights.mapped` out of this process's memory, until it is read again.

    A process that goes through a large model once then holds only a tensor at a time. Any other
    tensor is left alone, and so is one that has been changed, since the change would be lost.
    """
    if not tensor.is_cpu or not tensor.is_contiguous() or tensor._version:
        return
    for mapping, address in list(_ADDRESSES.items()):
        start = tensor.data_ptr() - address
        # The first and the last page may hold a part of another tensor.
        first = start + -start % mmap.PAGESIZE
        last = (start + tensor.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
        if start >= 0 and first < last <= len(mapping):
            mapping.madvise(mmap.MADV_DONTNEED, first, last - first)


def _map(shard: Path) -> mmap.mmap:
    """Map a file so that changes stay in memory, and note the mapping's address."""
    with shard.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    _ADDRESSES[mapping] = np.frombuffer(mapping, np.uint8).ctypes.data
    return mapping


def _mapped_tensor(mapping: mmap.mmap, stored: StoredTensor) -> "Tensor":
    """Return a tensor whose bytes are a part of a mapped file, or a copy if they are misaligned."""
    import torch

    dtype: torch.dtype = getattr(torch, stored.dtype_name)
    if not stored.size:
        return torch.empty(stored.shape, dtype=dtype)
    content = torch.frombuffer(mapping, dtype=torch.uint8, count=stored.size, offset=stored.start)
    if stored.start % dtype.itemsize:
        content = content.clone()
    return content.view(dtype).view(stored.shape)


def _split(tensors: list[StoredTensor], shard_bytes: int) -> list[list[StoredTensor]]:
    """Group tensors into shards of at most this size. A larger tensor gets a shard to itself."""
    shards: list[list[StoredTensor]] = [[]]
    size = 0
    for stored in tensors:
        if shards[-1] and size + stored.size > shard_bytes:
            shards.append([])
            size = 0
        shards[-1].append(stored)
        size += stored.size
    return shards
