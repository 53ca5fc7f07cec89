"""Sentences laid end to end, with no padding.

Shapes, here and throughout the model: N tokens in all, B sentences, T queries and S keys in the
longest sentence, D = d_model, H heads, K = d_k or d_v, V pieces in the vocabulary.

Every product, norm and loss works on (N, D). Attention alone needs to know where a sentence
ends, and borrows a grid of B rows for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..tokens import Tokens

# tight    the grid is as small as can be, and has no mask where it is full
# uniform  always a mask, and a width that is a multiple of 8, so that one compiled graph fits all
# fixed    no grid, and few distinct sizes, for flash attention within CUDA graphs
Layout = Literal["tight", "uniform", "fixed"]


@dataclass(frozen=True)
class Packing:
    """Where each of N tokens stands in a (B, T) grid."""

    sentences: int
    longest: int
    filled: Tensor | None = None  # (B, T), True where a token stands; None if the grid is full
    cells: Tensor | None = None  # (N,), each token's place in the flattened grid
    starts: Tensor | None = None  # (B + 1,), each sentence's first token, for kernels with no grid
    gridless: bool = False  # whether `starts` is all that is known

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
    def of(
        cls, sentences: Sequence[Tokens], device: torch.device, layout: Layout = "tight"
    ) -> Self:
        def send(array: NDArray[np.generic]) -> Tensor:
            tensor = torch.from_numpy(array)
            # Only from pinned memory does a copy leave the host free to go on.
            pinned = device.type == "cuda" and torch.cuda.is_available()
            return (tensor.pin_memory() if pinned else tensor).to(device, non_blocking=True)

        lengths = np.array([len(sentence) for sentence in sentences])
        longest = int(lengths.max())
        if layout == "fixed":
            lengths = np.pad(lengths, (0, _power_of_two(len(lengths)) - len(lengths)))
            longest = _power_of_two(longest)
        elif layout == "uniform":
            longest += -longest % 8
        filled = np.arange(longest) < lengths[:, None]
        cells, starts = np.flatnonzero(filled), send(np.r_[0, lengths.cumsum()].astype(np.int32))
        if layout == "fixed" or (layout == "tight" and filled.all()):
            packing = Packing(len(lengths), longest, starts=starts, gridless=layout == "fixed")
        else:
            packing = Packing(len(lengths), longest, send(filled), send(cells), starts)
        return cls(send(np.concatenate(sentences, dtype=np.int64)), send(cells % longest), packing)


def filled_up(sides: Sequence[Sequence[Tokens]]) -> list[list[Tokens]]:
    """Each side with sentences of end tokens added, to a total that is one of few sizes.

    The sizes are at most a sixteenth apart. All sides get equally many such sentences, none of them
    empty or longer than a real one.
    """
    totals = [sum(map(len, side)) for side in sides]
    longest = min(max(map(len, side)) for side in sides)
    step = max(1, _power_of_two(max(totals)) // 32) if longest > 1 else 1
    count = step // max(1, longest - 1) + 1
    gaps = [count + -(total + count) % step for total in totals]
    return [
        [*side, *np.array_split(np.full(gap, side[0][-1]), count)]
        for side, gap in zip(sides, gaps, strict=True)
    ]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
