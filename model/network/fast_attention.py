"""The fast paths of attention. Tests hold each to what the plain modules give."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernels import cpu
from .base import Attention, checked
from .packing import BlockTable, Keys, Packing

# With up to this many keys, a CPU computes equation 1 as written faster than PyTorch's kernel does.
SHORT_SENTENCE = 64


def is_plain(module: object, kind: type[nn.Module]) -> bool:
    """Return whether a module is exactly of this class, and has no forward hooks.

    A fast path may stand in only for a module that nobody has replaced, wrapped or hooked.
    """
    return type(module) is kind and not (module._forward_hooks or module._forward_pre_hooks)


def project(x: Tensor, *projections: nn.Linear) -> tuple[Tensor, ...]:
    """Apply each linear layer to x, and return their outputs.

    In training the layers are fused into one matrix product, which shortens the backward pass.
    Sharded layers are not, since the joined matrix would stay in memory until that pass.
    """
    is_sharded = getattr(projections[0], "_is_fsdp_managed_module", False)
    worth_fusing = torch.is_grad_enabled() and len(projections) > 1 and not is_sharded
    if not (worth_fusing and all(is_plain(layer, nn.Linear) for layer in projections)):
        return tuple(layer(x) for layer in projections)
    weight = torch.cat([layer.weight for layer in projections])
    bias = torch.cat([layer.bias for layer in projections])
    widths = [layer.out_features for layer in projections]
    return F.linear(x, weight, bias).split_with_sizes(widths, dim=1)


def attend(
    attention: Attention,
    qkv: list[Tensor],
    queries: Packing,
    keys: Keys,
    causal: bool,
    fuse: bool,
    dropout: float = 0.0,
) -> Tensor:
    """Compute attention on packed q, k and v (N, H, K) by the fastest path, and return (N, H, K).

    With `fuse`, a kernel may compute equation 1 in place of the module `attention`.
    """
    q, k, v = qkv
    use_c_kernel = fuse and not dropout and cpu.can_attend(q, v)
    if isinstance(keys, BlockTable):
        # Each row of the table has equally many queries.
        queries = Packing(keys.batch_size, q.shape[0] // keys.batch_size)
        is_one_position = not causal or queries.max_seqlen == 1
        if use_c_kernel and is_one_position and q.dtype == torch.float32:
            return cpu.paged_attention(q, k, v, keys.rows)
    elif use_c_kernel and max(queries.max_seqlen, keys.max_seqlen) <= cpu.MAX_KEYS:
        starts = queries.cu_seqlens, keys.cu_seqlens
        return cast(Tensor, cpu.Attention.apply(q, k, v, starts, causal))  # type: ignore[no-untyped-call]
    elif queries.varlen:
        return _flash_attention(qkv, queries, keys, causal)
    return _padded_attention(attention, qkv, queries, keys, causal, fuse, dropout)


def _flash_attention(qkv: list[Tensor], queries: Packing, keys: Packing, causal: bool) -> Tensor:
    """Compute attention on packed q, k and v with PyTorch's variable-length flash kernel."""
    from torch.nn.attention.varlen import varlen_attn  # The import takes seconds.

    q, k, v = qkv
    sizes: Any = queries.cu_seqlens, keys.cu_seqlens, queries.max_seqlen, keys.max_seqlen
    window = (-1, 0 if causal else -1)
    return cast(Tensor, varlen_attn(q, k, v, *sizes, window_size=window))


def _padded_attention(
    attention: Attention,
    qkv: list[Tensor],
    queries: Packing,
    keys: Keys,
    causal: bool,
    fuse: bool,
    dropout: float,
) -> Tensor:
    """Pad packed q, k and v into a batch, compute attention on it, and pack the output again."""
    q, k, v = qkv
    q = queries.pad(q).transpose(1, 2)  # (B, H, T, K)
    k = keys.pad(k).transpose(1, 2)  # (B, H, S, K)
    v = keys.pad(v).transpose(1, 2)
    if fuse and not (q.is_cpu and k.shape[2] <= SHORT_SENTENCE):
        # Padding comes last, so a causal mask already hides it.
        mask = None if causal or keys.mask is None else keys.mask[:, None, None, :]
        heads = F.scaled_dot_product_attention(q, k, v, mask, dropout, causal and q.shape[2] > 1)
    else:
        mask = k.new_ones(len(k), k.shape[2], dtype=torch.bool) if keys.mask is None else keys.mask
        shape = *q.shape[:3], v.shape[3]
        heads = checked(attention(q, k, v, mask, causal), "forward", "(B, H, T, K)", shape)
    return queries.unpad(heads.transpose(1, 2))
