"""Averaging of checkpoints (section 6.1), one tensor at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Checkpoint = Mapping[str, "Tensor"]
NUMPY_FLOATS = ("float16", "float32", "float64")


def average(checkpoints: Sequence[Checkpoint]) -> Iterator[tuple[str, "Tensor | NDArray[Any]"]]:
    """Yield the name of each tensor and its mean over the checkpoints, in its own type.

    The sums are in fp64. Whole numbers come from the last checkpoint.
    """
    last = checkpoints[-1]
    # NumPy is enough for most files, which spares the flow's process from importing PyTorch.
    stored_types = getattr(last, "dtypes", {})
    for name in last:
        if stored_types.get(name) in NUMPY_FLOATS:
            yield name, _mean_in_numpy(checkpoints, name, stored_types[name])
        else:
            yield name, _mean_in_pytorch(checkpoints, name)


def _mean_in_numpy(checkpoints: Sequence[Any], name: str, dtype: str) -> NDArray[Any]:
    """Return the mean of one floating-point tensor over checkpoints that are files on disk."""
    total = checkpoints[0].array(name).astype(np.float64)
    total += 0.0  # A sum starts from zero, so it is never a negative zero.
    for checkpoint in checkpoints[1:]:
        total += checkpoint.array(name)
    total /= len(checkpoints)
    return np.asarray(total, dtype)


def _mean_in_pytorch(checkpoints: Sequence[Checkpoint], name: str) -> "Tensor":
    """Return the mean of one tensor over the checkpoints, or its last value if it is no float."""
    import torch

    first = checkpoints[0][name]
    if not first.is_floating_point():
        return checkpoints[-1][name]
    dtype = first.dtype
    total = torch.zeros(first.shape, dtype=torch.float64).add_(first)
    del first
    for checkpoint in checkpoints[1:]:
        total += checkpoint[name]
    return total.div_(len(checkpoints)).to(dtype)
