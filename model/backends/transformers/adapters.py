"""LoRA for a model of `transformers`: PEFT adds the adapters, and they are merged on disk."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...libraries import peft
from ...network.adapters import scale_of
from ...settings import LoraSettings
from ...weights import ComputedWeights, release_pages
from .precision import Conv1D
from .quantization import Int4Linear

# How PEFT ends the names of its tensors, after the name of the layer that they belong to.
LORA_A = ".lora_A.default.weight"
LORA_B = ".lora_B.default.weight"
NEW_ROWS = ".token_adapter.trainable_tokens_delta.default"


def add_adapters(
    module: Any,
    settings: LoraSettings,
    trained_in_full: tuple[str, ...],
    new_tokens: list[int],
) -> None:
    """Freeze a model, and add adapters to its matrices and to the rows of its new tokens.

    A matrix that is frozen already gets no adapter. `trained_in_full` holds the starts of the names
    of the weights that need none, such as those of a new head.
    """
    trained = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    adapted = {
        name: layer
        for name, layer in linear_layers(module).items()
        if layer.weight.requires_grad
        and layer is not module.get_output_embeddings()
        and not f"{name}.weight".startswith(trained_in_full)
    }
    tables = [name for name, table in token_tables(module).items() if table.weight.requires_grad]
    config = peft().LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha or 2 * settings.rank,
        target_modules=list(adapted),
        fan_in_fan_out=not any(isinstance(layer, nn.Linear) for layer in adapted.values()),
        trainable_token_indices=dict.fromkeys(tables, new_tokens)
        if new_tokens and tables
        else None,
    )
    peft().get_peft_model(module, config)  # This changes the module in place.
    for name, weight in trained.items():
        weight.requires_grad_(name.startswith(trained_in_full))
    for layer in module.modules():
        if hasattr(layer, "trainable_tokens_delta"):
            _keep_new_rows_apart(layer, new_tokens)


def _keep_new_rows_apart(layer: Any, new_tokens: list[int]) -> None:
    """Make PEFT's layer for new tokens use their rows beside the frozen table.

    Its own way is to copy the whole table at each call, and to compute a gradient for all of it.
    """
    tokens = torch.tensor(new_tokens)
    places = torch.full((len(layer.base_layer.weight),), -1)
    places[tokens] = torch.arange(len(tokens))
    layer.register_buffer("new_tokens", tokens, persistent=False)
    layer.register_buffer("new_places", places, persistent=False)  # of each token's row, or -1
    is_embedding = isinstance(layer.base_layer, nn.Embedding)
    layer.forward = partial(_embed_with_new_rows if is_embedding else _logits_with_new_rows, layer)


def _embed_with_new_rows(layer: Any, tokens: Tensor) -> Tensor:
    """Look tokens up in an embedding, and the new ones among the trained rows."""
    places = layer.new_places[tokens]
    rows = F.embedding(places.clamp(min=0), layer.trainable_tokens_delta["default"])
    scaled = rows * getattr(layer.base_layer, "embed_scale", 1.0)
    return torch.where(places[..., None] >= 0, scaled, layer.base_layer(tokens))


def _logits_with_new_rows(layer: Any, states: Tensor) -> Tensor:
    """Return an output layer's logits, with those of the new tokens from the trained rows."""
    logits: Tensor = layer.base_layer(states)
    bias = layer.base_layer.bias
    new_bias = None if bias is None else bias[layer.new_tokens]
    rows = layer.trainable_tokens_delta["default"]
    new_logits = F.linear(states.to(rows.dtype), rows, new_bias)
    return logits.index_copy(-1, layer.new_tokens, new_logits.to(logits.dtype))


def quantize_adapted(module: Any, device: torch.device) -> None:
    """Put each layer that is under an adapter into 4 bits on a device, one at a time."""
    for layer in [layer for layer in module.modules() if hasattr(layer, "lora_A")]:
        layer.base_layer = Int4Linear(layer.base_layer, device)


def merged_weights(
    module: Any,
    checkpoints: Sequence[Mapping[str, Tensor]],
    settings: LoraSettings,
    new_tokens: list[int],
) -> list[Mapping[str, Tensor]]:
    """Return a whole model's weights at each checkpoint of adapters: the module's, changed by it.

    A matrix with an adapter is in fp32. The module has no adapters, and stays as it is. An adapter
    that a checkpoint lacks adds zero.
    """

    @lru_cache(maxsize=1)  # Averaging asks each checkpoint in turn for the same layer.
    def frozen_matrix(name: str) -> Tensor:
        """Return a layer's matrix in fp32, with the values that its adapter was trained on."""
        layer = module.get_submodule(name)
        if settings.base:
            return Int4Linear(layer, torch.device("cpu")).weight
        matrix: Tensor = layer.weight.detach().to(torch.float32, copy=True)
        release_pages(layer.weight)
        return matrix

    scale = scale_of(settings)
    return [_merged(module, stored, frozen_matrix, scale, new_tokens) for stored in checkpoints]


def _merged(
    module: Any,
    checkpoint: Mapping[str, Tensor],
    frozen_matrix: Callable[[str], Tensor],
    scale: float,
    new_tokens: list[int],
) -> ComputedWeights:
    """Return a whole model's weights at one checkpoint, given the matrix under each adapter."""
    base = untied_state(module)
    first_names = {id(tensor): name for name, tensor in base.items()}
    by_any_name = module.state_dict(keep_vars=True)
    makers: dict[str, Callable[[], Tensor]] = {name: tensor.detach for name, tensor in base.items()}
    # What was trained in full comes first, since the rows of new tokens may be written over it.
    for stored in sorted(checkpoint, key=lambda stored: stored.endswith(NEW_ROWS)):
        if stored.endswith(LORA_B):
            continue
        if not stored.endswith((LORA_A, NEW_ROWS)):
            unwrapped = stored.replace(".token_adapter.", ".").replace(".base_layer.", ".")
            name = first_names[id(by_any_name[unwrapped])]
            makers[name] = partial(checkpoint.__getitem__, stored)
            continue
        layer = stored.removesuffix(LORA_A).removesuffix(NEW_ROWS)
        name = first_names[id(by_any_name[f"{layer}.weight"])]
        if stored.endswith(NEW_ROWS):
            makers[name] = partial(_with_rows, makers[name], checkpoint, stored, new_tokens)
        else:
            is_transposed = not isinstance(module.get_submodule(layer), nn.Linear)
            matrix = partial(frozen_matrix, layer)
            makers[name] = partial(_with_update, matrix, checkpoint, layer, scale, is_transposed)
    return ComputedWeights(makers)


def _with_update(
    weight: Callable[[], Tensor],
    checkpoint: Mapping[str, Tensor],
    layer: str,
    scale: float,
    is_transposed: bool,
) -> Tensor:
    """Return a layer's weight plus its adapter's product. GPT-2 stores its weights transposed."""
    update = (checkpoint[layer + LORA_B] @ checkpoint[layer + LORA_A]).mul_(scale)
    return weight() + (update.T if is_transposed else update)


def _with_rows(
    table: Callable[[], Tensor], checkpoint: Mapping[str, Tensor], name: str, tokens: Sequence[int]
) -> Tensor:
    """Return a table whose rows for these tokens are the checkpoint's tensor with this name."""
    frozen = table()
    return frozen.index_copy(0, torch.tensor(tokens), checkpoint[name].to(frozen.dtype))


def untied_state(module: Any) -> dict[str, Tensor]:
    """Return a model's parameters and buffers, with each tied one under its first name alone."""
    first_entries: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        first_entries.setdefault(id(tensor), (name, tensor))
    return dict(first_entries.values())


def linear_layers(module: Any) -> dict[str, Any]:
    """Return a model's linear layers by name, with those that GPT-2 calls `Conv1D`."""
    kinds = nn.Linear, Conv1D, Int4Linear
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, kinds)}


def token_tables(module: Any) -> dict[str, Any]:
    """Return a model's embedding by name, and its output layer if that is not tied to it."""
    tables = [module.get_input_embeddings()]
    output = module.get_output_embeddings()
    if output and output.weight is not tables[0].weight:
        tables.append(output)
    return {name: layer for name, layer in module.named_modules() if layer in tables}
