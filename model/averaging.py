"""Averaging of checkpoints (section 6.1)."""

from collections.abc import Iterable

import numpy as np
from safetensors.numpy import load, save


def average(checkpoints: Iterable[bytes]) -> bytes:
    """The mean of safetensors files, read one at a time. Whole numbers come from the last."""
    sums: dict[str, np.ndarray] = {}
    count = 0
    for checkpoint in checkpoints:
        count, tensors = count + 1, load(checkpoint)
        for name, tensor in tensors.items():
            if np.issubdtype(tensor.dtype, np.floating):
                sums[name] = sums.get(name, 0) + tensor.astype(np.float64)
    means = {name: np.asarray(total / count, tensors[name].dtype) for name, total in sums.items()}
    return save(tensors | means)
