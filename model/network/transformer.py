"""The whole model (figure 1), with its embeddings and positions (sections 3.4 and 3.5)."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernels.cpu import log_softmax
from ..settings import ModelSettings
from ..tokens import Tokens
from .attention import FullAttention
from .base import Attention, Decoder, Inputs, Network
from .cache import KVCache
from .dropout import Dropout, WordDropout
from .layers import DecoderLayer, EncoderLayer, OutputTransform, Stack, layer_norm
from .loss import ChunkLoss, loss_and_gradient, r_drop_loss_and_gradient, smoothed_cross_entropy
from .packing import Memory, Packed, Packing

NewAttention = Callable[[bool], Attention]  # makes a layer's self-attention, causal or not


def sinusoids(length: int, d_model: int) -> Tensor:
    """PE(pos, 2i) = sin(pos / 10000^(2i / d_model)), and PE(pos, 2i + 1) is its cosine."""
    exponents = torch.arange(0, d_model, 2, dtype=torch.float64) / d_model
    angles = torch.arange(length)[:, None] / 10_000**exponents
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :d_model].float()


class Embedding(nn.Module):
    """One matrix serves both languages and the output layer, so there are no ties to break."""

    positions: Tensor | None

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        shape = settings.max_length, settings.d_model
        root = settings.d_model**0.5
        self.scale = root if settings.scale_embeddings else 1.0
        self.weight = nn.Parameter(torch.randn(vocab_size, settings.d_model) / root)
        if settings.positions == "learned":  # as loud beside the tokens as a sinusoid
            self.positions = nn.Parameter(torch.randn(shape) * (0.5**0.5 * (self.scale / root)))
        elif settings.positions == "rotary":  # which attention applies
            self.positions = None
        else:
            table = sinusoids(*shape)
            if settings.positions == "sinusoidal_halves":
                table = torch.cat([table[:, 0::2], table[:, 1::2]], dim=1)
            self.register_buffer("positions", table, persistent=False)
        self.bias = nn.Parameter(torch.zeros(vocab_size)) if settings.output_bias else None
        self.start = nn.Parameter(torch.zeros(shape[1])) if settings.start_vector else None
        self.norm = layer_norm(settings, settings.embedding_norm)
        self.dropout = Dropout(settings.dropout)
        self.word_dropout = WordDropout(settings.word_dropout)

    def forward(self, tokens: Tensor, positions: Tensor, *, start: bool = False) -> Tensor:
        x = self.word_dropout(torch.embedding(self.weight, tokens))
        if start and self.start is not None:
            x = torch.where(positions[:, None] == 0, self.start, x)
        x = x * self.scale
        if self.positions is not None:
            x = x + torch.embedding(self.positions, positions)
        return cast(Tensor, self.dropout(self.norm(x)))


class Transformer(Network):
    """An encoder and a decoder. `families.py` has the models with only one of them."""

    def __init__(self, settings: ModelSettings, vocab_size: int, attention: NewAttention) -> None:
        super().__init__(settings)
        self.embedding = Embedding(settings, vocab_size)
        encoder = [EncoderLayer(settings, attention(False)) for _ in range(settings.encoder_layers)]
        decoder = [DecoderLayer(settings, attention(True)) for _ in range(settings.decoder_layers)]
        if encoder:
            self.encoder = Stack(encoder, settings)
        if decoder:
            self.decoder = Stack(decoder, settings)
        self.transform = OutputTransform(settings) if settings.output_transform else nn.Identity()
        self.chunk_loss: ChunkLoss = loss_and_gradient  # compiling for a GPU replaces it
        for name, module in self.named_modules():  # a user's attention keeps its own weights
            if isinstance(module, nn.Linear) and ".attention." not in name:
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)

    def recompute_activations(self) -> None:
        for stack in (each for each in self.children() if isinstance(each, Stack)):
            stack.recompute = True

    def encode(self, source: Packed) -> Memory:
        x = self.embedding(source.tokens, source.positions)
        return Memory(self.encoder(x, source.packing), source.packing)

    def states(self, inputs: Inputs) -> Tensor:
        """The state (N, D) from which each target token is predicted."""
        prefix = inputs.prefix
        x = self.embedding(prefix.tokens, prefix.positions, start=True)
        return cast(Tensor, self.decoder(x, prefix.packing, self.encode(inputs.source), None))

    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        """Its weight and bias."""
        return self.embedding.weight, self.embedding.bias

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(self.transform(states), *self.output_layer())

    def forward(self, inputs: Inputs) -> Tensor:
        return self.logits(self.states(inputs))

    def loss(self, inputs: Inputs, smoothing: float) -> Tensor:
        """The same as any network's, but without ever holding all logits."""
        return self._loss_of(self.states(inputs), inputs, smoothing, self.chunk_loss)

    def r_drop_loss(self, inputs: Inputs, smoothing: float, weight: float) -> Tensor:
        passes = torch.stack([self.states(inputs), self.states(inputs)], dim=1)
        chunk_loss = partial(r_drop_loss_and_gradient, weight=weight)
        return self._loss_of(passes, inputs, smoothing, chunk_loss) / 2

    def _loss_of(
        self, states: Tensor, inputs: Inputs, smoothing: float, chunk_loss: ChunkLoss
    ) -> Tensor:
        states, gold = self.transform(states), inputs.target.tokens
        if inputs.predictions < len(gold):
            states, gold = states[: inputs.predictions], gold[: inputs.predictions]
        weight, bias = self.output_layer()
        if bias is not None:  # the weight of an input that is always 1
            weight = torch.cat([weight, F.pad(bias[:, None], (0, 7))], dim=1)  # 8, for alignment
            states = F.pad(states, (0, 8), value=1)
        return smoothed_cross_entropy(states, weight, gold, smoothing, chunk_loss)

    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        return CachedDecoder(self, sources)

    def flops(self, source_tokens: int, target_tokens: int, length: float) -> float:
        tokens = {"source": source_tokens, "target": target_tokens}
        products = (tokens[side] * (each + length * more) for side, each, more in self._products)
        return 6 * sum(products)  # each has an addition, and the backward pass costs twice as much

    @cached_property
    def _products(self) -> list[tuple[str, int, int]]:
        """For each module: whose tokens it sees, and its multiplications for a token and a key."""
        found = [("target", self.output_layer()[0].numel(), 0)]
        for name, module in self.named_modules():
            reads_memory = ".cross_attention." in name and name.endswith(("w_k", "w_v"))
            side = "source" if name.startswith("encoder") or reads_memory else "target"
            if isinstance(module, nn.Linear):
                found.append((side, module.weight.numel(), 0))
            elif isinstance(module, FullAttention):  # the cost of another kind is not known
                found.append((side, 0, self.settings.heads * sum(self.settings.head_widths)))
        return found


class CachedDecoder:
    """The decoder, run on new positions alone, with the keys and values of the earlier ones."""

    def __init__(self, model: Transformer, sources: Sequence[Tokens]) -> None:
        self.model, self.cache = model, KVCache()
        self.memory = model.encode(Packed.of(sources, model.device)).paged() if sources else None

    def step(self, prefixes: Tensor) -> Tensor:
        model, known, length = self.model, self.cache.table.shape[1], prefixes.shape[2]
        self.cache.allocate(tokens := prefixes[:, :, known:].flatten(0, 1))
        positions = torch.arange(known, length, device=tokens.device)
        x = model.embedding(tokens, positions, start=self.memory is not None).flatten(0, 1)
        packing = Packing(len(tokens), length - known, positions=positions.repeat(len(tokens)))
        states = packing.pad(model.decoder(x, packing, self.memory, self.cache))[:, -1]
        return log_softmax(model.logits(states)).view(*prefixes.shape[:2], -1)

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        self.cache.table = self.cache.table[hypotheses]
        if self.memory and len(sentences) < self.memory.packing.batch_size:
            self.memory = self.memory.paged(sentences)
