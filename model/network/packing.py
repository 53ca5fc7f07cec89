"""Sentences laid end to end, with no padding.

Every product, norm and loss works on (N, D). Attention alone needs to know where a sentence ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..tokens import Tokens

# tight    as little padding as can be, and no mask where there is none
# uniform  always a mask, and a width that is a multiple of 8, so that one compiled graph fits all
# fixed    no padding, and few distinct sizes, for flash attention within CUDA graphs
Layout = Literal["tight", "uniform", "fixed"]


def send(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """Only from pinned memory does a copy to a GPU leave the host free to go on."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@dataclass(frozen=True)
class Packing:
    """Where each of N tokens stands in a padded batch (B, T)."""

    batch_size: int
    max_seqlen: int
    mask: Tensor | None = None  # (B, T); None if nothing is padded
    indices: Tensor | None = None  # (N,), each token's place in the flattened batch
    cu_seqlens: Tensor | None = None  # (B + 1,), where each sentence starts, and the last one ends
    varlen: bool = False  # whether `cu_seqlens` is all that is known
    positions: Tensor | None = None  # (N,), from 0 in each sentence

    def pad(self, x: Tensor) -> Tensor:
        """(N, ...) to (B, T, ...), with zeros after each sentence."""
        if self.indices is not None:
            padded = x.new_zeros(self.batch_size * self.max_seqlen, *x.shape[1:])
            x = padded.index_copy_(0, self.indices, x)
        return x.view(self.batch_size, self.max_seqlen, *x.shape[1:])

    def unpad(self, x: Tensor) -> Tensor:
        """(B, T, ...) to (N, ...)."""
        x = x.flatten(0, 1)
        return x if self.indices is None else x.index_select(0, self.indices)


@dataclass(frozen=True)
class BlockTable:
    """The keys that each of B sequences sees, as rows of a tensor that they all share."""

    rows: Tensor  # (B, S); -1 is padding
    mask: Tensor | None = None  # (B, S); None if nothing is padded

    @property
    def batch_size(self) -> int:
        return self.rows.shape[0]

    def pad(self, x: Tensor) -> Tensor:
        return x[self.rows]


Keys = Packing | BlockTable


@dataclass(frozen=True)
class Memory:
    """The encoder's output."""

    states: Tensor  # (N, D)
    packing: Keys

    def paged(self, sentences: Tensor | slice = slice(None)) -> "Memory":
        """These sentences, with their states where they are, for their hypotheses to share."""
        if isinstance(self.packing, BlockTable):
            rows = self.packing.rows[sentences]
        else:
            numbers = torch.arange(len(self.states), device=self.states.device)
            rows = self.packing.pad(numbers + 1)[sentences] - 1
        return Memory(self.states, BlockTable(rows, rows >= 0))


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
        lengths = np.array([len(sentence) for sentence in sentences])
        longest = int(lengths.max())
        if layout == "fixed":
            lengths = np.pad(lengths, (0, _power_of_two(len(lengths)) - len(lengths)))
            longest = _power_of_two(longest)
        elif layout == "uniform":
            longest += -longest % 8
        mask, varlen = np.arange(longest) < lengths[:, None], layout == "fixed"
        indices = np.flatnonzero(mask)
        starts = send(np.r_[0, lengths.cumsum()].astype(np.int32), device)
        positions = send(indices % longest, device)
        packing = Packing(len(lengths), longest, None, None, starts, varlen, positions)
        if not varlen and (layout != "tight" or not mask.all()):
            packing = replace(packing, mask=send(mask, device), indices=send(indices, device))
        return cls(send(np.concatenate(sentences, dtype=np.int64), device), positions, packing)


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
