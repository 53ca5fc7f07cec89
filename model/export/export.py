"""Writing a model in another tool's format."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from ... import InputError
from ..backends.transformers.definition import Definition
from ..backends.transformers.library import need
from ..folder import ModelFolder
from ..settings import DecodeSettings
from ..vocabulary.files import is_paired
from .formats import Export


def export(folder: ModelFolder, decode: DecodeSettings, how: Export, path: Path) -> None:
    """Make the folder `path`. It appears whole or not at all, and replaces nothing."""
    pretrained = folder.settings.is_pretrained
    if not (folder.task.translates or (pretrained and how.format == "huggingface")):
        raise InputError(
            f"Only a translation model can be exported, and this is {folder.task.noun}. "
            f"Use `attnflow {folder.task.command}`, or serve its registered version."
        )
    how.check(folder.settings, decode if folder.task.translates else DecodeSettings())
    how.check_directions(bool(folder.directions) and not is_paired(folder.vocabulary), pretrained)
    if pretrained:
        how.check_checkpoint(Definition.of(folder.code))
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Name a new or an empty folder.")
    if how.format == "ctranslate2":
        need("ctranslate2", "ctranslate2")
    if pretrained:
        from .from_checkpoint import WRITERS

        write = WRITERS[how.format]
    elif how.format == "ctranslate2":
        from .to_ctranslate2 import write
    else:
        from .to_huggingface import write

    path = Path(os.path.realpath(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
            aside = Path(scratch, path.name)
            aside.mkdir()
            write(folder, decode, how.precision, aside)
            aside.replace(path)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
