"""The whole model (figure 1), with its embeddings and positions (sections 3.4 and 3.5)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..settings import ModelSettings
from ..tokens import Tokens
from .attention import Memory, OwnSentence, Scope, SourceSentence
from .layers import DecoderLayer, Dropout, EncoderLayer, OutputTransform, layer_norm
from .loss import ChunkLoss, loss_and_gradient, smoothed_cross_entropy
from .packing import Layout, Packed, filled_up

Example = tuple[Tokens, ...]  # what is given, and what is predicted: here a source and its target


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
        root = settings.d_model**0.5
        self.scale = root if settings.scale_embeddings else 1.0
        self.weight = nn.Parameter(torch.randn(vocab_size, settings.d_model) / root)
        if settings.positions == "learned":  # as loud beside the tokens as a sinusoid
            self.positions = nn.Parameter(torch.randn(shape) * (0.5**0.5 * (self.scale / root)))
        else:
            table = sinusoids(*shape)
            if settings.positions == "sinusoidal_halves":
                table = torch.cat([table[:, 0::2], table[:, 1::2]], dim=1)
            self.register_buffer("positions", table, persistent=False)
        self.bias = nn.Parameter(torch.zeros(vocab_size)) if settings.output_bias else None
        self.start = nn.Parameter(torch.zeros(shape[1])) if settings.start_vector else None
        self.norm = layer_norm(settings, settings.embedding_norm)
        self.dropout, self.word_dropout = Dropout(settings.dropout), settings.word_dropout

    def forward(self, tokens: Tensor, positions: Tensor, *, decoding: bool = False) -> Tensor:
        x = torch.embedding(self.weight, tokens)
        if self.training and self.word_dropout:
            x = x * (torch.rand(len(x), 1, device=x.device) >= self.word_dropout)
        if decoding and self.start is not None:
            x = torch.where(positions[:, None] == 0, self.start, x)
        x = self.norm(x * self.scale + torch.embedding(self.positions, positions))
        output: Tensor = self.dropout(x)
        return output


class Stack(nn.Module):
    """N layers of one kind. With pre-norm, a last norm follows; the paper's form has none."""

    def __init__(self, layer: type[nn.Module], count: int, settings: ModelSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer(settings) for _ in range(count))
        self.norm = layer_norm(settings, settings.norm == "pre" and count > 0)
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
    """The encoder-decoder. `families.py` has the models with one stack."""

    decoder_layer: type[nn.Module] = DecoderLayer

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = Embedding(settings, vocab_size)
        self.encoder = Stack(EncoderLayer, settings.encoder_layers, settings)
        self.decoder = Stack(self.decoder_layer, settings.decoder_layers, settings)
        self.transform = OutputTransform(settings) if settings.output_transform else nn.Identity()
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

    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        """Its weight and bias."""
        return self.embedding.weight, self.embedding.bias

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(self.transform(states), *self.output_layer())

    def pack(self, examples: Sequence[Example]) -> Inputs:
        source, target = self._packed(*zip(*examples, strict=True))
        return Inputs(source, target, self.predictions(examples))

    def _packed(self, *sides: Sequence[Tokens]) -> list[Packed]:
        layout: Layout = self.layout if self.training else "tight"
        filled = filled_up(sides) if layout == "fixed" else sides
        return [Packed.of(side, self.device, layout) for side in filled]

    def loss(self, examples: Sequence[Example] | Inputs, smoothing: float) -> Tensor:
        """The loss, summed over the tokens that `predictions` counts."""
        inputs = examples if isinstance(examples, Inputs) else self.pack(examples)
        states, gold = self.transform(self(inputs.source, inputs.target)), inputs.target.tokens
        if inputs.predictions < len(gold):
            states, gold = states[: inputs.predictions], gold[: inputs.predictions]
        weight, bias = self.output_layer()
        if bias is not None:  # the weight of an input that is always 1
            weight = torch.cat([weight, F.pad(bias[:, None], (0, 7))], dim=1)  # 8, for alignment
            states = F.pad(states, (0, 8), value=1)
        return smoothed_cross_entropy(states, weight, gold, smoothing, self.chunk_loss)

    def predictions(self, examples: Sequence[Example]) -> int:
        return sum(len(target) for _, target in examples)

    def flops(self, examples: Sequence[Example]) -> float:
        """The useful arithmetic of training on these examples."""
        source, target = (sum(map(len, side)) for side in zip(*examples, strict=True))
        read = [n for n, stack in ((source, self.encoder), (target, self.decoder)) if stack.layers]
        length = sum(read) / (len(read) * len(examples))
        return self.settings.flops(len(self.output_layer()[0]), source, target, length)
