"""The keys and values of the positions that a decoder has already read."""

import torch
from torch import Tensor, nn

from .packing import BlockTable

SPARE_STEPS = 16  # that a cache has room for when it has grown, so that it is rarely copied


class KVCache:
    """A paged KV cache. Keys and values stay in the rows where they were first written.

    A table lists the rows that each hypothesis sees, and only that table follows the beam.
    """

    def __init__(self) -> None:
        self.tensors: dict[nn.Module, tuple[Tensor, ...]] = {}  # each layer's keys and values
        self.table = torch.empty(0, 0, dtype=torch.int64)  # (hypotheses, positions)
        self._new = slice(0, 0)  # the rows of this step's tokens

    def allocate(self, tokens: Tensor) -> None:
        """Give a row to each of the next tokens (hypotheses, T). Only at first may T be above 1."""
        self._new = slice(self._new.stop, self._new.stop + tokens.numel())
        rows = torch.arange(self._new.start, self._new.stop, device=tokens.device).view_as(tokens)
        self.table = torch.cat([self.table, rows], dim=1) if len(self.table) else rows

    def append(self, layer: nn.Module, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, BlockTable]:
        """Keep a layer's new keys and values. Returns all that it has, and who sees which."""
        keys, values = self.tensors.get(layer) or (k[:0], v[:0])
        if keys.shape[0] < self._new.stop:
            old, rows = slice(self._new.start), 2 * self._new.stop + SPARE_STEPS * len(self.table)
            larger = self.tensors[layer] = tuple(x.new_empty(rows, *x.shape[1:]) for x in (k, v))
            larger[0][old], larger[1][old] = keys[old], values[old]
            keys, values = larger
        keys[self._new], values[self._new] = k, v
        return keys, values, BlockTable(self.table)
