"""A convolutional encoder-decoder, after Gehring et al. 2017, with layer norm for weight norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class GatedConvolution(nn.Module):
    def __init__(self, hidden: int, width: int, causal: bool, dropout: float):
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(hidden), nn.Dropout(dropout)
        self.convolution = nn.Conv1d(hidden, 2 * hidden, width)
        self.margins = (width - 1, 0) if causal else (width // 2, (width - 1) // 2)

    def forward(self, x: Tensor, mask: Tensor | float = 1.0) -> Tensor:
        inputs = F.pad((self.dropout(self.norm(x)) * mask).mT, self.margins)
        return x + F.glu(self.convolution(inputs).mT, dim=2)


class ConvSeq2Seq(nn.Module):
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
        self.encoder, self.decoder = (
            nn.ModuleList(GatedConvolution(hidden, width, causal, dropout) for _ in range(layers))
            for causal in (False, True)
        )
        self.queries = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(layers))
        self.answers = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(hidden), nn.LayerNorm(hidden)
        self.scale = hidden**0.5

    def embed(self, tokens: Tensor) -> Tensor:
        words: Tensor = self.embedding(tokens) * self.scale
        return words + self.positions[: tokens.shape[1]]

    def encode(self, source: Tensor, source_mask: Tensor) -> Tensor:
        """Keys and values, as one tensor (B, 2, S, hidden). A value also holds its own word."""
        x = words = self.embed(source)
        for layer in self.encoder:
            x = layer(x, source_mask[:, :, None])
        keys = self.encoder_norm(x)
        return torch.stack([keys, keys + words], dim=1)

    def decode(self, prefix: Tensor, memory: Tensor, source_mask: Tensor) -> Tensor:
        x, (keys, values) = self.embed(prefix), memory.unbind(1)
        for layer, query, answer in zip(self.decoder, self.queries, self.answers, strict=True):
            x = layer(x)  # and then every layer attends to the source
            scores = query(F.layer_norm(x, x.shape[2:])) @ keys.mT / self.scale
            x = x + answer(
                scores.masked_fill(~source_mask[:, None], -torch.inf).softmax(2) @ values
            )
        return F.linear(self.decoder_norm(x), self.embedding.weight)
