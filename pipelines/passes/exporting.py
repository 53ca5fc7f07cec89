"""Making an export, and translating with it as its own library does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...model.exchange.export import export
from ...model.exchange.exported import ABOUT, ExportedTranslator
from ...model.exchange.formats import Export
from ...model.settings import DecodeSettings
from .models import read_model
from .scoring import Score, Translate


def write_export(
    model: Artifact, decode: DecodeSettings, how: Export, writer: ArtifactWriter
) -> None:
    with TemporaryDirectory() as scratch:
        export(read_model(model), decode, how, path := Path(scratch, how.name))
        for file in path.iterdir():
            writer.write(file.name, file.read_bytes())


def load_export(
    folder: Artifact, decode: DecodeSettings, device: str, counting: Callable[[Translate], Score]
) -> Score:
    with on_disk(folder) as path:
        if ABOUT in folder.files:
            return counting(ExportedTranslator(path, decode, device).translate)
        from ...model.exchange.with_transformers import load

        return counting(load(path, decode.max_extra_tokens, device))


@contextmanager
def on_disk(folder: Artifact) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        for name in folder.names():
            Path(scratch, name).write_bytes(folder.read(name))
        yield Path(scratch)
