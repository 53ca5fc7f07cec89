"""A copy of a training's state, which another thread turns into files while training goes on."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import SafetensorError
from safetensors.torch import save, save_file
from torch import Tensor

from .progress import Progress

Tensors = dict[str, Tensor]


def own_copy(weight: Tensor, device: torch.device | str) -> Tensor:
    """Safetensors refuses weights that are tied or transposed, as a user's may be.

    A copy from a GPU is only queued, and goes to pinned memory.
    """
    return weight.to(device, non_blocking=True, copy=True, memory_format=torch.contiguous_format)


class Snapshot:
    def __init__(
        self, progress: Progress, weights: Tensors, optimizer: Tensors, ema: Tensors
    ) -> None:
        self._progress = progress.to_json()
        self._weights, self._optimizer, self._ema = (
            {name: own_copy(tensor, "cpu") for name, tensor in each.items()}
            for each in (weights, optimizer, ema)
        )
        devices = {weight.device for weight in weights.values() if weight.is_cuda}
        self._copies = [torch.cuda.current_stream(each).record_event() for each in devices]

    def weights(self) -> bytes:
        return self._file(self._weights)

    def state(self) -> dict[str, bytes]:
        """What a resume needs beside the weights, as files. It holds for any number of workers."""
        return {
            "progress.json": self._progress,
            "optimizer.safetensors": self._file(self._optimizer),
            "ema.safetensors": self._file(self._ema),
        }

    def _file(self, tensors: Tensors) -> bytes:
        for copy in self._copies:
            copy.synchronize()
        # Through a file, since `save` would hold Python's lock, and so stop training, for seconds.
        with TemporaryDirectory() as scratch:
            try:
                save_file(tensors, path := Path(scratch, "tensors"))
            except SafetensorError:  # there is no room, and a pause is better than no checkpoint
                return save(tensors)
            return path.read_bytes()
