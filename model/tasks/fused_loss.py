"""The output layer and the label-smoothed loss (section 5.4), without ever holding all logits.

The (N, V) logits of one batch of the base model take 3.7 GB, and autograd would keep several
such arrays. Here a few rows at a time are turned into their loss and at once into their gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels import cpu, library

# A chunk of logits should fit a CPU's cache, and should be large enough to fill a GPU.
CHUNK_ROWS = {"cpu": 256, "cuda": 8192}
# The vocabulary is padded to a multiple of this, for a GPU's matrix units.
ALIGNMENT = {"cpu": 1, "cuda": 64}
ChunkLoss = Callable[[Tensor, Tensor, float, int], tuple[Tensor, Tensor]]


def loss_and_gradient(
    logits: Tensor, gold: Tensor, smoothing: float, vocab_size: int
) -> tuple[Tensor, Tensor]:
    """Return the summed label-smoothed loss of logits (n, V), and its gradient by the logits.

    Columns from `vocab_size` on are padding.
    """
    if library.serves(logits, library.TRAINING_DTYPES):
        return cpu.loss_and_gradient(logits, gold, smoothing)
    columns = torch.arange(logits.shape[1], device=logits.device)
    gold = gold[:, None]
    if vocab_size < len(columns):
        logits = logits.masked_fill(columns >= vocab_size, -torch.inf)
    log_p = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    gold_log_p = log_p.gather(1, gold).sum()
    mean_log_p = log_p[:, :vocab_size].mean(1).sum()
    loss = -(1 - smoothing) * gold_log_p - smoothing * mean_log_p
    # The gradient is the predicted distribution less the smoothed gold one.
    p = log_p.exp_().sub_(smoothing / vocab_size)
    if torch.compiler.is_compiling():  # A comparison fuses into the softmax; a scatter does not.
        one_hot = columns == gold
        p -= (1 - smoothing) * one_hot
    else:
        p.scatter_(1, gold, p.gather(1, gold) - (1 - smoothing))
    return loss, p.to(logits.dtype)


def r_drop_loss_and_gradient(
    logits: Tensor, gold: Tensor, smoothing: float, vocab_size: int, *, weight: float
) -> tuple[Tensor, Tensor]:
    """Return the summed R-Drop loss of logits (2n, V), and its gradient by the logits.

    Alternate rows hold the two passes. The loss is the label-smoothed loss of both, plus `weight`
    times their KL divergences from each other: twice that of `losses.r_drop`.
    """
    if library.serves(logits, library.TRAINING_DTYPES) and vocab_size == logits.shape[1]:
        return cpu.r_drop_loss_and_gradient(logits, gold, smoothing, weight)
    dtype = torch.promote_types(logits.dtype, torch.float32)
    log_p = logits[:, :vocab_size].log_softmax(1, dtype=dtype).view(-1, 2, vocab_size)
    p = log_p.exp()
    terms = log_p.sub_(log_p.flip(1)).mul_(p)
    divergences = terms.sum(2, keepdim=True)  # KL(p || q), where q is the other pass
    # The gradient of KL(p || q) is p (log p - log q - KL), and that of KL(q || p) is p - q.
    d_divergences = terms.addcmul_(p, 1 - divergences).sub_(p.flip(1)).flatten(0, 1)
    loss, d_logits = loss_and_gradient(logits, gold.repeat_interleave(2), smoothing, vocab_size)
    d_logits[:, :vocab_size].add_(d_divergences, alpha=weight)
    return loss + weight * divergences.sum(), d_logits


def smoothed_cross_entropy(
    x: Tensor, weight: Tensor, gold: Tensor, smoothing: float, chunk: ChunkLoss = loss_and_gradient
) -> Tensor:
    """Return the summed label-smoothed loss of states x under the output layer `weight`.

    This equals `cross_entropy(x @ weight.T, gold, label_smoothing=smoothing, reduction="sum")`.
    With states (N, P, D) from P passes, `chunk` gets P rows of logits for each gold token.
    """
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    options = _Options(dtype, smoothing, chunk, torch.is_grad_enabled())
    with torch.autocast(device, enabled=False):
        loss: Tensor = _CrossEntropy.apply(x.to(weight.dtype), weight, gold, options)  # type: ignore[no-untyped-call]
        return loss


class _Options(NamedTuple):
    """The arguments of `_CrossEntropy` that are not tensors."""

    compute_dtype: torch.dtype  # of the matrix products
    smoothing: float
    chunk_loss: ChunkLoss
    needs_gradient: bool


class _CrossEntropy(torch.autograd.Function):
    """The output layer fused with its loss, so that only one chunk of logits exists at a time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, gold: Tensor, options: _Options) -> Tensor:
        """Return the summed loss, and save its gradients by x and by the weight."""
        compute_dtype, smoothing, chunk_loss, needs_gradient = options
        vocab_size = len(weight)
        if padding := -vocab_size % ALIGNMENT[x.device.type]:
            weight = F.pad(weight, (0, 0, 0, padding))
        loss = x.new_zeros(())
        d_x = x.new_empty(x.shape)
        d_weight = torch.zeros_like(weight)
        w = weight.to(compute_dtype)
        chunk_rows = CHUNK_ROWS[x.device.type]
        chunk_count = (x.shape[:-1].numel() + chunk_rows - 1) // chunk_rows
        chunks = (tensor.tensor_split(chunk_count) for tensor in (x.to(compute_dtype), gold, d_x))
        for states, chunk_gold, d_states in zip(*chunks, strict=True):
            states = states.flatten(0, -2)
            d_states = d_states.flatten(0, -2)
            partial_loss, d_logits = chunk_loss(states @ w.T, chunk_gold, smoothing, vocab_size)
            loss += partial_loss
            if needs_gradient and compute_dtype == weight.dtype:
                torch.mm(d_logits, w, out=d_states)
                d_weight.addmm_(d_logits.T, states)
            elif needs_gradient:
                d_states.copy_(d_logits @ w)
                d_weight += d_logits.T @ states
        ctx.save_for_backward(d_x, d_weight[:vocab_size])
        return loss

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients that the forward pass saved, scaled by the loss's gradient."""
        d_x, d_weight = ctx.saved_tensors
        return d_x * d_loss, d_weight * d_loss, None, None
