"""Descriptions of the recipe's keys, for the documentation and as a JSON schema for editors."""

import ast
import inspect
from dataclasses import is_dataclass
from itertools import pairwise
from typing import Any

from ...data.source import Source
from ...model.settings import LoraSettings
from .layers import built_in_names
from .schema import Recipe

Json = dict[str, Any]
STRING: Json = {"type": "string"}
NULL: Json = {"type": "null"}


def meanings(settings: type) -> dict[str, str]:
    """Return the documentation string under each field of a settings class, by field name.

    Python does not keep these strings, so they are read from the class's source.
    """
    descriptions = {}
    for base in settings.__mro__:
        if base is not Recipe and not is_dataclass(base):
            continue
        (definition,) = ast.parse(inspect.getsource(base)).body
        for first, second in pairwise(getattr(definition, "body", [])):
            match first, second:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    descriptions[name] = " ".join(text.split())
    return descriptions


def blocks() -> dict[str, type]:
    """Return the settings class of each block of a recipe, such as `train`, by the block's name."""
    kinds = {name: info.annotation for name, info in Recipe.model_fields.items()}
    return {name: kind for name, kind in kinds.items() if kind and is_dataclass(kind)}


def json_schema() -> Json:
    """Return the JSON schema of a recipe file as people write it.

    Any key may be left to what the recipe extends, and a source may be just its path.
    """
    schema = Recipe.model_json_schema()
    definitions = schema["$defs"]
    for kind in (Recipe, Source, LoraSettings, *blocks().values()):
        part = schema if kind is Recipe else definitions[kind.__name__]
        part |= {"additionalProperties": False, "required": ["path"] if kind is Source else []}
        part.pop("description", None)
        for name, meaning in meanings(kind).items():
            part["properties"][name]["description"] = meaning
    _allow_short_sources(definitions)
    properties = schema["properties"]
    for name in blocks():
        properties[name] = _any_of({"$ref": properties[name]["$ref"]}, NULL)
    properties["extends"] = {
        **STRING,
        "description": "The recipe that this one changes: a built-in name or a path.",
        "examples": built_in_names(),
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _allow_short_sources(definitions: Json) -> None:
    """Widen the schema's definitions, so that a source may be a path and a list a single item."""
    source = _any_of(STRING, {"$ref": "#/$defs/Source"})
    definitions["Sources"] = _any_of(source, {"type": "array", "items": source})
    sources = {"$ref": "#/$defs/Sources"}
    named_sets = {"type": "object", "additionalProperties": sources, "not": {"required": ["path"]}}
    for class_name, key, choices in (
        ("DataSettings", "train", [sources]),
        ("DataSettings", "valid", [sources, NULL]),
        ("DataSettings", "test", [sources, named_sets, NULL]),
        ("Source", "references", [STRING, {"type": "array", "items": STRING}]),
        ("Source", "steps", [STRING, {"type": "array", "items": STRING}]),
        ("CleanSettings", "steps", [STRING, {"type": "array", "items": STRING}]),
    ):
        properties = definitions[class_name]["properties"]
        properties[key] = _any_of(*choices) | {"description": properties[key]["description"]}


def _any_of(*choices: Json) -> Json:
    """Return the JSON schema that accepts whatever one of the given schemas accepts."""
    return {"anyOf": list(choices)}
