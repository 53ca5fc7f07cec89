"""The C kernels, as functions of tensors."""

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


def can_attend(q: Tensor, v: Tensor) -> bool:
    return serves(q) and all(x.shape[2] % LANES == 0 and x.shape[2] <= WIDEST_HEAD for x in (q, v))


class Attention(torch.autograd.Function):
    """Equation 1 on packed sentences (N, H, K), given where each one's queries and keys start."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, starts: Any, causal: bool) -> Tensor:
        sizes = len(starts[0]) - 1, *q.shape[1:], v.shape[2], causal
        ctx.shape = _Shape(*(each.data_ptr() for each in starts), *sizes)
        ctx.save_for_backward(q, k, v)
        ctx.starts = starts  # keeps alive what the shape points to
        out = q.new_empty(len(q), *v.shape[1:])
        call("attention", ctx.shape, *map(Rows.of, (q, k, v, out)), *[Rows()] * 4)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        inputs, d_out = ctx.saved_tensors, d_out.contiguous()
        gradients = [each.new_empty(each.shape) for each in inputs]
        call("attention", ctx.shape, *map(Rows.of, (*inputs, d_out, d_out, *gradients)))
        return *gradients, None, None


def paged_attention(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
    """Each row of the table lists the keys, up to its first -1, of equally many queries."""
    out, sizes = q.new_empty(len(q), *v.shape[1:]), (len(q), *table.shape, *q.shape[1:], v.shape[2])
    call("paged_attention", *map(Rows.of, (out, q, k, v)), table, *sizes)
    return out


class Rotate(torch.autograd.Function):
    """Rotary positions for x (N, H, K), from the tables of `Rotary`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> Tensor:
        if len(positions) and int(positions.max()) >= len(cos):
            raise IndexError(f"A position lies beyond model.max_length, which is {len(cos)}.")
        ctx.angles = cos, sin, (positions := positions.long().contiguous())
        return _rotate(x, cos, sin, positions, 1.0)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin, positions = ctx.angles
        return _rotate(d_out.contiguous(), cos, sin, positions, -1.0), None, None, None


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, direction: float) -> Tensor:
    out = x.new_empty(x.shape)
    call("rotate", *map(Rows.of, (out, x, cos, sin)), positions, *x.shape, direction)
    return out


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


def log_softmax(logits: Tensor) -> Tensor:
    """Of each row, in at least fp32. It may overwrite the logits."""
    if not serves(logits) or logits.requires_grad:
        return logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    call("log_softmax", Rows.of(logits), *logits.shape)
    return logits


def best_continuations(log_p: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest sums of scores (B, W) and log_p (B, W, V), and their places among the W * V."""
    count = min(count, log_p[0].numel())
    if not serves(log_p):
        return log_p.add_(scores[:, :, None]).flatten(1).topk(count)
    totals = log_p.new_empty(len(log_p), count)
    places = torch.empty_like(totals, dtype=torch.int64)
    call("best_continuations", totals, places, log_p, scores, *log_p.shape, count)
    return totals, places
