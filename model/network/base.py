"""What the rest of attnflow knows of a network, and what a network knows of an attention."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import ModelSettings
from ..tokens import Example, Tokens
from .growth import grown
from .packing import Layout, Packed, filled_up


class Attention(Protocol):
    def __call__(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        """From q (B, H, T, K), k and v (B, H, S, K) and key_mask (B, S) to (B, H, T, K).

        The queries are the last T of the S positions. With `causal`, none sees a later position.
        """


class Decoder(Protocol):
    """A network at work on W hypotheses for each of B sentences, with whatever it has cached."""

    def step(self, prefixes: Tensor) -> Tensor:
        """From prefixes (B, W, T), one token longer each time, to the next log p (B, W, V)."""

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        """Go on with these of the B sentences, and with these of all the B * W hypotheses."""


@dataclass(frozen=True)
class Inputs:
    """Examples, packed and on the network's device."""

    source: Packed  # what the first stack reads
    target: Packed
    predictions: int  # the target's real tokens; any after them only fill up a fixed size

    @property
    def prefix(self) -> Packed:
        """The target, "shifted right". The end token of one sentence starts the next."""
        return replace(self.target, tokens=self.target.tokens.roll(1))


class Network(nn.Module, ABC):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.layout: Layout = "tight"  # of training's batches; compiling for a GPU changes it

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Take a model folder's weights."""
        self.load_state_dict(weights)

    def start_from(self, weights: Mapping[str, Tensor], same_labels: bool) -> None:
        """Take a parent's weights, with new rows for the tokens that it lacks.

        A classifier with other labels keeps its own new head.
        """
        own = self.state_dict()
        kept = {
            name: grown(weight, own.get(name, weight).shape)
            for name, weight in weights.items()
            if same_labels or not name.startswith("head.")
        }
        self.load_state_dict(own | kept)

    def recompute_activations(self) -> None:
        """Keep fewer of them for the backward pass, if this network knows how."""

    def collate(self, examples: Sequence[Example]) -> Inputs:
        given, predicted = zip(*examples, strict=True)
        if not self.settings.encoder_layers:  # one token is given, and a window of others follows
            given = tuple(np.concatenate([first, window[:-1]]) for first, window in examples)
        source, target = self.pack(given, predicted)
        return Inputs(source, target, sum(map(len, predicted)))

    def pack(self, *sides: Sequence[Tokens]) -> list[Packed]:
        layout: Layout = self.layout if self.training else "tight"
        filled = filled_up(sides) if layout == "fixed" else sides
        return [Packed.of(side, self.device, layout) for side in filled]

    @abstractmethod
    def forward(self, inputs: Inputs) -> Tensor:
        """The logits (N, V) of each target token."""

    def loss(self, inputs: Inputs, smoothing: float) -> Tensor:
        """The label-smoothed cross-entropy (section 5.4), summed over the predictions."""
        gold = inputs.target.tokens
        return F.cross_entropy(self(inputs), gold, label_smoothing=smoothing, reduction="sum")

    def r_drop_loss(self, inputs: Inputs, smoothing: float, weight: float) -> Tensor:
        """R-Drop (Liang et al. 2021): two passes with their own dropout, which should agree."""
        gold, real = inputs.target.tokens[: inputs.predictions], slice(inputs.predictions)
        p, q = (self(inputs)[real].log_softmax(1, dtype=self._loss_dtype) for _ in range(2))
        both = p + q
        entropies = (1 - smoothing) * F.nll_loss(both, gold, reduction="sum")
        entropies = entropies - smoothing * both.mean(1).sum()
        divergences = ((p.exp() - q.exp()) * (p - q)).sum()
        return torch.div(entropies + weight * divergences, 2)

    @property
    def _loss_dtype(self) -> torch.dtype:
        return torch.promote_types(next(self.parameters()).dtype, torch.float32)

    @abstractmethod
    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        """Encode the sources. A language model has none."""

    def flops(self, source_tokens: int, target_tokens: int, length: float) -> float:
        """The arithmetic of training on sentences of about this length, or 0 if it is unknown."""
        return 0.0


def checked(output: object, method: str, legend: str, shape: tuple[int, ...]) -> Tensor:
    """What a user's method returned, if that has the shape that it should."""
    if not isinstance(output, Tensor) or output.shape != shape:
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output)
        raise ValueError(f"{method} returned {found}, but must return {legend}, here {shape}")
    return output
