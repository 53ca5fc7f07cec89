"""The layers of which a recipe is built: what it extends, its own file, and each override."""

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
MOST_VALUES = 100_000
MOST_LEVELS = 20


@dataclass
class Layer:
    """The raw values that one recipe file or one override contributes to a recipe."""

    values: dict[str, Any]
    folder: Path  # what its relative paths start from
    places: dict[Key, str] = field(default_factory=dict)  # where each key was written
    replaces: set[Key] = field(default_factory=set)  # blocks that owe nothing to earlier layers


def built_in_names() -> list[str]:
    """Return the names of the recipes that come with attnflow, sorted."""
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def layers_of(reference: str | Path, folder: Path, seen: tuple[Path, ...] = ()) -> list[Layer]:
    """Read a built-in recipe or a file and all that it extends; return the layers, base first.

    `seen` holds the files that extend this one, to detect a circle.
    """
    path = _find_recipe(str(reference), folder)
    if path in seen:
        raise InputError(f"{seen[-1]}: `extends` goes in a circle, through {path}.")
    shown = path.stem if path.parent == BUILT_IN else os.path.relpath(path)
    values, tree = _read_file(path, shown)
    places: dict[Key, str] = {(): shown}
    for key, line in _key_lines(tree, ()):
        places[key] = f"{shown}:{line}"
    name = re.sub(r"[^\w.-]+", "-", path.stem).strip(".-")
    return document_layers({"name": name, **values}, path.parent, places, (*seen, path))


def _read_file(path: Path, shown: str) -> tuple[dict[str, Any], Any]:
    """Return a recipe file's mapping and its YAML node tree. Errors call the file `shown`."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
        values, tree = _parse_yaml(text)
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
    return values, tree


def document_layers(
    document: Mapping[str, Any], folder: Path, places: dict[Key, str], seen: tuple[Path, ...] = ()
) -> list[Layer]:
    """Return the layers of what a recipe mapping extends, followed by the mapping's own layer."""
    values = {"description": "", **document}
    parent = values.pop("extends", None)
    if not isinstance(parent, str | Path | None):
        where = places.get(("extends",), "The recipe")
        raise InputError(f"{where}: extends should be a name or a path, not {parent!r}.")
    data = values.get("data")
    if isinstance(data, dict) and "train" in data:
        # Other training text is not to be judged on the validation and test sets of the old.
        values["data"] = {"valid": None, "test": None, **data}
    layer = Layer(values, folder, places, replaces={("average",), ("data", "test"), ("sweep",)})
    inherited = [] if parent is None else layers_of(parent, folder, seen)
    return [*inherited, layer]


def override_layer(key: str, value: object) -> Layer:
    """Return the layer that sets one dotted key, such as `train.steps`, to a value."""
    path = tuple(key.split("."))
    if path[0] == "extends":
        raise InputError(f"extends belongs in a recipe file. Give {value} itself as the recipe.")
    nested: Any = os.fspath(value) if isinstance(value, os.PathLike) else value
    for part in reversed(path):
        nested = {part: nested}
    replaces: set[Key] = {("average",), ("data", "test")} if len(path) <= 2 else set()
    if path[0] == "sweep":
        replaces.add(path)
    # An error about this key must not name the line of a file that it has overridden.
    places = {path[:end]: "" for end in range(1, len(path) + 1)}
    return Layer(nested, Path.cwd(), places, replaces)


def parse_override(text: str) -> tuple[str, object]:
    """Split `key=value` into the dotted key and the value, which is read as YAML if it can be."""
    key, equals, value = text.partition("=")
    if not equals or not key:
        raise InputError(f"An override looks like train.steps=2000, not {text!r}.")
    if " #" in value:  # YAML would take the rest for a comment.
        return key, value
    try:
        parsed, _ = _parse_yaml(value)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    except YAMLError:  # such as {lang}.txt or *.tsv
        return key, value
    return key, parsed


def to_yaml(document: Mapping[str, Any]) -> str:
    """Return a mapping as YAML text, with None written as `null`."""
    yaml = YAML()
    yaml.width = 1000
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    text = io.StringIO()
    yaml.dump(dict(document), text)
    return text.getvalue()


class _Constructor(SafeConstructor):
    """A safe YAML constructor that leaves dates as text, and says where a value is unreadable."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        """Return a node's Python value, or raise a YAML error that gives the node's position."""
        if node.tag == "tag:yaml.org,2002:timestamp":  # no setting is a date
            return node.value
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError):  # such as -_, which looks like a number
            problem = f"cannot read {str(node.value)[:40]!r}"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None


def _parse_yaml(text: str) -> tuple[Any, Any]:
    """Parse YAML into its values and its node tree, and refuse a text that is too large or deep.

    This is YAML 1.2, in which `no` is Norwegian and 1e-3 is a number.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = 10 * MOST_LEVELS
    tree = yaml.compose(text)
    _check_size(tree)
    return yaml.load(text), tree


def _check_size(tree: object) -> None:
    """Raise InputError if a YAML node tree has too many values or levels.

    Each alias counts as what it stands for, since nine of them can hold a billion values.
    """
    level = [tree]
    count = 0
    for _ in range(MOST_LEVELS):
        lists = (node.value for node in level if isinstance(node, SequenceNode))
        blocks = (chain(*node.value) for node in level if isinstance(node, MappingNode))
        children = chain.from_iterable(chain(lists, blocks))
        level = list(islice(children, MOST_VALUES))
        count += len(level)
        if count >= MOST_VALUES:
            break
        if not level:
            return
    raise InputError(
        f"with its aliases spelt out, it has over {MOST_VALUES:,} values or {MOST_LEVELS} levels."
    )


def _find_recipe(reference: str, folder: Path) -> Path:
    """Return the file of a built-in recipe's name or of a path from `folder`, which must exist."""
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


def _key_lines(node: object, above: Key) -> Iterator[tuple[Key, int]]:
    """Yield the path and the line number of each key in a YAML node, down to three levels."""
    if isinstance(node, MappingNode) and len(above) < 3:
        for key, value in node.value:
            yield (*above, str(key.value)), key.start_mark.line + 1
            yield from _key_lines(value, (*above, str(key.value)))
