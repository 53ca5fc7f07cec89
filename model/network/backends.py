"""The fast paths of attention. Tests hold each to what the plain modules give."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernels import cpu
from .base import Attention, checked
from .packing import BlockTable, Keys, Packing

SHORT_SENTENCE = 64  # keys; up to here, a CPU does the equation as written faster than its kernel


def is_plain(module: object, kind: type[nn.Module]) -> bool:
    """Whether a fast path may stand in for a module: nobody has replaced, wrapped or hooked it."""
    return type(module) is kind and not (module._forward_hooks or module._forward_pre_hooks)


def project(x: Tensor, *projections: nn.Linear) -> tuple[Tensor, ...]:
    """Each projection of x. In training they are one product, which shortens the backward pass."""
    together = torch.is_grad_enabled() and len(projections) > 1
    if not (together and all(is_plain(each, nn.Linear) for each in projections)):
        return tuple(each(x) for each in projections)
    weight = torch.cat([each.weight for each in projections])
    bias = torch.cat([each.bias for each in projections])
    return F.linear(x, weight, bias).split_with_sizes([w.out_features for w in projections], dim=1)


def attend(
    attention: Attention,
    qkv: list[Tensor],
    queries: Packing,
    keys: Keys,
    causal: bool,
    fuse: bool,
    dropout: float = 0.0,
) -> Tensor:
    """Each head's output, for packed q, k and v (N, H, K). With `fuse`, kernels do equation 1."""
    q, k, v = qkv
    by_kernel = fuse and not dropout and cpu.can_attend(q, v)
    if isinstance(keys, BlockTable):  # each of its rows has equally many queries
        queries = Packing(keys.batch_size, q.shape[0] // keys.batch_size)
        if by_kernel and not (causal and queries.max_seqlen > 1):
            return cpu.paged_attention(q, k, v, keys.rows)
    elif by_kernel or queries.varlen:
        sizes: Any = queries.cu_seqlens, keys.cu_seqlens, queries.max_seqlen, keys.max_seqlen
        if by_kernel and max(sizes[2:]) <= cpu.MOST_KEYS:
            return cast(Tensor, cpu.Attention.apply(q, k, v, sizes[:2], causal))  # type: ignore[no-untyped-call]
        if queries.varlen:
            from torch.nn.attention.varlen import varlen_attn  # takes seconds to import

            return cast(Tensor, varlen_attn(q, k, v, *sizes, window_size=(-1, 0 if causal else -1)))

    q, k, v = (each.transpose(1, 2) for each in (queries.pad(q), keys.pad(k), keys.pad(v)))
    if fuse and not (q.is_cpu and k.shape[2] <= SHORT_SENTENCE):
        # Padding comes last, so looking leftwards already hides it.
        mask = None if causal or keys.mask is None else keys.mask[:, None, None, :]
        heads = F.scaled_dot_product_attention(q, k, v, mask, dropout, causal and q.shape[2] > 1)
    else:
        mask = k.new_ones(len(k), k.shape[2], dtype=torch.bool) if keys.mask is None else keys.mask
        shape = *q.shape[:3], v.shape[3]
        heads = checked(attention(q, k, v, mask, causal), "forward", "(B, H, T, K)", shape)
    return queries.unpad(heads.transpose(1, 2))
