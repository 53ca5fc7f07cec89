"""Attention (section 3.2), and its three uses (section 3.2.3)."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from ..kernels import cpu, library
from ..settings import ModelSettings
from .base import Attention
from .cache import KVCache
from .dropout import Dropout
from .fast_attention import attend, is_plain, project
from .packing import Keys, Memory, Packing


class FullAttention(nn.Module):
    """Scaled dot-product attention, equation 1: softmax(Q K^T / sqrt(d_k)) V.

    The other kinds of attention are in `efficient/`.
    """

    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        """Attend from q (B, H, T, K) to k and v (B, H, S, K), and return (B, H, T, K).

        `key_mask` (B, S) hides padding. With `causal`, no query sees a later position.
        """
        scores = (q @ k.mT).div_(math.sqrt(q.shape[3]))  # (B, H, T, S)
        if causal:
            queries, keys = scores.shape[2:]
            scores += scores.new_full((queries, keys), -math.inf).triu(keys - queries + 1)
        scores += torch.where(key_mask[:, None, None, :], 0, -math.inf)
        return cast(Tensor, self.dropout(scores.softmax(dim=3)) @ v)


class Rotary(nn.Module):
    """Rotary position embeddings (Su et al. 2021).

    As in Llama, dimensions i and i + K / 2 are rotated together.
    """

    cos: Tensor
    sin: Tensor

    def __init__(self, length: int, d_k: int) -> None:
        super().__init__()
        exponents = torch.arange(0, d_k, 2, dtype=torch.float64) / d_k
        angles = torch.arange(length)[:, None, None] / 10_000**exponents
        cos = angles.cos().float()
        sin = angles.sin().float()
        self.register_buffer("cos", torch.cat([cos, cos], dim=2), persistent=False)
        self.register_buffer("sin", torch.cat([-sin, sin], dim=2), persistent=False)

    def forward(self, q: Tensor, k: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        """Return q and k (N, H, K), each rotated by the angles of its positions (N,)."""
        if library.serves(q, library.TRAINING_DTYPES) and library.serves(self.cos):
            return tuple(cpu.Rotate.apply(x, self.cos, self.sin, positions) for x in (q, k))  # type: ignore[no-untyped-call]
        cos = self.cos[positions].to(q.dtype)
        sin = self.sin[positions].to(q.dtype)
        return tuple(torch.addcmul(x * cos, x.roll(x.shape[2] // 2, 2), sin) for x in (q, k))


class MultiHeadAttention(nn.Module):
    """Multi-head attention (section 3.2.2).

    The projections of all heads stand side by side, in one matrix each for Q, K and V.
    """

    def __init__(self, settings: ModelSettings, attention: Attention, causal: bool = False) -> None:
        super().__init__()
        d_model = settings.d_model
        heads = settings.heads
        d_k, d_v = settings.head_widths
        self.w_q = nn.Linear(d_model, heads * d_k)
        self.w_k = nn.Linear(d_model, heads * d_k)
        self.w_v = nn.Linear(d_model, heads * d_v)
        self.w_o = nn.Linear(heads * d_v, d_model)
        self.attention = attention
        self.heads = heads
        self.causal = causal
        self.rotary = Rotary(settings.max_length, d_k) if settings.positions == "rotary" else None

    def forward(
        self, x: Tensor, packing: Packing, cache: KVCache | None, memory: Memory | None = None
    ) -> Tensor:
        """Attend from x (N, D) to `memory`, or to x itself if there is none, and return (N, D)."""
        keys: Keys
        if memory is None:
            q, k, v = self.project(x, self.w_q, self.w_k, self.w_v)
            keys = packing
            if self.rotary is not None:
                q, k = self.rotary(q, k, packing.positions)
            if cache is not None:
                k, v, keys = cache.append(self, k, v)
        else:
            (q,) = self.project(x, self.w_q)
            k, v = self._project_memory(memory, cache)
            keys = memory.packing
        fuse = is_plain(self.attention, FullAttention)
        dropout = cast(FullAttention, self.attention).dropout.p if fuse and self.training else 0.0
        heads = attend(self.attention, [q, k, v], packing, keys, self.causal, fuse, dropout)
        return cast(Tensor, self.w_o(heads.flatten(1)))

    def project(self, x: Tensor, *projections: nn.Linear) -> tuple[Tensor, ...]:
        """Apply each projection to x (N, D), and split its output into heads (N, H, K)."""
        outputs = project(x, *projections)
        return tuple(output.view(x.shape[0], self.heads, -1) for output in outputs)

    def _project_memory(self, memory: Memory, cache: KVCache | None) -> tuple[Tensor, ...]:
        """Return the keys and values of the encoder's output, from the cache if they are in it."""
        if cache is None:
            return self.project(memory.states, self.w_k, self.w_v)
        if self not in cache.tensors:  # The encoder's output is the same at every decoding step.
            cache.tensors[self] = self.project(memory.states, self.w_k, self.w_v)
        return cache.tensors[self]
