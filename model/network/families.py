"""The models with one stack. Each says what it reads of an example, and where it predicts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn

from ..settings import ModelSettings
from .attention import OwnSentence
from .layers import EncoderLayer
from .packing import Packed
from .transformer import Example, Inputs, Transformer

if TYPE_CHECKING:  # training needs no SentencePiece
    from ..folder import ModelFolder


class DecoderOnly(Transformer):
    """GPT. An example is one token, and the window of tokens that follow it."""

    decoder_layer = EncoderLayer

    def pack(self, examples: Sequence[Example]) -> Inputs:
        read = [np.concatenate([first, window[:-1]]) for first, window in examples]
        source, target = self._packed(read, [window for _, window in examples])
        return Inputs(source, target, self.predictions(examples))

    def forward(self, source: Packed, target: Packed) -> Tensor:
        x = self.embedding(source.tokens, source.positions)
        states: Tensor = self.decoder(x, OwnSentence(source.packing, causal=True))
        return states


class EncoderOnly(Transformer):
    """BERT. An example is a text, and a row (place, token) for each token that it hides."""

    def pack(self, examples: Sequence[Example]) -> Inputs:
        texts, hidden = zip(*examples, strict=True)
        starts = np.cumsum([0, *map(len, texts)])
        places = [start + rows[:, 0] for start, rows in zip(starts, hidden, strict=False)]
        gold, where = (Packed.of(s, self.device) for s in ([h[:, 1] for h in hidden], places))
        target = replace(gold, positions=where.tokens)  # counted through the whole batch
        return Inputs(self._packed(texts)[0], target, self.predictions(examples))

    def forward(self, source: Packed, target: Packed) -> Tensor:
        return self.encode(source).states.index_select(0, target.positions)


class Pooled(Transformer):
    """A classifier, on the mean of the encoder's states. An example is a text and its label."""

    def __init__(self, settings: ModelSettings, vocab_size: int, labels: int) -> None:
        super().__init__(settings, vocab_size)
        shapes = {"weight": (labels, settings.d_model), "bias": (labels,)}
        self.head = nn.ParameterDict({name: torch.zeros(shape) for name, shape in shapes.items()})

    def pack(self, examples: Sequence[Example]) -> Inputs:
        texts, labels = zip(*examples, strict=True)
        return Inputs(self._packed(texts)[0], Packed.of(labels, self.device), len(labels))

    def forward(self, source: Packed, target: Packed) -> Tensor:
        states, texts = self.encode(source).states, (source.positions == 0).cumsum(0) - 1
        sums = states.new_zeros(source.packing.sentences, states.shape[1])
        lengths = sums[:, :1].index_add(0, texts, torch.ones_like(states[:, :1]))
        real = slice(len(target.tokens))  # any after them only fill up a fixed size
        return sums.index_add(0, texts, states)[real] / lengths[real]

    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.head["weight"], self.head["bias"]


def new_network(settings: ModelSettings, vocab_size: int, labels: int = 0) -> Transformer:
    if labels:
        return Pooled(settings, vocab_size, labels)
    if not settings.decoder_layers:
        return EncoderOnly(settings, vocab_size)
    return (Transformer if settings.encoder_layers else DecoderOnly)(settings, vocab_size)


def stored_network(folder: "ModelFolder", device: str | None = None) -> Transformer:
    """Ready to use, and on a GPU if there is one and no device is named."""
    weights = load(folder.weights)
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to spend
        size = len(weights["embedding.weight"])
        model = new_network(folder.settings, size, len(folder.task.labels))
    model.load_state_dict(weights)
    return model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
