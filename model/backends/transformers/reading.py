"""Describing a folder for `transformers` as a model. Its weights stay where and as they are."""

import json
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from safetensors import SafetensorError, safe_open

from .... import InputError
from ....data.text.languages import UNKNOWN
from ...description import Use
from ...folder import CONFIG, ModelFolder
from ...libraries import library
from ...settings import NoiseSettings
from ...tasks import TASKS, TRANSLATE, Task
from ...weights import FLOAT_DTYPES, INDEX, WEIGHTS, Weights, main_dtype
from .backend import TransformersBackend
from .checkpoint import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ, CheckpointConfig, CheckpointShape
from .configs import dropout_rates, text_setting
from .language_codes import language_codes
from .library import (
    class_name,
    config_for_head,
    config_from,
    files_of,
    first_layer_config,
    is_encoder,
    quietly,
    tokenizer_at,
)
from .prompts import must_be_told_languages, own_direction, own_tasks
from .task_setup import decode_for, head_for
from .tokenizer import TransformersVocabulary

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.spm", "*.jinja")
# The first of these kinds of file that a folder has are its weights.
WEIGHT_FILES = (
    ("model.safetensors", "model-*.safetensors", "model.safetensors-*.safetensors"),
    ("pytorch_model*.bin",),
)
PROCESSOR_TEMPLATE = "chat_template.json"  # Some models that read images keep their template here.
SEARCH_KEYS = (
    "num_beams",
    "length_penalty",
    "early_stopping",
    "max_length",
    "min_length",
    "no_repeat_ngram_size",
    "repetition_penalty",
)


def model_type(path: Path) -> str | None:
    """Return the architecture of a folder for `transformers`, or None for any other folder."""
    try:
        return str(json.loads((path / CONFIG).read_bytes())["model_type"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def read(
    path: Path, where: str, origin: str = "", fetch_weights: Callable[[], object] = lambda: None
) -> ModelFolder:
    """Return the checkpoint in a folder, fitted to the task that it was made for.

    `origin` is its name on the hub. `fetch_weights` is called last, and only if all else is well.
    """
    library()
    with _errors_naming(where):
        checkpoint = _read_config(path, origin)
        tokenizer = _read_tokenizer(path)
        task = _own_task(checkpoint.config)
        head = head_for(task, checkpoint.config)
        checkpoint = replace(checkpoint, head=head, is_chat=bool(tokenizer.chat_template))
    fetch_weights()
    with _errors_naming(where):
        weights = _weights(path)
        # The files know better than the config, which may have been copied from another model.
        checkpoint = replace(checkpoint, config=checkpoint.config | {"dtype": main_dtype(weights)})
        source, target = _own_languages(checkpoint, tokenizer)
        backend = TransformersBackend(checkpoint, _shape(checkpoint.config))
        folder = ModelFolder(
            backend=backend,
            vocabulary=TransformersVocabulary(files_of(tokenizer)),
            source=source,
            target=target,
            task=task,
            weights=weights,
        )
        lacks_languages = any(UNKNOWN in pair for pair in task.language_pairs([(source, target)]))
        # Otherwise a later fitting asks for them.
        if not (lacks_languages and must_be_told_languages(tokenizer, checkpoint)):
            folder = backend.fit(folder, Use(task, source, target))
    assert isinstance(folder.backend, TransformersBackend)
    return replace(folder, decode=decode_for(task, folder.backend.checkpoint))


@contextmanager
def _errors_naming(where: str) -> Iterator[None]:
    """Turn any error in the block into an InputError that names the checkpoint."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}.") from None
    except Exception as error:  # The libraries raise all kinds, and `tokenizers` a plain one.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(f"{where}: transformers cannot read it: {cause}.") from None


def _read_tokenizer(path: Path) -> Any:
    """Load a checkpoint's tokenizer, with its chat template if it has one."""
    tokenizer = tokenizer_at(path)
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # The library made up a blank one.
        raise InputError("it has no tokenizer")
    template_file = path / PROCESSOR_TEMPLATE
    if not tokenizer.chat_template and template_file.exists():
        tokenizer.chat_template = json.loads(template_file.read_bytes())["chat_template"]
    return tokenizer


def _read_config(path: Path, origin: str) -> CheckpointConfig:
    """Read a checkpoint's config, with the library's defaults, and its generation settings."""
    given = json.loads((path / CONFIG).read_bytes())
    if given["model_type"] not in library().CONFIG_MAPPING:
        advice = "A newer transformers may know it"
        if "auto_map" in given:
            advice = "It needs code of its own, which attnflow never runs"
        raise InputError(f"transformers has no architecture {given['model_type']!r}. {advice}")
    if "quantization_config" in given:
        raise InputError("its weights are quantized. Give the checkpoint that it was made from")
    with quietly():
        built = config_from(given)
        is_classifier = CLASSIFIER in " ".join(given.get("architectures") or [])
        built = config_for_head(CLASSIFIER if is_classifier else CAUSAL, built)
        complete = json.loads(built.to_json_string(use_diff=False))

    generation_file = path / "generation_config.json"  # An older checkpoint's config has its keys.
    stated = json.loads(generation_file.read_bytes()) if generation_file.exists() else given
    generation = {
        key: value
        for key, value in stated.items()
        if key in SEARCH_KEYS or key.endswith("_token_id")
    }
    end_tokens = text_setting(stated, "eos_token_id")  # A composite config has them in a part.
    if end_tokens is not None:
        generation["eos_token_id"] = end_tokens
    dropped = (*SEARCH_KEYS, "_name_or_path")
    config = {key: value for key, value in complete.items() if key not in dropped}
    if generation.get("decoder_start_token_id") is not None:
        config["decoder_start_token_id"] = generation["decoder_start_token_id"]
    if config.get("dtype") not in FLOAT_DTYPES.values():
        config["dtype"] = "float32"
    return CheckpointConfig(config=config, generation=generation, origin=origin)


def _own_task(config: Mapping[str, Any]) -> Task:
    """Return the task that a checkpoint's config shows it was made for, such as `translate`."""
    model_type = config["model_type"]
    architectures = " ".join(config.get("architectures") or [])
    if CLASSIFIER in architectures:
        names = config["id2label"]
        labels = [names[number] for number in sorted(names, key=int)]
        return TASKS["classify"].configured(NoiseSettings(), labels)
    if config.get("is_encoder_decoder") and class_name(SEQ2SEQ, model_type):
        summarizes = "summarization" in own_tasks(config) and not own_direction(config)
        return TASKS["summarize"] if summarizes else TRANSLATE
    if is_encoder(config):
        # One that cannot fill gaps has no head at all, and is there to be made a classifier.
        fills = not architectures or MASKED in architectures or "PreTraining" in architectures
        return TASKS["masked_lm" if fills else "classify"].configured(NoiseSettings())
    if class_name(CAUSAL, model_type) and not config.get("is_encoder_decoder"):
        return TASKS["language_model"]
    raise InputError(f"{model_type} is not a model from text to text or to labels")


def _own_languages(checkpoint: CheckpointConfig, tokenizer: Any) -> tuple[str, str]:
    """Return the source and the target language that a checkpoint's config or tokenizer states."""
    if direction := own_direction(checkpoint.config):
        return direction
    if language_codes(tokenizer) and tokenizer.tgt_lang:
        return tokenizer.src_lang, tokenizer.tgt_lang
    return UNKNOWN, UNKNOWN


def _shape(values: Mapping[str, Any]) -> CheckpointShape:
    """Return the sizes in a checkpoint's config, under whichever names it has for them."""
    config = first_layer_config(config_from(values).get_text_config())

    def first(*names: str) -> int:
        size = next(filter(None, (getattr(config, name, None) for name in names)), 0)
        return max(size) if isinstance(size, list | tuple) else size  # Gemma 3n's are by layer.

    d_model = first("hidden_size", "d_model")
    heads = first("num_attention_heads") or 1
    layers = first("num_hidden_layers") or 1
    encoder_layers = layers
    decoder_layers = first("num_decoder_layers", "decoder_layers") or layers
    if not values.get("is_encoder_decoder"):
        if is_encoder(values):
            decoder_layers = 0
        else:
            encoder_layers = 0
    return CheckpointShape(
        d_model=d_model,
        heads=heads,
        d_k=first("d_kv", "head_dim") or d_model // heads,
        d_ff=first("d_ff", "intermediate_size", "encoder_ffn_dim", "hidden_dim") or 4 * d_model,
        encoder_layers=encoder_layers,
        decoder_layers=decoder_layers,
        dropout=next(filter(None, dropout_rates(values)), 0.0),
    )


def weight_files(path: Path) -> list[Path]:
    """Return the files of a checkpoint's weights: its safetensors, or else its PyTorch files."""
    for patterns in WEIGHT_FILES:
        if files := sorted(file for pattern in patterns for file in path.glob(pattern)):
            return files
    return []


def _weights(path: Path) -> Weights:
    """Return a checkpoint's weights. PyTorch's own files are converted into a temporary folder."""
    files = weight_files(path)
    if not files:
        raise InputError(f"it has no {WEIGHTS}")
    if files[0].suffix == ".bin":
        return Weights.temporary(named for file in files for named in _pickled_tensors(file))
    if not (path / WEIGHTS).exists() and not (path / INDEX).exists():
        raise InputError(f"it has shards of weights, but no {INDEX}")
    weights = Weights.at(path)
    for shard in weights.shards:
        try:
            with safe_open(shard, "np"):
                pass
        except SafetensorError:
            raise InputError(f"{shard.name} is damaged, or holds more than tensors") from None
    return weights


def _pickled_tensors(file: Path) -> list[tuple[str, Any]]:
    """Return the named tensors in a file of `torch.save`, mapped from disk if its format allows."""
    import torch

    try:
        return list(torch.load(file, "cpu", weights_only=True, mmap=is_zipfile(file)).items())
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise InputError(f"{file.name} is damaged, or holds more than tensors") from None
