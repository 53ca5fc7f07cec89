"""The encoder's and the decoder's layers (sections 3.1 and 3.3)."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernels import library
from ..kernels.training import AddDropped
from ..settings import ModelSettings
from .attention import MultiHeadAttention, Scope

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "swish": F.silu,
}


def layer_norm(settings: ModelSettings, wanted: bool = True) -> nn.Module:
    return nn.LayerNorm(settings.d_model, settings.norm_epsilon) if wanted else nn.Identity()


class Dropout(nn.Dropout):
    """Dropout that is cheap on a CPU, where PyTorch draws one random number for each element."""

    def forward(self, input: Tensor, onto: Tensor | None = None) -> Tensor:
        """Dropout(input), added to `onto` if that is given."""
        if self.training and self.p and library.serves(input):
            return cast(Tensor, AddDropped.apply(onto, input, self.p))  # type: ignore[no-untyped-call]
        return self._plain(input) if onto is None else onto + self._plain(input)

    def _plain(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu) or torch.compiler.is_compiling():
            return super().forward(input)
        draws = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        bits = draws.view(torch.int16)[: input.numel()].view_as(input)  # four elements a draw
        kept = bits >= int(self.p * 2**16) - 2**15
        return input * kept.to(input.dtype).div_(1 - self.p)


class FeedForward(nn.Module):
    """Equation 2: max(0, x W1 + b1) W2 + b2."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.w_1 = nn.Linear(settings.d_model, settings.d_ff)
        self.w_2 = nn.Linear(settings.d_ff, settings.d_model)
        self.activation = ACTIVATIONS[settings.activation]

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.w_2(self.activation(self.w_1(x)))
        return output


class Residual(nn.Module):
    """LayerNorm(x + Dropout(Sublayer(x))), or with pre-norm x + Dropout(Sublayer(LayerNorm(x)))."""

    def __init__(self, sublayer: nn.Module, settings: ModelSettings) -> None:
        super().__init__()
        self.sublayer = sublayer
        self.norm = layer_norm(settings)
        self.dropout = Dropout(settings.dropout)
        self.pre_norm = settings.norm == "pre"

    def forward(self, x: Tensor, *scope: Scope) -> Tensor:
        if self.pre_norm:
            return cast(Tensor, self.dropout(self.sublayer(self.norm(x), *scope), onto=x))
        return cast(Tensor, self.norm(self.dropout(self.sublayer(x, *scope), onto=x)))


class OutputTransform(nn.Module):
    """What BERT has between its last layer and the output layer. The paper has nothing there."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.w = nn.Linear(settings.d_model, settings.d_model)
        self.activation, self.norm = ACTIVATIONS[settings.activation], layer_norm(settings)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.norm(self.activation(self.w(x)))
        return output


class EncoderLayer(nn.Module):
    """Also the layer of a decoder that has no encoder to attend to."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.self_attention = Residual(MultiHeadAttention(settings), settings)
        self.feed_forward = Residual(FeedForward(settings), settings)

    def forward(self, x: Tensor, own: Scope) -> Tensor:
        x = self.self_attention(x, own)
        output: Tensor = self.feed_forward(x)
        return output


class DecoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.self_attention = Residual(MultiHeadAttention(settings), settings)
        self.cross_attention = Residual(MultiHeadAttention(settings), settings)
        self.feed_forward = Residual(FeedForward(settings), settings)

    def forward(self, x: Tensor, own: Scope, source: Scope) -> Tensor:
        x = self.self_attention(x, own)
        x = self.cross_attention(x, source)
        output: Tensor = self.feed_forward(x)
        return output
