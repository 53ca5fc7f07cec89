"""Reading the description of a model from the small files of its folder."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from ... import InputError
from ..confidence import ConfidenceFit
from ..description import Backend, ModelDescription
from ..folder import CONFIDENCE, CONFIG, EXPORT_CONFIG, OWN_CONFIG
from ..settings import DecodeSettings
from ..tasks import task_of
from ..vocabulary.marian import MARIAN_FILES, MarianVocabulary
from ..vocabulary.sentencepiece_model import SENTENCEPIECE, SentencePieceVocabulary
from ..vocabulary.tokenizer import Vocabulary
from ..weights import is_weight_file
from .ctranslate2.backend import CTranslate2Backend
from .native.backend import NativeBackend
from .older_formats import Document, Reader, upgrade_export, upgrade_model
from .transformers.backend import TransformersBackend
from .transformers.tokenizer import TransformersVocabulary

# The first of these that a folder has describes its model.
DESCRIPTION_FILES = (EXPORT_CONFIG, OWN_CONFIG, CONFIG)


class StoredModel(NamedTuple):
    """A model as the small files of its folder tell of it."""

    description: ModelDescription
    weight_hashes: dict[str, str]  # The SHA-256 that each file of the weights should have.
    has_decode: bool  # Whether its decoding settings are its own, and not just its task's.


def read_stored_model(read: Reader) -> StoredModel:
    """Read a model's description in any format, and check the small files against their hashes.

    `read` returns a file's content by its name, or raises FileNotFoundError.
    """
    name, document = _read_document(read)
    is_export = name == EXPORT_CONFIG
    newest = CTranslate2Backend.format if is_export else Backend.format
    if document["format"] > newest:
        raise InputError(
            f"The model has format {document['format']}, and this attnflow reads up to {newest}. "
            "Upgrade attnflow."
        )
    try:
        if document["format"] < newest:
            document = (upgrade_export if is_export else upgrade_model)(document, read)
        description = _description_of(document, _checking(read, document["sha256"], name))
    except (Damaged, FileNotFoundError):
        raise
    except (KeyError, TypeError, ValueError):  # A format gains settings as attnflow does.
        raise InputError(
            f"{name} has format {document['format']}, but not with settings that this attnflow "
            "knows. Upgrade attnflow, if a newer one wrote it."
        ) from None
    description = replace(description, confidence_fit=_confidence_fit(read))
    hashes = document["sha256"] or {}
    weight_hashes = {file: hashes[file] for file in hashes if is_weight_file(file)}
    return StoredModel(description, weight_hashes, document["decode"] is not None)


class Damaged(InputError):
    """A file of a model's folder does not have the hash that the description gives for it."""

    def __init__(self, name: str, description_file: str) -> None:
        super().__init__(f"{name} is damaged: its hash is not the one in {description_file}.")


def _read_document(read: Reader) -> tuple[str, Document]:
    """Return the name and the content of the file that describes a folder's model."""
    for name in DESCRIPTION_FILES[:-1]:
        try:
            return name, json.loads(read(name))
        except FileNotFoundError:
            continue
    return CONFIG, json.loads(read(CONFIG))


def _confidence_fit(read: Reader) -> ConfidenceFit | None:
    """Return the fitted confidence of a folder's model, or None if it has none."""
    try:
        content = read(CONFIDENCE)
    except FileNotFoundError:
        return None
    try:
        return ConfidenceFit.from_json(content)
    except ValueError:
        raise InputError(f"{CONFIDENCE} is damaged. Restore it, or delete it.") from None


def _checking(read: Reader, hashes: Mapping[str, str] | None, description_file: str) -> Reader:
    """Return a reader that stays within the folder, and refuses a file with the wrong hash."""

    def read_checked(name: str) -> bytes:
        content = read(PurePath(name).name)
        if hashes is not None and hashlib.sha256(content).hexdigest() != hashes[name]:
            raise Damaged(name, description_file)
        return content

    return read_checked


def _description_of(document: Document, read: Reader) -> ModelDescription:
    """Return the model that a document of today's format describes."""
    tokenizer_files = {PurePath(name).name: read(name) for name in document["vocabulary"]}
    backend: Backend
    if document["backend"] == TransformersBackend.name:
        backend = TransformersBackend.from_json(document["model"])
        prefixes = backend.checkpoint.direction_prefixes
        vocabulary: Vocabulary = TransformersVocabulary(tokenizer_files, prefixes)
    elif document["backend"] == CTranslate2Backend.name:
        backend = CTranslate2Backend.from_json(document["model"])
        vocabulary = _vocabulary_of(tokenizer_files)
    elif document["backend"] == NativeBackend.name:
        backend = NativeBackend.from_json(document["model"], read)
        vocabulary = _vocabulary_of(tokenizer_files)
    else:
        raise KeyError(document["backend"])
    task = task_of(document)
    decode = document["decode"]
    return ModelDescription(
        backend=backend,
        vocabulary=vocabulary,
        source=document["source"],
        target=document["target"],
        task=task,
        directions=tuple((source, target) for source, target in document.get("directions", ())),
        decode=task.default_decode if decode is None else DecodeSettings(**decode),
    )


def _vocabulary_of(files: dict[str, bytes]) -> Vocabulary:
    """Return the kind of vocabulary that a tokenizer's files make up."""
    if files.keys() == {SENTENCEPIECE}:
        return SentencePieceVocabulary(files)
    if files.keys() == set(MARIAN_FILES):
        return MarianVocabulary(files)
    return TransformersVocabulary(files)
