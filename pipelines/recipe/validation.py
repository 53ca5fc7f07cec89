"""From a recipe's merged values to a Recipe, or to one plain message with its file and line."""

from collections.abc import Iterator
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ... import InputError
from ...data.source import Source
from ...model.settings import LoraSettings
from . import reference
from .layers import Key
from .schema import Recipe


def validate(values: dict[str, Any], places: dict[Key, str]) -> Recipe:
    try:
        recipe = Recipe.model_validate(values)
    except ValidationError as error:
        # A misspelt key is often the cause of the other complaints.
        first = min(error.errors(), key=lambda problem: not _is_unknown_key(problem))
        raise InputError(_explain(first, places)) from None
    for key in _numbers_given_as_booleans(values, recipe.model_dump(mode="json"), ()):
        message = f"{'.'.join(key)} should be a number, not true or false."
        raise InputError(_with_location(message, key, places))
    return recipe


def _numbers_given_as_booleans(given: Any, taken: Any, key: Key) -> Iterator[Key]:
    """Pydantic takes true for 1."""
    if isinstance(given, dict) and isinstance(taken, dict):
        for name in given.keys() & taken.keys():
            yield from _numbers_given_as_booleans(given[name], taken[name], (*key, name))
    elif isinstance(given, list) and isinstance(taken, list):
        for pair in zip(given, taken, strict=False):
            yield from _numbers_given_as_booleans(*pair, key)
    elif isinstance(given, bool) and not isinstance(taken, bool):
        yield key


def _is_unknown_key(problem: ErrorDetails) -> bool:
    return problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")


def _explain(problem: ErrorDetails, places: dict[Key, str]) -> str:
    # Pydantic's location also counts list items and names the arms of unions.
    key = tuple(part for part in problem["loc"] if isinstance(part, str))
    if not _is_unknown_key(problem):
        key = tuple(part for part in key if part not in ("int", "str") and "[" not in part)
    dotted, message = ".".join(key), problem["msg"].removeprefix("Value error, ")
    if _is_unknown_key(problem):
        text = f"{dotted} is not a recipe key. {_suggest_key(key)}"
    elif problem["type"] == "missing":
        text = f"{dotted} is missing."
    elif problem["type"] == "value_error":
        named = (*key, *message.split()[0].split("."))  # most open with the key at fault
        text, key = f"{dotted}: {message}.".removeprefix(": "), named
    elif problem["type"] in ("dataclass_type", "dict_type"):
        text = f"{dotted} should be a block of keys, not {problem['input']!r}."
    else:
        text = f"{dotted} {message.removeprefix('Input ')}, not {problem['input']!r}."
    return _with_location(text, key, places)


def _with_location(text: str, key: Key, places: dict[Key, str]) -> str:
    place = next((places[key[:n]] for n in range(len(key), -1, -1) if key[:n] in places), "")
    return f"{place}: {text}" if place else text


def _suggest_key(key: Key) -> str:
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
