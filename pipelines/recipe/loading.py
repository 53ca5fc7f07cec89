"""Loading a recipe from a built-in name, a file or a mapping, with overrides."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .layers import Key, Layer, document_layers, layers_of, override_layer, parse_override
from .paths import normalize, pair_up_sources
from .schema import Recipe
from .validation import validate

Overrides = Mapping[str, object] | Iterable[str]


def load_recipe(recipe: str | Path | Mapping[str, Any], overrides: Overrides = ()) -> Recipe:
    """Return the validated recipe of a built-in name, a file or a mapping, with its overrides.

    An override is a string such as `train.steps=2000`, or an item of a mapping by dotted key.
    """
    if isinstance(recipe, Mapping):
        layers = document_layers({"name": "recipe", **recipe}, Path.cwd(), {})
    else:
        layers = layers_of(recipe, Path.cwd())
    if isinstance(overrides, str):
        overrides = [overrides]
    if isinstance(overrides, Mapping):
        layers += [override_layer(key, value) for key, value in overrides.items()]
    else:
        layers += [override_layer(*parse_override(text)) for text in overrides]

    values: dict[str, Any] = {}
    places: dict[Key, str] = {}
    for layer in layers:
        inherited_train = values.get("train")
        new_train = layer.values.get("train")
        sets_steps = isinstance(new_train, dict) and "steps" in new_train
        if sets_steps and isinstance(inherited_train, dict):
            inherited_train.pop("epochs", None)  # They would win over these steps.
        values = _merge(values, normalize(layer.values, layer.folder), layer, ())
        places |= layer.places
    if isinstance(values.get("data"), dict):
        pair_up_sources(values["data"])
    return validate(values, places)


def _merge(old: dict[str, Any], new: dict[str, Any], layer: Layer, above: Key) -> dict[str, Any]:
    """Return `old` updated with `new`, merging nested blocks unless `layer` replaces them whole.

    `above` is the path of keys that leads to the two mappings.
    """
    merged = dict(old)
    for name, value in new.items():
        key = (*above, name)
        are_blocks = isinstance(value, dict) and isinstance(old.get(name), dict)
        if are_blocks and key not in layer.replaces:
            merged[name] = _merge(old[name], value, layer, key)
        elif value is not None or above:  # a block with nothing under it changes nothing
            merged[name] = value
    return merged
