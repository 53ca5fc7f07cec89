"""The interfaces of a network, of its step-by-step decoder and of an attention."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import ModelSettings, NetworkShape
from ..tokens import TokenBatch, Tokens
from .growth import grown
from .packing import Layout, Packed, filled_up

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


class Attention(Protocol):
    """The function at the heart of an attention layer, which a user may replace."""

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, key_mask: Tensor, causal: bool) -> Tensor:
        """Attend from q (B, H, T, K) to k and v (B, H, S, K), and return (B, H, T, K).

        `key_mask` is (B, S). The queries are the last T of the S positions. With `causal`, none
        sees a later position.
        """


class Decoder(Protocol):
    """A network at work on W hypotheses for each of B sentences, with whatever it has cached."""

    def step(self, prefixes: Tensor) -> Tensor:
        """Return the log-probabilities (B, W, V) of the token after each prefix (B, W, T).

        The prefixes are one token longer at each call.
        """

    def reorder(self, sentences: Tensor, hypotheses: Tensor) -> None:
        """Keep these of the B sentences and these of the B * W hypotheses, in this order."""


@dataclass(frozen=True)
class Inputs:
    """A batch in the form that a network reads, on that network's device."""

    source: Packed  # what the first stack reads
    target: Packed  # the gold tokens
    predictions: int  # the target's real tokens; any after them only fill up a fixed size

    @property
    def prefix(self) -> Packed:
        """The decoder's input: the target shifted right, so that an end token starts each."""
        return replace(self.target, tokens=self.target.tokens.roll(1))


class Network(nn.Module, ABC):
    """A model that makes logits: of a whole batch in training, and step by step in a search."""

    name = "This network"  # how a message begins that speaks of it

    def __init__(self, settings: NetworkShape) -> None:
        super().__init__()
        self.settings = settings
        self.layout: Layout = "tight"  # of training's batches; compiling for a GPU changes it

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return next(self.parameters()).device

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(weight.numel() for weight in self.parameters())

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Set the weights to those of a model folder."""
        self.load_state_dict(weights)

    def start_from(self, weights: Mapping[str, Tensor], same_labels: bool) -> None:
        """Set the weights to a parent model's, with new rows for the tokens that the parent lacks.

        A classifier with other labels keeps its own new head.
        """
        initial = self.state_dict()
        inherited = {
            name: grown(weight, initial.get(name, weight).shape)
            for name, weight in weights.items()
            if same_labels or not name.startswith("head.")
        }
        self.load_state_dict(initial | inherited)

    def recompute_activations(self) -> None:
        """Turn on activation checkpointing to save memory, if this network supports it."""

    def pack(self, batch: TokenBatch) -> Inputs:
        """Lay out a batch as this network reads it, and copy it to the device."""
        given = batch.given
        if not self.settings.encoder_layers:  # The one stack reads the given and the gold tokens.
            pairs = zip(batch.given, batch.gold, strict=True)
            given = [np.concatenate([start, gold[:-1]]) for start, gold in pairs]
        source, target = self._pack_sides(given, batch.gold)
        return Inputs(source, target, sum(map(len, batch.gold)))

    def _pack_sides(self, *sides: Sequence[Tokens]) -> list[Packed]:
        """Pack the sentences of each side of a batch end to end, in the current layout."""
        layout: Layout = self.layout if self.training else "tight"
        filled = filled_up(sides) if layout == "fixed" else sides
        return [Packed.of(side, self.device, layout) for side in filled]

    @abstractmethod
    def forward(self, inputs: Inputs) -> Tensor:
        """Return the logits (N, V) of each target token."""

    @abstractmethod
    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        """Encode the sources, and return a step-by-step decoder. A language model has no source."""

    def flops(self, source_tokens: int, target_tokens: int, length: float) -> float:
        """Estimate the operations of training on sentences of about this length. 0 is unknown."""
        return 0.0


def not_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function as it is, which is all that a network that is not compiled needs."""
    return function


class LinearOutputNetwork(Network):
    """A network whose logits are a linear layer of its states, so a loss can fuse with that layer.

    `compiled` turns a loss's function of logits and gold tokens into one that is compiled as the
    network's layers are.
    """

    transform: nn.Module  # between the final states and the output layer

    settings: ModelSettings

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.compiled: Compiler = not_compiled

    @abstractmethod
    def states(self, inputs: Inputs) -> Tensor:
        """Return the final hidden states (N, D) from which the target tokens are predicted."""

    @abstractmethod
    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and the bias, if any, of the layer that turns states into logits."""

    def logits(self, states: Tensor) -> Tensor:
        """Project final hidden states (N, D) to logits (N, V)."""
        return F.linear(self.transform(states), *self.output_layer())

    def forward(self, inputs: Inputs) -> Tensor:
        """Return the logits (N, V) of each target token."""
        return self.logits(self.states(inputs))


def checked(output: object, method: str, legend: str, shape: tuple[int, ...]) -> Tensor:
    """Return the output of a user's method, or raise ValueError if it is no tensor of `shape`."""
    if not isinstance(output, Tensor) or output.shape != shape:
        actual = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output)
        raise ValueError(f"{method} returned {actual}, but must return {legend}, here {shape}")
    return output
