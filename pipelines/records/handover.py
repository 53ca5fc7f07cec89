"""What somebody else needs to repeat a run: its recipe with portable paths, and the user's code.

The recipe pins each input by its SHA-256. The inputs themselves are never logged.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from ...data.sources.address import without_secrets
from ...infra.home import Home
from ...model.settings import USERS_CLASS
from ..recipe.layers import to_yaml
from ..recipe.paths import CLASS_KEYS, rewrite_paths
from .record import Record, all_records

RECIPE = "recipe.yaml"
ABSOLUTE_RECIPE = "recipe.absolute.yaml"
HEADING = """\
# To repeat this run, download this file and the folder `code`, if the run has one. Put the files
# that data.checksums lists beside them, at those paths. Then: attnflow run recipe.yaml
"""


def handover_files(recipe: dict[str, Any], record: Record) -> dict[str, bytes]:
    """Return the content of each file to log, by its path among the run's artifacts.

    `recipe` is the run's as it was given. Whatever the record has resolved so far is pinned.
    """
    portable = deepcopy(recipe)
    _pin_models(portable, record)
    _pin_files(portable, record)
    portable["compute"]["storage"] = None
    model_code = _locate_model_code(portable, record)

    settings: list[tuple[str, str]] = []
    rewrite_paths(portable, partial(_collect, settings))
    code = {_file_of(path) for key, path in settings if _is_code(key, path)}
    # The code may look for these beside itself, so they keep their place among it.
    beside_code = code | set(recipe.get("depends_on", ()))
    places = _places({_file_of(path) for _, path in settings} - beside_code, beside_code)

    def relocated(_key: str, path: str) -> str:
        file = _file_of(path)
        return f"./{places[file]}{path.removeprefix(file)}"

    portable = rewrite_paths(portable, relocated)
    files = {
        RECIPE: (HEADING + to_yaml(without_secrets(portable))).encode(),
        ABSOLUTE_RECIPE: to_yaml(without_secrets(recipe)).encode(),
    }
    for file in sorted(code):
        with suppress(OSError):  # The run itself says that a file is missing.
            files[places[file]] = record.code if file == model_code else Path(file).read_bytes()
    return files


def _collect(settings: list[tuple[str, str]], key: str, path: str) -> str:
    """Add a path and its key to a list, and return the path as it is."""
    settings.append((key, path))
    return path


def _file_of(path: str) -> str:
    """Return the file of a setting such as `rules.py:keep`, and any other path as it is."""
    return path.rpartition(":")[0] if USERS_CLASS.fullmatch(path) else path


def _is_code(key: str, path: str) -> bool:
    """Return whether a path names a user's Python file."""
    return bool(USERS_CLASS.fullmatch(path)) or (key == "depends_on" and path.endswith(".py"))


def _pin_models(recipe: dict[str, Any], record: Record) -> None:
    """Give the parent and each teacher a name that holds elsewhere and a checksum, in place."""
    portable_name: Callable[[str], str] = partial(_portable_name, Home(record.home))
    if record.parent:
        recipe["finetune"]["model"] = portable_name(record.parent.reference)
        recipe["finetune"]["checksum"] = record.weights.get(record.parent.reference)
    for source in recipe["data"]["train"]:
        if source.get("model") in record.teachers:
            reference, _ = record.teachers[source["model"]]
            source["model"] = portable_name(reference)
            source["model_checksum"] = record.weights.get(reference)


def _portable_name(home: Home, reference: str) -> str:
    """Return a model's lasting name. That of a run gives way to its version, or else a folder."""
    for run in all_records(home):
        if run.name == reference:
            return run.registered or str(Path.cwd() / "models" / run.name)
    return reference


def _pin_files(recipe: dict[str, Any], record: Record) -> None:
    """List the SHA-256 of every input in `data.checksums`, in place, once the run knows them."""
    data = recipe["data"]
    data["mirror"] = None  # What it stood in for is pinned by its address.
    if record.checksums:
        data["checksums"] = dict(record.checksums)
    others = [recipe["decode"]["glossary"], recipe["vocab"]["model"], *recipe.get("depends_on", ())]
    for file in others:
        if isinstance(file, str) and not file.endswith(".py"):
            with suppress(OSError), Path(file).open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").hexdigest()
                data["checksums"] = {**data.get("checksums", {}), file: digest}


def _locate_model_code(recipe: dict[str, Any], record: Record) -> str | None:
    """Return the path of the file with the user's attention or network, if the run has one.

    A retry's recipe has that file by name alone if it has inherited from a parent. It is given a
    path here, in place, or is left to the parent again if the run has no code of its own.
    """
    model = recipe["model"]
    for key in reversed(CLASS_KEYS):  # A network comes before an attention.
        if not USERS_CLASS.fullmatch(str(model.get(key))):
            continue
        if not record.code:
            del model[key]
            continue
        model[key] = str(Path.cwd() / model[key])
        return _file_of(model[key])
    return None


def _places(inputs: set[str], code: set[str]) -> dict[str, str]:
    """Return where each path is to be, as seen from the recipe.

    Inputs in the working folder keep their place in it. Others go under `inputs`, and code under
    `code`.
    """
    here = Path.cwd()
    inside = {path for path in inputs if Path(path).is_relative_to(here)}
    places = {path: Path(path).relative_to(here).as_posix() for path in inside}
    return places | _under("inputs", inputs - inside) | _under("code", code)


def _under(folder: str, paths: set[str]) -> dict[str, str]:
    """Return a place in this folder for each path or pattern, such that neighbours stay so."""
    if not paths:
        return {}
    existing = (next(filter(Path.is_dir, Path(path).parents)) for path in paths)
    common = os.path.commonpath(list(existing))
    return {path: f"{folder}/{Path(path).relative_to(common).as_posix()}" for path in paths}
