"""The kernels that the search uses, each with the plain code that it stands in for."""

import torch
from torch import Tensor

from .library import Rows, call, serves


def attend_by_table(q: Tensor, k: Tensor, v: Tensor, table: Tensor, heads: int) -> Tensor:
    """Row i of q attends to the rows of k and v that table[i] lists, up to its first -1."""
    out = q.new_empty(len(q), v.shape[1])
    sizes = *table.shape, heads, q.shape[1] // heads, v.shape[1] // heads
    call("attention_by_table", *map(Rows.of, (out, q, k, v)), table, *sizes)
    return out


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
