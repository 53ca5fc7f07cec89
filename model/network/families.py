"""The Transformers with one stack: decoder-only, encoder-only, and the classifier."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from ..settings import ModelSettings
from ..tokens import TokenBatch
from .base import Inputs
from .packing import Packed
from .transformer import NewAttention, Transformer


class DecoderOnly(Transformer):
    """A Transformer that predicts each token from those before it, as GPT does."""

    def states(self, inputs: Inputs) -> Tensor:
        """Return the decoder's states (N, D), one for each token that it reads."""
        x = self.embedding(inputs.source.tokens, inputs.source.positions)
        return cast(Tensor, self.decoder(x, inputs.source.packing, None, None))


class EncoderOnly(Transformer):
    """A Transformer that reads a whole text and predicts at chosen positions, as BERT does."""

    def pack(self, batch: TokenBatch) -> Inputs:
        """Pack the texts, and the gold tokens with their positions in the whole packed batch."""
        starts = np.cumsum([0, *map(len, batch.given)])[:-1]
        places = [start + within for start, within in zip(starts, batch.positions, strict=True)]
        gold = Packed.of(batch.gold, self.device)
        target = replace(gold, positions=Packed.of(places, self.device).tokens)
        (source,) = self._pack_sides(batch.given)
        return Inputs(source, target, len(target.tokens))

    def states(self, inputs: Inputs) -> Tensor:
        """Return the encoder's states (N, D) at the positions where a token is predicted."""
        return self.encode(inputs.source).states.index_select(0, inputs.target.positions)


class SequenceClassifier(Transformer):
    """A Transformer that predicts a text's label from the mean of the encoder's states."""

    def __init__(
        self, settings: ModelSettings, vocab_size: int, attention: NewAttention, labels: int
    ) -> None:
        super().__init__(settings, vocab_size, attention)
        shapes = {"weight": (labels, settings.d_model), "bias": (labels,)}
        self.head = nn.ParameterDict({name: torch.zeros(shape) for name, shape in shapes.items()})

    def pack(self, batch: TokenBatch) -> Inputs:
        """Pack the texts, and one gold label for each."""
        (source,) = self._pack_sides(batch.given)
        return Inputs(source, Packed.of(batch.gold, self.device), len(batch.gold))

    def states(self, inputs: Inputs) -> Tensor:
        """Return the mean (B, D) of the encoder's states over each text."""
        source = inputs.source
        states = self.encode(source).states
        text_of_token = (source.positions == 0).cumsum(0) - 1
        zeros = states.new_zeros(source.packing.batch_size, states.shape[1])
        lengths = zeros[:, :1].index_add(0, text_of_token, torch.ones_like(states[:, :1]))
        real = slice(inputs.predictions)  # The other texts fill up a fixed size.
        return zeros.index_add(0, text_of_token, states)[real] / lengths[real]

    def output_layer(self) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias of the classification head."""
        return self.head["weight"], self.head["bias"]
