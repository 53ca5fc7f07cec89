"""Validating a recipe's merged values, with one plain message that names the file and line."""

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
    """Return the `Recipe` of these values, or raise InputError at the place of the first fault."""
    try:
        recipe = Recipe.model_validate(values)
    except ValidationError as error:
        # A misspelt key is often the cause of the other complaints.
        first = min(error.errors(), key=lambda problem: not _is_unknown_key(problem))
        raise InputError(_explain(first, places)) from None
    booleans = _numbers_given_as_booleans(values, recipe.model_dump(mode="json"), ())
    if key := next(booleans, None):
        message = f"{'.'.join(key)} should be a number, not true or false."
        raise InputError(_with_location(message, key, places))
    return recipe


def _numbers_given_as_booleans(given: Any, parsed: Any, key: Key) -> Iterator[Key]:
    """Yield the keys that were given as true or false, and that pydantic took for 1 or 0."""
    if isinstance(given, dict) and isinstance(parsed, dict):
        for name in given.keys() & parsed.keys():
            yield from _numbers_given_as_booleans(given[name], parsed[name], (*key, name))
    elif isinstance(given, list) and isinstance(parsed, list):
        for pair in zip(given, parsed, strict=False):
            yield from _numbers_given_as_booleans(*pair, key)
    elif isinstance(given, bool) and not isinstance(parsed, bool):
        yield key


def _is_unknown_key(problem: ErrorDetails) -> bool:
    """Return whether a pydantic error is about a key that the recipe does not have."""
    return problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")


def _explain(problem: ErrorDetails, places: dict[Key, str]) -> str:
    """Return a pydantic error as a plain sentence, with the file and line of the key at fault."""
    # Pydantic's location also counts list items and names the arms of unions.
    key = tuple(part for part in problem["loc"] if isinstance(part, str))
    if not _is_unknown_key(problem):
        key = tuple(part for part in key if part not in ("int", "str") and "[" not in part)
    dotted = ".".join(key)
    message = problem["msg"].removeprefix("Value error, ")
    if _is_unknown_key(problem):
        text = f"{dotted} is not a recipe key. {_suggest_key(key)}"
    elif problem["type"] == "missing":
        text = f"{dotted} is missing."
    elif problem["type"] == "value_error":
        text = f"{dotted}: {message}.".removeprefix(": ")
        first_word = message.split()[0]  # Most messages open with the key at fault.
        key = (*key, *first_word.split("."))
    elif problem["type"] in ("dataclass_type", "dict_type"):
        text = f"{dotted} should be a block of keys, not {problem['input']!r}."
    else:
        text = f"{dotted} {message.removeprefix('Input ')}, not {problem['input']!r}."
    return _with_location(text, key, places)


def _with_location(text: str, key: Key, places: dict[Key, str]) -> str:
    """Prefix `text` with the file and line of a key or of its nearest block, if that is known."""
    for length in range(len(key), -1, -1):
        if key[:length] in places:
            place = places[key[:length]]
            return f"{place}: {text}" if place else text
    return text


def _field_names(settings: type) -> list[str]:
    """Return the names of a dataclass's fields."""
    return [field.name for field in fields(settings)]


def _suggest_key(key: Key) -> str:
    """Return a sentence that names the key closest to an unknown one, or else lists its block's."""
    blocks = {name: _field_names(settings) for name, settings in reference.blocks().items()}
    if len(key) == 1:
        siblings = [*Recipe.model_fields, "extends"]
    elif len(key) == 2:
        siblings = blocks.get(key[0], [])
    else:
        siblings = _field_names(LoraSettings if key[0] == "finetune" else Source)
    # Later entries win: a name in its own block, and else in any other than `pretrain`.
    others = sorted(blocks, key=lambda block: block != "pretrain")
    candidates = {name: f"{block}.{name}" for block in others for name in blocks[block]}
    candidates |= {name: ".".join((*key[:-1], name)) for name in siblings}
    if close := get_close_matches(key[-1], candidates, n=1):
        return f"Did you mean {candidates[close[0]]}?"
    return f"The keys there are {', '.join(siblings)}."
