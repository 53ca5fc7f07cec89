"""The output layer and the label-smoothed loss (section 5.4), without ever holding all logits.

The (N, V) logits of one batch of the base model take 3.7 GB, and autograd would keep several
such arrays. Here a few rows at a time are turned into their loss and at once into their gradient.
"""

from typing import Any

import torch
from torch import Tensor

CHUNK_ROWS = {"cpu": 256, "cuda": 4096}  # a CPU wants them in its cache, a GPU wants to be full


def smoothed_cross_entropy(x: Tensor, weight: Tensor, gold: Tensor, smoothing: float) -> Tensor:
    """Equals `cross_entropy(x @ weight.T, gold, label_smoothing=smoothing, reduction="sum")`."""
    device = x.device.type
    fast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        x = x.to(weight.dtype)
        # With z the logits, smoothing adds smoothing * (z[gold] - mean(z)) to the plain loss.
        # That is linear in the weights, so it needs no logits at all.
        spread = (x * (torch.embedding(weight, gold) - weight.mean(0))).sum()
        learning = torch.is_grad_enabled()
        plain: Tensor = _CrossEntropy.apply(x, weight, gold, fast, learning)  # type: ignore[no-untyped-call]
        return plain + smoothing * spread


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, gold: Tensor, fast: torch.dtype, learning: bool
    ) -> Tensor:
        loss, d_x, d_weight = x.new_zeros(()), torch.empty_like(x), torch.zeros_like(weight)
        w, rows = weight.to(fast), CHUNK_ROWS[x.device.type]
        chunks = x.to(fast).split(rows), gold[:, None].split(rows), d_x.split(rows)  # type: ignore[no-untyped-call]
        for states, right, d_states in zip(*chunks, strict=True):
            log_p = torch.log_softmax(states @ w.T, dim=1, dtype=weight.dtype)
            log_p_right = log_p.gather(1, right)
            loss -= log_p_right.sum()
            if learning:
                d_logits = log_p.exp_().scatter_(1, right, log_p_right.expm1()).to(fast)
                d_states.copy_(d_logits @ w)
                d_weight += d_logits.T @ states
        ctx.save_for_backward(d_x, d_weight)
        return loss

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        d_x, d_weight = ctx.saved_tensors
        return d_x * d_loss, d_weight * d_loss, None, None, None
