"""From a name, a file or a mapping, and overrides, to a recipe or to one plain message."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ... import InputError
from ...data.source import Languages, Source
from ...model.settings import LoraSettings
from . import reference
from .layers import Key, Layer, document_layers, layers_of, override_layer, parse_override
from .paths import pair_up, spell_out
from .schema import Recipe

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
        if ("train", "steps") in _keys(layer.values) and isinstance(values.get("train"), dict):
            values["train"].pop("epochs", None)  # which would otherwise stand in their place
        values = _merge(values, spell_out(layer.values, layer.folder), layer, ())
        places |= layer.places
    _join_sides(values.get("data"))
    try:
        loaded = Recipe.model_validate(values)
    except ValidationError as error:
        # A misspelt key is often the cause of the other complaints.
        first = min(error.errors(), key=lambda problem: not _is_unknown_key(problem))
        raise InputError(_explain(first, places)) from None
    for key in _numbers_given_as_switches(values, loaded.model_dump(mode="json"), ()):
        raise InputError(
            _placed(f"{'.'.join(key)} should be a number, not true or false.", key, places)
        )
    return loaded


def _keys(values: dict[str, Any]) -> set[Key]:
    return {
        (block, key) for block, part in values.items() if isinstance(part, dict) for key in part
    }


def _numbers_given_as_switches(given: Any, taken: Any, key: Key) -> Iterator[Key]:
    """Pydantic takes true for 1."""
    if isinstance(given, dict) and isinstance(taken, dict):
        for name in given.keys() & taken.keys():
            yield from _numbers_given_as_switches(given[name], taken[name], (*key, name))
    elif isinstance(given, list) and isinstance(taken, list):
        for pair in zip(given, taken, strict=False):
            yield from _numbers_given_as_switches(*pair, key)
    elif isinstance(given, bool) and not isinstance(taken, bool):
        yield key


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


def _join_sides(data: Any) -> None:
    """Read `train: [train.en, train.de]` as the one source that it is."""
    if not isinstance(data, dict):
        return
    sides = (
        each if isinstance(each, list | tuple) else [each]
        for each in map(data.get, Languages._fields)
    )
    every = [Languages(str(source), str(target)) for source, target in product(*sides)]
    every = [each for n, each in enumerate(every) if each.swapped not in every[:n]]
    named = data.get("directions") if isinstance(data.get("directions"), list) else None
    used = [e for e in every if not named or e.name in named or e.swapped.name in named]
    tests = data["test"].values() if isinstance(data.get("test"), dict) else ()
    for entries in filter(None, (data.get("train"), data.get("valid"), *tests)):
        bare = [e["path"] for e in entries if e.keys() == {"path"} and isinstance(e["path"], str)]
        pairs = [(p, each) for each in used for p in pair_up(bare, each) if isinstance(p, tuple)]
        for pair, languages in pairs:
            stated = {"languages": languages[:]} if len(every) > 1 else {}
            entries.insert(entries.index({"path": pair[0]}), {"path": pair, **stated})
        joined = [{"path": path} for pair, _ in pairs for path in pair]
        entries[:] = [entry for entry in entries if entry not in joined]


def _is_unknown_key(problem: ErrorDetails) -> bool:
    return problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")


def _explain(problem: ErrorDetails, places: dict[Key, str]) -> str:
    # Pydantic's location also counts list items and names the arms of unions.
    key = tuple(part for part in problem["loc"] if isinstance(part, str))
    if not _is_unknown_key(problem):
        key = tuple(part for part in key if part not in ("int", "str") and "[" not in part)
    dotted, message = ".".join(key), problem["msg"].removeprefix("Value error, ")
    if _is_unknown_key(problem):
        text = f"{dotted} is not a recipe key. {_nearest(key)}"
    elif problem["type"] == "missing":
        text = f"{dotted} is missing."
    elif problem["type"] == "value_error":
        named = (*key, *message.split()[0].split("."))  # most open with the key at fault
        text, key = f"{dotted}: {message}.".removeprefix(": "), named
    elif problem["type"] in ("dataclass_type", "dict_type"):
        text = f"{dotted} should be a block of keys, not {problem['input']!r}."
    else:
        text = f"{dotted} {message.removeprefix('Input ')}, not {problem['input']!r}."
    return _placed(text, key, places)


def _placed(text: str, key: Key, places: dict[Key, str]) -> str:
    place = next((places[key[:n]] for n in range(len(key), -1, -1) if key[:n] in places), "")
    return f"{place}: {text}" if place else text


def _nearest(key: Key) -> str:
    blocks = {name: [f.name for f in fields(kind)] for name, kind in reference.blocks().items()}
    top = [*Recipe.model_fields, "extends"]
    inner = [f.name for f in fields(LoraSettings if key[0] == "finetune" else Source)]
    siblings = [top, blocks.get(key[0], []), inner][min(len(key), 3) - 1]
    # Later entries win: a name in its own block, and else in any other than `pretrain`.
    others = sorted(blocks, key=lambda block: block != "pretrain")
    candidates = {name: f"{block}.{name}" for block in others for name in blocks[block]}
    candidates |= {name: ".".join((*key[:-1], name)) for name in siblings}
    if close := get_close_matches(key[-1], candidates, n=1):
        return f"Did you mean {candidates[close[0]]}?"
    return f"The keys there are {', '.join(siblings)}."
