"""Exports of a model that `transformers` runs. Its folder is nearly one already."""

import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .... import InputError
from ...description import ModelDescription
from ...folder import CONFIG, ModelFolder
from ...vocabulary.tokenizer import Tokenizer
from ...weights import FLOAT_DTYPES
from ..ctranslate2.backend import QUANTIZATIONS, describe_export
from .checkpoint import SEQ2SEQ, CheckpointConfig
from .finetuning import with_reserved_tokens_banned
from .library import TOKENIZER_CONFIG, quietly

# CTranslate2 converts these architectures. NLLB is one of m2m_100.
CONVERTED = ("t5", "mt5", "bart", "mbart", "m2m_100", "pegasus")
LARGEST_FP16 = 65504
HEADROOM = 8  # Other texts may reach larger values than the trial text does, by up to this factor.
TRIAL_TEXT = "On 3 May 2021, the committee (see Annex II) approved the plan; nobody objected."


def require_converter(checkpoint: CheckpointConfig) -> None:
    """Raise InputError unless CTranslate2 can convert the checkpoint's architecture."""
    if checkpoint.model_type not in CONVERTED:
        raise InputError(
            f"The ctranslate2 format takes checkpoints of the types {', '.join(CONVERTED)}, "
            f"and not {checkpoint.model_type}. The huggingface format takes any."
        )


def require_fp16_range(network: Any, checkpoint: CheckpointConfig, tokenizer: Tokenizer) -> None:
    """Raise InputError if a model's activations on a trial text come near fp16's largest value.

    Models that were trained in bf16, such as T5, go past it, and would then write nonsense.
    """
    import torch

    (text,) = tokenizer.encode([TRIAL_TEXT], network.settings.max_length)
    arguments = {"input_ids": torch.as_tensor(checkpoint.template.around(text))[None]}
    if checkpoint.head == SEQ2SEQ:
        arguments["decoder_input_ids"] = torch.tensor([[*checkpoint.template.start, *text[:-1]]])
    peaks = []

    def record_peak(_: object, inputs: tuple[object, ...], output: object) -> None:
        for value in (*inputs, output):
            if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel():
                peaks.append(value.abs().max().item())

    with ExitStack() as hooks, torch.no_grad():
        for layer in network.module.modules():
            if list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_hook(record_peak))
        network.module(**arguments)
    if not max(peaks) * HEADROOM < LARGEST_FP16:
        raise InputError(
            f"This model would overflow in fp16, whose largest value is {LARGEST_FP16:,}: its "
            f"activations reach {max(peaks):,.0f} on one short sentence. Export it in fp32, or "
            "for CTranslate2 in int8."
        )


def config_for_huggingface(
    model: ModelDescription, checkpoint: CheckpointConfig, precision: str
) -> CheckpointConfig:
    """Return the config with which `transformers` searches as we do, in the given precision."""
    checkpoint = with_reserved_tokens_banned(checkpoint, model.vocabulary.tokenizer())
    checkpoint = replace(checkpoint, config=checkpoint.config | {"dtype": FLOAT_DTYPES[precision]})
    if model.task.scoring_beam(model.decode) > 1:
        search = {"num_beams": model.decode.beam, "length_penalty": model.decode.length_penalty}
        checkpoint = replace(checkpoint, generation=checkpoint.generation | search)
    return checkpoint


def to_ctranslate2(
    folder: ModelFolder, checkpoint: CheckpointConfig, precision: str, path: Path
) -> None:
    """Write a checkpoint for CTranslate2, with that library's own converter."""
    from ctranslate2.converters import TransformersConverter

    tokenizer = folder.vocabulary.tokenizer()
    with TemporaryDirectory() as source, quietly():
        for name, content in _converter_files(folder, checkpoint, tokenizer).items():
            Path(source, name).write_bytes(content)
        for name, file in folder.weight_files().items():
            Path(source, name).symlink_to(file.absolute())
        converter = TransformersConverter(source)
        # Plain int8 would leave the vectors in the model's own dtype, which a CPU may not run.
        quantization = "int8_float32" if precision == "int8" else QUANTIZATIONS[precision]
        converter.convert(str(path), quantization=quantization, force=True)

    # We give it whole inputs, so it is to add no token itself.
    (start,) = tokenizer.pieces(checkpoint.template.start[:1])
    config = json.loads((path / CONFIG).read_text())
    config |= {"add_source_bos": False, "add_source_eos": False, "decoder_start_token": start}
    config["bos_token"] = config["bos_token"] or start  # mBART-50 has none, and null does not load.
    (path / CONFIG).write_text(json.dumps(config))
    describe_export(folder, checkpoint.template, path)


def _converter_files(
    model: ModelDescription, checkpoint: CheckpointConfig, tokenizer: Tokenizer
) -> dict[str, bytes]:
    """Return a checkpoint's config and tokenizer files as CTranslate2's converter needs them."""
    pre_norm = {"normalize_before": checkpoint.model_type != "bart"}  # Only old configs say this.
    checkpoint = replace(checkpoint, config=pre_norm | checkpoint.config)
    files = {**model.vocabulary.files, **checkpoint.files(model.task.labels)}
    tokenizer_config = json.loads(files[TOKENIZER_CONFIG])
    if "num_madeup_words" in tokenizer_config:  # New tokens take these spare rows of M2M100.
        spare_rows = checkpoint.config["vocab_size"] - tokenizer.vocab_size
        tokenizer_config["num_madeup_words"] = spare_rows
        files[TOKENIZER_CONFIG] = json.dumps(tokenizer_config).encode()
    return files
