"""Multi-head attention (section 3.2), and its three uses (section 3.2.3)."""

import math
from dataclasses import dataclass
from typing import Protocol, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernels import training as kernels
from ..settings import ModelSettings
from .packing import Packing

KeysAndValues = tuple[Tensor, Tensor]  # each (B, H, S, K)
SHORT_SENTENCE = 64  # keys; up to here, a CPU does the equation as written faster than its kernel


def scaled_dot_product_attention(
    q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, causal: bool
) -> Tensor:
    """Equation 1: softmax(Q K^T / sqrt(d_k)) V, on a grid.

    `visible` (B, 1, 1, S) is True where a key may be seen, and None if all may. With `causal`, the
    keys after a query's own position are hidden.
    """
    if not q.is_cpu or k.shape[2] > SHORT_SENTENCE:
        return F.scaled_dot_product_attention(q, k, v, visible, is_causal=causal)
    scores = (q @ k.mT).div_(math.sqrt(q.shape[3]))  # (B, H, T, S)
    if causal:
        scores += scores.new_full(scores.shape[2:], -math.inf).triu(1)
    if visible is not None:
        scores += torch.where(visible, 0, -math.inf)
    return scores.softmax(dim=3) @ v


def attend(
    q: Tensor, k: Tensor, v: Tensor, heads: int, queries: Packing, keys: Packing, causal: bool
) -> Tensor:
    """Every head's attention within each sentence. All four tensors are packed: (N, H * K)."""
    if queries.starts is not None and keys.starts is not None:
        if kernels.can_attend(q, v, heads, max(queries.longest, keys.longest)):
            starts = [queries.starts, keys.starts]
            return cast(Tensor, kernels.Attention.apply(q, k, v, starts, heads, causal))  # type: ignore[no-untyped-call]
        if queries.gridless:
            from torch.nn.attention.varlen import varlen_attn  # takes seconds to import

            q, k, v = (each.view(len(each), heads, -1) for each in (q, k, v))
            sizes = queries.starts, keys.starts, queries.longest, keys.longest
            flash = varlen_attn(q, k, v, *sizes, window_size=(-1, 0 if causal else -1))
            return cast(Tensor, flash).flatten(1)
    q, k, v = queries.to_heads(q, heads), keys.to_heads(k, heads), keys.to_heads(v, heads)
    # A row's empty cells come last, so looking leftwards already hides them.
    visible = None if causal else keys.visible
    return queries.from_heads(scaled_dot_product_attention(q, k, v, visible, causal))


class Scope(Protocol):
    """What a query may attend to. Layers pass it on, and so know nothing of masks or caches."""

    def attend(self, attention: "MultiHeadAttention", x: Tensor) -> Tensor:
        """Concat(head_1, ..., head_h) for the queries that x (N, D) gives."""


class MultiHeadAttention(nn.Module):
    """Section 3.2.2. The heads' projections stand side by side in one matrix of each kind."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        d_model, self.heads = settings.d_model, settings.heads
        d_k, d_v = settings.head_widths
        self.w_q = nn.Linear(d_model, self.heads * d_k)
        self.w_k = nn.Linear(d_model, self.heads * d_k)
        self.w_v = nn.Linear(d_model, self.heads * d_v)
        self.w_o = nn.Linear(self.heads * d_v, d_model)

    def forward(self, x: Tensor, scope: Scope) -> Tensor:
        """Attend from x (N, D) to what is in scope; return (N, D)."""
        output: Tensor = self.w_o(scope.attend(self, x))
        return output

    def project(self, x: Tensor, packing: Packing) -> KeysAndValues:
        return packing.to_heads(self.w_k(x), self.heads), packing.to_heads(self.w_v(x), self.heads)


def together(x: Tensor, *projections: nn.Linear) -> tuple[Tensor, ...]:
    """Several projections of x, made in one product."""
    weight = torch.cat([each.weight for each in projections])
    bias = torch.cat([each.bias for each in projections])
    return F.linear(x, weight, bias).split_with_sizes([w.out_features for w in projections], dim=1)


class OwnSentence:
    """Self-attention: to the whole sentence in the encoder, and leftwards in the decoder."""

    def __init__(self, packing: Packing, *, causal: bool) -> None:
        self.queries, self.causal = packing, causal

    def attend(self, attention: MultiHeadAttention, x: Tensor) -> Tensor:
        q, k, v = together(x, attention.w_q, attention.w_k, attention.w_v)
        return attend(q, k, v, attention.heads, self.queries, self.queries, self.causal)


@dataclass(frozen=True)
class Memory:
    """The encoder's output."""

    states: Tensor  # (N, D)
    packing: Packing


class SourceSentence:
    """Encoder-decoder attention: from the decoder to every position of the input."""

    def __init__(self, queries: Packing, memory: Memory) -> None:
        self.queries, self.memory, self.causal = queries, memory, False

    def attend(self, attention: MultiHeadAttention, x: Tensor) -> Tensor:
        q, (k, v) = attention.w_q(x), together(self.memory.states, attention.w_k, attention.w_v)
        return attend(q, k, v, attention.heads, self.queries, self.memory.packing, self.causal)
