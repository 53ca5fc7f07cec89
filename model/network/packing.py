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
    """Copy an array to a device as a tensor, without waiting for a GPU.

    Only a copy from pinned memory leaves the host free to go on.
    """
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@dataclass(frozen=True)
class Packing:
    """The layout of N packed tokens: where each of them stands in a padded batch (B, T)."""

    batch_size: int
    max_seqlen: int
    mask: Tensor | None = None  # (B, T); None if nothing is padded
    indices: Tensor | None = None  # (N,), each token's place in the flattened batch
    cu_seqlens: Tensor | None = None  # (B + 1,), where each sentence starts, and the last one ends
    varlen: bool = False  # whether `cu_seqlens` is all that is known
    positions: Tensor | None = None  # (N,), from 0 in each sentence

    def pad(self, x: Tensor) -> Tensor:
        """Turn packed x (N, ...) into a batch (B, T, ...), with zeros after each sentence."""
        if self.indices is not None:
            padded = x.new_zeros(self.batch_size * self.max_seqlen, *x.shape[1:])
            x = padded.index_copy_(0, self.indices, x)
        return x.view(self.batch_size, self.max_seqlen, *x.shape[1:])

    def unpad(self, x: Tensor) -> Tensor:
        """Drop the padding of a batch x (B, T, ...), and return it packed as (N, ...)."""
        x = x.flatten(0, 1)
        return x if self.indices is None else x.index_select(0, self.indices)


@dataclass(frozen=True)
class BlockTable:
    """The keys that each of B sequences sees, as rows of a tensor that they all share."""

    rows: Tensor  # (B, S); -1 is padding
    mask: Tensor | None = None  # (B, S); None if nothing is padded

    @property
    def batch_size(self) -> int:
        """The number of sequences, B."""
        return self.rows.shape[0]

    def pad(self, x: Tensor) -> Tensor:
        """Gather each sequence's rows of the shared tensor x into a batch (B, S, ...)."""
        return x[self.rows]


Keys = Packing | BlockTable


@dataclass(frozen=True)
class Memory:
    """The encoder's output."""

    states: Tensor  # (N, D)
    packing: Keys

    def paged(self, sentences: Tensor | slice = slice(None)) -> "Memory":
        """Return the memory of the chosen sentences, as a block table over the same states.

        No state is copied, and all hypotheses of a sentence share its states.
        """
        if isinstance(self.packing, BlockTable):
            rows = self.packing.rows[sentences]
        else:
            numbers = torch.arange(len(self.states), device=self.states.device)
            rows = self.packing.pad(numbers + 1)[sentences] - 1  # Padding becomes -1.
        return Memory(self.states, BlockTable(rows, rows >= 0))


@dataclass(frozen=True)
class Packed:
    """A batch of sentences whose tokens are laid end to end, on the model's device."""

    tokens: Tensor  # (N,)
    positions: Tensor  # (N,), from 0 in each sentence
    packing: Packing

    @classmethod
    def of(
        cls, sentences: Sequence[Tokens], device: torch.device, layout: Layout = "tight"
    ) -> Self:
        """Pack the sentences end to end in the given layout, and copy them to the device."""
        lengths = np.array([len(sentence) for sentence in sentences])
        longest = int(lengths.max())
        if layout == "fixed":
            lengths = np.pad(lengths, (0, _power_of_two(len(lengths)) - len(lengths)))
            longest = _power_of_two(longest)
        elif layout == "uniform":
            longest += -longest % 8
        varlen = layout == "fixed"
        mask = np.arange(longest) < lengths[:, None]
        indices = np.flatnonzero(mask)
        starts = send(np.r_[0, lengths.cumsum()].astype(np.int32), device)
        positions = send(indices % longest, device)
        packing = Packing(
            len(lengths), longest, cu_seqlens=starts, varlen=varlen, positions=positions
        )
        if layout == "uniform" or (layout == "tight" and not mask.all()):
            packing = replace(packing, mask=send(mask, device), indices=send(indices, device))
        tokens = send(np.concatenate(sentences, dtype=np.int64), device)
        return cls(tokens, positions, packing)


def filled_up(sides: Sequence[Sequence[Tokens]]) -> list[list[Tokens]]:
    """Append filler sentences to each side of a batch, to round its token count up.

    The totals are then one of few sizes, at most a sixteenth apart. Fillers consist of end tokens.
    All sides get equally many of them, and none is empty or longer than a real sentence.
    """
    totals = [sum(map(len, side)) for side in sides]
    longest = min(max(map(len, side)) for side in sides)
    step = max(1, _power_of_two(max(totals)) // 32) if longest > 1 else 1
    filler_count = step // max(1, longest - 1) + 1
    filled = []
    for side, total in zip(sides, totals, strict=True):
        # Each filler has one token, and they share the rest of the way to a multiple of the step.
        filler_tokens = filler_count + -(total + filler_count) % step
        end_token = side[0][-1]
        fillers = np.array_split(np.full(filler_tokens, end_token), filler_count)
        filled.append([*side, *fillers])
    return filled


def _power_of_two(least: int) -> int:
    """Return the smallest power of two that is at least `least`."""
    return 1 << (least - 1).bit_length()
