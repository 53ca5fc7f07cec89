"""ALiBi (Press et al. 2022): each head scores a key lower the further away it is."""

import torch
from torch import Tensor, nn


class Alibi(nn.Module):
    """Full attention with a penalty on distance, whose slope is different in each head."""

    slopes: Tensor

    def __init__(self, heads: int, d_head: int, max_length: int) -> None:
        super().__init__()
        slopes = 2 ** (-8 * torch.arange(1, heads + 1) / heads)
        self.register_buffer("slopes", slopes[:, None, None], persistent=False)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        """Attend from q (B, H, T, K) to k and v (B, H, S, K), and return (B, H, T, K)."""
        keys = torch.arange(k.shape[2], device=k.device)
        distance = keys[-q.shape[2] :, None] - keys  # the queries are the last positions
        scores: Tensor = q @ k.mT / q.shape[3] ** 0.5 - self.slopes * distance.abs()
        visible = key_mask[:, None, None, :]
        if causal:
            visible = visible & (distance >= 0)
        return scores.masked_fill(~visible, -torch.inf).softmax(dim=3) @ v
