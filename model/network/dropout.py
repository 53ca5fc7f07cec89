"""Dropout, with its fast paths for a CPU."""

from typing import cast

import torch
from torch import Tensor, nn

from ..kernels import cpu, library


class Dropout(nn.Dropout):
    """Dropout that is cheap on a CPU, where PyTorch draws one random number for each element."""

    def forward(self, input: Tensor, onto: Tensor | None = None) -> Tensor:
        """Return Dropout(input), added to the residual `onto` if that is given."""
        if self.training and self.p:
            if library.serves(input, library.TRAINING_DTYPES):
                seed = int(torch.randint(2**62, ()))
                return cast(Tensor, cpu.AddDropped.apply(onto, input, self.p, seed))  # type: ignore[no-untyped-call]
            input = self._drop_in_pytorch(input)
        return input if onto is None else onto + input

    def _drop_in_pytorch(self, input: Tensor) -> Tensor:
        """Apply dropout without the C kernel. On a CPU, one random number serves four elements."""
        if not input.is_cpu or torch.compiler.is_compiling():
            return super().forward(input)
        draw_count = (input.numel() + 3) // 4
        draws = torch.empty(draw_count, dtype=torch.int64).random_(-(2**63), None)
        bits = draws.view(torch.int16)[: input.numel()].view_as(input)
        kept = bits >= int(self.p * 2**16) - 2**15
        return input * kept.to(input.dtype).div_(1 - self.p)


class WordDropout(nn.Dropout):
    """Dropout that zeroes whole token embeddings, and does not scale the others up."""

    def forward(self, input: Tensor) -> Tensor:
        """Zero each row of the input (N, D) with probability p, in training only."""
        if self.training and self.p:
            kept = torch.rand(len(input), 1, device=input.device) >= self.p
            return input * kept
        return input
