"""The interfaces of a network, of its step-by-step decoder and of an attention."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import RunError
from ..settings import LoraSettings, ModelSettings
from ..shape import NetworkShape
from ..tokens import TokenBatch, Tokens
from . import adapters
from .blocks import listed_layers
from .growth import grown
from .packing import Layout, Packed, filled_up

LONGEST_ROUNDED_TEXT = 128  # Attention may pad a filler to the longest text, at the cost of one.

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


class Candidates(NamedTuple):
    """The tokens among which a sampled softmax chooses. They include every gold token."""

    tokens: Tensor  # in rising order
    log_chances: Tensor  # the log-probability that each one is among a micro-batch's candidates


@dataclass(frozen=True)
class Inputs:
    """A batch in the form that a network reads, on that network's device."""

    source: Packed  # what the first stack reads
    target: Packed  # the gold tokens
    predictions: int  # the target's real tokens; any after them only fill up a fixed size
    candidates: Candidates | None = field(default=None, kw_only=True)  # None is all tokens

    @property
    def prefix(self) -> Packed:
        """The decoder's input: the target shifted right, so that an end token starts each."""
        return replace(self.target, tokens=self.target.tokens.roll(1))


class Network(nn.Module, ABC):
    """A model that makes logits: of a whole batch in training, and step by step in a search."""

    name = "This network"  # how a message begins that speaks of it
    is_thread_safe = True  # whether several threads may search with it at once
    vocab_size = 0  # the number of logits for each prediction

    def __init__(self, settings: NetworkShape) -> None:
        super().__init__()
        self.settings = settings
        self.layout: Layout = "tight"  # of training's batches; compiling for a GPU changes it
        self.rounds_token_counts = False  # whether training's batches are filled up to few sizes
        self.parent_shapes: dict[str, torch.Size] = {}  # of the weights that `start_from` has set
        self.unchanged: set[str] = set()  # the names of the weights that LoRA leaves the parent's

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

    def place(self, device: torch.device | str) -> None:
        """Move a loaded network to a device, where it computes in the dtype that suits both."""
        self.to(device)

    def start_from(self, weights: Mapping[str, Tensor], same_labels: bool) -> None:
        """Set the weights to a parent model's, with new rows for the tokens that the parent lacks.

        A classifier with other labels keeps its own new head.
        """
        initial = self.state_dict()
        inherited = {
            name: grown(weight, initial.get(name, weight).shape)
            for name, weight in weights.items()
            if same_labels or not name.startswith(adapters.HEAD)
        }
        self.load_state_dict(initial | inherited)
        self.parent_shapes = {name: weights[name].shape for name in inherited}

    def load_as_parent_of(self, child: "Network", weights: Mapping[str, Tensor]) -> bool:
        """Load a parent model's weights untouched, to compare with a network that starts from it.

        The result is False if they lack a part of the child's head.
        """
        self.load(weights)
        return True

    def probe(self, texts: Sequence[Tokens], below_head: bool) -> Tensor:
        """Return the logits at every token of some texts, or a classifier's for each text.

        With `below_head`, a network that can have another head returns its hidden states instead.
        """
        given = texts if self.settings.encoder_layers else [text[-1:] for text in texts]
        positions = [np.arange(len(text)) for text in texts]
        logits: Tensor = self(self.pack(TokenBatch(given, texts, positions)))
        return logits

    def add_adapters(self, settings: LoraSettings) -> None:
        """Freeze the weights that `start_from` has set, and add LoRA's adapters to train instead.

        A matrix that is frozen already gets no adapter. A new head and new tokens are trained in
        full.
        """
        self.unchanged = adapters.add_adapters(self, settings, self.parent_shapes)
        if not any(weight.requires_grad for weight in self.parameters()):
            raise RunError("finetune.lora finds no matrix to adapt that finetune.freeze leaves.")

    def quantize_frozen(self, device: torch.device) -> None:
        """Quantize the matrices under the adapters on a device, if LoRA's settings ask for that."""

    def checkpoint_tensors(self) -> dict[str, Tensor]:
        """Return what a checkpoint stores: the state dict, less what LoRA leaves the parent's."""
        tensors = self.state_dict()
        return {name: tensor for name, tensor in tensors.items() if name not in self.unchanged}

    def blocks(self) -> list[nn.Module]:
        """Return the modules whose weights are read only while they run, in the order of a pass."""
        return list(listed_layers(self))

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
        is_short = max(map(len, sides[0])) <= LONGEST_ROUNDED_TEXT
        is_rounded = layout == "fixed" or (self.training and self.rounds_token_counts and is_short)
        filled = filled_up(sides) if is_rounded else sides
        return [Packed.of(side, self.device, layout) for side in filled]

    @abstractmethod
    def forward(self, inputs: Inputs) -> Tensor:
        """Return the logits (N, V) of each target token."""

    @abstractmethod
    def start_decoding(self, sources: Sequence[Tokens]) -> Decoder:
        """Encode the sources, and return a step-by-step decoder. A language model has no source."""

    def hypothesis_bytes(self, source_length: int, target_length: int) -> int:
        """Estimate the most memory that a search takes for one hypothesis, beside the weights."""
        shape = self.settings
        cache_width = shape.heads * sum(shape.head_widths)
        return self._hypothesis_bytes(source_length, target_length, cache_width, value_bytes=4)

    def _hypothesis_bytes(
        self, source_length: int, target_length: int, cache_width: int, value_bytes: int
    ) -> int:
        """Estimate a hypothesis's memory, given the values that a layer caches for each token.

        It has a cache, one layer's activations on the whole source, and a few copies of its logits.
        """
        shape = self.settings
        cache = shape.decoder_layers * cache_width * (source_length + target_length)
        per_token = 4 * shape.d_model + 3 * shape.d_ff + 2 * shape.heads * source_length
        return value_bytes * (cache + per_token * source_length) + 16 * self.vocab_size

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
