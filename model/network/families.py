"""The Transformers with one stack. Each says what it reads of an example, and where it predicts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from ..tokens import Example
from .base import Inputs
from .packing import Packed
from .transformer import NewAttention, Transformer


class DecoderOnly(Transformer):
    """GPT. An example is one token, and the window of tokens that follow it."""

    def states(self, inputs: Inputs) -> Tensor:
        x = self.embedding(inputs.source.tokens, inputs.source.positions)
        return cast(Tensor, self.decoder(x, inputs.source.packing, None, None))


class EncoderOnly(Transformer):
    """BERT. An example is a text, and a row (place, token) for each token that it hides."""

    def collate(self, examples: Sequence[Example]) -> Inputs:
        texts, hidden = zip(*examples, strict=True)
        starts = np.cumsum([0, *map(len, texts)])
        places = [start + rows[:, 0] for start, rows in zip(starts, hidden, strict=False)]
        gold, where = (Packed.of(s, self.device) for s in ([h[:, 1] for h in hidden], places))
        target = replace(gold, positions=where.tokens)  # counted through the whole batch
        return Inputs(self.pack(texts)[0], target, len(target.tokens))

    def states(self, inputs: Inputs) -> Tensor:
        return self.encode(inputs.source).states.index_select(0, inputs.target.positions)


class SequenceClassifier(Transformer):
    """It reads the mean of the encoder's states. An example is a text and its label."""

    def __init__(
        self, settings: ModelSettings, vocab_size: int, attention: NewAttention, labels: int
    ) -> None:
        super().__init__(settings, vocab_size, attention)
        shapes = {"weight": (labels, settings.d_model), "bias": (labels,)}
        self.head = nn.ParameterDict({name: torch.zeros(shape) for name, shape in shapes.items()})

    def collate(self, examples: Sequence[Example]) -> Inputs:
        texts, labels = zip(*examples, strict=True)
        return Inputs(self.pack(texts)[0], Packed.of(labels, self.device), len(labels))

    def states(self, inputs: Inputs) -> Tensor:
        source, real = inputs.source, slice(inputs.predictions)  # the rest fill up a fixed size
        states, texts = self.encode(source).states, (source.positions == 0).cumsum(0) - 1
        sums = states.new_zeros(source.packing.batch_size, states.shape[1])
        lengths = sums[:, :1].index_add(0, texts, torch.ones_like(states[:, :1]))
        return sums.index_add(0, texts, states)[real] / lengths[real]

    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.head["weight"], self.head["bias"]
