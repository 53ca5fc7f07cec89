"""The short ways to write sources and paths, and their normal form."""

import os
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


def normalize(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A copy with absolute paths, and each set as a list of mappings. What is wrong stays wrong."""
    values = {key: dict(part) if isinstance(part, dict) else part for key, part in values.items()}
    for part, key in PATH_KEYS:
        if isinstance(values.get(part), dict) and key in values[part]:
            values[part][key] = _absolute(values[part][key], folder)
    if isinstance(needed := values.get("depends_on"), str | list | tuple):
        values["depends_on"] = _absolute([needed] if isinstance(needed, str) else needed, folder)
    if isinstance(model := values.get("model"), dict):
        files = [key for key in CLASS_KEYS if USERS_CLASS.fullmatch(str(model.get(key)))]
        model |= {key: _absolute(model[key], folder) for key in files}
    if isinstance(finetune := values.get("finetune"), dict) and "model" in finetune:
        finetune["model"] = model_reference(finetune["model"], folder)
    if isinstance(data := values.get("data"), dict):
        for key in data.keys() & {"train", "valid"}:
            data[key] = _sources(data[key], folder)
        if isinstance(checksums := data.get("checksums"), dict):
            data["checksums"] = {  # a key without a slash is a file's name, in any folder
                _absolute(key, folder) if "/" in str(key) else key: checksum
                for key, checksum in checksums.items()
            }
        if (test := data.get("test")) is not None:
            named = test if isinstance(test, dict) and "path" not in test else {"test": test}
            data["test"] = {str(name): _sources(each, folder) for name, each in named.items()}
    if isinstance(sweep := values.get("sweep"), dict):
        _normalize_sweep(sweep, folder)
    return values


def _normalize_sweep(sweep: dict[str, Any], folder: Path) -> None:
    """A variant's paths start from its file too."""
    if isinstance(variants := sweep.get("variants"), dict):
        sweep["variants"] = {
            str(name): {
                key: _normalize_value(str(key), new, folder) for key, new in changes.items()
            }
            if isinstance(changes, dict)
            else changes
            for name, changes in variants.items()
        }
    if isinstance(grid := sweep.get("grid"), dict):
        sweep["grid"] = {
            key: [_normalize_value(str(key), each, folder) for each in values]
            if isinstance(values, list)
            else values
            for key, values in grid.items()
        }


def _normalize_value(key: str, value: object, folder: Path) -> object:
    spelled: Any = normalize(override_layer(key, value).values, folder)
    for part in key.split("."):
        if not isinstance(spelled, dict) or part not in spelled:  # a key within a source
            return value
        spelled = spelled[part]
    return spelled


def model_reference(value: object, folder: Path) -> object:
    """A MODEL, with its path made absolute if it is a path and not a name."""
    if isinstance(value, str) and not value.startswith((".", "~")):
        return _absolute(value, folder) if (folder / value / "config.json").exists() else value
    return _absolute(value, folder)


def pair_up_sources(data: dict[str, Any]) -> None:
    """Read `train: [train.en, train.de]` as the one source that it is.

    This comes before validation, so there is no `DataSettings` to ask for the directions. A pair of
    files takes its order from `source` and `target`, and that order is in the cache keys.
    """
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


def pair_up(paths: list[str], languages: Languages) -> list[str | tuple[str, str]]:
    """Join two files whose names differ only in the language, such as train.en and train.de."""
    entries: list[str | tuple[str, str]] = list(paths)
    for path in paths:
        pieces = path.split(".")
        ending = range(max(1, len(pieces) - 3), len(pieces))
        for at in (at for at in ending if pieces[at] == languages.source != languages.target):
            partner = ".".join([*pieces[:at], languages.target, *pieces[at + 1 :]])
            if path in entries and partner in entries and not _holds_both_sides(pieces[at + 1 :]):
                entries[entries.index(path)] = (path, partner)
                entries.remove(partner)
    return entries


def _holds_both_sides(suffixes: list[str]) -> bool:
    return not set(suffixes) <= {"txt", "sgm", "sgml", "srt", "vtt", "gz", "bz2", "xz", "zst"}


def _sources(value: object, folder: Path) -> object:
    if value is None:
        return None
    entries = value if isinstance(value, list | tuple) else [value]
    mappings = [entry if isinstance(entry, dict) else {"path": entry} for entry in entries]
    return [_source(entry, folder) for entry in mappings]


def _source(entry: dict[str, object], folder: Path) -> dict[str, object]:
    if isinstance(entry.get("references"), str):
        entry = entry | {"references": [entry["references"]]}
    if "model" in entry:
        entry = entry | {"model": model_reference(entry["model"], folder)}
    return entry | {k: _absolute(entry[k], folder) for k in ("path", "references") if k in entry}


def _absolute(value: object, folder: Path) -> object:
    if isinstance(value, list | tuple):
        return [_absolute(each, folder) for each in value]
    if isinstance(value, str | os.PathLike) and "://" not in str(value):
        return os.path.abspath(folder / Path(os.path.expanduser(value)))  # noqa: PTH100 (links stay links)
    return value
