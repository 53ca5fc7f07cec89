"""The ways into `transformers`. None of them runs code that came with a checkpoint."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from logging import ERROR, getLogger
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...libraries import library
from .checkpoint import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ

TOKENIZER_CONFIG = "tokenizer_config.json"
# That file keeps the tokenizer's own class under this key, if it names the generic class.
OWN_CLASS = "attnflow_tokenizer_class"
TAGGED_FLOAT = "__float__"  # The library writes infinity, which JSON lacks, under this key.
# The library's tables of classes for each head. A model that reads images too, as Mistral 3 does,
# is a decoder like any other when it is given none.
CLASS_TABLES = {
    SEQ2SEQ: ("SEQ_TO_SEQ_CAUSAL_LM",),
    CAUSAL: ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT"),
    MASKED: ("MASKED_LM",),
    CLASSIFIER: ("SEQUENCE_CLASSIFICATION",),
}


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the library's progress bars, and its tables of weights, which we check ourselves."""
    logging = library().utils.logging
    level = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def _offline() -> Iterator[None]:
    """Keep the hub out of reach. Importing GPT-Neo's code would fetch and run a kernel from it."""
    constants = library("huggingface_hub.constants")
    logger = getLogger("kernels")
    was_offline = constants.HF_HUB_OFFLINE
    level = logger.level
    constants.HF_HUB_OFFLINE = True
    logger.setLevel(ERROR)
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was_offline
        logger.setLevel(level)


def config_from(values: Mapping[str, Any]) -> Any:
    """Return the library's config object for these values, without the keys that name code.

    An "implementation" may be a kernel on the hub.
    """

    def harmless(part: dict[str, Any]) -> dict[str, Any] | float:
        if part.keys() == {TAGGED_FLOAT}:
            return float(part[TAGGED_FLOAT])
        return {
            key: value
            for key, value in part.items()
            if key != "auto_map" and "_implementation" not in key
        }

    with quietly():
        return library().AutoConfig.for_model(
            **json.loads(json.dumps(values), object_hook=harmless)
        )


def class_name(head: str, model_type: str) -> str | None:
    """Return the name of the library's class for an architecture with a head, if it has one."""
    tables = library("transformers.models.auto.modeling_auto")
    for table_name in CLASS_TABLES[head]:
        table: Mapping[str, str] = getattr(tables, f"MODEL_FOR_{table_name}_MAPPING_NAMES")
        if model_type in table:
            return table[model_type]
    return None


def config_for_head(head: str, config: Any) -> Any:
    """Return the config that the class with this head takes, which may be a config's text part.

    So Qwen3.5 is its language model alone, and the library leaves out its weights for images.
    """
    name = class_name(head, config.model_type)
    text_config_class = config.sub_configs.get("text_config")
    if not (name and text_config_class):
        return config
    with _offline():
        takes_text_part = getattr(library(), name).config_class is text_config_class
    return config.get_text_config() if takes_text_part else config


def first_layer_config(config: Any) -> Any:
    """Return the config of the first layer. Gemma 4 has no one size of head for all its layers."""
    return config.per_layer_config[0] if config.is_heterogeneous else config


def is_encoder(config: Mapping[str, Any]) -> bool:
    """Return whether an architecture can be a masked model, as BERT and even BART can."""
    return bool(class_name(MASKED, config["model_type"])) and not config.get("is_decoder")


def meta_model(head: str, config: Any) -> Any:
    """Return the library's model with this head, with shapes and no values."""
    import torch

    tables = library("transformers.models.auto.modeling_auto")
    if head == CAUSAL and config.model_type not in tables.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        head = "ImageTextToText"
    kind = getattr(library(), f"AutoModelFor{head}")
    with torch.device("meta"), quietly(), _offline():
        return kind.from_config(config, trust_remote_code=False)


def tokenizer_at(path: Path) -> Any:
    """Load the library's tokenizer from a folder.

    One that `with_generic_class` has saved gets its own class again, for its language codes.
    """
    options = {"trust_remote_code": False, "local_files_only": True}
    with quietly():
        saved = library().AutoTokenizer.from_pretrained(path, **options)
        if OWN_CLASS not in saved.init_kwargs:
            return saved
        classes = library("transformers.models.auto.tokenization_auto")
        own_class = classes.tokenizer_class_from_name(saved.init_kwargs[OWN_CLASS])
        # mBART-50's class fails to open with a source language that has been added to it.
        tokenizer = own_class.from_pretrained(path, **options, **_without_source(saved))
    if source := saved.init_kwargs.get("src_lang"):
        tokenizer.src_lang = tokenizer.init_kwargs["src_lang"] = source
    tokenizer.backend_tokenizer.normalizer = saved.backend_tokenizer.normalizer
    tokenizer.backend_tokenizer.pre_tokenizer = saved.backend_tokenizer.pre_tokenizer
    return tokenizer


def _without_source(tokenizer: Any) -> dict[str, None]:
    """Return the option that leaves a tokenizer's source language at its default, if it has one."""
    return {"src_lang": None} if "src_lang" in tokenizer.init_kwargs else {}


def tokenizer_from(files: Mapping[str, bytes]) -> Any:
    """Load the library's tokenizer from the contents of its files."""
    with TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, Path(name).name).write_bytes(content)
        return tokenizer_at(Path(scratch))


def files_of(tokenizer: Any) -> dict[str, bytes]:
    """Return the files that the library's tokenizer saves, by name."""
    with TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        files = {path.name: path.read_bytes() for path in Path(scratch).iterdir() if path.is_file()}
    return with_generic_class(files) if OWN_CLASS in tokenizer.init_kwargs else files


def with_settings(files: Mapping[str, bytes], settings: Mapping[str, Any]) -> dict[str, bytes]:
    """Return a tokenizer's files, with these keys set in its config."""
    config = json.loads(files[TOKENIZER_CONFIG]) | settings
    return {**files, TOKENIZER_CONFIG: json.dumps(config, indent=2).encode()}


def with_generic_class(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return a tokenizer's files, naming the one class that takes `tokenizer.json` as it is."""
    config = json.loads(files[TOKENIZER_CONFIG])
    config.setdefault(OWN_CLASS, config["tokenizer_class"])
    config["tokenizer_class"] = "TokenizersBackend"
    return {**files, TOKENIZER_CONFIG: json.dumps(config, indent=2, sort_keys=True).encode()}
