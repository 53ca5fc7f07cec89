"""The ways into `transformers`. None of them runs code that came with a checkpoint."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .... import InputError
from .definition import CAUSAL, MASKED, SEQ2SEQ

TOKENIZER_CONFIG = "tokenizer_config.json"
OWN_CLASS = "attnflow_tokenizer_class"  # in that file, if it names the generic class


def need(name: str, extra: str = "huggingface") -> None:
    if find_spec(name) is None:
        raise InputError(f"This needs {name}: pip install 'attnflow[{extra}]'")


def library(name: str = "transformers") -> Any:
    need(name.partition(".")[0])
    return import_module(name)


@contextmanager
def quietly() -> Iterator[None]:
    """Without its progress bars, and its tables of weights, which we check ourselves."""
    logging = library().utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def config_from(values: Mapping[str, Any]) -> Any:
    """Without the keys that name code: an "implementation" may be a kernel on the hub."""

    def harmless(part: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in part.items() if k != "auto_map" and "_implementation" not in k}

    with quietly():
        return library().AutoConfig.for_model(
            **json.loads(json.dumps(values), object_hook=harmless)
        )


def class_name(head: str, model_type: str) -> str | None:
    """Such as T5ForConditionalGeneration, if the library has this head for the architecture."""
    tables = library("transformers.models.auto.modeling_auto")
    words = {SEQ2SEQ: "SEQ_TO_SEQ_CAUSAL_LM", CAUSAL: "CAUSAL_LM", MASKED: "MASKED_LM"}
    table = getattr(tables, f"MODEL_FOR_{words.get(head, 'SEQUENCE_CLASSIFICATION')}_MAPPING_NAMES")
    return dict[str, str](table).get(model_type)


def is_encoder(config: Mapping[str, Any]) -> bool:
    """Whether it can be a masked model. An encoder-decoder such as BART can too."""
    return bool(class_name(MASKED, config["model_type"])) and not config.get("is_decoder")


def meta_model(head: str, config: Any) -> Any:
    """The library's model with this head, with shapes and no values."""
    import torch

    kind = getattr(library(), f"AutoModelFor{head}")
    with torch.device("meta"), quietly():
        return kind.from_config(config, trust_remote_code=False)


@contextmanager
def folder_of(files: Mapping[str, bytes]) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, Path(name).name).write_bytes(content)
        yield Path(scratch)


def tokenizer_at(path: Path) -> Any:
    """One that `with_generic_class` has saved gets its own class again, for its language codes."""
    options = {"trust_remote_code": False, "local_files_only": True}
    with quietly():
        saved = library().AutoTokenizer.from_pretrained(path, **options)
        if OWN_CLASS not in saved.init_kwargs:
            return saved
        classes = library("transformers.models.auto.tokenization_auto")
        own_class = classes.tokenizer_class_from_name(saved.init_kwargs[OWN_CLASS])
        tokenizer = own_class.from_pretrained(path, **options)
    tokenizer.backend_tokenizer.normalizer = saved.backend_tokenizer.normalizer
    tokenizer.backend_tokenizer.pre_tokenizer = saved.backend_tokenizer.pre_tokenizer
    return tokenizer


def tokenizer_from(files: Mapping[str, bytes]) -> Any:
    with folder_of(files) as path:
        return tokenizer_at(path)


def files_of(tokenizer: Any) -> dict[str, bytes]:
    with TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        files = {path.name: path.read_bytes() for path in Path(scratch).iterdir() if path.is_file()}
    return with_generic_class(files) if OWN_CLASS in tokenizer.init_kwargs else files


def with_generic_class(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """A tokenizer's files, naming the one class that takes all of `tokenizer.json` as it is."""
    config = json.loads(files[TOKENIZER_CONFIG])
    config.setdefault(OWN_CLASS, config["tokenizer_class"])
    config["tokenizer_class"] = "TokenizersBackend"
    return {**files, TOKENIZER_CONFIG: json.dumps(config, indent=2, sort_keys=True).encode()}
