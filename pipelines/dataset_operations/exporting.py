"""Making an export, and opening it to translate with its own library."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...model.backends.loading import open_model
from ...model.confidence import ConfidenceFit
from ...model.export.export import export
from ...model.export.formats import Export
from ...model.folder import EXPORT_CONFIG, OWN_CONFIG
from ...model.settings import DecodeSettings
from ..models.storage import read_description, read_model
from .scoring import LoadedModel


def write_export(
    model: Artifact,
    decode: DecodeSettings,
    fit: ConfidenceFit | None,
    how: Export,
    writer: ArtifactWriter,
) -> None:
    """Export a model of the store with these settings and this fit, and write it to the store."""
    with TemporaryDirectory() as scratch:
        path = Path(scratch, how.name)
        export(replace(read_model(model), decode=decode, confidence_fit=fit), how, path)
        for file in path.iterdir():
            writer.write_file(file.name, file)


def load_export(
    model: Artifact, exported: Artifact, decode: DecodeSettings, device: str
) -> LoadedModel:
    """Open an export of a model in the store, to translate on a device with these settings."""
    if {EXPORT_CONFIG, OWN_CONFIG} & exported.files.keys():  # It describes itself to attnflow.
        # "cuda" is left to the backend: CTranslate2 needs other libraries for a GPU than PyTorch.
        wanted_device = None if device == "cuda" else device
        loaded: LoadedModel = open_model(read_model(exported), decode, wanted_device)
        return loaded
    from ...model.backends.native.huggingface_searcher import open_export

    with exported.local_folder() as path:
        return open_export(path, replace(read_description(model), decode=decode), device)
