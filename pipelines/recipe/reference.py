"""The settings classes, described for people and for editors."""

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


def meanings(settings: type) -> dict[str, str]:
    """The string that stands under each field, which Python itself does not keep."""
    found = {}
    for base in (each for each in settings.__mro__ if each is Recipe or is_dataclass(each)):
        (definition,) = ast.parse(inspect.getsource(base)).body
        for first, second in pairwise(getattr(definition, "body", [])):
            match first, second:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


def blocks() -> dict[str, type]:
    kinds = {name: info.annotation for name, info in Recipe.model_fields.items()}
    return {name: kind for name, kind in kinds.items() if kind and is_dataclass(kind)}


def json_schema() -> Json:
    """For a recipe as it is written: any key may be left to what it extends, and a source may be
    just its path."""
    schema = Recipe.model_json_schema()
    definitions = schema["$defs"]
    for kind in (Recipe, Source, LoraSettings, *blocks().values()):
        part = schema if kind is Recipe else definitions[kind.__name__]
        part |= {"additionalProperties": False, "required": ["path"] if kind is Source else []}
        part.pop("description", None)
        for name, meaning in meanings(kind).items():
            part["properties"][name]["description"] = meaning
    text, nothing = {"type": "string"}, {"type": "null"}
    source = _any_of(text, {"$ref": "#/$defs/Source"})
    definitions["Sources"] = _any_of(source, {"type": "array", "items": source})
    sources = {"$ref": "#/$defs/Sources"}
    named = {"type": "object", "additionalProperties": sources, "not": {"required": ["path"]}}
    for kind_name, key, choices in (
        ("DataSettings", "train", [sources]),
        ("DataSettings", "valid", [sources, nothing]),
        ("DataSettings", "test", [sources, named, nothing]),
        ("Source", "references", [text, {"type": "array", "items": text}]),
    ):
        keys = definitions[kind_name]["properties"]
        keys[key] = _any_of(*choices) | {"description": keys[key]["description"]}
    for name in blocks():
        schema["properties"][name] = _any_of({"$ref": schema["properties"][name]["$ref"]}, nothing)
    about = {"description": "The recipe that this one changes: a built-in name or a path."}
    schema["properties"]["extends"] = text | about | {"examples": built_in_names()}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _any_of(*choices: Json) -> Json:
    return {"anyOf": list(choices)}
