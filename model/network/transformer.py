"""The whole model (figure 1), with its embeddings and positions (sections 3.4 and 3.5)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..settings import ModelSettings
from .attention import Memory, OwnSentence, Scope, SourceSentence
from .layers import DecoderLayer, Dropout, EncoderLayer
from .loss import smoothed_cross_entropy
from .packing import Packed, Tokens

Example = tuple[Tokens, ...]  # here (source, target), each closed by the end token


def sinusoids(length: int, d_model: int) -> Tensor:
    """PE(pos, 2i) = sin(pos / 10000^(2i / d_model)), and PE(pos, 2i + 1) is its cosine."""
    exponents = torch.arange(0, d_model, 2, dtype=torch.float64) / d_model
    angles = torch.arange(length)[:, None] / 10_000**exponents
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :d_model].float()


class Embedding(nn.Module):
    """One matrix serves both languages and the output layer, so there are no ties to break."""

    positions: Tensor

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        shape = settings.max_length, settings.d_model
        self.scale = settings.d_model**0.5
        self.weight = nn.Parameter(torch.randn(vocab_size, settings.d_model) / self.scale)
        if settings.positions == "learned":
            self.positions = nn.Parameter(torch.randn(shape) * 0.5**0.5)  # as loud as a sinusoid
        else:
            self.register_buffer("positions", sinusoids(*shape), persistent=False)
        self.dropout = Dropout(settings.dropout)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x = torch.embedding(self.weight, tokens) * self.scale
        output: Tensor = self.dropout(x + torch.embedding(self.positions, positions))
        return output


class Stack(nn.Module):
    """N layers of one kind. With pre-norm, a last norm follows; the paper's form has none."""

    def __init__(self, layer: type[nn.Module], count: int, settings: ModelSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer(settings) for _ in range(count))
        self.norm = nn.LayerNorm(settings.d_model) if settings.norm == "pre" else nn.Identity()
        self.recompute = False  # keep only each layer's input, and redo the rest when going back

    def forward(self, x: Tensor, *scopes: Scope) -> Tensor:
        for layer in self.layers:
            if self.recompute and self.training:
                x = checkpoint(layer, x, *scopes, use_reentrant=False)
            else:
                x = layer(x, *scopes)
        output: Tensor = self.norm(x)
        return output


class Transformer(nn.Module):
    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = Embedding(settings, vocab_size)
        self.encoder = Stack(EncoderLayer, settings.encoder_layers, settings)
        self.decoder = Stack(DecoderLayer, settings.decoder_layers, settings)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def encode(self, source: Packed) -> Memory:
        x = self.embedding(source.tokens, source.positions)
        return Memory(self.encoder(x, OwnSentence(source.packing, causal=False)), source.packing)

    def forward(self, source: Packed, target: Packed) -> Tensor:
        """The state (N, D) from which each target token is predicted."""
        # "Shifted right". Every sentence closes with the end token, so rolling the whole batch
        # by one also opens each sentence with it: it is the start token too.
        x = self.embedding(target.tokens.roll(1), target.positions)
        own = OwnSentence(target.packing, causal=True)
        states: Tensor = self.decoder(x, own, SourceSentence(target.packing, self.encode(source)))
        return states

    def logits(self, states: Tensor) -> Tensor:
        return states @ self.embedding.weight.T

    def loss(self, examples: Sequence[Example], smoothing: float) -> Tensor:
        """The loss, summed over the tokens that `predictions` counts."""
        source, target = (Packed.of(side, self.device) for side in zip(*examples, strict=True))
        states = self(source, target)
        return smoothed_cross_entropy(states, self.embedding.weight, target.tokens, smoothing)

    def predictions(self, examples: Sequence[Example]) -> int:
        return sum(len(target) for _, target in examples)
