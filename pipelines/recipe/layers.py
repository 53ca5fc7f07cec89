"""A recipe is built from layers: what it extends, its own file, and then each override."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from typing import Any

import webencodings
from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import YAMLError

from ... import InputError

BUILT_IN = Path(__file__).parents[1] / "recipes"
Key = tuple[str, ...]
MOST_VALUES, DEEPEST = 100_000, 20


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
        values, tree = _read(text)
    except OSError as error:
        raise InputError(f"{shown}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{shown}:{line}: this is not UTF-8. Save the recipe as UTF-8.") from None
    except InputError as error:
        raise InputError(f"{shown}: {error}") from None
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
    if not isinstance(parent := values.pop("extends", None), str | Path | None):
        where = places.get(("extends",), "The recipe")
        raise InputError(f"{where}: extends should be a name or a path, not {parent!r}.")
    if isinstance(data := values.get("data"), dict) and "train" in data:
        # Other training text is not to be judged on the validation and test sets of the old.
        values["data"] = {"valid": None, "test": None, **data}
    layer = Layer(values, folder, places, {("average",), ("data", "test"), ("sweep",)})
    return [*(layers_of(parent, folder, seen) if parent is not None else []), layer]


def override_layer(key: str, value: object) -> Layer:
    if (path := tuple(key.split(".")))[0] == "extends":
        raise InputError(f"extends belongs in a recipe file. Give {value} itself as the recipe.")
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
        return key, _read(value)[0] if " #" not in value else value
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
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


class _Constructor(SafeConstructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node.tag == "tag:yaml.org,2002:timestamp":  # no setting is a date
            return node.value
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError):  # such as -_, which looks like a number
            problem = f"cannot read {str(node.value)[:40]!r}"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None


def _read(text: str) -> tuple[Any, Any]:
    """The values and their nodes. In YAML 1.2, `no` is Norwegian and 1e-3 is a number."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = _Constructor, 10 * DEEPEST
    level, count = [tree := yaml.compose(text)], 0
    for _ in range(DEEPEST):  # with each alias spelt out, since nine of them can hold a billion
        lists = (node.value for node in level if isinstance(node, SequenceNode))
        blocks = (chain(*node.value) for node in level if isinstance(node, MappingNode))
        level = list(islice(chain.from_iterable(chain(lists, blocks)), MOST_VALUES))
        if (count := count + len(level)) >= MOST_VALUES:
            break
        if not level:
            return yaml.load(text), tree
    raise InputError(
        f"with its aliases spelt out, it has over {MOST_VALUES:,} values or {DEEPEST} levels."
    )


def _find(reference: str, folder: Path) -> Path:
    if reference in built_in_names():
        return BUILT_IN / f"{reference}.yaml"
    path = Path(os.path.abspath(folder / Path(os.path.expanduser(reference))))  # noqa: PTH100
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
