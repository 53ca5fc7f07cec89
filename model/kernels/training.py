"""The kernels that training uses, with their gradients."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from .library import Rows, call, serves

LANES = 8  # a head's width must be a multiple of it
MOST_KEYS = 256  # beyond it PyTorch's kernel is as fast, and ours would outgrow a thread's stack
WIDEST_HEAD = 512


class _Shape(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("queries", "keys")),
        *((name, ctypes.c_int64) for name in ("sentences", "heads", "d_k", "d_v", "causal")),
    )


def can_attend(q: Tensor, v: Tensor, heads: int, longest: int) -> bool:
    widths = q.shape[1] // heads, v.shape[1] // heads
    fits = all(width % LANES == 0 and width <= WIDEST_HEAD for width in widths)
    return serves(q) and fits and longest <= MOST_KEYS


class Attention(torch.autograd.Function):
    """Equation 1 on packed sentences, given where each one's queries and keys start."""

    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, starts: list[Tensor], heads: int, causal: bool
    ) -> Tensor:
        sizes = len(starts[0]) - 1, heads, q.shape[1] // heads, v.shape[1] // heads, causal
        ctx.shape = _Shape(*(each.data_ptr() for each in starts), *sizes)
        ctx.save_for_backward(q, k, v)
        ctx.starts = starts  # keeps alive what the shape points to
        out = q.new_empty(len(q), v.shape[1])
        call("attention", ctx.shape, *map(Rows.of, (q, k, v, out)), *[Rows()] * 4)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        inputs, d_out = ctx.saved_tensors, d_out.contiguous()
        gradients = [each.new_empty(each.shape) for each in inputs]
        call("attention", ctx.shape, *map(Rows.of, (*inputs, d_out, d_out, *gradients)))
        return *gradients, None, None, None


class AddDropped(torch.autograd.Function):
    """base + Dropout(x), or Dropout(x) alone. It keeps no mask."""

    @staticmethod
    def forward(ctx: Any, base: Tensor | None, x: Tensor, p: float) -> Tensor:
        ctx.draw = int(torch.randint(2**62, ())), float(p)
        return _dropout(base if base is None else base.contiguous(), x, *ctx.draw)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        return d_out if ctx.needs_input_grad[0] else None, _dropout(None, d_out, *ctx.draw), None


def _dropout(base: Tensor | None, x: Tensor, seed: int, p: float) -> Tensor:
    out = x.new_empty(x.shape)
    call("dropout", out, base, x.contiguous(), x.numel(), seed, p)
    return out


def loss_and_gradient(logits: Tensor, gold: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """The summed loss of these rows, and its gradient, which takes the logits' place."""
    losses = logits.new_empty(len(logits))
    call("cross_entropy", Rows.of(logits), gold, losses, *logits.shape, float(smoothing))
    return losses.sum(), logits
