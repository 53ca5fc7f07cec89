"""Linformer (Wang et al. 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .options import positive


class Linformer(nn.Module):
    """Low-rank attention, which projects the S keys and values down to `rank` of them.

    It computes softmax(Q (E K)^T / sqrt(d_k)) F V. The heads share E and F. The cost is O(T rank).
    """

    supports_causal = False  # each mixed key holds something of every position
    # At the full rate, Adam's noise drowns the first values of E and F before they are of use.
    learning_rate_scale = 0.1

    def __init__(self, heads: int, d_head: int, max_length: int, rank: int = 64) -> None:
        super().__init__()
        # E and F start as the pooling of neighbouring positions. Random ones would mix the whole
        # text into every key, and no query could then learn to find its neighbours.
        row_of_position = torch.arange(max_length) * positive("rank", rank) // max_length
        pools = (torch.arange(rank)[:, None] == row_of_position).float()
        sizes = pools.sum(dim=1, keepdim=True).clamp(min=1)
        self.e = nn.Parameter(pools / sizes)
        self.f = nn.Parameter(pools / sizes.sqrt())

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        """Attend from q (B, H, T, K) to the low-rank projections of k and v (B, H, S, K)."""
        real = key_mask[:, None, :, None]
        length = k.shape[2]
        k = self.e[:, :length] @ (k * real)  # (B, H, rank, K)
        v = self.f[:, :length] @ (v * real)
        return F.scaled_dot_product_attention(q, k, v)
