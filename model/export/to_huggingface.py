"""A model as a folder that `transformers` loads with no code of ours.

Its architecture is Marian, or Pegasus, which is the same with pre-norm.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from ..backends.native.marian import GENERATION, NEEDED, SHAPE, TOKENIZER, layer_names
from ..folder import CONFIG, WEIGHTS, ModelFolder
from ..settings import DecodeSettings, ModelSettings
from ..vocabulary.files import FILE
from ..vocabulary.tokenizer import PAD, load_tokenizer
from .formats import refuse_unused
from .normalizer import tokenizer_files

Weights = dict[str, NDArray[Any]]
DTYPES = {"fp32": "float32", "fp16": "float16"}
ARCHITECTURES = {
    "post": {"architectures": ["MarianMTModel"], "model_type": "marian"},
    "pre": {"architectures": ["PegasusForConditionalGeneration"], "model_type": "pegasus"},
}
NEVER = -100.0  # a logit that takes no probability from the others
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


def write(folder: ModelFolder, decode: DecodeSettings, precision: str, path: Path) -> None:
    settings, tokenizer = folder.settings, load_tokenizer(folder.vocabulary)
    pieces = tokenizer.vocabulary()
    # A new last row pads, and holds the vector that starts the decoder if the model has one.
    pad, end = len(pieces), tokenizer.eos_id
    pad_piece = PAD if PAD not in pieces else "<padding>"
    weights = _weights(load(folder.weights), settings)
    weights = {name: np.ascontiguousarray(w, DTYPES[precision]) for name, w in weights.items()}
    tokens = {
        "decoder_start_token_id": pad if settings.start_vector else end,
        "eos_token_id": end,
        "forced_eos_token_id": end,
        "pad_token_id": pad,
    }
    documents = {
        CONFIG: {
            **ARCHITECTURES[settings.norm],
            **{name: getattr(settings, ours) for ours, names in SHAPE.items() for name in names},
            **dict.fromkeys(NEEDED, True),
            "activation_function": settings.activation,
            "vocab_size": pad + 1,
            "dtype": DTYPES[precision],
            **tokens,
        },
        GENERATION: {
            **tokens,
            "bad_words_ids": [[token] for token in (*tokenizer.reserved(), pad)],
            "min_length": 2,  # with the start token: never an empty translation
            "max_length": settings.max_length + 1,
            "num_beams": decode.beam,
            **({"length_penalty": decode.length_penalty} if decode.beam > 1 else {}),
        },
        TOKENIZER: {
            "tokenizer_class": "MarianTokenizer",
            "source_lang": folder.source,
            "target_lang": folder.target,
            "eos_token": pieces[end],
            "unk_token": pieces[tokenizer.unk_id],
            "pad_token": pad_piece,
            "model_max_length": settings.max_length,
            "split_special_tokens": True,  # "</s>" in a text is text
            "clean_up_tokenization_spaces": False,
        },
        "vocab.json": {piece: token for token, piece in enumerate([*pieces, pad_piece])},
    }
    for name, document in documents.items():
        (path / name).write_text(json.dumps(document, indent=2))
    models = tokenizer_files(folder.vocabulary)
    for name in ("source.spm", "target.spm"):
        (path / name).write_bytes(models.get(name) or models[FILE])
    (path / WEIGHTS).write_bytes(save(weights, {"format": "pt"}))
    card = CARD.format(
        languages=json.dumps([folder.source, folder.target]),
        source=folder.source,
        target=folder.target,
        settings=settings,
        parameters=sum(weight.size for weight in load(folder.weights).values()),
        precision=precision,
    )
    (path / "README.md").write_text(card, encoding="utf-8")


def _weights(ours: Weights, settings: ModelSettings) -> Weights:
    if settings.positions == "sinusoidal":
        ours = _sines_first(ours, settings.d_model)
    embedding = ours.pop("embedding.weight")
    start = ours.pop("embedding.start", np.zeros(settings.d_model))
    bias = ours.pop("embedding.bias", np.zeros(len(embedding)))
    weights = {
        "model.shared.weight": np.vstack([embedding, start]),
        "final_logits_bias": np.append(bias, NEVER)[None],
        **{theirs: ours.pop(name) for name, theirs in layer_names(settings).items()},
    }
    refuse_unused(ours, "huggingface")
    return weights


def _sines_first(weights: Weights, d_model: int) -> Weights:
    """The paper alternates sines and cosines, and Marian has all the sines first.

    Its table is fixed. But the order of the model's dimensions means nothing else, so reordering
    them in every weight gives the same model.
    """
    order = np.r_[0:d_model:2, 1:d_model:2]
    reordered = dict(weights)
    for name, weight in weights.items():
        *_, module, kind = name.split(".")
        if module in ("w_o", "w_2", "norm"):  # these write to those dimensions
            reordered[name] = weight[order]
        elif kind != "bias":  # and these read them, or are embeddings
            reordered[name] = weight[..., order]
    return reordered
