"""The state of a training, and a copy of it that another thread writes while training goes on."""

import hashlib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..weights import write_tensor_file
from .distributed import ProcessGroup
from .progress import EMA_FILE, OPTIMIZER_FILE, PROGRESS_FILE, Progress
from .shards import index_name, index_of, is_sharded, local, shard_name


@dataclass(frozen=True)
class TrainingState:
    """All that a resume needs beside the weights. It suits any number of workers."""

    progress: Progress
    optimizer: Mapping[str, Tensor]
    ema: Mapping[str, Tensor]  # the exponential moving average of the weights, if one is kept


class Snapshot:
    """A copy on the CPU of this worker's part of the weights and the state at one step.

    Each tensor is freed as it is written, so a snapshot can be written only once.
    """

    def __init__(self, weights: Mapping[str, Tensor], state: TrainingState) -> None:
        self.is_first_worker = ProcessGroup().rank == 0
        self.progress = deepcopy(state.progress)
        self._weights = _CopiedTensors(weights)
        self._optimizer = _CopiedTensors(state.optimizer)
        self._ema = _CopiedTensors(state.ema)
        gpus = {weight.device for weight in weights.values() if weight.is_cuda}
        self._copy_events = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    def weights_digest(self) -> str:
        """Return a hash of the values of this worker's weights."""
        self._wait_for_copies()
        digest = hashlib.sha256()
        for weight in (*self._weights.unsharded.values(), *self._weights.rows.values()):
            digest.update(weight.reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def write_weights(self, file: Path) -> None:
        """Write this worker's weights as a safetensors file, or as a shard beside that."""
        self._wait_for_copies()
        self._weights.write(file)

    def write_state(self, directory: Path) -> None:
        """Write the progress, the optimizer's state and the moving average into a directory."""
        self._wait_for_copies()
        if self.is_first_worker:
            (directory / PROGRESS_FILE).write_bytes(self.progress.to_json())
        self._optimizer.write(directory / OPTIMIZER_FILE)
        self._ema.write(directory / EMA_FILE)

    def _wait_for_copies(self) -> None:
        """Block until the tensors that were queued for copying from a GPU have arrived."""
        for event in self._copy_events:
            event.synchronize()


class _CopiedTensors:
    """One worker's copy of a set of tensors: its rows of the sharded, and on the first the rest."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.group = ProcessGroup()
        self.whole_shapes: dict[str, torch.Size] = {}  # of the sharded tensors
        self.rows: dict[str, Tensor] = {}
        self.unsharded: dict[str, Tensor] = {}
        for name, tensor in tensors.items():
            if is_sharded(tensor):
                self.whole_shapes[name] = tensor.shape
                if len(local(tensor)):
                    self.rows[name] = contiguous_copy(local(tensor), "cpu")
            elif self.group.rank == 0:
                self.unsharded[name] = contiguous_copy(tensor, "cpu")

    def write(self, file: Path) -> None:
        """Write this worker's files of the set, which are named after `file`."""
        rank = self.group.rank
        if rank == 0:
            write_tensor_file(file, _taken_from(self.unsharded))
        if self.whole_shapes:
            write_tensor_file(file.with_name(shard_name(file.name, rank)), _taken_from(self.rows))
        if self.whole_shapes and rank == 0:
            index = index_of(self.whole_shapes, self.group.world_size)
            file.with_name(index_name(file.name)).write_bytes(index)


def contiguous_copy(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Copy a tensor to a device, row by row, even if it is tied or transposed as a user's may be.

    A copy from a GPU is only queued, and goes to pinned memory.
    """
    return tensor.to(device, non_blocking=True, copy=True, memory_format=torch.contiguous_format)


def _taken_from(tensors: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Yield each named tensor and remove it from the dictionary, so that it can be freed."""
    while tensors:
        yield tensors.popitem()
