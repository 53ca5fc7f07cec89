"""Linformer (Wang et al. 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .options import positive


class Linformer(nn.Module):
    """softmax(Q (E K)^T / sqrt(d_k)) F V, where E and F mix S positions into `rank` of them.

    The heads share E and F. The cost is O(T rank).
    """

    supports_causal = False  # each mixed key holds something of every position

    def __init__(self, heads: int, d_head: int, max_length: int, rank: int = 64) -> None:
        super().__init__()
        shape = positive("rank", rank), max_length
        self.e, self.f = (nn.Parameter(torch.randn(shape) / max_length**0.5) for _ in "ef")

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        real, keys = key_mask[:, None, :, None], k.shape[2]
        k, v = self.e[:, :keys] @ (k * real), self.f[:, :keys] @ (v * real)  # (B, H, rank, K)
        return F.scaled_dot_product_attention(q, k, v)
