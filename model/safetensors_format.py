"""The safetensors format, read and written a few megabytes at a time.

A file is a JSON header, which lists its tensors, and then their bytes.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

if TYPE_CHECKING:
    from torch import Tensor

BLOCK_BYTES = 1 << 22
# Safetensors' names for PyTorch's and NumPy's types, in the order in which it stores tensors.
DTYPES = {
    "uint64": "U64",
    "int64": "I64",
    "float64": "F64",
    "complex64": "C64",
    "float32": "F32",
    "uint32": "U32",
    "int32": "I32",
    "bfloat16": "BF16",
    "float16": "F16",
    "uint16": "U16",
    "int16": "I16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}

NamedTensors = Iterable[tuple[str, "Tensor | NDArray[Any]"]]


class StoredTensor(NamedTuple):
    """A tensor's type and shape, and the place of its bytes in a file."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    size: int

    @property
    def dtype_name(self) -> str:
        """The name that PyTorch and NumPy have for its type."""
        return next(name for name, code in DTYPES.items() if code == self.dtype)


def spool_tensors(tensors: NamedTensors, spool: IO[bytes]) -> list[StoredTensor]:
    """Append each tensor's bytes to a file, and return their places in the order of a shard.

    A shard opens with the list of its tensors, which is known only after the last one. The
    library's own writer needs them all in memory for that.
    """
    places = []
    for name, tensor in tensors:
        dtype = DTYPES[str(tensor.dtype).removeprefix("torch.")]
        content = _bytes_of(tensor)
        places.append(StoredTensor(name, dtype, tuple(tensor.shape), spool.tell(), content.size))
        spool.write(content.data)
        del tensor, content  # Otherwise they would live on while the next tensor is made.
    return in_file_order(places)


def _bytes_of(tensor: "Tensor | NDArray[Any]") -> NDArray[np.uint8]:
    """Return a tensor's bytes, row by row. A contiguous tensor on the CPU is not copied."""
    if isinstance(tensor, np.ndarray):
        return np.ascontiguousarray(tensor).reshape(-1).view(np.uint8)
    import torch

    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()


def in_file_order(tensors: Iterable[StoredTensor]) -> list[StoredTensor]:
    """Sort tensors as safetensors does: the widest types first, and then by name."""
    codes = list(DTYPES.values())
    return sorted(tensors, key=lambda stored: (codes.index(stored.dtype), stored.name))


def write_shard(
    file: Path,
    tensors: list[StoredTensor],
    spool: IO[bytes],
    metadata: dict[str, str] | None = None,
) -> None:
    """Write a safetensors file of these tensors, whose bytes are in the spool."""
    with file.open("wb") as shard:
        shard.write(header_of(tensors, metadata))
        for stored in tensors:
            shard.writelines(read_blocks(spool, stored))


def header_of(tensors: list[StoredTensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return what precedes these tensors' bytes in a safetensors file."""
    entries: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    offset = 0
    for stored in tensors:
        span = [offset, offset + stored.size]
        entries[stored.name] = {"dtype": stored.dtype, "shape": stored.shape, "data_offsets": span}
        offset += stored.size
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header


def read_header(shard: Path) -> list[StoredTensor]:
    """List the tensors of a safetensors file. Raises SafetensorError if it is malformed."""
    with safe_open(shard, "np"), shard.open("rb") as file:
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    entries.pop("__metadata__", None)
    tensors = []
    for name, entry in entries.items():
        start, end = entry["data_offsets"]
        shape = tuple(entry["shape"])
        tensors.append(StoredTensor(name, entry["dtype"], shape, data_start + start, end - start))
    return tensors


def read_blocks(file: IO[bytes], stored: StoredTensor) -> Iterator[bytes]:
    """Read a tensor's bytes from its file, a few megabytes at a time."""
    file.seek(stored.start)
    for done in range(0, stored.size, BLOCK_BYTES):
        yield file.read(min(BLOCK_BYTES, stored.size - done))
