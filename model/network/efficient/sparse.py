"""Attention to a fixed pattern of keys. Query i and key j count positions from the same start."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .options import positive


class Window(nn.Module):
    """Sliding-window attention: query i sees key j if |i - j| < size. The cost is O(T size)."""

    def __init__(self, heads: int, d_head: int, max_length: int, size: int = 64) -> None:
        super().__init__()
        self.size = positive("size", size)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        """Attend from each query of q (B, H, T, K) to the keys and values within its window."""
        band = Band(q, key_mask, self.size, causal)
        parts = band.blocks(q), band.around(k).mT, band.around(v).mT, band.visible
        # Each block is a small attention of its own, so the blocks join the batch.
        queries, keys, values, visible = (x.transpose(1, 2).flatten(0, 1) for x in parts)
        heads = F.scaled_dot_product_attention(queries, keys, values, visible)
        heads = heads.view(len(q), -1, *heads.shape[1:])  # (B, blocks, H, block, K)
        return band.joined(heads.transpose(1, 2))


class Strided(nn.Module):
    """The Sparse Transformer's strided pattern (Child et al. 2019), with both parts in each head.

    Query i sees key j if |i - j| < stride, or if the stride divides i - j. With a stride near the
    root of S, the cost is O(T sqrt(S)).
    """

    def __init__(self, heads: int, d_head: int, max_length: int, stride: int | None = None) -> None:
        super().__init__()
        self.stride = math.isqrt(max_length) if stride is None else positive("stride", stride)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        """Attend from each query of q (B, H, T, K) to the nearby keys and every stride-th one."""
        q = q / math.sqrt(q.shape[3])
        band = Band(q, key_mask, self.stride, causal)
        columns = Columns(q, key_mask, self.stride, causal)
        near = band.scores(q, k)
        far = columns.scores(q, k)
        weights = torch.cat([near, far], dim=3).softmax(dim=3)
        span = near.shape[3]
        return band.mix(weights[..., :span], v) + columns.mix(weights[..., span:], v)


class Band:
    """The local part of a sparse pattern: the keys j with |i - j| < size.

    The queries are split into blocks, and each block is given the span of keys around it.
    """

    def __init__(self, q: Tensor, key_mask: Tensor, size: int, causal: bool) -> None:
        self.queries = q.shape[2]
        keys = key_mask.shape[1]
        reach = min(size, keys) - 1
        self.block = min(max(size, 16), self.queries)
        padding = -self.queries % self.block  # fills the last block
        after = 0 if causal else reach
        self.span = reach + self.block + after  # the keys of one block
        self.margins = reach - (keys - self.queries), padding + after  # A negative margin crops.
        j = torch.arange(self.span, device=q.device)
        i = torch.arange(self.block, device=q.device)
        distance = j - reach - i[:, None]  # (block, span)
        real = self.around(key_mask[:, None, :, None])  # (B, 1, blocks, 1, span)
        # Padding sees itself, so that no softmax is over nothing.
        self.visible = (real & (distance >= -reach) & (distance <= after)) | (distance == 0)

    def scores(self, q: Tensor, k: Tensor) -> Tensor:
        """Return each query's dot products (B, H, T, span) with its keys, -inf outside the band."""
        scores = self.blocks(q) @ self.around(k)
        return self.joined(scores + torch.where(self.visible, 0, -math.inf))

    def mix(self, weights: Tensor, v: Tensor) -> Tensor:
        """Return each query's sum (B, H, T, K) of the values in its span, under these weights."""
        return self.joined(self.blocks(weights) @ self.around(v).mT)

    def around(self, x: Tensor) -> Tensor:
        """Return the span of keys or values around each block of queries.

        x is (B, H, S, K), and the result is (B, H, blocks, K, span).
        """
        return F.pad(x, (0, 0, *self.margins)).unfold(2, self.span, self.block)

    def blocks(self, x: Tensor) -> Tensor:
        """Split x (B, H, T, K), a row for each query, into blocks (B, H, blocks, block, K)."""
        return _in_rows(x, 0, self.block)

    def joined(self, x: Tensor) -> Tensor:
        """Join blocks (B, H, blocks, block, K) into (B, H, T, K), and drop their padding."""
        return x.flatten(2, 3)[:, :, : self.queries]


class Columns:
    """The strided part of a sparse pattern: the other keys that are a multiple of the stride away.

    With the positions laid out in rows as wide as the stride, those keys are the query's column.
    """

    def __init__(self, q: Tensor, key_mask: Tensor, stride: int, causal: bool) -> None:
        self.queries = q.shape[2]
        self.stride = stride
        first_row, self.offset = divmod(key_mask.shape[1] - self.queries, stride)
        real = self._columns(key_mask[:, None, :, None], 0).mT  # (B, 1, stride, 1, rows)
        rows = torch.arange(real.shape[4], device=q.device)
        distance = rows - rows[first_row:, None]
        self.visible = real & (distance < 0 if causal else distance != 0)

    def scores(self, q: Tensor, k: Tensor) -> Tensor:
        """Return each query's dot products (B, H, T, rows) with its column, -inf where hidden."""
        scores = self._columns(q, self.offset) @ self._columns(k, 0).mT
        return self._joined(scores + torch.where(self.visible, 0, -math.inf))

    def mix(self, weights: Tensor, v: Tensor) -> Tensor:
        """Return each query's sum (B, H, T, K) of the values in its column, under these weights."""
        return self._joined(self._columns(weights, self.offset) @ self._columns(v, 0))

    def _columns(self, x: Tensor, offset: int) -> Tensor:
        """Regroup x (B, H, positions, K) by column, as (B, H, stride, rows, K).

        `offset` is the column of the first position.
        """
        return _in_rows(x, offset, self.stride).transpose(2, 3)

    def _joined(self, x: Tensor) -> Tensor:
        """Put the queries' columns (B, H, stride, rows, K) back in order, as (B, H, T, K)."""
        return x.transpose(2, 3).flatten(2, 3)[:, :, self.offset : self.offset + self.queries]


def _in_rows(x: Tensor, offset: int, width: int) -> Tensor:
    """Fold x (B, H, positions, K) into rows (B, H, rows, width, K).

    `offset` zeros go before the first position, and further zeros fill the last row.
    """
    padding = -(offset + x.shape[2]) % width
    if offset or padding:
        x = F.pad(x, (0, 0, offset, padding))
    return x.reshape(*x.shape[:2], -1, width, x.shape[3])
