"""Compiling `kernels.c`, and calling it."""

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

SOURCE = Path(__file__).with_name("kernels.c")
# Not -ffast-math: a NaN must reach the loss, so that its step is skipped.
FLAGS = "-O3 -march=native -fno-math-errno -fno-trapping-math -fopenmp -shared -fPIC"

enabled = True  # for the whole process, like the switches in torch.backends


class Rows(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64))

    @classmethod
    def of(cls, x: Tensor) -> "Rows":
        assert x.stride(-1) == 1 and (x.ndim == 2 or x.stride(1) == x.shape[2] or x.shape[1] == 1)
        return cls(x.data_ptr(), x.stride(0))


def serves(x: Tensor) -> bool:
    """Whether the kernels can work on this tensor."""
    suits = enabled and x.is_cpu and x.dtype == torch.float32
    return suits and not torch.compiler.is_compiling() and obstacle() is None


def obstacle() -> str | None:
    """Why there are no kernels on this machine, if there are none."""
    library = _load()
    return library if isinstance(library, str) else None


def call(name: str, *arguments: Tensor | ctypes.Structure | float | None) -> None:
    """Tensors go as the address of their elements, which must be contiguous."""
    getattr(_load(), name)(*map(_to_c, arguments))


def _to_c(value: Tensor | ctypes.Structure | float | None) -> object:
    if isinstance(value, Tensor):
        assert value.is_contiguous()
        return ctypes.c_void_p(value.data_ptr())
    if isinstance(value, int):
        return ctypes.c_int64(value)
    return ctypes.c_double(value) if isinstance(value, float) else value


@cache
def _load() -> ctypes.CDLL | str:
    command = [*shlex.split(os.environ.get("CC") or "cc"), *FLAGS.split()]
    try:
        # The machines of a cluster may share a home and differ in their processors.
        build = repr([SOURCE.read_text(), command, torch.cpu.get_capabilities(), torch.__version__])
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "attnflow")
        path = folder / f"kernels-{hashlib.sha256(build.encode()).hexdigest()[:16]}.so"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder) as scratch:
                made = Path(scratch, path.name)
                subprocess.run([*command, SOURCE, "-o", made], check=True, capture_output=True)
                with made.open("rb") as file:
                    os.fsync(file.fileno())
                made.replace(path)
        return ctypes.CDLL(str(path))
    except subprocess.CalledProcessError as error:
        return f"{command[0]} failed: {error.stderr.decode(errors='replace')[:200].strip()}"
    except (OSError, RuntimeError) as error:
        return str(error)
