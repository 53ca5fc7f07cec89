"""Attention to a fixed pattern of keys. Query i and key j count positions from the same start."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .options import positive


class Window(nn.Module):
    """A sliding window: query i sees key j if |i - j| < size. The cost is O(T size)."""

    def __init__(self, heads: int, d_head: int, max_length: int, size: int = 64) -> None:
        super().__init__()
        self.size = positive("size", size)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        band = Band(q, key_mask, self.size, causal)
        parts = band.blocks(q), band.around(k).mT, band.around(v).mT, band.visible
        # Each block is a small attention of its own, so the blocks join the batch.
        queries, keys, values, visible = (x.transpose(1, 2).flatten(0, 1) for x in parts)
        heads = F.scaled_dot_product_attention(queries, keys, values, visible)
        return band.joined(heads.view(len(q), -1, *heads.shape[1:]).transpose(1, 2))


class Strided(nn.Module):
    """The Sparse Transformer's strided pattern (Child et al. 2019), with both parts in each head.

    Query i sees key j if |i - j| < stride, or if the stride divides i - j. With a stride near the
    root of S, the cost is O(T sqrt(S)).
    """

    def __init__(self, heads: int, d_head: int, max_length: int, stride: int | None = None) -> None:
        super().__init__()
        self.stride = math.isqrt(max_length) if stride is None else positive("stride", stride)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        q = q / math.sqrt(q.shape[3])
        band, columns = (part(q, key_mask, self.stride, causal) for part in (Band, Columns))
        near, far = band.scores(q, k), columns.scores(q, k)
        weights, cut = torch.cat([near, far], dim=3).softmax(dim=3), near.shape[3]
        return band.mix(weights[..., :cut], v) + columns.mix(weights[..., cut:], v)


class Band:
    """The keys with |i - j| < size. The queries go in blocks, each with the keys around it."""

    def __init__(self, q: Tensor, key_mask: Tensor, size: int, causal: bool) -> None:
        self.queries, keys = q.shape[2], key_mask.shape[1]
        reach = min(size, keys) - 1
        self.block = min(max(size, 16), self.queries)
        spare, after = -self.queries % self.block, 0 if causal else reach  # to fill the last block
        self.span = reach + self.block + after  # the keys of one block
        self.margins = reach - (keys - self.queries), spare + after  # a negative one crops
        j, i = (torch.arange(n, device=q.device) for n in (self.span, self.block))
        distance = j - reach - i[:, None]  # (block, span)
        real = self.around(key_mask[:, None, :, None])  # (B, 1, blocks, 1, span)
        # Padding sees itself, so that no softmax is over nothing.
        self.visible = (real & (distance >= -reach) & (distance <= after)) | (distance == 0)

    def scores(self, q: Tensor, k: Tensor) -> Tensor:
        """(B, H, T, span), with -inf outside the band."""
        scores = self.blocks(q) @ self.around(k)
        return self.joined(scores + torch.where(self.visible, 0, -math.inf))

    def mix(self, weights: Tensor, v: Tensor) -> Tensor:
        return self.joined(self.blocks(weights) @ self.around(v).mT)

    def around(self, x: Tensor) -> Tensor:
        """(B, H, S, K) to (B, H, blocks, K, span)."""
        return F.pad(x, (0, 0, *self.margins)).unfold(2, self.span, self.block)

    def blocks(self, x: Tensor) -> Tensor:
        return _in_rows(x, 0, self.block)

    def joined(self, x: Tensor) -> Tensor:
        return x.flatten(2, 3)[:, :, : self.queries]


class Columns:
    """The other keys that are a multiple of the stride away: a column, in rows of that width."""

    def __init__(self, q: Tensor, key_mask: Tensor, stride: int, causal: bool) -> None:
        self.queries, self.stride = q.shape[2], stride
        first_row, self.offset = divmod(key_mask.shape[1] - self.queries, stride)
        real = self._columns(key_mask[:, None, :, None], 0).mT  # (B, 1, stride, 1, rows)
        rows = torch.arange(real.shape[4], device=q.device)
        distance = rows - rows[first_row:, None]
        self.visible = real & (distance < 0 if causal else distance != 0)

    def scores(self, q: Tensor, k: Tensor) -> Tensor:
        """(B, H, T, rows), with -inf for what a query may not see."""
        scores = self._columns(q, self.offset) @ self._columns(k, 0).mT
        return self._joined(scores + torch.where(self.visible, 0, -math.inf))

    def mix(self, weights: Tensor, v: Tensor) -> Tensor:
        return self._joined(self._columns(weights, self.offset) @ self._columns(v, 0))

    def _columns(self, x: Tensor, offset: int) -> Tensor:
        """(B, H, positions, K) to (B, H, stride, rows, K)."""
        return _in_rows(x, offset, self.stride).transpose(2, 3)

    def _joined(self, x: Tensor) -> Tensor:
        return x.transpose(2, 3).flatten(2, 3)[:, :, self.offset : self.offset + self.queries]


def _in_rows(x: Tensor, offset: int, width: int) -> Tensor:
    """(B, H, positions, K) to (B, H, rows, width, K), with `offset` zeros first, and any last."""
    if any(margins := (offset, -(offset + x.shape[2]) % width)):
        x = F.pad(x, (0, 0, *margins))
    return x.reshape(*x.shape[:2], -1, width, x.shape[3])
