"""The sizes of a network that is ready to train, counted on PyTorch's meta device."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ... import InputError
from ..description import Backend
from ..network.base import LinearOutputNetwork, Network
from ..settings import LoraSettings

FP32 = 4  # bytes
INT4_BITS = 4.5  # for each weight, with its share of its block's scale
# What follows a module's name in those of its weights, with or without adapters.
WEIGHT_SUFFIX = re.compile(r"\.(base_layer\..*|lora_[AB]\..*|parametrizations\..*|\w+)$")
NUMBERED_LAYER = re.compile(r".*?\.\d+\b")
MOST_LAYERS = 4096  # Even without values, each takes some milliseconds to build.
OUTSIDE = ""  # the name of the part that holds all that lies in no layer
DISTINCT_GOLD_TOKENS = 900  # in a micro-batch on a CPU, roughly
Freeze = Callable[[Iterable[str]], Iterable[str]]  # chooses, among weights' names, those to freeze


class Lengths(NamedTuple):
    """The mean number of tokens that an example gives, and the number that it has to predict."""

    given: float
    predicted: float

    @property
    def longer_side(self) -> float:
        """The tokens that an example counts for in a batch."""
        return max(self.given, self.predicted, 1)


@dataclass
class Part:
    """The sizes of one layer, or of all that lies outside the layers."""

    in_encoder: bool = False
    trained: int = 0  # parameters
    frozen: int = 0
    frozen_bytes: int = 0
    mapped_bytes: int = 0  # how many of those a CPU reads straight from the parent's files
    as_stored: int = 0  # frozen parameters that are multiplied without a lasting copy
    matrices: int = 0  # the parameters that tokens are multiplied by
    # For each token, the backward pass needs every matrix's input and output, and every norm's
    # input. These are the numbers of those values.
    matrix_activations: int = 0
    norm_activations: int = 0

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.trained + self.frozen


@dataclass(frozen=True)
class Outline:
    """All that the memory and the time of a training need to know of its network."""

    network: Network  # It has shapes and no values.
    parameters: int  # without adapters
    layers: list[Part]
    outside: Part
    outputs: int  # the logits of one prediction
    template_tokens: int  # that a prompt adds to each text
    lora: LoraSettings | None
    model_bytes: int  # of the finished model's weights
    can_quantize: bool  # whether LoRA can hold its frozen matrices in 4 bits

    @property
    def parts(self) -> list[Part]:
        """The layers, and what lies outside them."""
        return [*self.layers, self.outside]

    @property
    def trained(self) -> int:
        """The number of parameters that training changes, with those of any adapters."""
        return sum(part.trained for part in self.parts)

    @property
    def layer_parameters(self) -> int:
        """The number of parameters in the layers, which leaves out the embeddings."""
        return sum(part.size for part in self.layers)

    @property
    def checkpointed(self) -> int:
        """The number of weights in a checkpoint. With LoRA, it holds only the trained ones."""
        return self.trained if self.lora else self.parameters

    @property
    def largest_trained(self) -> int:
        """The number of values in the largest weight that is trained."""
        sizes = (weight.numel() for weight in self.network.parameters() if weight.requires_grad)
        return max(sizes, default=0)

    @property
    def fuses_loss(self) -> bool:
        """Whether the loss is computed a few rows of logits at a time."""
        return isinstance(self.network, LinearOutputNetwork)

    @property
    def can_recompute(self) -> bool:
        """Whether the network has activation checkpointing, which a user's own does not."""
        return type(self.network).recompute_activations is not Network.recompute_activations

    def tokens_through(self, part: Part, lengths: Lengths) -> float:
        """Return how many tokens of one example pass through a part of the network."""
        shape = self.network.settings
        text = lengths.given + self.template_tokens
        if not shape.encoder_layers:  # The one stack reads the text, and then its answer.
            return text + lengths.predicted
        if part.in_encoder or not shape.decoder_layers:
            return text
        return lengths.longer_side if part is self.outside else lengths.predicted

    def example_flops(self, lengths: Lengths, hypotheses: int = 1) -> float:
        """Estimate the floating-point operations of training on one text, with so many answers."""
        length = lengths.longer_side
        lengths = lengths._replace(predicted=hypotheses * lengths.predicted)
        many = 100  # The mean lengths are fractions.
        given = round(many * lengths.given)
        predicted = round(many * lengths.predicted)
        if counted := self.network.flops(given, predicted, length):
            return counted / many
        # A user's network counts none. Each weight takes 2 operations forward, and 4 backward.
        return 6 * sum(part.matrices * self.tokens_through(part, lengths) for part in self.parts)

    def flops_spared(self, lengths: Lengths, sampled_softmax: int) -> float:
        """Estimate how many of an example's operations a softmax with so many samples saves."""
        if not (sampled_softmax and self.fuses_loss):
            return 0.0
        left_out = max(0, self.outputs - DISTINCT_GOLD_TOKENS - sampled_softmax)
        return 6 * left_out * self.network.settings.d_model * lengths.predicted


def outline_of(
    backend: Backend,
    vocab_size: int,
    labels: int = 0,
    freeze: Freeze = lambda names: (),
    lora: LoraSettings | None = None,
) -> Outline:
    """Build a backend's network without values, freeze and adapt it as asked, and count it."""
    depth = backend.shape.encoder_layers + backend.shape.decoder_layers
    if depth > MOST_LAYERS:
        raise InputError(f"The model has {depth:,} layers, and can have at most {MOST_LAYERS:,}.")
    with torch.random.fork_rng(devices=[]):  # The caller's random numbers are not ours to spend.
        network = _without_values(backend, vocab_size, labels)
        parameters = network.size
        weights = network.state_dict(keep_vars=True)
        for name in freeze(weights):
            weights[name].requires_grad_(False)
        parts: dict[str, Part] = defaultdict(Part)
        tables = _tables(network)
        output_layer = _output_layer(network, vocab_size)
        _count_activations(network, tables, output_layer, parts, trains_norms=not lora)
        adaptable = {weight for weight in network.parameters() if weight.requires_grad}
        if lora:
            network.parent_shapes = {name: weight.shape for name, weight in weights.items()}
            with torch.device("meta"):
                network.add_adapters(LoraSettings(rank=lora.rank))
    quantized: set[Tensor] = set()
    if lora and lora.base:
        matrices: set[Tensor] = {weight for weight in adaptable if weight.ndim == 2}
        quantized = matrices - tables - {output_layer}
    _count_weights(network, tables, parts, quantized, backend.mapped_dtype)
    outside = parts.pop(OUTSIDE, Part())
    layers = [replace(part, in_encoder="encoder" in name) for name, part in parts.items()]
    outputs = labels or (vocab_size if output_layer is None else len(output_layer))
    stored_dtype = getattr(torch, backend.mapped_dtype or "float32")
    return Outline(
        network=network,
        parameters=parameters,
        layers=layers,
        outside=outside,
        outputs=outputs,
        template_tokens=backend.template_tokens,
        lora=lora,
        model_bytes=parameters * stored_dtype.itemsize,
        can_quantize=backend.mapped_dtype is not None,
    )


def _without_values(backend: Backend, vocab_size: int, labels: int) -> Network:
    """Build a backend's network on the meta device."""
    try:
        with torch.device("meta"):
            return backend.new_network(vocab_size, labels)
    except (RuntimeError, TypeError):
        if not backend.user_code:
            raise
        # A user's module may read the values of its tensors while it is built.
        return backend.new_network(vocab_size, labels).to("meta")


def _output_layer(network: Network, vocab_size: int) -> Tensor | None:
    """Return the matrix that makes a logit for each token, if the network has a known one."""
    if isinstance(network, LinearOutputNetwork):
        return network.output_layer()[0]
    rows = {len(table) for table in _tables(network) if len(table) >= vocab_size}
    linear_weights = [layer.weight for layer in network.modules() if isinstance(layer, nn.Linear)]
    return next((weight for weight in reversed(linear_weights) if len(weight) in rows), None)


def _count_weights(
    network: Network,
    tables: set[Tensor],
    parts: dict[str, Part],
    quantized: set[Tensor],
    mapped_dtype: str | None,
) -> None:
    """Add to each part the number of its trained and frozen weights, and the latter's bytes."""
    for name, weight in network.named_parameters():
        part = parts[_part_of(name, weight.ndim > 1 and weight not in tables)]
        if weight.requires_grad:
            part.trained += weight.numel()
            continue
        part.frozen += weight.numel()
        if weight in quantized:
            part.frozen_bytes += round(weight.numel() * INT4_BITS / 8)
            part.as_stored += weight.numel()
        elif mapped_dtype and weight.ndim > 1:
            stored_bytes = weight.numel() * getattr(torch, mapped_dtype).itemsize
            part.frozen_bytes += stored_bytes
            part.mapped_bytes += stored_bytes
            part.as_stored += weight.numel()
        else:
            part.frozen_bytes += FP32 * weight.numel()


def _count_activations(
    network: Network,
    tables: set[Tensor],
    output_layer: Tensor | None,
    parts: dict[str, Part],
    trains_norms: bool,
) -> None:
    """Add to each part the sizes of its matrices, and of what they and its norms keep."""
    for name, weight in network.named_parameters():
        part = parts[_part_of(name, weight.ndim > 1 and weight not in tables)]
        if weight is output_layer:  # Its outputs are the logits, which are counted apart.
            part.matrices += weight.numel()
        elif weight.ndim > 1 and weight not in tables:
            part.matrices += weight.numel()
            part.matrix_activations += weight.shape[0] + weight.shape[1]
    for name, module in network.named_modules():
        scale = getattr(module, "weight", None)
        if "Norm" in type(module).__name__ and isinstance(scale, Tensor):
            # Only LayerNorm is one operation. The others keep their output to train their scale.
            keeps_output = trains_norms and not isinstance(module, nn.LayerNorm)
            copies = 2 if keeps_output else 1
            part = parts[_part_of(f"{name}.weight", is_matrix=False)]
            part.norm_activations += copies * scale.numel()


def _tables(network: Network) -> set[Tensor]:
    """Return the network's tables of tokens and of positions, in which rows are looked up."""
    return {
        weight
        for module in network.modules()
        if "Embedding" in type(module).__name__
        for weight in module.parameters(recurse=False)
    }


def _part_of(weight_name: str, is_matrix: bool) -> str:
    """Return the name of the layer that holds a weight, such as `encoder.layers.0`, or OUTSIDE.

    A matrix that lies in no numbered layer, such as an untied output layer, is a layer by itself.
    """
    module = WEIGHT_SUFFIX.sub("", weight_name)
    if layer := NUMBERED_LAYER.match(module):
        return layer[0]
    return module if is_matrix else OUTSIDE
