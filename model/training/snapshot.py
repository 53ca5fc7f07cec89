"""The state of a training, and a copy of it that another thread writes while training goes on."""

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from ..weights import Weights, write_tensor_file
from .progress import EMA_FILE, OPTIMIZER_FILE, PROGRESS_FILE, Progress


@dataclass(frozen=True)
class TrainingState:
    """All that a resume needs beside the weights. It suits any number of workers."""

    progress: Progress
    optimizer: Mapping[str, Tensor]
    ema: Mapping[str, Tensor]  # the exponential moving average of the weights, if one is kept

    @classmethod
    def at(cls, directory: Path) -> Self:
        """Open the files that `Snapshot.write_state` wrote. The tensors stay on disk."""
        return cls(
            Progress.from_json((directory / PROGRESS_FILE).read_bytes()),
            Weights.of_file(directory / OPTIMIZER_FILE),
            Weights.of_file(directory / EMA_FILE),
        )


class Snapshot:
    """A copy on the CPU of the weights and the state of a training at one step."""

    def __init__(self, weights: Mapping[str, Tensor], state: TrainingState) -> None:
        self.progress = deepcopy(state.progress)
        self._weights = _copied_to_cpu(weights)
        self._optimizer = _copied_to_cpu(state.optimizer)
        self._ema = _copied_to_cpu(state.ema)
        gpus = {weight.device for weight in weights.values() if weight.is_cuda}
        self._copy_events = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    def weights_digest(self) -> str:
        """Return a hash of the weights' values."""
        self._wait_for_copies()
        digest = hashlib.sha256()
        for weight in self._weights.values():
            digest.update(weight.reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def write_weights(self, file: Path) -> None:
        """Write the weights as one safetensors file."""
        self._wait_for_copies()
        write_tensor_file(file, self._weights.items())

    def write_state(self, directory: Path) -> None:
        """Write the progress, the optimizer's state and the moving average into a directory."""
        self._wait_for_copies()
        (directory / PROGRESS_FILE).write_bytes(self.progress.to_json())
        write_tensor_file(directory / OPTIMIZER_FILE, self._optimizer.items())
        write_tensor_file(directory / EMA_FILE, self._ema.items())

    def _wait_for_copies(self) -> None:
        """Block until the tensors that were queued for copying from a GPU have arrived."""
        for event in self._copy_events:
            event.synchronize()


def contiguous_copy(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Copy a tensor to a device, row by row, even if it is tied or transposed as a user's may be.

    A copy from a GPU is only queued, and goes to pinned memory.
    """
    return tensor.to(device, non_blocking=True, copy=True, memory_format=torch.contiguous_format)


def _copied_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a copy on the CPU of each named tensor."""
    return {name: contiguous_copy(tensor, "cpu") for name, tensor in tensors.items()}
