"""Finding the network that a recipe would train, without fetching a checkpoint's weights."""

import os
from pathlib import Path

from ...data.vocabulary import FIXED_PIECES, read_model, size_of
from ...infra.home import Home
from ...model.backends.finding import fetch_small_files
from ...model.backends.native.backend import NativeBackend
from ...model.backends.previews import Preview, preview_checkpoint, weight_bytes
from ...model.folder import CONFIG
from ...model.host import memory_limit
from ...model.libraries import need
from ..models.references import find, is_hub_name
from ..recipe.inheritance import inherit, use_in
from ..recipe.schema import Recipe

# Training holds at most 20 bytes a parameter for certain, and a file has at least 2.
MOST_GROWTH = 10
SMALLEST_GPU = 4_000_000_000  # bytes
USUAL_CHARACTERS = 100


def preview_model(recipe: Recipe, home: Home) -> Preview:
    """Return the network that a recipe trains: its parent's, or else a new one."""
    reference = recipe.finetune.model
    if reference is None:
        backend = NativeBackend(recipe.model.portable(), recipe.code())
        return Preview(backend, _new_vocab_size(recipe))
    use = use_in(recipe)
    where = f"finetune.model: {reference}"
    if preview := preview_checkpoint(_folder_of(reference), where, use):
        return preview
    code = recipe.code()
    parent = find(reference, home, trust_code=bool(code)).read().fitted(use, where)
    inherit(recipe, code, parent)
    return Preview.of(parent)


def may_be_too_large(recipe: Recipe) -> bool:
    """Return whether a recipe's model is worth counting before a run, which imports PyTorch.

    A parent from a run or from the registry is left to the workers, which count every model.
    """
    if recipe.model.code_file:
        return True
    if recipe.finetune.model:
        folder = _folder_of(recipe.finetune.model)
        if not (folder / CONFIG).exists():
            return False
        stored_bytes = weight_bytes(folder)
        if not stored_bytes:  # A download will take longer than the count.
            return True
    else:
        shape = recipe.model
        attention = 8 * shape.heads * max(shape.head_widths)
        layers = shape.encoder_layers + shape.decoder_layers
        rows = recipe.vocab.size + layers * (attention + 3 * shape.d_ff)
        stored_bytes = 2 * shape.d_model * rows
    return MOST_GROWTH * stored_bytes > min(memory_limit(), SMALLEST_GPU)


def _folder_of(reference: str) -> Path:
    """Return the path that a reference names, or the folder of a hub model's small files."""
    path = Path(os.path.expanduser(reference))
    if is_hub_name(reference) and not path.exists():
        need("transformers")
        return fetch_small_files(reference)
    return path


def _new_vocab_size(recipe: Recipe) -> int:
    """Return the number of pieces in a new model's vocabulary, as far as that is known."""
    if recipe.vocab.model:
        return size_of(read_model(recipe.vocab.model, lossless=recipe.learns_from_text_alone))
    if recipe.vocab.type == "char":  # The text decides its size.
        return FIXED_PIECES + USUAL_CHARACTERS
    return recipe.vocab.size
