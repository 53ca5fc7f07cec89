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
    """Build the LayerNorm or RMSNorm that the settings name, or an identity if not `wanted`."""
    kind = nn.RMSNorm if settings.norm_type == "rms" else nn.LayerNorm
    return kind(settings.d_model, settings.norm_epsilon) if wanted else nn.Identity()


class FeedForward(nn.Module):
    """The position-wise feed-forward network, equation 2: max(0, x W1 + b1) W2 + b2.

    With SwiGLU (Shazeer 2020), the activation is a gate that multiplies a second projection of x.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.w_1 = nn.Linear(settings.d_model, settings.d_ff)
        self.w_2 = nn.Linear(settings.d_ff, settings.d_model)
        gated = settings.activation == "swiglu"
        self.w_up = nn.Linear(settings.d_model, settings.d_ff) if gated else None
        self.activation = ACTIVATIONS[settings.activation]
        self.dropout = Dropout(settings.activation_dropout)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the feed-forward network to each token of x (N, D), and return (N, D)."""
        hidden = self.activation(self.w_1(x))
        if self.w_up is not None:
            hidden = hidden * self.w_up(x)
        return cast(Tensor, self.w_2(self.dropout(hidden)))


class Residual(nn.Module):
    """A sublayer with its residual connection, dropout and layer norm.

    The paper's form is LayerNorm(x + Dropout(Sublayer(x))). With pre-norm it is
    x + Dropout(Sublayer(LayerNorm(x))).
    """

    def __init__(self, sublayer: nn.Module, settings: ModelSettings) -> None:
        super().__init__()
        self.sublayer = sublayer
        self.norm = layer_norm(settings)
        self.dropout = Dropout(settings.dropout)
        self.pre_norm = settings.norm == "pre"

    def forward(self, x: Tensor, *context: object) -> Tensor:
        """Add the sublayer's output to x (N, D), with the norm before or after.

        `context` holds the sublayer's further arguments.
        """
        if self.pre_norm:
            return cast(Tensor, self.dropout(self.sublayer(self.norm(x), *context), onto=x))
        return cast(Tensor, self.norm(self.dropout(self.sublayer(x, *context), onto=x)))


class OutputTransform(nn.Module):
    """BERT's linear layer, activation and norm between the last layer and the output layer.

    The paper has nothing there.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.w = nn.Linear(settings.d_model, settings.d_model)
        self.activation = ACTIVATIONS[settings.activation]
        self.norm = layer_norm(settings)

    def forward(self, x: Tensor) -> Tensor:
        """Return Norm(Activation(x W + b)) for the final states x."""
        return cast(Tensor, self.norm(self.activation(self.w(x))))


class EncoderLayer(nn.Module):
    """One layer of the encoder: self-attention, and then a feed-forward network."""

    def __init__(self, settings: ModelSettings, attention: Attention) -> None:
        super().__init__()
        self.self_attention = Residual(MultiHeadAttention(settings, attention), settings)
        self.feed_forward = Residual(FeedForward(settings), settings)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        """Apply self-attention and the feed-forward network to packed tokens x (N, D)."""
        x = self.self_attention(x, packing, None)
        return cast(Tensor, self.feed_forward(x))


class DecoderLayer(nn.Module):
    """One layer of the decoder: causal self-attention, cross-attention and a feed-forward network.

    A model without an encoder has no cross-attention, which makes this the layer of GPT.
    """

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
        """Apply self-attention, attention to any `memory`, and the feed-forward to x (N, D)."""
        x = self.self_attention(x, packing, cache)
        if memory is not None:
            x = self.cross_attention(x, packing, cache, memory)
        return cast(Tensor, self.feed_forward(x))


class Stack(nn.Module):
    """An encoder or a decoder: layers of one kind, applied in turn.

    With pre-norm, a final norm follows the layers. The paper's form has none.
    """

    def __init__(self, layers: Iterable[nn.Module], settings: ModelSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.norm = layer_norm(settings, settings.norm == "pre")
        # Activation checkpointing keeps only each layer's input for the backward pass.
        self.recompute = False

    def forward(self, x: Tensor, *context: object) -> Tensor:
        """Run x (N, D) through every layer and the final norm. Each layer also gets `context`."""
        for layer in self.layers:
            if self.recompute and self.training:
                x = checkpoint(layer, x, *context, use_reentrant=False)
            else:
                x = layer(x, *context)
        return cast(Tensor, self.norm(x))
