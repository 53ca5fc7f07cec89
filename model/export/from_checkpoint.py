"""Exports of a model that `transformers` runs. Its folder is nearly one already."""

import json
from dataclasses import replace
from pathlib import Path

from safetensors.torch import save

from ..backends.ctranslate2.translator import describe
from ..backends.loading import open_model
from ..backends.transformers.definition import Definition
from ..backends.transformers.generation import with_reserved_tokens_banned
from ..backends.transformers.library import TOKENIZER_CONFIG, folder_of, quietly
from ..folder import CONFIG, ModelFolder
from ..settings import DecodeSettings
from ..vocabulary.files import unpack
from ..vocabulary.tokenizer import load_tokenizer


def to_huggingface(folder: ModelFolder, decode: DecodeSettings, precision: str, path: Path) -> None:
    folder = with_reserved_tokens_banned(folder)
    definition, half = Definition.of(folder.code), precision == "fp16"
    if half:
        weights = open_model(folder, decode, "cpu").model.half().state_dict()
        definition = replace(definition, config=definition.config | {"dtype": "float16"})
        folder = replace(folder, weights=save(weights))
    if folder.task.has_references and decode.beam > 1:
        search = {"num_beams": decode.beam, "length_penalty": decode.length_penalty}
        definition = replace(definition, generation=definition.generation | search)
    for name, content in replace(folder, code=definition.code()).files().items():
        (path / name).write_bytes(content)


def to_ctranslate2(folder: ModelFolder, decode: DecodeSettings, precision: str, path: Path) -> None:
    """By its own converter. We give it whole inputs, so it is to add no token itself."""
    from ctranslate2.converters import TransformersConverter

    definition = Definition.of(folder.code)  # the converter needs a key that only old configs have
    pre_norm = {"normalize_before": definition.config["model_type"] != "bart"}
    code = replace(definition, config=pre_norm | definition.config).code()
    files = replace(folder, code=code).files()
    tokenizer = load_tokenizer(folder.vocabulary)
    tokenizer_config = json.loads(files[TOKENIZER_CONFIG])
    if "num_madeup_words" in tokenizer_config:  # M2M100's spare rows, which new tokens take
        spare_rows = definition.config["vocab_size"] - tokenizer.vocab_size
        tokenizer_config["num_madeup_words"] = spare_rows
        files[TOKENIZER_CONFIG] = json.dumps(tokenizer_config).encode()
    with folder_of(files) as source, quietly():
        kind = {"fp32": "float32", "fp16": "float16"}.get(precision, precision)
        TransformersConverter(str(source)).convert(str(path), quantization=kind, force=True)
    (start,) = tokenizer.pieces(definition.frame.start[:1])
    ours = {"add_source_bos": False, "add_source_eos": False, "decoder_start_token": start}
    config = json.loads((path / CONFIG).read_text()) | ours
    config["bos_token"] = config["bos_token"] or start  # mBART-50 has none, and null does not load
    (path / CONFIG).write_text(json.dumps(config))
    for name, content in unpack(folder.vocabulary).items():
        (path / name).write_bytes(content)
    describe(folder, decode, path)


WRITERS = {"huggingface": to_huggingface, "ctranslate2": to_ctranslate2}
