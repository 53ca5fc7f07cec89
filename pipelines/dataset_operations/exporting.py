"""Making an export, and translating with it as its own library does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...model.backends.ctranslate2.translator import ABOUT, ExportedTranslator
from ...model.export.export import export
from ...model.export.formats import Export
from ...model.folder import OWN_CONFIG
from ...model.settings import DecodeSettings
from ...model.tasks import TRANSLATE, Task
from ...model.vocabulary.directions import Direction
from ..models.storage import read_model
from .scoring import LoadedModel, load_model


def write_export(
    model: Artifact, decode: DecodeSettings, how: Export, writer: ArtifactWriter
) -> None:
    with TemporaryDirectory() as scratch:
        export(read_model(model), decode, how, path := Path(scratch, how.name))
        for file in path.iterdir():
            writer.write(file.name, file.read_bytes())


@dataclass(frozen=True)
class LibraryTranslator:
    """A library's own way to translate with an export, as a system that `evaluate` can score."""

    translate: Callable[[list[str], Direction], list[str]]
    direction: Direction = ("und", "und")
    task: Task = TRANSLATE

    def in_direction(self, direction: Direction) -> Self:
        """Return the translator set to these languages."""
        return replace(self, direction=direction)

    def predict(self, texts: list[str]) -> list[str]:
        """Return the library's translation of each text."""
        return self.translate(texts, self.direction)


def load_export(folder: Artifact, decode: DecodeSettings, device: str) -> LoadedModel:
    """Open an export in the store, ready to translate on a device with these settings."""
    if OWN_CONFIG in folder.files:  # It is `transformers` that runs it, and it has its prompt.
        return load_model(partial(read_model, folder), decode, device)
    with on_disk(folder) as path:
        if ABOUT in folder.files:
            # CTranslate2 needs other libraries for a GPU than PyTorch, and scores as well without.
            model = ExportedTranslator(path, decode, "auto" if device == "cuda" else device)
            return LibraryTranslator(lambda texts, sides: model.in_direction(sides).predict(texts))
        from ...model.export.with_transformers import load

        return LibraryTranslator(load(path, decode.max_extra_tokens, device))


@contextmanager
def on_disk(folder: Artifact) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        for name in folder.names():
            Path(scratch, name).write_bytes(folder.read(name))
        yield Path(scratch)
