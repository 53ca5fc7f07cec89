"""The encoder's and the decoder's layers (sections 3.1 and 3.3)."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..settings import ModelSettings
from .attention import FullAttention, MultiHeadAttention
from .base import Attention
from .cache import KVCache
from .dropout import Dropout
from .packing import Memory, Packing

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "swish": F.silu,
    "swiglu": F.silu,  # of the gate
}


def layer_norm(settings: ModelSettings, wanted: bool = True) -> nn.Module:
    kind = nn.RMSNorm if settings.norm_type == "rms" else nn.LayerNorm
    return kind(settings.d_model, settings.norm_epsilon) if wanted else nn.Identity()


class FeedForward(nn.Module):
    """Equation 2: max(0, x W1 + b1) W2 + b2. SwiGLU (Shazeer 2020) gates a second x W with it."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.w_1 = nn.Linear(settings.d_model, settings.d_ff)
        self.w_2 = nn.Linear(settings.d_ff, settings.d_model)
        gated = settings.activation == "swiglu"
        self.w_up = nn.Linear(settings.d_model, settings.d_ff) if gated else None
        self.activation = ACTIVATIONS[settings.activation]
        self.dropout = Dropout(settings.activation_dropout)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation(self.w_1(x))
        if self.w_up is not None:
            hidden = hidden * self.w_up(x)
        return cast(Tensor, self.w_2(self.dropout(hidden)))


class Residual(nn.Module):
    """LayerNorm(x + Dropout(Sublayer(x))), or with pre-norm x + Dropout(Sublayer(LayerNorm(x)))."""

    def __init__(self, sublayer: nn.Module, settings: ModelSettings) -> None:
        super().__init__()
        self.sublayer = sublayer
        self.norm = layer_norm(settings)
        self.dropout = Dropout(settings.dropout)
        self.pre_norm = settings.norm == "pre"

    def forward(self, x: Tensor, *context: object) -> Tensor:
        if self.pre_norm:
            return cast(Tensor, self.dropout(self.sublayer(self.norm(x), *context), onto=x))
        return cast(Tensor, self.norm(self.dropout(self.sublayer(x, *context), onto=x)))


class OutputTransform(nn.Module):
    """What BERT has between its last layer and the output layer. The paper has nothing there."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.w = nn.Linear(settings.d_model, settings.d_model)
        self.activation, self.norm = ACTIVATIONS[settings.activation], layer_norm(settings)

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.norm(self.activation(self.w(x))))


class EncoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings, attention: Attention) -> None:
        super().__init__()
        self.self_attention = Residual(MultiHeadAttention(settings, attention), settings)
        self.feed_forward = Residual(FeedForward(settings), settings)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        x = self.self_attention(x, packing, None)
        return cast(Tensor, self.feed_forward(x))


class DecoderLayer(nn.Module):
    """Without an encoder to attend to, it is the layer of GPT."""

    def __init__(self, settings: ModelSettings, attention: Attention) -> None:
        super().__init__()
        masked = MultiHeadAttention(settings, attention, causal=True)
        self.self_attention = Residual(masked, settings)
        if settings.encoder_layers:
            full = FullAttention(settings.attention_dropout)
            self.cross_attention = Residual(MultiHeadAttention(settings, full), settings)
        self.feed_forward = Residual(FeedForward(settings), settings)

    def forward(
        self, x: Tensor, packing: Packing, memory: Memory | None, cache: KVCache | None
    ) -> Tensor:
        x = self.self_attention(x, packing, cache)
        if memory is not None:
            x = self.cross_attention(x, packing, cache, memory)
        return cast(Tensor, self.feed_forward(x))


class Stack(nn.Module):
    """N layers of one kind. With pre-norm, a last norm follows; the paper's form has none."""

    def __init__(self, layers: Iterable[nn.Module], settings: ModelSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.norm = layer_norm(settings, settings.norm == "pre")
        self.recompute = False  # keep only each layer's input, and redo the rest when going back

    def forward(self, x: Tensor, *context: object) -> Tensor:
        for layer in self.layers:
            if self.recompute and self.training:
                x = checkpoint(layer, x, *context, use_reentrant=False)
            else:
                x = layer(x, *context)
        return cast(Tensor, self.norm(x))
