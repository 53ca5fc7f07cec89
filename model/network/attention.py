"""Attention (section 3.2), and its three uses (section 3.2.3)."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from ..kernels import cpu, library
from ..settings import ModelSettings
from .backends import attend, is_plain, project
from .base import Attention
from .cache import KVCache
from .dropout import Dropout
from .packing import Keys, Memory, Packing


class FullAttention(nn.Module):
    """Equation 1: softmax(Q K^T / sqrt(d_k)) V. The other kinds are in `efficient/`."""

    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        scores = (q @ k.mT).div_(math.sqrt(q.shape[3]))  # (B, H, T, S)
        if causal:
            queries, keys = scores.shape[2:]
            scores += scores.new_full((queries, keys), -math.inf).triu(keys - queries + 1)
        scores += torch.where(key_mask[:, None, None, :], 0, -math.inf)
        return cast(Tensor, self.dropout(scores.softmax(dim=3)) @ v)


class Rotary(nn.Module):
    """Rotary positions (Su et al. 2021). As in Llama, dimensions i and i + K / 2 turn together."""

    cos: Tensor
    sin: Tensor

    def __init__(self, length: int, d_k: int) -> None:
        super().__init__()
        exponents = torch.arange(0, d_k, 2, dtype=torch.float64) / d_k
        angles = torch.arange(length)[:, None, None] / 10_000**exponents
        cos, sin = angles.cos().float(), angles.sin().float()
        self.register_buffer("cos", torch.cat([cos, cos], dim=2), persistent=False)
        self.register_buffer("sin", torch.cat([-sin, sin], dim=2), persistent=False)

    def forward(self, q: Tensor, k: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        """Both (N, H, K), turned by the angles of their positions (N,)."""
        if library.serves(q) and library.serves(self.cos):
            return tuple(cpu.Rotate.apply(x, self.cos, self.sin, positions) for x in (q, k))  # type: ignore[no-untyped-call]
        cos, sin = self.cos[positions].to(q.dtype), self.sin[positions].to(q.dtype)
        return tuple(torch.addcmul(x * cos, x.roll(x.shape[2] // 2, 2), sin) for x in (q, k))


class MultiHeadAttention(nn.Module):
    """Section 3.2.2. The heads' projections stand side by side in one matrix of each kind."""

    def __init__(self, settings: ModelSettings, attention: Attention, causal: bool = False) -> None:
        super().__init__()
        d_model, heads, (d_k, d_v) = settings.d_model, settings.heads, settings.head_widths
        self.w_q = nn.Linear(d_model, heads * d_k)
        self.w_k = nn.Linear(d_model, heads * d_k)
        self.w_v = nn.Linear(d_model, heads * d_v)
        self.w_o = nn.Linear(heads * d_v, d_model)
        self.attention, self.heads, self.causal = attention, heads, causal
        self.rotary = Rotary(settings.max_length, d_k) if settings.positions == "rotary" else None

    def forward(
        self, x: Tensor, packing: Packing, cache: KVCache | None, memory: Memory | None = None
    ) -> Tensor:
        """Attend from x (N, D) to the encoder's output, or else to x itself. Returns (N, D)."""
        keys: Keys
        if memory is None:
            (q, k, v), keys = self.project(x, self.w_q, self.w_k, self.w_v), packing
            if self.rotary is not None:
                q, k = self.rotary(q, k, packing.positions)
            if cache is not None:
                k, v, keys = cache.append(self, k, v)
        else:
            (q,), keys = self.project(x, self.w_q), memory.packing
            kept = {} if cache is None else cache.tensors  # the encoder's output never changes
            k, v = kept[self] = kept.get(self) or self.project(memory.states, self.w_k, self.w_v)
        fuse = is_plain(self.attention, FullAttention)
        dropout = cast(FullAttention, self.attention).dropout.p if fuse and self.training else 0.0
        heads = attend(self.attention, [q, k, v], packing, keys, self.causal, fuse, dropout)
        return cast(Tensor, self.w_o(heads.flatten(1)))

    def project(self, x: Tensor, *projections: nn.Linear) -> tuple[Tensor, ...]:
        """Each projection of x, as (N, H, K)."""
        return tuple(each.view(x.shape[0], self.heads, -1) for each in project(x, *projections))
