"""Dropout, with its fast paths for a CPU."""

from typing import cast

import torch
from torch import Tensor, nn

from ..kernels import cpu, library


class Dropout(nn.Dropout):
    """Dropout that is cheap on a CPU, where PyTorch draws one random number for each element."""

    def forward(self, input: Tensor, onto: Tensor | None = None) -> Tensor:
        """Dropout(input), added to `onto` if that is given."""
        if self.training and self.p:
            if library.serves(input):
                return cast(Tensor, cpu.AddDropped.apply(onto, input, self.p))  # type: ignore[no-untyped-call]
            input = self._plain(input)
        return input if onto is None else onto + input

    def _plain(self, input: Tensor) -> Tensor:
        if not input.is_cpu or torch.compiler.is_compiling():
            return super().forward(input)
        draws = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        bits = draws.view(torch.int16)[: input.numel()].view_as(input)  # four elements a draw
        kept = bits >= int(self.p * 2**16) - 2**15
        return input * kept.to(input.dtype).div_(1 - self.p)


class WordDropout(nn.Dropout):
    """Blanks whole rows of (N, D), and does not scale the others up."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.p:
            return input * (torch.rand(len(input), 1, device=input.device) >= self.p)
        return input
