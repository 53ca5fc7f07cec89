"""The decoder's caches for the CPU's kernels.

Keys and values stay where they were first written. A table lists the rows that each hypothesis
sees, and only the table follows the beam.
"""

import torch
from torch import Tensor

from ..kernels.decoding import attend_by_table
from ..kernels.library import serves
from ..kernels.training import LANES
from ..network.attention import Memory, MultiHeadAttention, together
from ..network.packing import Packing
from ..network.transformer import Transformer


def can_use_tables(model: Transformer) -> bool:
    plain = not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    widths_fit = not any(width % LANES for width in model.settings.head_widths)
    return plain and widths_fit and serves(model.embedding.weight)


class PrefixByTable:
    """Self-attention. Each step appends one key and one value for each hypothesis."""

    def __init__(self) -> None:
        self.stores: dict[MultiHeadAttention, list[Tensor]] = {}
        self.table = torch.empty(0, 0, dtype=torch.int64)
        self.new = slice(0, 0)  # this step's rows

    def begin(self, queries: Packing) -> None:
        self.new = slice(self.new.stop, self.new.stop + queries.sentences)
        rows = torch.arange(self.new.start, self.new.stop)[:, None]
        self.table = torch.cat([self.table, rows], dim=1) if len(self.table) else rows

    def attend(self, attention: MultiHeadAttention, x: Tensor) -> Tensor:
        projections = attention.w_k, attention.w_v
        stores = self.stores.setdefault(attention, [x.new_empty(0)] * 2)
        for index, w in enumerate(projections):
            if len(stores[index]) < self.new.stop:
                stores[index] = stores[index].clone().resize_(4 * self.new.stop, w.out_features)
            torch.addmm(w.bias, x, w.weight.T, out=stores[index][self.new])
        return attend_by_table(attention.w_q(x), stores[0], stores[1], self.table, attention.heads)

    def keep(self, rows: Tensor) -> None:
        self.table = self.table[rows]


class SourceByTable:
    """Cross-attention. A sentence's hypotheses all see its tokens."""

    def __init__(self, memory: Memory) -> None:
        self.states, packing = memory.states, memory.packing
        self.stores: dict[MultiHeadAttention, tuple[Tensor, ...]] = {}
        assert packing.starts is not None
        rows = packing.starts[:-1, None] + torch.arange(packing.longest)
        self.sentences = self.table = rows.where(rows < packing.starts[1:, None], -1)

    def begin(self, queries: Packing) -> None:
        self.table = self.sentences.repeat_interleave(queries.longest, dim=0)

    def attend(self, attention: MultiHeadAttention, x: Tensor) -> Tensor:
        if attention not in self.stores:
            self.stores[attention] = together(self.states, attention.w_k, attention.w_v)
        k, v = self.stores[attention]
        return attend_by_table(attention.w_q(x), k, v, self.table, attention.heads)

    def keep(self, rows: Tensor) -> None:
        self.sentences = self.sentences[rows]
