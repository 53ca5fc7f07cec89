"""The decoder, run one position at a time on the keys and values that it has already made."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..kernels.decoding import log_softmax
from ..network.attention import (
    KeysAndValues,
    Memory,
    MultiHeadAttention,
    scaled_dot_product_attention,
)
from ..network.packing import Packing
from ..network.transformer import Transformer
from .tables import PrefixByTable, SourceByTable, can_use_tables


class _Cached:
    """A scope that remembers each attention module's keys and values, a row for each sequence."""

    queries: Packing
    visible: Tensor | None = None
    causal = False

    def __init__(self) -> None:
        self.cache: dict[MultiHeadAttention, KeysAndValues] = {}

    def begin(self, queries: Packing) -> None:
        self.queries = queries

    def attend(self, attention: MultiHeadAttention, x: Tensor) -> Tensor:
        q = self.queries.to_heads(attention.w_q(x), attention.heads)
        k, v = self.keys_and_values(attention, x)
        heads = scaled_dot_product_attention(q, k, v, self.visible, self.causal)
        return self.queries.from_heads(heads)

    def keys_and_values(self, attention: MultiHeadAttention, x: Tensor) -> KeysAndValues:
        raise NotImplementedError

    def keep(self, rows: Tensor) -> None:
        for attention, (k, v) in self.cache.items():
            self.cache[attention] = k.index_select(0, rows), v.index_select(0, rows)
        if self.visible is not None:
            self.visible = self.visible[rows]


class Prefix(_Cached):
    """Self-attention. Each hypothesis is a row, which grows by one key a step."""

    def begin(self, queries: Packing) -> None:
        # Only a first step brings several positions. Nothing lies to the right of the newest.
        self.queries, self.causal = queries, queries.longest > 1

    def keys_and_values(self, attention: MultiHeadAttention, x: Tensor) -> KeysAndValues:
        k, v = attention.project(x, self.queries)
        if past := self.cache.get(attention):
            k, v = torch.cat([past[0], k], dim=2), torch.cat([past[1], v], dim=2)
        self.cache[attention] = k, v
        return k, v


class _Source(_Cached):
    """Cross-attention. Each sentence is a row, and its hypotheses are that row's queries."""

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory, self.visible = memory, memory.packing.visible

    def keys_and_values(self, attention: MultiHeadAttention, x: Tensor) -> KeysAndValues:
        if attention not in self.cache:
            self.cache[attention] = attention.project(self.memory.states, self.memory.packing)
        return self.cache[attention]


class CachedDecoder:
    """W hypotheses for each of B sentences."""

    def __init__(self, model: Transformer, memory: Memory) -> None:
        by_table = can_use_tables(model)
        self.model, self.shape = model, (0, 0)
        self.prefix = PrefixByTable() if by_table else Prefix()
        self.source = SourceByTable(memory) if by_table else _Source(memory)

    def step(self, tokens: Tensor, position: int) -> Tensor:
        """From the newest tokens (B, W) to the log-probabilities of the next (B, W, V)."""
        count, width = tokens.shape
        self.shape = count, width
        self.prefix.begin(Packing(count * width, 1))
        self.source.begin(Packing(count, width))
        x = self.model.embedding(tokens.flatten(), tokens.new_full((1,), position), decoding=True)
        logits = self.model.logits(self.model.decoder(x, self.prefix, self.source))
        return log_softmax(logits).view(count, width, -1)

    def keep(self, sentences: Tensor, parents: Tensor) -> None:
        """Go on with these sentences (B',) and, within each, these hypotheses (B', W')."""
        count, width = self.shape
        if len(sentences) < count:
            self.source.keep(sentences)
        if len(sentences) < count or width > 1 or parents.shape[1] > 1:
            self.prefix.keep((sentences[:, None] * width + parents).flatten())


class Ensemble:
    """Several decoders as one, whose probabilities are the mean of theirs."""

    def __init__(self, members: Sequence[CachedDecoder]) -> None:
        self.members = members

    def step(self, tokens: Tensor, position: int) -> Tensor:
        log_p = torch.stack([member.step(tokens, position) for member in self.members])
        return log_p.logsumexp(0).sub_(math.log(len(self.members)))

    def keep(self, sentences: Tensor, parents: Tensor) -> None:
        for member in self.members:
            member.keep(sentences, parents)
