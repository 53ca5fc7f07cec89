"""Reading what earlier releases wrote: model formats 1 to 6, and export formats 1 to 3.

Each function turns the JSON that describes such a folder into today's. The other files of a folder
have stayed the same.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from ..description import ModelDescription
from ..settings import PRETRAINED, ModelSettings
from ..vocabulary.marian import MARIAN_FILES
from ..vocabulary.sentencepiece_model import SENTENCEPIECE
from ..weights import WEIGHTS

REGISTERED_DECODE = "decode.json"  # A registered model had its decoding settings in this file.
_SHAPE = ("d_model", "heads", "d_ff", "encoder_layers", "decoder_layers", "dropout", "max_length")
# Format 1 had only these settings, with only these choices.
_FIRST_SETTINGS = {*_SHAPE, "d_k", "d_v", "positions", "norm", "activation"}
_FIRST_CHOICES = {"sinusoidal", "learned", "post", "pre", "relu", "gelu"}

Document = dict[str, Any]
Reader = Callable[[str], bytes]


def upgrade_model(document: Document, read: Reader) -> Document:
    """Return the description of a model folder of format 1 to 6 in today's form.

    These formats hold no decoding settings, unless the model was registered.
    """
    settings = ModelSettings(**document["model"]).portable()
    tokenizer_files = sorted(document["sha256"].keys() - {WEIGHTS, settings.code_file})
    upgraded = document | {"backend": "native", "vocabulary": tokenizer_files}
    if settings.attention == "performer":  # It had no bias for near keys.
        options = (settings.attention_options or {}) | {"neighbours": 0}
        upgraded["model"] = document["model"] | {"attention_options": options}
    if settings.network == PRETRAINED:
        shape = {name: getattr(settings, name) for name in _SHAPE} | {"d_k": settings.d_k}
        upgraded["backend"] = "transformers"
        upgraded["model"] = {"shape": shape, "checkpoint": document["checkpoint"]}
    try:
        upgraded["decode"] = json.loads(read(REGISTERED_DECODE))
    except FileNotFoundError:
        upgraded["decode"] = None
    return upgraded


def upgrade_export(document: Document, read: Reader) -> Document:
    """Return the description of a CTranslate2 export of format 1 to 3 in today's form."""
    return document | {
        "backend": "ctranslate2",
        "model": {"max_length": document["max_length"], "template": document.get("frame", {})},
        "vocabulary": document.get("tokenizer") or _sentencepiece_files(read),
        "sha256": None,
    }


def _sentencepiece_files(read: Reader) -> list[str]:
    """Return the names of the tokenizer's files in an export that does not list them."""
    try:
        read(MARIAN_FILES[0])
    except FileNotFoundError:
        return [SENTENCEPIECE]
    return list(MARIAN_FILES)


def older_file_hashes(model: ModelDescription, weights_digest: str) -> dict[str, str]:
    """Return the SHA-256 of each file that the last release of formats 1 to 6 gave a model.

    That release noted a rollback under the digest of these files. If the version has been deleted
    since, they are the only way to know the model again. Nothing is written.
    """
    backend = model.backend
    checkpoint = backend.to_json().get("checkpoint")
    backend_files = backend.files(model)
    hashes = {WEIGHTS: weights_digest}
    in_order = MARIAN_FILES if MARIAN_FILES[0] in model.vocabulary.files else None
    for name in in_order or sorted(model.vocabulary.files):
        hashes[name] = _sha256(model.vocabulary.files[name])
    if not checkpoint:
        hashes |= {name: _sha256(content) for name, content in backend_files.items()}
    document = _older_document(model, dict(hashes))
    if checkpoint:
        checkpoint["generation"].pop("bad_words_ids", None)  # That release banned no token.
        document |= {"format": 5, "checkpoint": checkpoint}
        for name, content in backend_files.items():
            values = json.loads(content)
            values.pop("bad_words_ids", None)
            if values:
                hashes[name] = _sha256(json.dumps(values, indent=2).encode())
    if model.directions:
        document |= {"format": 6, "directions": model.directions}
    hashes[backend.description_file] = _sha256(json.dumps(document, indent=2).encode())
    return hashes


def _older_document(model: ModelDescription, hashes: dict[str, str]) -> Document:
    """Return a model's description in the earliest of the formats 1 to 4 that could hold it."""
    settings = ModelSettings(**model.backend.recipe_settings()).portable()
    if settings.attention == "performer":
        options = dict(settings.attention_options or {})
        options.pop("neighbours", None)
        settings = replace(settings, attention_options=options)
    stated = {
        field.name: getattr(settings, field.name)
        for field in fields(settings)
        if field.name in _FIRST_SETTINGS or getattr(settings, field.name) != field.default
    }
    choices = {value for value in stated.values() if isinstance(value, str)}
    task = model.task.described()
    if stated.keys() & {"attention", "network"}:
        format = 4
    elif task:
        format = 3
    elif SENTENCEPIECE in hashes and stated.keys() == _FIRST_SETTINGS and choices <= _FIRST_CHOICES:
        format = 1
    else:
        format = 2
    languages = {"source": model.source, "target": model.target}
    return {"format": format, **task, **languages, "model": stated, "sha256": hashes}


def _sha256(content: bytes) -> str:
    """Return the SHA-256 of a file's content."""
    return hashlib.sha256(content).hexdigest()
