"""Expanding the short ways in which a recipe may write its sources and paths."""

import os
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from ...data.source import Languages
from ...model.settings import USERS_CLASS
from .layers import override_layer

PATH_KEYS = (
    ("data", "mirror"),
    ("vocab", "model"),
    ("clean", "filter"),
    ("compute", "storage"),
    ("decode", "glossary"),
)
CLASS_KEYS = ("attention", "network")  # of `model`; paths only in the form file.py:Class
# The last part of every key, of a block or of a source, whose value may be a path.
PATH_NAMES = {
    *(key for _, key in PATH_KEYS),
    *CLASS_KEYS,
    *("depends_on", "steps", "metrics", "path", "references"),
}


def normalize(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a recipe's raw values with absolute paths, and each data set as a list of mappings.

    Relative paths start from `folder`. A wrong value stays as it is, for validation to report.
    """
    values = {key: dict(part) if isinstance(part, dict) else part for key, part in values.items()}
    for block, key in PATH_KEYS:
        if isinstance(values.get(block), dict) and key in values[block]:
            values[block][key] = _absolute(values[block][key], folder)
    if isinstance(values.get("depends_on"), str):
        values["depends_on"] = [values["depends_on"]]
    if isinstance(values.get("depends_on"), list | tuple):
        values["depends_on"] = _absolute(values["depends_on"], folder)
    if isinstance(values.get("clean"), dict):
        _normalize_steps(values["clean"], folder)
    evaluate = values.get("evaluate")
    if isinstance(evaluate, dict) and isinstance(evaluate.get("metrics"), dict):
        functions = evaluate["metrics"]
        evaluate["metrics"] = {name: _absolute(functions[name], folder) for name in functions}
    model = values.get("model")
    if isinstance(model, dict):
        for key in CLASS_KEYS:
            if USERS_CLASS.fullmatch(str(model.get(key))):
                model[key] = _absolute(model[key], folder)
    finetune = values.get("finetune")
    if isinstance(finetune, dict) and "model" in finetune:
        finetune["model"] = model_reference(finetune["model"], folder)
    if isinstance(values.get("data"), dict):
        _normalize_data(values["data"], folder)
    if isinstance(values.get("sweep"), dict):
        _normalize_sweep(values["sweep"], folder)
    return values


def rewrite_paths(value: Any, rewrite: Callable[[str, str], str], key: str = "") -> Any:
    """Return a normalized recipe, or its part under `key`, with each absolute path rewritten.

    `rewrite` is given the last part of the path's key, and the path.
    """
    if isinstance(value, list):
        return [rewrite_paths(item, rewrite, key) for item in value]
    if isinstance(value, str) and key in PATH_NAMES and Path(value).is_absolute():
        return rewrite(key, value)
    if not isinstance(value, dict):
        return value
    if key == "checksums":
        return {rewrite_paths(file, rewrite, "path"): value[file] for file in value}
    rewritten = {}
    for name, item in value.items():
        parts = f"{key}.{name}".split(".")  # A sweep has dotted keys.
        inner_key = "metrics" if parts[-2] == "metrics" else parts[-1]
        rewritten[name] = rewrite_paths(item, rewrite, inner_key)
    return rewritten


def _normalize_steps(block: dict[str, Any], folder: Path) -> None:
    """Make the `steps` of the `clean` block or of a source a list of absolute paths, in place."""
    if "steps" in block:
        steps = block["steps"]
        block["steps"] = _absolute([steps] if isinstance(steps, str) else steps, folder)


def _normalize_data(data: dict[str, Any], folder: Path) -> None:
    """Bring the sources and checksums of a `data` block to their normal form, in place."""
    for key in data.keys() & {"train", "valid"}:
        data[key] = _normalize_sources(data[key], folder)
    checksums = data.get("checksums")
    if isinstance(checksums, dict):
        data["checksums"] = {  # a key without a slash is a file's name, in any folder
            _absolute(key, folder) if "/" in str(key) else key: checksum
            for key, checksum in checksums.items()
        }
    test = data.get("test")
    if test is not None:
        has_names = isinstance(test, dict) and "path" not in test
        sets = test if has_names else {"test": test}
        data["test"] = {str(name): _normalize_sources(sets[name], folder) for name in sets}


def _normalize_sweep(sweep: dict[str, Any], folder: Path) -> None:
    """Normalize the values that a `sweep` block's variants and grid set, in place."""

    def normalize_variant(changes: object) -> object:
        if not isinstance(changes, dict):
            return changes
        return {key: _normalize_value(str(key), value, folder) for key, value in changes.items()}

    def normalize_axis(key: object, values: object) -> object:
        if not isinstance(values, list):
            return values
        return [_normalize_value(str(key), value, folder) for value in values]

    variants = sweep.get("variants")
    if isinstance(variants, dict):
        sweep["variants"] = {str(name): normalize_variant(variants[name]) for name in variants}
    grid = sweep.get("grid")
    if isinstance(grid, dict):
        sweep["grid"] = {key: normalize_axis(key, values) for key, values in grid.items()}


def _normalize_value(key: str, value: object, folder: Path) -> object:
    """Return the normal form of one value that is given for a dotted key."""
    normalized: Any = normalize(override_layer(key, value).values, folder)
    for part in key.split("."):
        if not isinstance(normalized, dict) or part not in normalized:  # a key within a source
            return value
        normalized = normalized[part]
    return normalized


def model_reference(value: object, folder: Path) -> object:
    """Return a model's reference, made absolute if it is a path and not a name."""
    if isinstance(value, str) and not value.startswith((".", "~")):
        is_model_folder = (folder / value / "config.json").exists()
        return _absolute(value, folder) if is_model_folder else value
    return _absolute(value, folder)


def pair_up_sources(data: dict[str, Any]) -> None:
    """Join the parallel files of a `data` block in place: `[train.en, train.de]` is one source.

    This comes before validation, so there is no `DataSettings` to ask for the directions. A pair of
    files takes its order from `source` and `target`, and that order is in the cache keys.
    """
    every_pair = _language_pairs(data)
    used_pairs = every_pair
    directions = data.get("directions")
    if isinstance(directions, list) and directions:
        used_pairs = [
            pair
            for pair in every_pair
            if pair.name in directions or pair.swapped.name in directions
        ]
    tests = data["test"].values() if isinstance(data.get("test"), dict) else ()
    for entries in (data.get("train"), data.get("valid"), *tests):
        if entries:
            _join_parallel_files(entries, used_pairs, state_languages=len(every_pair) > 1)


def _language_pairs(data: dict[str, Any]) -> list[Languages]:
    """Return each pair of a `data` block's source and target languages, in one direction only."""

    def as_list(value: object) -> Sequence[object]:
        return value if isinstance(value, list | tuple) else [value]

    combinations = product(as_list(data.get("source")), as_list(data.get("target")))
    pairs = [Languages(str(source), str(target)) for source, target in combinations]
    return [pair for index, pair in enumerate(pairs) if pair.swapped not in pairs[:index]]


def _join_parallel_files(
    entries: list[dict[str, Any]], language_pairs: list[Languages], state_languages: bool
) -> None:
    """Replace each two entries that are the sides of one corpus by a single entry, in place."""
    bare_paths = [
        entry["path"]
        for entry in entries
        if entry.keys() == {"path"} and isinstance(entry["path"], str)
    ]
    joined = []
    for languages in language_pairs:
        for paths in pair_up(bare_paths, languages):
            if isinstance(paths, tuple):
                stated = {"languages": tuple(languages)} if state_languages else {}
                entries.insert(entries.index({"path": paths[0]}), {"path": paths, **stated})
                joined += [{"path": path} for path in paths]
    entries[:] = [entry for entry in entries if entry not in joined]


def pair_up(paths: list[str], languages: Languages) -> list[str | tuple[str, str]]:
    """Return the paths, with a tuple for each two that differ only in the language suffix.

    An example is train.en and train.de.
    """
    entries: list[str | tuple[str, str]] = list(paths)
    if languages.source == languages.target:
        return entries
    for path in paths:
        pieces = path.split(".")
        for index in range(max(1, len(pieces) - 3), len(pieces)):  # the last three suffixes
            later_suffixes = pieces[index + 1 :]
            if pieces[index] != languages.source or _holds_both_sides(later_suffixes):
                continue
            partner = ".".join([*pieces[:index], languages.target, *later_suffixes])
            if path in entries and partner in entries:
                entries[entries.index(path)] = (path, partner)
                entries.remove(partner)
    return entries


def _holds_both_sides(suffixes: list[str]) -> bool:
    """Return whether a file with these suffixes, such as tsv, may hold both languages itself."""
    return not set(suffixes) <= {"txt", "sgm", "sgml", "srt", "vtt", "gz", "bz2", "xz", "zst"}


def _normalize_sources(value: object, folder: Path) -> object:
    """Return a data set, given as one source or several, as a list of mappings. None stays None."""
    if value is None:
        return None
    entries = value if isinstance(value, list | tuple) else [value]
    mappings = [entry if isinstance(entry, dict) else {"path": entry} for entry in entries]
    return [_normalize_source(entry, folder) for entry in mappings]


def _normalize_source(entry: dict[str, object], folder: Path) -> dict[str, object]:
    """Return a copy of a source's mapping with absolute paths, and its references as a list."""
    source = dict(entry)
    if isinstance(source.get("references"), str):
        source["references"] = [source["references"]]
    _normalize_steps(source, folder)
    if "model" in source:
        source["model"] = model_reference(source["model"], folder)
    for key in ("path", "references"):
        if key in source:
            source[key] = _absolute(source[key], folder)
    return source


def _absolute(value: object, folder: Path) -> object:
    """Make a path, or each path of a list, absolute from `folder`. URLs and other values stay."""
    if isinstance(value, list | tuple):
        return [_absolute(item, folder) for item in value]
    if isinstance(value, str | os.PathLike) and "://" not in str(value):
        return os.path.abspath(folder / Path(os.path.expanduser(value)))  # noqa: PTH100 (links stay links)
    return value
