"""From a folder for `transformers` to a model folder. The weights are taken as they are."""

import json
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from .... import InputError
from ....data.text.languages import UNKNOWN
from ...folder import CONFIG, WEIGHTS, ModelFolder
from ...settings import PRETRAINED, DecodeSettings, ModelSettings, NoiseSettings
from ...tasks import TASKS, TRANSLATE, Task
from ...vocabulary.files import pack
from .definition import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ, Definition
from .library import class_name, config_from, files_of, is_encoder, library, quietly, tokenizer_at
from .memory import require_memory_to_load
from .prompts import language_codes, must_be_told_languages, own_direction, own_tasks
from .task_setup import Use, decode_for, fit, head_for

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.spm", "*.jinja")
WEIGHT_FILES = (("model.safetensors", "model-*.safetensors"), ("pytorch_model*.bin",))  # or else
SEARCH_KEYS = (
    *("num_beams", "length_penalty", "early_stopping", "max_length", "min_length"),
    *("no_repeat_ngram_size", "repetition_penalty"),
)
DROPOUTS = ("dropout", "pdrop")  # in the names of a config's keys


def model_type(path: Path) -> str | None:
    """The architecture, if this folder is for `transformers`."""
    try:
        return str(json.loads((path / CONFIG).read_bytes())["model_type"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def read(
    path: Path, where: str, origin: str = "", fetch_weights: Callable[[], object] = lambda: None
) -> tuple[ModelFolder, DecodeSettings]:
    """For the task that it was made for. The weights are fetched last, if all else is well."""
    library()
    with _errors_naming(where):
        definition, tokenizer = _definition(path, origin), tokenizer_at(path)
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # the library makes up a blank one
            raise InputError("it has no tokenizer")
        task = _own_task(definition.config)
        definition = replace(definition, head=head_for(task, definition.config))
        require_memory_to_load(definition)
    fetch_weights()
    with _errors_naming(where):
        codes = language_codes(tokenizer) and tokenizer.tgt_lang
        told = (tokenizer.src_lang, tokenizer.tgt_lang) if codes else (UNKNOWN, UNKNOWN)
        source, target = languages = own_direction(definition.config) or told
        settings, vocabulary = _shape(definition.config), pack(files_of(tokenizer))
        bare = ModelFolder(
            settings, source, target, _weights(path), vocabulary, task, definition.code()
        )
        waits = task.translates and UNKNOWN in languages and must_be_told_languages(tokenizer)
        folder = bare if waits else fit(bare, Use(task, *languages))  # `fitted` will ask for them
    return folder, decode_for(folder)


@contextmanager
def _errors_naming(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}.") from None
    except Exception as error:  # the libraries raise all kinds, and `tokenizers` a plain one
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(f"{where}: transformers cannot read it: {cause}.") from None


def _definition(path: Path, origin: str) -> Definition:
    given = json.loads((path / CONFIG).read_bytes())
    if (kind := given["model_type"]) not in library().CONFIG_MAPPING:
        advice = "It needs code of its own, which attnflow never runs"
        advice = advice if "auto_map" in given else "A newer transformers may know it"
        raise InputError(f"transformers has no architecture {kind!r}. {advice}")
    if "quantization_config" in given:
        raise InputError("its weights are quantized. Give the checkpoint that it was made from")
    with quietly():
        values = json.loads(config_from(given).to_json_string(use_diff=False))
    own = path / "generation_config.json"  # an older checkpoint has these keys in its config
    generation = json.loads(own.read_bytes()) if own.exists() else given
    kept = (key for key in generation if key in SEARCH_KEYS or key.endswith("_token_id"))
    generation = {key: generation[key] for key in kept}
    config = {k: v for k, v in values.items() if k not in (*SEARCH_KEYS, "_name_or_path")}
    if (start := generation.get("decoder_start_token_id")) is not None:
        config["decoder_start_token_id"] = start
    return Definition(config=config | {"dtype": "float32"}, generation=generation, origin=origin)


def _own_task(config: Mapping[str, Any]) -> Task:
    kind, made_as = config["model_type"], " ".join(config.get("architectures") or [])
    if CLASSIFIER in made_as:
        names = config["id2label"]
        return TASKS["classify"].configured(NoiseSettings(), map(names.get, sorted(names, key=int)))
    if config.get("is_encoder_decoder") and class_name(SEQ2SEQ, kind):
        summarizes = "summarization" in own_tasks(config) and not own_direction(config)
        return TASKS["summarize"] if summarizes else TRANSLATE
    if is_encoder(config):
        fills = not made_as or MASKED in made_as or "PreTraining" in made_as  # or it has no head
        return TASKS["masked_lm" if fills else "classify"].configured(NoiseSettings())
    if class_name(CAUSAL, kind) and not config.get("is_encoder_decoder"):
        return TASKS["language_model"]
    raise InputError(f"{kind} is not a model from text to text or to labels")


def _shape(values: Mapping[str, Any]) -> ModelSettings:
    """As far as our keys can tell it. The network is built from the checkpoint's own."""
    config = config_from(values).get_text_config()

    def first(*names: str) -> int:
        return next(filter(None, (getattr(config, name, None) for name in names)), 0)

    width, heads = first("hidden_size", "d_model"), first("num_attention_heads") or 1
    layers, d_k = first("num_hidden_layers") or 1, first("d_kv", "head_dim") or width // heads
    both = bool(values.get("is_encoder_decoder"))
    encodes = both or is_encoder(values)
    decoders = first("num_decoder_layers", "decoder_layers") or layers
    return ModelSettings(
        network=PRETRAINED,
        d_model=width,
        heads=heads,
        d_k=d_k,
        d_v=d_k,
        d_ff=first("d_ff", "intermediate_size", "encoder_ffn_dim", "hidden_dim") or 4 * width,
        encoder_layers=layers * encodes,
        decoder_layers=decoders * (both or not encodes),
        dropout=next((values[key] for key in dropout_keys(values) if values[key]), 0.0),
    )


def dropout_keys(config: Mapping[str, Any]) -> list[str]:
    """The main one first."""
    keys = (key for key in config if any(word in key for word in DROPOUTS))
    return sorted((key for key in keys if isinstance(config[key], float)), key=len)


def weight_files(path: Path) -> list[Path]:
    found = (sorted(file for each in kind for file in path.glob(each)) for kind in WEIGHT_FILES)
    return next(filter(None, found), [])


def _weights(path: Path) -> bytes:
    """As one safetensors file."""
    import torch
    from safetensors.torch import load_file, save

    if not (files := weight_files(path)):
        raise InputError(f"it has no {WEIGHTS}")
    tensors: dict[str, torch.Tensor] = {}
    for file in files:
        try:
            if file.name == WEIGHTS:
                with safe_open(file, "pt"):
                    return file.read_bytes()
            old = file.suffix == ".bin"
            tensors |= torch.load(file, "cpu", weights_only=True) if old else load_file(file)
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
            raise InputError(f"{file.name} is damaged, or holds more than tensors") from None
    return save({name: tensor.contiguous().clone() for name, tensor in tensors.items()})
