"""A recipe is built from layers: what it extends, its own file, and then each override."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import webencodings
from ruamel.yaml import YAML, MappingNode
from ruamel.yaml.error import YAMLError

from ... import InputError

BUILT_IN = Path(__file__).parents[1] / "recipes"
Key = tuple[str, ...]


@dataclass
class Layer:
    values: dict[str, Any]
    folder: Path  # what its relative paths start from
    places: dict[Key, str] = field(default_factory=dict)  # where each key was written
    replaces: set[Key] = field(default_factory=set)  # blocks that owe nothing to earlier layers


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def layers_of(reference: str | Path, folder: Path, seen: tuple[Path, ...] = ()) -> list[Layer]:
    """The layers of a built-in name or a file, the most basic first."""
    path = _find(str(reference), folder)
    if path in seen:
        raise InputError(f"{seen[-1]}: `extends` goes in a circle, through {path}.")
    shown = path.stem if path.parent == BUILT_IN else os.path.relpath(path)
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
        values, tree = _yaml().load(text), _yaml().compose(text)
    except OSError as error:
        raise InputError(f"{shown}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{shown}:{line}: this is not UTF-8. Save the recipe as UTF-8.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{shown}:{mark.line + 1 if mark else 1}: not valid YAML: "
            f"{getattr(error, 'problem', error)}. A path with {{lang}} or * may need quotes."
        ) from None
    if not isinstance(values, dict):
        raise InputError(f"{shown}: a recipe is a YAML mapping. `attnflow recipes demo` shows one.")
    places = {(): shown} | {key: f"{shown}:{line}" for key, line in _lines(tree, ())}
    name = re.sub(r"[^\w.-]+", "-", path.stem).strip(".-")
    return document_layers({"name": name, **values}, path.parent, places, (*seen, path))


def document_layers(
    document: Mapping[str, Any], folder: Path, places: dict[Key, str], seen: tuple[Path, ...] = ()
) -> list[Layer]:
    values = {"description": "", **document}
    parent = values.pop("extends", None)
    if isinstance(data := values.get("data"), dict) and "train" in data:
        # Other training text is not to be judged on the validation and test sets of the old.
        values["data"] = {"valid": None, "test": None, **data}
    layer = Layer(values, folder, places, {("average",), ("data", "test"), ("sweep",)})
    return [*(layers_of(parent, folder, seen) if parent is not None else []), layer]


def override_layer(key: str, value: object) -> Layer:
    path = tuple(key.split("."))
    nested: Any = os.fspath(value) if isinstance(value, os.PathLike) else value
    for part in reversed(path):
        nested = {part: nested}
    replaces: set[Key] = {("average",), ("data", "test")} if len(path) <= 2 else set()
    replaces |= {path} if path[0] == "sweep" else set()
    return Layer(nested, Path.cwd(), {path[:end]: "" for end in range(1, len(path) + 1)}, replaces)


def parse_override(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals or not key:
        raise InputError(f"An override looks like train.steps=2000, not {text!r}.")
    try:
        return key, _yaml().load(value) if " #" not in value else value
    except YAMLError:  # such as {lang}.txt or *.tsv
        return key, value


def to_yaml(document: Mapping[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1000
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(dict(document), text)
    return text.getvalue()


def _yaml() -> YAML:
    # YAML 1.2, in which `no` is Norwegian and 1e-3 is a number. It also refuses a repeated key.
    return YAML(typ="safe", pure=True)


def _find(reference: str, folder: Path) -> Path:
    if reference in built_in_names():
        return BUILT_IN / f"{reference}.yaml"
    path = Path(os.path.abspath(folder / Path(reference).expanduser()))  # noqa: PTH100
    if not path.exists():
        close = get_close_matches(reference, built_in_names(), n=1)
        hint = (
            f"Did you mean {close[0]}?" if close else "`attnflow recipes` lists the built-in ones."
        )
        raise InputError(f"{reference} is neither a built-in recipe nor a file. {hint}")
    return path


def _lines(node: object, above: Key) -> Iterator[tuple[Key, int]]:
    if isinstance(node, MappingNode) and len(above) < 3:
        for key, value in node.value:
            yield (*above, str(key.value)), key.start_mark.line + 1
            yield from _lines(value, (*above, str(key.value)))
