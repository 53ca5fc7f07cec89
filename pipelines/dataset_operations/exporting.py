"""Making an export, and translating with it as its own library does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...model.backends.ctranslate2.translator import ABOUT, ExportedTranslator
from ...model.export.export import export
from ...model.export.formats import Export
from ...model.folder import OWN_CONFIG
from ...model.metrics import Measurements, measure
from ...model.settings import DecodeSettings
from ...model.vocabulary.directions import Direction
from ..models.storage import read_model
from .scoring import Score, load_model


def write_export(
    model: Artifact, decode: DecodeSettings, how: Export, writer: ArtifactWriter
) -> None:
    with TemporaryDirectory() as scratch:
        export(read_model(model), decode, how, path := Path(scratch, how.name))
        for file in path.iterdir():
            writer.write(file.name, file.read_bytes())


def load_export(folder: Artifact, decode: DecodeSettings, device: str) -> Score:
    if OWN_CONFIG in folder.files:  # it is `transformers` that runs it, and it has its prompt
        return load_model(partial(read_model, folder), decode, device)
    with on_disk(folder) as path:
        if ABOUT in folder.files:
            # CTranslate2 needs other libraries for a GPU than PyTorch, and scores as well without.
            translator = ExportedTranslator(path, decode, "auto" if device == "cuda" else device)
            return partial(_score, partial(_translate, translator))
        from ...model.export.with_transformers import load

        translate = load(path, decode.max_extra_tokens, device)
        return partial(_score, translate)


def _translate(model: ExportedTranslator, texts: list[str], direction: Direction) -> list[str]:
    return model.in_direction(direction).translate(texts)


def _score(
    translate: Callable[[list[str], Direction], list[str]],
    sources: list[str],
    references: list[list[str]],
    metrics: Sequence[str],
    direction: Direction,
) -> tuple[list[str], Measurements]:
    answers = translate(sources, direction)
    return answers, measure(metrics, answers, references, direction[1])


@contextmanager
def on_disk(folder: Artifact) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        for name in folder.names():
            Path(scratch, name).write_bytes(folder.read(name))
        yield Path(scratch)
