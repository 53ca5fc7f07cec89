"""Sentences laid end to end, with no padding.

Shapes, here and throughout the model: N tokens in all, B sentences, T queries and S keys in the
longest sentence, D = d_model, H heads, K = d_k or d_v, V pieces in the vocabulary.

Every product, norm and loss works on (N, D). Attention alone needs to know where a sentence
ends, and borrows a grid of B rows for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Tokens = NDArray[np.integer]


@dataclass(frozen=True)
class Packing:
    """Where each of N tokens stands in a (B, T) grid."""

    sentences: int
    longest: int
    filled: Tensor | None = None  # (B, T), True where a token stands; None if the grid is full
    cells: Tensor | None = None  # (N,), each token's place in the flattened grid

    def to_heads(self, x: Tensor, heads: int) -> Tensor:
        """(N, H * K) to (B, H, T, K)."""
        if self.cells is not None:
            grid = x.new_zeros(self.sentences * self.longest, x.shape[1])
            x = grid.index_copy_(0, self.cells, x)
        return x.view(self.sentences, self.longest, heads, -1).transpose(1, 2)

    def from_heads(self, x: Tensor) -> Tensor:
        """(B, H, T, K) to (N, H * K): the paper's Concat."""
        x = x.transpose(1, 2).reshape(self.sentences * self.longest, -1)
        return x if self.cells is None else x.index_select(0, self.cells)

    @property
    def visible(self) -> Tensor | None:
        """(B, 1, 1, S): True where a query may see one of these tokens as a key."""
        return None if self.filled is None else self.filled[:, None, None, :]


@dataclass(frozen=True)
class Packed:
    """A batch of sentences, ready for the model."""

    tokens: Tensor  # (N,)
    positions: Tensor  # (N,), from 0 in each sentence
    packing: Packing

    @classmethod
    def of(cls, sentences: Sequence[Tokens], device: torch.device) -> Self:
        def send(array: NDArray[np.generic]) -> Tensor:
            return torch.from_numpy(array).to(device, non_blocking=True)

        lengths = np.array([len(sentence) for sentence in sentences])
        filled = np.arange(lengths.max()) < lengths[:, None]
        (count, longest), cells = filled.shape, np.flatnonzero(filled)
        gaps = () if filled.all() else (send(filled), send(cells))
        tokens = np.concatenate(sentences, dtype=np.int64)
        return cls(send(tokens), send(cells % longest), Packing(count, longest, *gaps))
