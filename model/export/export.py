"""Writing a model in another tool's format."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from ... import InputError
from ..folder import ModelFolder
from ..libraries import need
from .formats import Export


def export(folder: ModelFolder, how: Export, path: Path) -> None:
    """Export a model as the new folder `path`, which appears whole or not at all."""
    folder.backend.check_export(folder, how.format)
    how.check(folder.task.exported_decode(folder.decode))
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Name a new or an empty folder.")
    if how.format == "ctranslate2":
        need("ctranslate2", "ctranslate2")
    folder.backend.check_precision(folder, folder.weights, how.precision)

    path = Path(os.path.realpath(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
            aside = Path(scratch, path.name)
            aside.mkdir()
            folder.backend.write_export(folder, folder.weights, how.format, how.precision, aside)
            aside.replace(path)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
