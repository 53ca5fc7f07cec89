"""The C kernels, as functions of tensors."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from .library import TRAINING_DTYPES, Rows, Values, call, serves

LANES = 8  # a head's width must be a multiple of it
MAX_KEYS = 256  # beyond it PyTorch's kernel is as fast, and ours would outgrow a thread's stack
MAX_HEAD_WIDTH = {torch.float32: 512, torch.bfloat16: 128}  # bf16 heads are copied to the stack


class _Shape(ctypes.Structure):
    """The C struct that gives the attention kernel its sizes, and where each sentence starts."""

    _fields_ = (
        ("queries", ctypes.c_void_p),
        ("keys", ctypes.c_void_p),
        ("sentences", ctypes.c_int64),
        ("heads", ctypes.c_int64),
        ("d_k", ctypes.c_int64),
        ("d_v", ctypes.c_int64),
        ("causal", ctypes.c_int64),
    )


def can_attend(q: Tensor, v: Tensor) -> bool:
    """Return whether the C attention kernels support the dtype, device and widths of q and v."""
    if not serves(q, TRAINING_DTYPES) or v.dtype != q.dtype:
        return False
    widths = q.shape[2], v.shape[2]
    return all(width % LANES == 0 and width <= MAX_HEAD_WIDTH[q.dtype] for width in widths)


class Attention(torch.autograd.Function):
    """Scaled dot-product attention on packed sentences (N, H, K), by the C kernel."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, starts: Any, causal: bool) -> Tensor:
        """Return the attention's output (N, H, K) for each query.

        `starts` holds two tensors: where each sentence's queries start, and where its keys do.
        """
        query_starts, key_starts = starts
        sentences = len(query_starts) - 1
        queries, heads, d_k = q.shape
        d_v = v.shape[2]
        addresses = query_starts.data_ptr(), key_starts.data_ptr()
        ctx.shape = _Shape(*addresses, sentences, heads, d_k, d_v, causal)
        ctx.save_for_backward(q, k, v)
        ctx.starts = starts  # This keeps alive what the shape points to.
        out = q.new_empty(queries, heads, d_v)
        no_gradients = [Values()] * 4  # in place of d_out, d_q, d_k and d_v
        call("attention", ctx.shape, *map(Values.of, (q, k, v, out)), *no_gradients)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of q, k and v, for which the kernel computes the weights again."""
        inputs = ctx.saved_tensors
        d_out = d_out.contiguous()
        gradients = [tensor.new_empty(tensor.shape) for tensor in inputs]
        # The first d_out stands in for the output, which the kernel does not use here.
        call("attention", ctx.shape, *map(Values.of, (*inputs, d_out, d_out, *gradients)))
        return *gradients, None, None


def paged_attention(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
    """Attend from q (N, H, K) to the rows of k and v that a block table lists, for decoding.

    Each row of the table lists the keys, up to its first -1, of equally many queries.
    """
    queries, heads, d_k = q.shape
    d_v = v.shape[2]
    out = q.new_empty(queries, heads, d_v)
    sizes = queries, *table.shape, heads, d_k, d_v
    call("paged_attention", *map(Rows.of, (out, q, k, v)), table, *sizes)
    return out


class Rotate(torch.autograd.Function):
    """Rotary position embeddings for x (N, H, K), by the C kernel, from the tables of `Rotary`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> Tensor:
        """Return x, rotated by the angles of its positions in the tables `cos` and `sin`."""
        if len(positions) and int(positions.max()) >= len(cos):
            raise IndexError(f"A position lies beyond model.max_length, which is {len(cos)}.")
        positions = positions.long().contiguous()
        ctx.angles = cos, sin, positions
        return _rotate(x, cos, sin, positions, 1.0)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradient of x, which is the output's gradient rotated back."""
        cos, sin, positions = ctx.angles
        return _rotate(d_out.contiguous(), cos, sin, positions, -1.0), None, None, None


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, direction: float) -> Tensor:
    """Return x rotated by its positions' angles: forwards for a direction of 1, back for -1."""
    out = x.new_empty(x.shape)
    angles = Rows.of(cos), Rows.of(sin), positions
    call("rotate", Values.of(out), Values.of(x), *angles, *x.shape, direction)
    return out


class AddDropped(torch.autograd.Function):
    """Dropout fused with a residual addition, by the C kernel.

    No mask is kept: the backward pass makes it again from the seed.
    """

    @staticmethod
    def forward(ctx: Any, base: Tensor | None, x: Tensor, p: float, seed: int) -> Tensor:
        """Return base + Dropout(x), or Dropout(x) alone if `base` is None."""
        ctx.mask = seed, float(p)
        ctx.dtype = x.dtype
        dtype = x.dtype if base is None else torch.promote_types(base.dtype, x.dtype)
        return _dropout(base, x, dtype, *ctx.mask)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of `base` and of x, the latter under the forward pass's mask."""
        d_base = d_out if ctx.needs_input_grad[0] else None
        d_x = _dropout(None, d_out, ctx.dtype, *ctx.mask)
        return d_base, d_x, None, None


def _dropout(base: Tensor | None, x: Tensor, dtype: torch.dtype, seed: int, p: float) -> Tensor:
    """Return Dropout(x) in a dtype, with the mask that the seed decides, plus any `base`."""
    out = x.new_empty(x.shape, dtype=dtype)
    x = x.contiguous().view(1, -1)
    base = None if base is None else base.contiguous().view(1, -1)
    residual = Values() if base is None else Values.of(base)
    call("dropout", Values.of(out.view(1, -1)), residual, Values.of(x), x.numel(), seed, p)
    return out


def loss_and_gradient(logits: Tensor, gold: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Return the summed label-smoothed loss of the logits, and overwrite them with its gradient.

    The gradient is the second result.
    """
    rows, vocab_size = logits.shape
    threads = torch.get_num_threads()
    losses = logits.new_empty(rows, dtype=torch.float32)
    room = losses.new_empty(threads, vocab_size)
    sizes = threads, rows, vocab_size
    call("cross_entropy", Values.of(logits), gold, losses, room, *sizes, float(smoothing))
    return losses.sum(), logits


def r_drop_loss_and_gradient(
    logits: Tensor, gold: Tensor, smoothing: float, weight: float
) -> tuple[Tensor, Tensor]:
    """Return the summed R-Drop loss of the logits, and overwrite them with its gradient.

    Each gold token has two rows of logits, one from each pass. The gradient is the second result.
    """
    vocab_size = logits.shape[1]
    threads = torch.get_num_threads()
    losses = logits.new_empty(len(gold), dtype=torch.float32)
    room = losses.new_empty(threads, 3, vocab_size)
    sizes = threads, len(gold), vocab_size
    call("r_drop", Values.of(logits), gold, losses, room, *sizes, float(smoothing), float(weight))
    return losses.sum(), logits


def log_softmax(logits: Tensor) -> Tensor:
    """Return the log-softmax of each row, in at least fp32. The logits may be overwritten."""
    if not serves(logits) or logits.requires_grad:
        return logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    call("log_softmax", Rows.of(logits), *logits.shape)
    return logits


def best_continuations(log_p: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return each sentence's `count` best continuations in beam search, as totals and indices.

    A total is a hypothesis's score, from scores (B, W), plus a token's log_p (B, W, V). The indices
    count through the W * V candidates. `log_p` may be overwritten.
    """
    count = min(count, log_p[0].numel())
    if not serves(log_p):
        return log_p.add_(scores[:, :, None]).flatten(1).topk(count)
    totals = log_p.new_empty(len(log_p), count)
    indices = torch.empty_like(totals, dtype=torch.int64)
    call("best_continuations", totals, indices, log_p, scores, *log_p.shape, count)
    return totals, indices
