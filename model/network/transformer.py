"""The whole model (figure 1), with its embeddings and positions (sections 3.4 and 3.5)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..settings import ModelSettings
from .attention import Memory, OwnSentence, Scope, SourceSentence
from .layers import DecoderLayer, Dropout, EncoderLayer
from .loss import ChunkLoss, loss_and_gradient, smoothed_cross_entropy
from .packing import Layout, Packed, Tokens, filled_up

Example = tuple[Tokens, ...]  # here (source, target), each closed by the end token


@dataclass(frozen=True)
class Inputs:
    """Examples, packed and on the model's device."""

    source: Packed
    target: Packed
    predictions: int  # the target's real tokens; any after them only fill up a fixed size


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
            table = sinusoids(*shape)
            if settings.positions == "sinusoidal_halves":
                table = torch.cat([table[:, 0::2], table[:, 1::2]], dim=1)
            self.register_buffer("positions", table, persistent=False)
        self.bias = nn.Parameter(torch.zeros(vocab_size)) if settings.output_bias else None
        self.start = nn.Parameter(torch.zeros(shape[1])) if settings.start_vector else None
        self.dropout, self.word_dropout = Dropout(settings.dropout), settings.word_dropout

    def forward(self, tokens: Tensor, positions: Tensor, *, decoding: bool = False) -> Tensor:
        x = torch.embedding(self.weight, tokens)
        if self.training and self.word_dropout:
            x = x * (torch.rand(len(x), 1, device=x.device) >= self.word_dropout)
        if decoding and self.start is not None:
            x = torch.where(positions[:, None] == 0, self.start, x)
        output: Tensor = self.dropout(x * self.scale + torch.embedding(self.positions, positions))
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
        self.layout: Layout = "tight"  # compiling for a GPU replaces these two
        self.chunk_loss: ChunkLoss = loss_and_gradient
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
        x = self.embedding(target.tokens.roll(1), target.positions, decoding=True)
        own = OwnSentence(target.packing, causal=True)
        states: Tensor = self.decoder(x, own, SourceSentence(target.packing, self.encode(source)))
        return states

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.embedding.weight, self.embedding.bias)

    def pack(self, examples: Sequence[Example]) -> Inputs:
        layout: Layout = self.layout if self.training else "tight"
        sides: Sequence[Sequence[Tokens]] = list(zip(*examples, strict=True))
        sides = filled_up(sides) if layout == "fixed" else sides
        source, target = (Packed.of(side, self.device, layout) for side in sides)
        return Inputs(source, target, self.predictions(examples))

    def loss(self, examples: Sequence[Example] | Inputs, smoothing: float) -> Tensor:
        """The loss, summed over the tokens that `predictions` counts."""
        inputs = examples if isinstance(examples, Inputs) else self.pack(examples)
        states, gold = self(inputs.source, inputs.target), inputs.target.tokens
        if inputs.predictions < len(gold):
            states, gold = states[: inputs.predictions], gold[: inputs.predictions]
        weight: Tensor = self.embedding.weight
        if (bias := self.embedding.bias) is not None:  # the weight of an input that is always 1
            weight = torch.cat([weight, F.pad(bias[:, None], (0, 7))], dim=1)  # 8, for alignment
            states = F.pad(states, (0, 8), value=1)
        return smoothed_cross_entropy(states, weight, gold, smoothing, self.chunk_loss)

    def predictions(self, examples: Sequence[Example]) -> int:
        return sum(len(target) for _, target in examples)

    def flops(self, examples: Sequence[Example]) -> float:
        """The useful arithmetic of training on these examples."""
        source, target = (sum(map(len, side)) for side in zip(*examples, strict=True))
        length = (source + target) / (2 * len(examples))
        return self.settings.flops(len(self.embedding.weight), source, target, length)
