"""Giving a network's weights rows for the tokens that its parent lacks."""

from collections.abc import Sequence

import torch
from torch import Tensor


@torch.no_grad()
def grown(weight: Tensor, shape: Sequence[int]) -> Tensor:
    """An embedding, an output layer or its bias, lengthened to `shape` along the vocabulary.

    A weight that has the shape already, or cannot get it in this way, is returned as it is.
    """
    if weight.dim() != len(shape):
        return weight
    axes = [axis for axis, size in enumerate(shape) if size != weight.shape[axis]]
    if len(axes) != 1 or shape[axes[0]] < weight.shape[axes[0]]:
        return weight
    (axis,) = axes
    known = weight.movedim(axis, 0)
    rows = new_rows(known, shape[axis] - len(known))
    return torch.cat([known, rows]).movedim(0, axis).contiguous()


@torch.no_grad()
def new_rows(known: Tensor, count: int) -> Tensor:
    """Rows as far apart as the known ones, since few steps could never part rows that began alike.

    A bias gets the mean. The draw is always the same, so that tied weights stay equal.
    """
    mean = known.mean(0)
    if mean.numel() == 1:
        return mean.expand(count, *mean.shape)
    noise = torch.randn(count, *mean.shape, generator=torch.Generator().manual_seed(0))
    return mean + known.std(0) * noise.to(known)
