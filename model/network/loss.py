"""The output layer and the label-smoothed loss (section 5.4), without ever holding all logits.

The (N, V) logits of one batch of the base model take 3.7 GB, and autograd would keep several
such arrays. Here a few rows at a time are turned into their loss and at once into their gradient.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels import cpu, library

CHUNK_ROWS = {"cpu": 256, "cuda": 8192}  # a CPU wants them in its cache, a GPU wants to be full
ALIGNMENT = {"cpu": 1, "cuda": 64}  # of the vocabulary's size, for a GPU's matrix units
ChunkLoss = Callable[[Tensor, Tensor, float, int], tuple[Tensor, Tensor]]


def loss_and_gradient(
    logits: Tensor, gold: Tensor, smoothing: float, size: int
) -> tuple[Tensor, Tensor]:
    """The summed loss of some rows of logits (n, V), and its gradient with respect to them.

    Columns beyond the vocabulary's `size` are padding.
    """
    if library.serves(logits):
        return cpu.loss_and_gradient(logits, gold, smoothing)
    columns, gold = torch.arange(logits.shape[1], device=logits.device), gold[:, None]
    if size < len(columns):
        logits = logits.masked_fill(columns >= size, -torch.inf)
    log_p = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    loss = (
        -(1 - smoothing) * log_p.gather(1, gold).sum() - smoothing * log_p[:, :size].mean(1).sum()
    )
    p = log_p.exp_().sub_(smoothing / size)
    if torch.compiler.is_compiling():  # a comparison fuses into the softmax; a scatter does not
        p -= (1 - smoothing) * (columns == gold)
    else:
        p.scatter_(1, gold, p.gather(1, gold) - (1 - smoothing))
    return loss, p.to(logits.dtype)


def r_drop_loss_and_gradient(
    logits: Tensor, gold: Tensor, smoothing: float, size: int, *, weight: float
) -> tuple[Tensor, Tensor]:
    """The same for `Network.r_drop_loss`. The logits (2n, V) hold two passes in alternate rows."""
    dtype = torch.promote_types(logits.dtype, torch.float32)
    log_p = logits[:, :size].log_softmax(1, dtype=dtype).view(-1, 2, size)
    p = log_p.exp()
    terms = log_p.sub_(log_p.flip(1)).mul_(p)
    divergences = terms.sum(2, keepdim=True)  # KL(p || q), where q is the other pass
    # The gradient of KL(p || q) is p (log p - log q - KL), and that of KL(q || p) is p - q.
    d_divergences = terms.addcmul_(p, 1 - divergences).sub_(p.flip(1)).flatten(0, 1)
    loss, d_logits = loss_and_gradient(logits, gold.repeat_interleave(2), smoothing, size)
    d_logits[:, :size].add_(d_divergences, alpha=weight)
    return loss + weight * divergences.sum(), d_logits


def smoothed_cross_entropy(
    x: Tensor, weight: Tensor, gold: Tensor, smoothing: float, chunk: ChunkLoss = loss_and_gradient
) -> Tensor:
    """Equals `cross_entropy(x @ weight.T, gold, label_smoothing=smoothing, reduction="sum")`.

    With states (N, P, D) from P passes, `chunk` gets P rows of logits for each gold token.
    """
    device = x.device.type
    fast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        options = fast, smoothing, chunk, torch.is_grad_enabled()
        loss: Tensor = _CrossEntropy.apply(x.to(weight.dtype), weight, gold, options)  # type: ignore[no-untyped-call]
        return loss


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        gold: Tensor,
        options: tuple[torch.dtype, float, ChunkLoss, bool],
    ) -> Tensor:
        fast, smoothing, chunk_loss, learning = options
        if spare := -(size := len(weight)) % ALIGNMENT[x.device.type]:
            weight = F.pad(weight, (0, 0, 0, spare))
        loss, d_x, d_weight = x.new_zeros(()), x.new_empty(x.shape), torch.zeros_like(weight)
        w, count = weight.to(fast), -(-x.shape[:-1].numel() // CHUNK_ROWS[x.device.type])
        chunks = (each.tensor_split(count) for each in (x.to(fast), gold, d_x))
        for states, right, d_states in zip(*chunks, strict=True):
            states, d_states = states.flatten(0, -2), d_states.flatten(0, -2)
            part, d_logits = chunk_loss(states @ w.T, right, smoothing, size)
            loss += part
            if learning and fast == weight.dtype:
                torch.mm(d_logits, w, out=d_states)
                d_weight.addmm_(d_logits.T, states)
            elif learning:
                d_states.copy_(d_logits @ w)
                d_weight += d_logits.T @ states
        ctx.save_for_backward(d_x, d_weight[:size])
        return loss

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        d_x, d_weight = ctx.saved_tensors
        return d_x * d_loss, d_weight * d_loss, None, None
