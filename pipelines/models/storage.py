"""A model as an artifact of the store, which may be on a disk or in object storage."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ... import InputError
from ...infra.storage.artifact import Artifact, ArtifactWriter, digest_of
from ...model.backends.descriptions import StoredModel, read_stored_model
from ...model.backends.older_formats import older_file_hashes
from ...model.description import ModelDescription, Use
from ...model.folder import CONFIDENCE, ModelFolder, description_files
from ...model.settings import LoraSettings
from ...model.training.shards import ShardedWeights, index_name
from ...model.weights import WEIGHTS, Scratch, Weights, is_weight_file

if TYPE_CHECKING:
    from torch import Tensor


def stored_model(artifact: Artifact) -> StoredModel:
    """Read the small files of a model in the store. Any code that it holds is trusted."""

    def read(name: str) -> bytes:
        if name not in artifact.files:
            raise FileNotFoundError(name)
        return artifact.read(name)

    return read_stored_model(read)


def read_description(artifact: Artifact) -> ModelDescription:
    """Return all of a stored model but its weights, which are not read."""
    return stored_model(artifact).description


def read_model(artifact: Artifact) -> ModelFolder:
    """Return a stored model or export, with its files on a local disk and their hashes checked."""
    description = read_description(artifact)
    path, scratch = _on_local_disk(artifact, artifact.names())
    return ModelFolder.of(description, Weights.at(path, scratch))


def read_weights(artifact: Artifact, name: str) -> Weights | ShardedWeights:
    """Return the tensors of a safetensors file in the store, and of any shards that go with it.

    A shard is fetched and checked only once something in it is read.
    """

    def open_file(file: str) -> Weights:
        path, scratch = _on_local_disk(artifact, [file])
        return Weights.of_file(path / file, scratch)

    if index_name(name) in artifact.files:
        return ShardedWeights(name, artifact.read(index_name(name)), open_file)
    return open_file(name)


def _on_local_disk(artifact: Artifact, names: Sequence[str]) -> tuple[Path, Scratch | None]:
    """Return a folder with these files of an artifact, after checking their hashes.

    From object storage they are downloaded into a temporary folder, which is returned too.
    """
    if artifact.folder.on_disk:
        with artifact.local_folder(names) as path:
            return path, None
    scratch = Scratch()
    artifact.download(scratch.path, names)
    return scratch.path, scratch


def model_digest(artifact: Artifact) -> str:
    """Return the digest of a stored model, which is the same with and without its confidence."""
    names = (name for name in artifact.names() if name != CONFIDENCE)
    return digest_of([artifact.files[name].sha256 for name in names])


def weights_digest(artifact: Artifact) -> str:
    """Return `Weights.digest` of a model that a run has made, without reading it if possible."""
    if WEIGHTS in artifact.files:
        return artifact.files[WEIGHTS].sha256
    return read_model(artifact).weights.digest()


def weight_hashes(artifact: Artifact) -> list[str]:
    """Return the SHA-256 of each of a stored model's files of weights."""
    return [artifact.files[file].sha256 for file in filter(is_weight_file, artifact.names())]


def checked_weights(artifact: Artifact, expected: str | None, name: str, key: str) -> str:
    """Return the SHA-256 of a stored model's weights file, or that of its shards' checksums.

    Raises InputError if it is not the one `expected` under the recipe's `key`.
    """
    hashes = weight_hashes(artifact)
    actual = hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()
    if expected and expected.lower().removeprefix("sha256:") != actual:
        raise InputError(
            f"{name} is another model than the recipe was written for: the checksum of its weights "
            f"is {actual}, not {expected}. Name the right model, or take {key} out of the recipe."
        )
    return actual


def older_digest(artifact: Artifact) -> str:
    """Return the digest that a run's model had in the formats that earlier releases wrote."""
    hashes = older_file_hashes(read_description(artifact), weights_digest(artifact))
    return digest_of([hashes[name] for name in sorted(hashes)])


def write_model(folder: ModelFolder, writer: ArtifactWriter) -> None:
    """Copy a model into the store for a run to use. Its weights are streamed from their files.

    Its fitted confidence is left out, since nothing that the run makes may depend on that.
    """
    for name, file in folder.weight_files().items():
        writer.write_file(name, file)
    write_description(replace(folder, confidence_fit=None), writer)


def write_described(model: Artifact, description: ModelDescription, writer: ArtifactWriter) -> None:
    """Write a model with the weights of a stored one. On a disk they are linked, not copied."""
    for name in filter(is_weight_file, model.names()):
        writer.adopt(name, model, name)
    write_description(description, writer)


def write_description(description: ModelDescription, writer: ArtifactWriter) -> None:
    """Write all of a model but its weights, beside those that the writer has been given."""
    hashes = {name: entry.sha256 for name, entry in writer.files.items() if is_weight_file(name)}
    for name, content in description_files(description, hashes).items():
        writer.write(name, content)


def write_fitted(model: Artifact, use: Use, where: str, writer: ArtifactWriter) -> None:
    """Write a stored model again, fitted to a task, languages and a prompt."""
    write_described(model, read_description(model).fitted(use, where), writer)


def whole_weights(
    model: ModelDescription,
    start: Artifact | None,
    lora: LoraSettings | None,
    checkpoints: Sequence[Mapping[str, "Tensor"]],
) -> Sequence[Mapping[str, "Tensor"]]:
    """Return all of a model's weights at each checkpoint, which under LoRA holds only adapters.

    Those are merged into the weights of `start`, the model with which the training began.
    """
    if not (lora and start):
        return checkpoints
    from ...model.training.lora import merged

    return merged(model, read_model(start), lora, checkpoints)
