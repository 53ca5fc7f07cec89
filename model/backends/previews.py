"""What can be known of a model without its weights: its network, and perhaps its vocabulary."""

from pathlib import Path
from typing import NamedTuple, Self

from ..description import Backend, ModelDescription, Use
from ..folder import OWN_CONFIG
from ..libraries import need
from ..vocabulary.tokenizer import Tokenizer
from .finding import MARIAN
from .native import marian
from .transformers import preview, reading


class Preview(NamedTuple):
    """A model's network and the size of its vocabulary, with its tokenizer if that is at hand."""

    backend: Backend
    vocab_size: int
    tokenizer: Tokenizer | None = None

    @classmethod
    def of(cls, model: ModelDescription) -> Self:
        """Return the preview of a model whose whole description is known."""
        tokenizer = model.vocabulary.tokenizer()
        return cls(model.backend, tokenizer.vocab_size, tokenizer)


def preview_checkpoint(path: Path, where: str, use: Use) -> Preview | None:
    """Return the public checkpoint in a folder as fitted to a use, or None for any other folder.

    Its `config.json` is enough. With the tokenizer, the prompt's length is known too.
    """
    model_type = reading.model_type(path)
    if model_type == MARIAN:
        return Preview(*marian.architecture(path, where))
    if model_type is None or (path / OWN_CONFIG).exists():
        return None
    need("transformers")
    if model := preview.description(path, where, use):
        return Preview.of(model)
    return Preview(*preview.architecture(path, where, use))


def weight_bytes(path: Path) -> int:
    """Return the size of the weights in a model's folder, which is 0 if they are not there."""
    return sum(file.stat().st_size for file in reading.weight_files(path))
