"""From a name, a file or a mapping, and overrides, to a recipe."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .layers import Key, Layer, document_layers, layers_of, override_layer, parse_override
from .paths import normalize, pair_up_sources
from .schema import Recipe
from .validation import validate

Overrides = Mapping[str, object] | Iterable[str]


def load_recipe(recipe: str | Path | Mapping[str, Any], overrides: Overrides = ()) -> Recipe:
    if isinstance(recipe, Mapping):
        layers = document_layers({"name": "recipe", **recipe}, Path.cwd(), {})
    else:
        layers = layers_of(recipe, Path.cwd())
    if isinstance(overrides, str):
        overrides = [overrides]
    changes = (
        overrides.items() if isinstance(overrides, Mapping) else map(parse_override, overrides)
    )
    layers += [override_layer(key, value) for key, value in changes]

    values: dict[str, Any] = {}
    places: dict[Key, str] = {}
    for layer in layers:
        old, new = values.get("train"), layer.values.get("train")
        if isinstance(old, dict) and isinstance(new, dict) and "steps" in new:
            old.pop("epochs", None)  # inherited epochs would win over these steps
        values = _merge(values, normalize(layer.values, layer.folder), layer, ())
        places |= layer.places
    if isinstance(data := values.get("data"), dict):
        pair_up_sources(data)
    return validate(values, places)


def _merge(old: dict[str, Any], new: dict[str, Any], layer: Layer, above: Key) -> dict[str, Any]:
    merged = dict(old)
    for name, value in new.items():
        key = (*above, name)
        if (
            isinstance(value, dict)
            and isinstance(old.get(name), dict)
            and key not in layer.replaces
        ):
            merged[name] = _merge(old[name], value, layer, key)
        elif value is not None or above:  # a block with nothing under it changes nothing
            merged[name] = value
    return merged
