"""The whole model (figure 1), with its embeddings and positions (sections 3.4 and 3.5)."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from ..kernels.cpu import log_softmax
from ..settings import ModelSettings
from ..tokens import Tokens
from .attention import FullAttention
from .base import Attention, Decoder, Inputs, LinearOutputNetwork
from .cache import KVCache
from .dropout import Dropout, WordDropout
from .layers import DecoderLayer, EncoderLayer, OutputTransform, Stack, layer_norm
from .packing import Memory, Packed, Packing

NewAttention = Callable[[bool], Attention]  # makes a layer's self-attention, causal or not


def sinusoids(length: int, d_model: int) -> Tensor:
    """Return the table (length, d_model) of sinusoidal position encodings (section 3.5).

    PE(pos, 2i) = sin(pos / 10000^(2i / d_model)), and PE(pos, 2i + 1) is the matching cosine.
    """
    exponents = torch.arange(0, d_model, 2, dtype=torch.float64) / d_model
    angles = torch.arange(length)[:, None] / 10_000**exponents
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :d_model].float()


class Embedding(nn.Module):
    """The token embeddings and position encodings (sections 3.4 and 3.5).

    One matrix serves both languages and the output layer, so there are no tied weights to break.
    """

    positions: Tensor | None

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        shape = settings.max_length, settings.d_model
        sqrt_d = settings.d_model**0.5
        self.scale = sqrt_d if settings.scale_embeddings else 1.0
        self.weight = nn.Parameter(torch.randn(vocab_size, settings.d_model) / sqrt_d)
        if settings.positions == "learned":
            # Beside the tokens' embeddings, these start out as large as sinusoids would be.
            std = 0.5**0.5 * (self.scale / sqrt_d)
            self.positions = nn.Parameter(torch.randn(shape) * std)
        elif settings.positions == "rotary":
            self.positions = None  # The attention layers apply rotary positions.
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
        """Return the scaled embeddings of the tokens, plus the encodings of their positions.

        With `start`, a model that has a start vector puts it in place of the token at position 0.
        """
        x = self.word_dropout(torch.embedding(self.weight, tokens))
        if start and self.start is not None:
            x = torch.where(positions[:, None] == 0, self.start, x)
        x = x * self.scale
        if self.positions is not None:
            x = x + torch.embedding(self.positions, positions)
        return cast(Tensor, self.dropout(self.norm(x)))


class _Multiplications(NamedTuple):
    """The number of multiplications that one module does in a forward pass."""

    side: str  # whose tokens the module reads: "source" or "target"
    per_token: int = 0
    per_token_and_key: int = 0


class Transformer(LinearOutputNetwork):
    """The encoder-decoder Transformer. `families.py` has the models with only one stack."""

    def __init__(self, settings: ModelSettings, vocab_size: int, attention: NewAttention) -> None:
        super().__init__(settings)
        self.vocab_size = vocab_size
        self.embedding = Embedding(settings, vocab_size)
        encoder = [EncoderLayer(settings, attention(False)) for _ in range(settings.encoder_layers)]
        decoder = [DecoderLayer(settings, attention(True)) for _ in range(settings.decoder_layers)]
        if encoder:
            self.encoder = Stack(encoder, settings)
        if decoder:
            self.decoder = Stack(decoder, settings)
        self.transform = OutputTransform(settings) if settings.output_transform else nn.Identity()
        for name, module in self.named_modules():
            # A user's attention keeps the initial weights that it chose.
            if isinstance(module, nn.Linear) and ".attention." not in name:
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)

    def recompute_activations(self) -> None:
        """Turn on activation checkpointing in the encoder and the decoder, to save memory."""
        for module in self.children():
            if isinstance(module, Stack):
                module.recompute = True

    def encode(self, source: Packed) -> Memory:
        """Embed the source tokens, run the encoder on them, and return its output."""
        x = self.embedding(source.tokens, source.positions)
        return Memory(self.encoder(x, source.packing), source.packing)

    def states(self, inputs: Inputs) -> Tensor:
        """Return the final hidden states (N, D) from which the target tokens are predicted."""
        prefix = inputs.prefix
        x = self.embedding(prefix.tokens, prefix.positions, start=True)
        memory = self.encode(inputs.source)
        return cast(Tensor, self.decoder(x, prefix.packing, memory, None))

    def probe(self, texts: Sequence[Tokens], below_head: bool) -> Tensor:
        """Return the logits on some texts, or with `below_head` the encoder's states."""
        if below_head:
            return self.encode(Packed.of(texts, self.device)).states
        return super().probe(texts, below_head)

    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and the bias, if any, of the layer that turns states into logits."""
        return self.embedding.weight, self.embedding.bias

    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        """Encode the sources, if there are any, and return a decoder with an empty KV cache."""
        return CachedDecoder(self, sources)

    def flops(self, source_tokens: int, target_tokens: int, length: float) -> float:
        """Estimate the floating-point operations of training on so many tokens.

        `length` is the typical sentence length, on which the cost of attention depends.
        """
        tokens = {"source": source_tokens, "target": target_tokens}
        multiplications = sum(
            tokens[module.side] * (module.per_token + length * module.per_token_and_key)
            for module in self._multiplications
        )
        # Each comes with an addition, and the backward pass costs twice as much as the forward.
        return 6 * multiplications

    @cached_property
    def _multiplications(self) -> list[_Multiplications]:
        """The multiplication counts of the output layer, each linear layer and each attention."""
        output_weight, _ = self.output_layer()
        counts = [_Multiplications("target", per_token=output_weight.numel())]
        for name, module in self.named_modules():
            reads_memory = ".cross_attention." in name and name.endswith(("w_k", "w_v"))
            side = "source" if name.startswith("encoder") or reads_memory else "target"
            if isinstance(module, nn.Linear):
                counts.append(_Multiplications(side, per_token=module.weight.numel()))
            elif isinstance(module, FullAttention):  # The cost of other kinds is not known.
                width = self.settings.heads * sum(self.settings.head_widths)
                counts.append(_Multiplications(side, per_token_and_key=width))
        return counts


class CachedDecoder:
    """A step-by-step decoder that reads only the new positions, and caches keys and values."""

    def __init__(self, model: Transformer, sources: Sequence[Tokens]) -> None:
        self.model = model
        self.cache = KVCache()
        self.memory = model.encode(Packed.of(sources, model.device)).paged() if sources else None

    def step(self, prefixes: Tensor) -> Tensor:
        """Return the log-probabilities (B, W, V) of the token after each prefix (B, W, T)."""
        model = self.model
        batch_size, width, length = prefixes.shape
        cached = self.cache.table.shape[1]
        tokens = prefixes[:, :, cached:].flatten(0, 1)
        self.cache.allocate(tokens)
        positions = torch.arange(cached, length, device=tokens.device)
        x = model.embedding(tokens, positions, start=self.memory is not None).flatten(0, 1)
        packing = Packing(len(tokens), length - cached, positions=positions.repeat(len(tokens)))
        states = model.decoder(x, packing, self.memory, self.cache)
        last_states = packing.pad(states)[:, -1]
        return log_softmax(model.logits(last_states)).view(batch_size, width, -1)

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        """Keep these of the B sentences and these of the B * W hypotheses, in this order."""
        self.cache.table = self.cache.table[hypotheses]
        if self.memory and len(sentences) < self.memory.packing.batch_size:
            self.memory = self.memory.paged(sentences)
