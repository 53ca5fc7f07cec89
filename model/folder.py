"""A model on disk: its description, and its weights. This is where the one format is written.

A folder holds the weights, the tokenizer's files, and a JSON file with the description and the
SHA-256 of each other file. `backends/descriptions.py` reads it back.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Self

from .. import InputError
from .description import ModelDescription
from .weights import WEIGHTS, Weights

CONFIG = "config.json"
OWN_CONFIG = "attnflow_config.json"  # The description's file, where CONFIG is for `transformers`.
EXPORT_CONFIG = "attnflow.json"  # The description's file, where CONFIG is for CTranslate2.
# The fitted confidence. It changes no answer, so the description and the model's digest ignore it.
CONFIDENCE = "confidence.json"


class UntrustedCode(InputError):
    """A model holds Python code that the user has not agreed to run."""

    def __init__(self, model: object, file: str) -> None:
        super().__init__(
            f"{model} would run the Python code in its {file}. Read it, and if you trust it, give "
            "--trust-code, or trust_code=True in Python. To fine-tune it, name a copy of that file "
            "in the recipe."
        )


@dataclass(frozen=True, kw_only=True)
class ModelFolder(ModelDescription):
    """A model's description, together with the weights that it has on disk."""

    weights: Weights

    @classmethod
    def of(cls, description: ModelDescription, weights: Weights) -> Self:
        """Return the model that has this description and these weights."""
        names = [field.name for field in fields(ModelDescription)]
        return cls(**{name: getattr(description, name) for name in names}, weights=weights)

    @property
    def path(self) -> Path:
        """The folder that holds the weights."""
        return self.weights.path

    def weight_files(self) -> dict[str, Path]:
        """Return the files of the weights, by the names that they have in a saved folder."""
        if len(self.weights.shards) == 1:
            return {WEIGHTS: self.weights.shards[0]}
        return {file.name: file for file in self.weights.files}

    def save(self, path: Path) -> None:
        """Write the model into a folder. Its weights are copied from file to file."""
        path.mkdir(parents=True, exist_ok=True)
        hashes = {}
        for name, file in self.weight_files().items():
            if file != path / name:
                shutil.copyfile(file, path / name)
            hashes[name] = sha256_of(path / name)
        for name, content in description_files(self, hashes).items():
            (path / name).write_bytes(content)


def description_files(
    model: ModelDescription, weight_hashes: Mapping[str, str]
) -> dict[str, bytes]:
    """Return every file of a model's folder but the weights, given the SHA-256 of each of those."""
    backend = model.backend
    files = {**model.vocabulary.files, **backend.files(model)}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    document = {
        "format": backend.format,
        "backend": backend.name,
        **model.task.described(),
        "source": model.source,
        "target": model.target,
        "directions": model.directions,
        "model": backend.to_json(),
        "vocabulary": sorted(model.vocabulary.files),
        "decode": asdict(model.decode),
        "sha256": dict(sorted({**weight_hashes, **hashes}.items())),
    }
    if model.confidence_fit:
        files[CONFIDENCE] = model.confidence_fit.to_json()
    return {backend.description_file: json.dumps(document, indent=2).encode(), **files}


def sha256_of(file: Path) -> str:
    """Return the SHA-256 of a file, which is read a block at a time."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
