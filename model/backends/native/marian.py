"""Converting a Marian model of `transformers`, such as one of OPUS-MT, onto our own layers."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from safetensors import SafetensorError

from .... import InputError
from ....data.text.languages import UNKNOWN, is_one_language
from ...folder import CONFIG, ModelFolder
from ...settings import DecodeSettings, ModelSettings
from ...vocabulary.directions import target_codes
from ...vocabulary.marian import MARIAN_FILES, SIDES, TABLE, MarianVocabulary
from ...vocabulary.tokenizer import PAD
from ...weights import WEIGHTS, Weights
from .backend import NativeBackend
from .marian_layout import GENERATION, NEEDED, SHAPE, TOKENIZER, layer_names

OLD_WEIGHTS = "pytorch_model.bin"
OPTIONAL_FILES = (TOKENIZER, GENERATION)
FILES = (CONFIG, *MARIAN_FILES, *OPTIONAL_FILES)  # These are all that is read beside the weights.
ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "swish": "swish", "silu": "swish"}
EMBEDDINGS = ("model.shared.weight", "model.encoder.embed_tokens.weight", "lm_head.weight")


def files_in(path: Path) -> list[Path]:
    """Return the files of a Marian model that are read. Raises InputError if one is missing."""
    files = [path / name for name in FILES if name not in OPTIONAL_FILES or (path / name).exists()]
    files.append(_weights_file(path))
    for file in files:
        try:
            file.open("rb").close()
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}.") from None
    return files


def convert(path: Path, where: str) -> ModelFolder:
    """Return a Marian model on our own layers, with its weights in a temporary folder."""
    with _errors_naming(where):
        return _convert(path)


def architecture(path: Path, where: str) -> tuple[NativeBackend, int]:
    """Return a Marian model's layers and the size of its vocabulary, from its config alone."""
    with _errors_naming(where):
        config = _read_json(path / CONFIG)
        _refuse_what_our_layers_lack(config)
        return NativeBackend(_settings(config)), int(config["vocab_size"])


@contextmanager
def _errors_naming(where: str) -> Iterator[None]:
    """Turn an error that a Marian model's files cause into an InputError that names the model."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except KeyError as error:
        raise InputError(f"{where}: this Marian model lacks {error}.") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{where}: this Marian model is damaged: {error}") from None


def _settings(config: dict[str, Any]) -> ModelSettings:
    """Return the settings of our layers that a Marian model's config decides."""
    return ModelSettings(
        **{ours: config[names[0]] for ours, names in SHAPE.items()},
        positions="sinusoidal_halves",
        activation=ACTIVATIONS[config["activation_function"]],  # type: ignore[arg-type]
    )


def _convert(path: Path) -> ModelFolder:
    """Convert the Marian model in a folder, and let any error in its files through."""
    import torch

    config = _read_json(path / CONFIG)
    table = _read_json(path / TABLE)
    tokenizer_config = _read_json(path / TOKENIZER)
    generation = config | _read_json(path / GENERATION)  # An older model has these in its config.
    _refuse_what_our_layers_lack(config | tokenizer_config)
    theirs = _read_tensors(_weights_file(path))
    embedding = _shared_embedding(theirs)
    if sorted(table.values()) != list(range(len(embedding))):
        raise InputError(f"{TABLE} does not number the model's {len(embedding):,} tokens.")

    # Marian itself has no <pad>. `transformers` appends one, to start the decoder from its zeros.
    if table.get(PAD) == len(table) - 1:
        del table[PAD]
    sides = {name: (path / name).read_bytes() for name in SIDES}
    vocabulary = MarianVocabulary(sides | {TABLE: json.dumps(table).encode()})
    tokenizer = vocabulary.tokenizer()

    weights = {"embedding.weight": embedding[: len(table)]}
    start = generation["decoder_start_token_id"]
    if start != tokenizer.eos_id:
        weights["embedding.start"] = embedding[start]
    bias = theirs.get("final_logits_bias")
    if bias is not None and bias[0, : len(table)].any():
        weights["embedding.bias"] = bias[0, : len(table)]
    settings = replace(
        _settings(config),
        output_bias="embedding.bias" in weights,
        start_vector="embedding.start" in weights,
    )
    weights |= {ours: theirs[name] for ours, name in layer_names(settings).items()}
    backend = NativeBackend(settings)
    with torch.device("meta"):  # This only checks every shape, now and not on some worker.
        backend.new_network(len(table)).load_state_dict(weights, assign=True)

    has_several_targets = len(target_codes(tokenizer)) > 1  # One of its tokens will choose.
    return ModelFolder(
        backend=backend,
        vocabulary=vocabulary,
        source=_language(tokenizer_config.get("source_lang")),
        target=UNKNOWN if has_several_targets else _language(tokenizer_config.get("target_lang")),
        decode=_decode_settings(generation),
        weights=Weights.temporary(weights.items()),
    )


def _shared_embedding(tensors: dict[str, Any]) -> Any:
    """Return the one matrix that embeds both sides and is the output layer, as our layers need."""
    copies = [tensors[name] for name in EMBEDDINGS if name in tensors]
    if not copies:
        raise KeyError(EMBEDDINGS[0])
    if not all(copies[0].equal(copy) for copy in copies):
        raise InputError("its output layer is not its embedding, as attnflow's layers need.")
    return copies[0]


def _decode_settings(generation: dict[str, Any]) -> DecodeSettings:
    """Return the search that a Marian model's generation settings ask for."""
    penalty = generation.get("length_penalty")
    return DecodeSettings(
        beam=generation.get("num_beams") or 1,
        length_penalty=1.0 if penalty is None else float(penalty),
        penalty_form="fairseq",
    )


def _language(stated: str | None) -> str:
    """Return the language that a Marian model states, unless it is a family such as `ROMANCE`."""
    return stated if stated and is_one_language(stated) else UNKNOWN


def _refuse_what_our_layers_lack(config: dict[str, Any]) -> None:
    """Raise InputError if a Marian model's config has settings that our layers cannot express."""
    config = {"scale_embedding": False} | config  # Only this one is off unless it is stated.
    refused = [name for name in NEEDED if not config.get(name, True)]
    if config.get("separate_vocabs"):
        refused.append("separate_vocabs")
    if config["activation_function"] not in ACTIVATIONS:
        refused.append("activation_function")
    refused += [names[-1] for names in SHAPE.values() if config[names[0]] != config[names[-1]]]
    if refused:
        settings = " or ".join(f"{name}={json.dumps(config[name])}" for name in refused)
        raise InputError(f"attnflow's layers cannot express {settings}.")


def _read_json(file: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty one if there is no such file."""
    if not file.exists():
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{file.name} is not a JSON object.") from None


def _weights_file(path: Path) -> Path:
    """Return the file of a Marian model's weights: its safetensors, or else PyTorch's."""
    if (path / OLD_WEIGHTS).exists() and not (path / WEIGHTS).exists():
        return path / OLD_WEIGHTS
    return path / WEIGHTS


def _read_tensors(file: Path) -> dict[str, Any]:
    """Return the tensors in a file by name, mapped from disk if its format allows."""
    import torch

    try:
        if file.name == WEIGHTS:
            return Weights.of_file(file).mapped()
        return dict(torch.load(file, "cpu", weights_only=True, mmap=is_zipfile(file)))
    except SafetensorError:
        raise InputError(f"{WEIGHTS} is damaged.") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise InputError(f"{OLD_WEIGHTS} is damaged, or holds more than tensors.") from None
