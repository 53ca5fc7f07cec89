"""The keys and values of the positions that a decoder has already read."""

import torch
from torch import Tensor, nn

from .packing import BlockTable

# A cache that grows makes room for this many further steps, so that it is rarely copied.
SPARE_STEPS = 16


class KVCache:
    """A paged KV cache. Keys and values stay in the rows where they were first written.

    A table lists the rows that each hypothesis sees, and only that table follows the beam.
    """

    def __init__(self) -> None:
        self.tensors: dict[nn.Module, tuple[Tensor, ...]] = {}  # each layer's keys and values
        self.table = torch.empty(0, 0, dtype=torch.int64)  # (hypotheses, positions)
        self._new_rows = slice(0, 0)  # the rows of this step's tokens

    def allocate(self, tokens: Tensor) -> None:
        """Reserve a row of the cache for each of this step's tokens (hypotheses, T).

        T may be above 1 only at the first step.
        """
        start = self._new_rows.stop
        stop = start + tokens.numel()
        self._new_rows = slice(start, stop)
        rows = torch.arange(start, stop, device=tokens.device).view_as(tokens)
        self.table = torch.cat([self.table, rows], dim=1) if len(self.table) else rows

    def append(self, layer: nn.Module, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, BlockTable]:
        """Store a layer's new keys and values, and return all of its keys and values so far.

        The table that comes with them lists the rows that each hypothesis sees.
        """
        keys, values = self.tensors.get(layer) or (k[:0], v[:0])
        if keys.shape[0] < self._new_rows.stop:
            keys = self._enlarged(keys)
            values = self._enlarged(values)
            self.tensors[layer] = keys, values
        keys[self._new_rows] = k
        values[self._new_rows] = v
        return keys, values, BlockTable(self.table)

    def _enlarged(self, stored: Tensor) -> Tensor:
        """Return a copy of a layer's stored keys or values, with room for the coming steps."""
        capacity = 2 * self._new_rows.stop + SPARE_STEPS * len(self.table)
        larger = stored.new_empty(capacity, *stored.shape[1:])
        used = slice(self._new_rows.start)
        larger[used] = stored[used]
        return larger
