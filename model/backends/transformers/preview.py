"""Describing a public checkpoint for a use, from its config and without reading its weights."""

from dataclasses import replace
from pathlib import Path

from ...description import ModelDescription, Use
from .backend import TransformersBackend
from .library import config_from, files_of
from .reading import _errors_naming, _read_config, _read_tokenizer, _shape
from .task_setup import head_for
from .tokenizer import TransformersVocabulary

TOKENIZER_FILES = ("tokenizer*", "*.model", "*.spm", "vocab.*")


def architecture(path: Path, where: str, use: Use) -> tuple[TransformersBackend, int]:
    """Return a checkpoint's network with the head for a use, and the rows of its embedding."""
    assert use.task
    with _errors_naming(where):
        checkpoint = _read_config(path, origin="")
        checkpoint = replace(checkpoint, head=head_for(use.task, checkpoint.config))
        rows = config_from(checkpoint.config).get_text_config(decoder=True).vocab_size
        return TransformersBackend(checkpoint, _shape(checkpoint.config)), rows


def description(path: Path, where: str, use: Use) -> ModelDescription | None:
    """Return a checkpoint with its prompt for a use, or None if its folder has no tokenizer."""
    if not any(file for pattern in TOKENIZER_FILES for file in path.glob(pattern)):
        return None
    backend, _ = architecture(path, where, use)
    with _errors_naming(where):
        tokenizer = _read_tokenizer(path)
        vocabulary = TransformersVocabulary(files_of(tokenizer))
    checkpoint = replace(backend.checkpoint, is_chat=bool(tokenizer.chat_template))
    backend = replace(backend, checkpoint=checkpoint)
    model = ModelDescription(
        backend=backend, vocabulary=vocabulary, source=str(use.source), target=str(use.target)
    )
    return model.fitted(use, where)
