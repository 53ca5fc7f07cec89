"""Compiling the C kernels into one library, and calling them."""

import ctypes
import hashlib
import os
import shlex
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

FOLDER = Path(__file__).parent
# Not -ffast-math: a NaN must reach the loss, so that its step is skipped.
FLAGS = "-O3 -march=native -fno-math-errno -fno-trapping-math -fopenmp -shared -fPIC"

TRAINING_DTYPES = (torch.float32, torch.bfloat16)  # The kernels of search take fp32 alone.

enabled = True  # for the whole process, like the switches in torch.backends


class Rows(ctypes.Structure):
    """The C struct for a matrix whose rows may lie apart: an address and a row stride."""

    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64))

    @classmethod
    def of(cls, x: Tensor) -> "Rows":
        """Describe a tensor (N, ...), each of whose N rows is contiguous, without copying it."""
        assert x.stride(-1) == 1 and (x.ndim == 2 or x.stride(1) == x.shape[2] or x.shape[1] == 1)
        return cls(x.data_ptr(), x.stride(0))


class Values(ctypes.Structure):
    """The C struct for a tensor's rows in fp32 or bf16: an address, a row stride and the dtype."""

    _fields_ = (*Rows._fields_, ("is_bf16", ctypes.c_int64))

    @classmethod
    def of(cls, x: Tensor) -> "Values":
        """Describe a tensor (N, ...), each of whose N rows is contiguous, without copying it."""
        assert x.dtype in TRAINING_DTYPES
        rows = Rows.of(x)
        return cls(rows.data, rows.stride, x.dtype == torch.bfloat16)


def serves(x: Tensor, dtypes: tuple[torch.dtype, ...] = (torch.float32,)) -> bool:
    """Return whether C kernels for these dtypes can work on a tensor: on a CPU, and uncompiled."""
    suits = enabled and x.is_cpu and x.dtype in dtypes
    return suits and not torch.compiler.is_compiling() and obstacle() is None


def obstacle() -> str | None:
    """Return why the C kernels cannot be built or loaded here, or None if they can."""
    library = load(FOLDER)
    return library if isinstance(library, str) else None


def call(name: str, *arguments: Tensor | ctypes.Structure | float | None) -> None:
    """Call the C kernel of this name. Tensors must be contiguous, and are passed by address."""
    getattr(load(FOLDER), name)(*map(_to_c, arguments))


def _to_c(value: Tensor | ctypes.Structure | float | None) -> object:
    """Convert a kernel's argument for ctypes: a tensor to its address, a number to 64 bits."""
    if isinstance(value, Tensor):
        assert value.is_contiguous()
        return ctypes.c_void_p(value.data_ptr())
    if isinstance(value, int):
        return ctypes.c_int64(value)
    return ctypes.c_double(value) if isinstance(value, float) else value


@cache
def load(folder: Path) -> ctypes.CDLL | str:
    """Load a folder's C files as a library, compiled if need be, or return why that failed."""
    command = [*shlex.split(os.environ.get("CC") or "cc"), *FLAGS.split()]
    try:
        path = _cached_path(folder, command)
        if not path.exists():
            _compile(folder, command, path)
        return ctypes.CDLL(str(path))
    except subprocess.CalledProcessError as error:
        return f"{command[0]} failed: {error.stderr.decode(errors='replace')[:200].strip()}"
    except (OSError, RuntimeError) as error:
        return str(error)


def _cached_path(folder: Path, command: list[str]) -> Path:
    """Return where the user's cache keeps the library that this compiler command builds here."""
    # The machines of a cluster may share a home and differ in their processors.
    sources = [file.read_text() for file in sorted(folder.glob("*.[ch]"))]
    build = repr([sources, command, torch.cpu.get_capabilities(), torch.__version__])
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "attnflow")
    return cached / f"kernels-{hashlib.sha256(build.encode()).hexdigest()[:16]}.so"


def _compile(folder: Path, command: list[str], path: Path) -> None:
    """Compile the C files into a shared library, which appears at `path` whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as scratch:
        output = Path(scratch, path.name)
        sources = sorted(folder.glob("*.c"))
        subprocess.run([*command, *sources, "-o", output], check=True, capture_output=True)
        with output.open("rb") as file:
            os.fsync(file.fileno())
        output.replace(path)
