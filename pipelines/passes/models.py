"""A model folder as an artifact of the store."""

from ...infra.storage.artifact import Artifact, ArtifactWriter
from ...model.folder import ModelFolder


def write_model(folder: ModelFolder, writer: ArtifactWriter) -> None:
    for name, content in folder.files().items():
        writer.write(name, content)


def read_model(artifact: Artifact) -> ModelFolder:
    return ModelFolder.read(artifact.read)
