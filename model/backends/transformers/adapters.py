"""LoRA for a model of `transformers`: PEFT adds the adapters, and they are merged on disk."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...libraries import library, peft
from ...network.adapters import scale_of
from ...settings import LoraSettings
from ...weights import ComputedWeights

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


def merged_weights(
    module: Any, checkpoint: Mapping[str, Tensor], settings: LoraSettings, new_tokens: list[int]
) -> ComputedWeights:
    """Return a whole model's weights in fp32: the module's, changed by a checkpoint of adapters.

    The module has no adapters, and stays as it is. An adapter that the checkpoint lacks adds zero.
    """
    base = untied_state(module)
    first_names = {id(tensor): name for name, tensor in base.items()}
    by_any_name = module.state_dict(keep_vars=True)
    makers: dict[str, Callable[[], Tensor]] = {
        name: partial(_in_fp32, tensor) for name, tensor in base.items()
    }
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
            makers[name] = partial(
                _with_update, makers[name], checkpoint, layer, scale_of(settings), is_transposed
            )
    return ComputedWeights(makers)


def _in_fp32(tensor: Tensor) -> Tensor:
    """Return a tensor in fp32, as training holds it. Whole numbers stay as they are."""
    return tensor.detach().float() if tensor.is_floating_point() else tensor


def _with_update(
    weight: Callable[[], Tensor],
    checkpoint: Mapping[str, Tensor],
    layer: str,
    scale: float,
    is_transposed: bool,
) -> Tensor:
    """Return a layer's weight plus its adapter's product. GPT-2 stores its weights transposed."""
    product = checkpoint[layer + LORA_B] @ checkpoint[layer + LORA_A]
    return weight() + (product.T if is_transposed else product) * scale


def _with_rows(
    table: Callable[[], Tensor], checkpoint: Mapping[str, Tensor], name: str, tokens: Sequence[int]
) -> Tensor:
    """Return a table whose rows for these tokens are the checkpoint's tensor with this name."""
    return table().index_copy(0, torch.tensor(tokens), checkpoint[name])


def untied_state(module: Any) -> dict[str, Tensor]:
    """Return a model's parameters and buffers, with each tied one under its first name alone."""
    first_entries: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        first_entries.setdefault(id(tensor), (name, tensor))
    return dict(first_entries.values())


def linear_layers(module: Any) -> dict[str, Any]:
    """Return a model's linear layers by name, with those that GPT-2 calls `Conv1D`."""
    kinds = nn.Linear, library("transformers.pytorch_utils").Conv1D
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, kinds)}


def token_tables(module: Any) -> dict[str, Any]:
    """Return a model's embedding by name, and its output layer if that is not tied to it."""
    tables = [module.get_input_embeddings()]
    output = module.get_output_embeddings()
    if output and output.weight is not tables[0].weight:
        tables.append(output)
    return {name: layer for name, layer in module.named_modules() if layer in tables}
