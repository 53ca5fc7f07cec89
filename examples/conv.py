"""A convolutional encoder-decoder, after Gehring et al. 2017, with layer norm for weight norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class GatedConvolution(nn.Module):
    """A residual block: layer norm, a convolution over positions, and a gated linear unit."""

    def __init__(self, hidden: int, width: int, causal: bool, dropout: float):
        super().__init__()
        self.norm = nn.LayerNorm(hidden)
        self.dropout = nn.Dropout(dropout)
        self.convolution = nn.Conv1d(hidden, 2 * hidden, width)
        self.margins = (width - 1, 0) if causal else (width // 2, (width - 1) // 2)

    def forward(self, x: Tensor, mask: Tensor | float = 1.0) -> Tensor:
        """Add the gated convolution of x (B, T, hidden) to x. The mask zeroes the padding."""
        normed = self.dropout(self.norm(x)) * mask
        convolved = self.convolution(F.pad(normed.mT, self.margins)).mT
        return x + F.glu(convolved, dim=2)


class ConvSeq2Seq(nn.Module):
    """A convolutional encoder and decoder, in which every decoder layer attends to the source."""

    def __init__(
        self,
        vocab_size: int,
        hidden: int = 128,
        layers: int = 3,
        width: int = 3,
        dropout: float = 0.0,
        max_length: int = 256,
    ):
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, hidden)  # also the output layer
        nn.init.normal_(self.embedding.weight, std=hidden**-0.5)
        self.positions = nn.Parameter(0.5 * torch.randn(max_length, hidden))
        self.encoder = nn.ModuleList(
            GatedConvolution(hidden, width, causal=False, dropout=dropout) for _ in range(layers)
        )
        self.decoder = nn.ModuleList(
            GatedConvolution(hidden, width, causal=True, dropout=dropout) for _ in range(layers)
        )
        self.queries = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(layers))
        self.answers = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(layers))
        self.encoder_norm = nn.LayerNorm(hidden)
        self.decoder_norm = nn.LayerNorm(hidden)
        self.scale = hidden**0.5

    def embed(self, tokens: Tensor) -> Tensor:
        """Return the scaled embeddings of tokens (B, T), plus those of their positions."""
        words: Tensor = self.embedding(tokens) * self.scale
        return words + self.positions[: tokens.shape[1]]

    def encode(self, source: Tensor, source_mask: Tensor) -> Tensor:
        """Encode the source (B, S) into keys and values, stacked as (B, 2, S, hidden).

        A value is its key plus the embedding of its own word.
        """
        words = self.embed(source)
        x = words
        for layer in self.encoder:
            x = layer(x, source_mask[:, :, None])
        keys = self.encoder_norm(x)
        return torch.stack([keys, keys + words], dim=1)

    def decode(self, prefix: Tensor, memory: Tensor, source_mask: Tensor) -> Tensor:
        """Return the logits (B, T, V) of the token that follows each position of the prefix."""
        x = self.embed(prefix)
        keys, values = memory.unbind(1)
        for layer, query, answer in zip(self.decoder, self.queries, self.answers, strict=True):
            x = layer(x)
            scores = query(F.layer_norm(x, x.shape[2:])) @ keys.mT / self.scale
            weights = scores.masked_fill(~source_mask[:, None], -torch.inf).softmax(2)
            x = x + answer(weights @ values)
        return F.linear(self.decoder_norm(x), self.embedding.weight)
