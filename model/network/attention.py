"""Multi-head attention (section 3.2), and its three uses (section 3.2.3)."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import ModelSettings
from .packing import Packing

KeysAndValues = tuple[Tensor, Tensor]  # each (B, H, S, K)
SHORT_SENTENCE = 64  # keys; up to here, a CPU does the equation as written faster than its kernel


def scaled_dot_product_attention(
    q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, causal: bool
) -> Tensor:
    """Equation 1: softmax(Q K^T / sqrt(d_k)) V. `Scope` says what the last two arguments mean."""
    if not q.is_cpu or k.shape[2] > SHORT_SENTENCE:
        return F.scaled_dot_product_attention(q, k, v, visible, is_causal=causal)
    scores = (q @ k.mT).div_(math.sqrt(q.shape[3]))  # (B, H, T, S)
    if causal:
        scores += scores.new_full(scores.shape[2:], -math.inf).triu(1)
    if visible is not None:
        scores += torch.where(visible, 0, -math.inf)
    return scores.softmax(dim=3) @ v


class Scope(Protocol):
    """What a query may attend to. Layers pass it on, and so know nothing of masks or caches."""

    queries: Packing
    visible: Tensor | None  # (B, 1, 1, S), True where a key may be seen; None if all may
    causal: bool  # whether keys after the query's own position are hidden too

    def keys_and_values(self, attention: "MultiHeadAttention", x: Tensor) -> KeysAndValues: ...


class MultiHeadAttention(nn.Module):
    """Section 3.2.2. The heads' projections stand side by side in one matrix of each kind."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        d_model, self.heads = settings.d_model, settings.heads
        d_k = settings.d_k or d_model // self.heads
        d_v = settings.d_v or d_model // self.heads
        self.w_q = nn.Linear(d_model, self.heads * d_k)
        self.w_k = nn.Linear(d_model, self.heads * d_k)
        self.w_v = nn.Linear(d_model, self.heads * d_v)
        self.w_o = nn.Linear(self.heads * d_v, d_model)

    def forward(self, x: Tensor, scope: Scope) -> Tensor:
        """Attend from x (N, D) to what is in scope; return (N, D)."""
        q = scope.queries.to_heads(self.w_q(x), self.heads)
        k, v = scope.keys_and_values(self, x)
        heads = scaled_dot_product_attention(q, k, v, scope.visible, scope.causal)
        output: Tensor = self.w_o(scope.queries.from_heads(heads))
        return output

    def project(self, x: Tensor, packing: Packing) -> KeysAndValues:
        return packing.to_heads(self.w_k(x), self.heads), packing.to_heads(self.w_v(x), self.heads)


class OwnSentence:
    """Self-attention: to the whole sentence in the encoder, and leftwards in the decoder."""

    def __init__(self, packing: Packing, *, causal: bool) -> None:
        self.queries, self.causal = packing, causal
        # A row's empty cells come last, so looking leftwards already hides them.
        self.visible = None if causal else packing.visible

    def keys_and_values(self, attention: MultiHeadAttention, x: Tensor) -> KeysAndValues:
        return attention.project(x, self.queries)


@dataclass(frozen=True)
class Memory:
    """The encoder's output."""

    states: Tensor  # (N, D)
    packing: Packing


class SourceSentence:
    """Encoder-decoder attention: from the decoder to every position of the input."""

    def __init__(self, queries: Packing, memory: Memory) -> None:
        self.queries, self.memory = queries, memory
        self.visible, self.causal = memory.packing.visible, False

    def keys_and_values(self, attention: MultiHeadAttention, x: Tensor) -> KeysAndValues:
        return attention.project(self.memory.states, self.memory.packing)
