"""A model folder as an artifact of the store."""

from collections.abc import Iterable

from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...model.backends.transformers.task_setup import Use, fitted
from ...model.folder import WEIGHTS, ModelFolder
from ...model.settings import LoraSettings


def write_model(folder: ModelFolder, writer: ArtifactWriter) -> None:
    for name, content in folder.files().items():
        writer.write(name, content)


def read_model(artifact: Artifact) -> ModelFolder:
    return ModelFolder.read(artifact.read)


def write_fitted(checkpoint: Artifact, use: Use, where: str, writer: ArtifactWriter) -> None:
    files = fitted(read_model(checkpoint), use, where).files()
    writer.adopt(WEIGHTS, checkpoint, WEIGHTS)
    for name in files.keys() - {WEIGHTS}:
        writer.write(name, files[name])


def merge_adapters(
    model: ModelFolder,
    parent: Artifact | None,
    lora: LoraSettings | None,
    checkpoints: Iterable[bytes],
) -> Iterable[bytes]:
    """Under LoRA a checkpoint holds only adapters, which are merged into the parent's weights."""
    if not (lora and parent):
        return checkpoints
    from ...model.training.lora import merged

    return merged(model, read_model(parent), lora, checkpoints)
