"""Writing a model on our own layers as a folder that `transformers` loads with no code of ours.

Its architecture is Marian, or Pegasus, which is the same with pre-norm.
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...folder import CONFIG, ModelFolder
from ...settings import ModelSettings
from ...vocabulary.marian import SIDES, TABLE
from ...vocabulary.sentencepiece_model import SENTENCEPIECE
from ...vocabulary.tokenizer import PAD
from ...weights import FLOAT_DTYPES, Weights, write_weights
from .export_limits import refuse_unused
from .marian_layout import GENERATION, NEEDED, SHAPE, TOKENIZER, layer_names
from .normalizer import with_normalization

ARCHITECTURES = {
    "post": {"architectures": ["MarianMTModel"], "model_type": "marian"},
    "pre": {"architectures": ["PegasusForConditionalGeneration"], "model_type": "pegasus"},
}
NEVER = -100.0  # This logit takes no probability from the other tokens.
CARD = """---
library_name: transformers
pipeline_tag: translation
language: {languages}
tags: [attnflow]
---

# Translation from {source} to {target}

A Transformer with {settings.encoder_layers} encoder and {settings.decoder_layers} decoder layers \
of width {settings.d_model}, and {parameters:,} parameters in {precision}, exported from attnflow.

```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForSeq2SeqLM.from_pretrained(folder)
tokens = model.generate(**tokenizer(sentences, return_tensors="pt", padding=True))
print(tokenizer.batch_decode(tokens, skip_special_tokens=True))
```

Give it one sentence at a time, of at most {settings.max_length} tokens, in Unicode's form NFC and \
with single spaces.

Whoever publishes it should add its training text, its scores and its licence.
"""


def write(folder: ModelFolder, settings: ModelSettings, precision: str, path: Path) -> None:
    """Write a model into an empty folder for `transformers`, with a model card."""
    import torch

    dtype = getattr(torch, FLOAT_DTYPES[precision])
    tensors = _their_weights(folder.weights, settings)
    converted = ((name, torch.tensor(array, dtype=dtype)) for name, array in tensors)
    write_weights(path, converted, metadata={"format": "pt"})
    for name, document in _documents(folder, settings, precision).items():
        (path / name).write_text(json.dumps(document, indent=2))
    models = with_normalization(folder.vocabulary).files
    for name in SIDES:
        (path / name).write_bytes(models.get(name) or models[SENTENCEPIECE])
    card = CARD.format(
        languages=json.dumps([folder.source, folder.target]),
        source=folder.source,
        target=folder.target,
        settings=settings,
        parameters=sum(map(math.prod, folder.weights.shapes.values())),
        precision=precision,
    )
    (path / "README.md").write_text(card, encoding="utf-8")


def _documents(folder: ModelFolder, settings: ModelSettings, precision: str) -> dict[str, Any]:
    """Return the JSON files of the export, by name."""
    tokenizer = folder.vocabulary.tokenizer()
    pieces = tokenizer.vocabulary()
    end = tokenizer.eos_id
    # A new last row pads, and holds the vector that starts the decoder if the model has one.
    pad = len(pieces)
    pad_piece = PAD if PAD not in pieces else "<padding>"
    tokens = {
        "decoder_start_token_id": pad if settings.start_vector else end,
        "eos_token_id": end,
        "forced_eos_token_id": end,
        "pad_token_id": pad,
    }
    config = {
        **ARCHITECTURES[settings.norm],
        **{name: getattr(settings, ours) for ours, names in SHAPE.items() for name in names},
        **dict.fromkeys(NEEDED, True),
        "activation_function": settings.activation,
        "vocab_size": pad + 1,
        "dtype": FLOAT_DTYPES[precision],
        **tokens,
    }
    generation: dict[str, Any] = {
        **tokens,
        "bad_words_ids": [[token] for token in (*tokenizer.reserved(), pad)],
        "min_length": 2,  # This counts the start token, so no translation is empty.
        "max_length": settings.max_length + 1,
        "num_beams": folder.decode.beam,
    }
    if folder.decode.beam > 1:
        generation["length_penalty"] = folder.decode.length_penalty
    tokenizer_config = {
        "tokenizer_class": "MarianTokenizer",
        "source_lang": folder.source,
        "target_lang": folder.target,
        "eos_token": pieces[end],
        "unk_token": pieces[tokenizer.unk_id],
        "pad_token": pad_piece,
        "model_max_length": settings.max_length,
        "split_special_tokens": True,  # So "</s>" in a text is text.
        "clean_up_tokenization_spaces": False,
    }
    table = {piece: token for token, piece in enumerate([*pieces, pad_piece])}
    return {CONFIG: config, GENERATION: generation, TOKENIZER: tokenizer_config, TABLE: table}


def _their_weights(weights: Weights, settings: ModelSettings) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the weights one at a time, under Marian's names and in its order of dimensions."""
    their_names = layer_names(settings)
    embedding_names = {"embedding.weight", "embedding.start", "embedding.bias"}
    refuse_unused(weights.keys() - their_names.keys() - embedding_names, "huggingface")

    def read(name: str) -> NDArray[Any]:
        array: NDArray[Any] = weights[name].float().numpy()
        if settings.positions == "sinusoidal":
            return _sines_first(name, array, settings.d_model)
        return array

    start = np.zeros(settings.d_model, np.float32)
    if "embedding.start" in weights:
        start = read("embedding.start")
    yield "model.shared.weight", np.vstack([read("embedding.weight"), start])
    bias = np.zeros(weights.shapes["embedding.weight"][0])
    if "embedding.bias" in weights:
        bias = read("embedding.bias")
    yield "final_logits_bias", np.append(bias, NEVER)[None]
    for ours, theirs in their_names.items():
        yield theirs, read(ours)


def _sines_first(name: str, weight: NDArray[Any], d_model: int) -> NDArray[Any]:
    """Return a weight with the model's even dimensions before its odd ones.

    The paper alternates sines and cosines, and Marian's fixed table has all the sines first. The
    order of the model's dimensions means nothing else, so reordering them in every weight gives
    the same model.
    """
    order = [*range(0, d_model, 2), *range(1, d_model, 2)]
    *_, module, kind = name.split(".")
    if module in ("w_o", "w_2", "norm"):  # These write to the model's dimensions.
        return np.take(weight, order, axis=0)
    if kind != "bias":  # These read them, or are embeddings.
        return np.take(weight, order, axis=-1)
    return weight
