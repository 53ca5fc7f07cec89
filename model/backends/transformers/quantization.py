"""Frozen matrices in 4 bits, in the NF4 format of QLoRA (Dettmers et al. 2023), by bitsandbytes.

Each block of 64 weights has a scale in fp32, so a weight takes 4.5 bits.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...libraries import bitsandbytes
from ...weights import release_pages
from .precision import CPU_BLOCK, GPU_BLOCK, frozen_linear

BLOCK = 64
FORMAT = "nf4"


class Int4Linear(nn.Module):
    """A frozen linear layer whose matrix is held in 4 bits, and is expanded for each product.

    The layer of bitsandbytes itself rearranges its matrix on some CPUs once it has validated, and
    then cannot be trained further. Nor can its own kind of parameter be sharded.
    """

    scales: Tensor

    def __init__(self, layer: Any, device: torch.device) -> None:
        """Quantize a linear layer on a device. GPT-2's kind holds its matrix transposed."""
        super().__init__()
        self.shape = layer.weight.shape
        self.is_transposed = not isinstance(layer, nn.Linear)
        self.bias = layer.bias
        packed, scales = _quantized(layer.weight, device)
        release_pages(layer.weight)
        self.packed = nn.Parameter(packed, requires_grad=False)  # (blocks, 32)
        self.register_buffer("scales", scales, persistent=False)

    @property
    def weight(self) -> Tensor:
        """The matrix in fp32, as the original layer held it. It is expanded at each call."""
        return self._expanded(self.packed, torch.float32)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the layer's output."""
        return frozen_linear(inputs, self.packed, self._rows, self.bias)

    def _rows(self, packed: Tensor, dtype: torch.dtype) -> Iterator[Tensor]:
        """Yield the whole matrix as one block, with a row for each output."""
        matrix = self._expanded(packed, dtype)
        yield matrix.T if self.is_transposed else matrix

    def _expanded(self, packed: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the matrix that the packed weights stand for."""
        shape = len(packed), BLOCK
        blocks: Tensor = torch.ops.bitsandbytes.dequantize_4bit(
            packed, self.scales, BLOCK, FORMAT, shape, dtype
        )
        return blocks.flatten()[: self.shape.numel()].view(self.shape)


def _quantized(matrix: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return a matrix's packed weights and its scales, with a row of each for a block.

    It goes to the device in parts, since quantizing takes some 20 bytes for each weight.
    """
    functional = bitsandbytes().functional
    packed = []
    scales = []
    for part in matrix.detach().flatten().split(CPU_BLOCK if device.type == "cpu" else GPU_BLOCK):  # type: ignore[no-untyped-call]
        blocks = F.pad(part.to(device), (0, -len(part) % BLOCK))
        pairs, state = functional.quantize_4bit(blocks, blocksize=BLOCK, quant_type=FORMAT)
        packed.append(pairs.view(-1, BLOCK // 2))
        scales.append(state.absmax)
    return torch.cat(packed), torch.cat(scales)
