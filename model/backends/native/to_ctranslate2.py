"""Writing a model on our own layers as CTranslate2 reads it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import (
    Activation,
    TransformerDecoderSpec,
    TransformerEncoderSpec,
    TransformerSpec,
)
from ctranslate2.specs.model_spec import visit_spec
from numpy.typing import NDArray

from ...folder import ModelFolder
from ...network.transformer import Embedding
from ...settings import ModelSettings
from ..ctranslate2.backend import describe_export
from ..prompt_template import PromptTemplate
from .export_limits import refuse_unused
from .normalizer import with_normalization

Arrays = dict[str, NDArray[Any]]
# A CPU without VNNI adds two products of 8 bits in 16, and CTranslate2's own range of 127 overflows
# that. With 64 nothing can, which gains more than the lost bit costs.
INT8_RANGE = 64


def write(folder: ModelFolder, settings: ModelSettings, precision: str, path: Path) -> None:
    """Write a model into an empty folder as a CTranslate2 export."""
    tokenizer = folder.vocabulary.tokenizer()
    weights = {name: tensor.float().numpy() for name, tensor in folder.weights.mapped().items()}
    spec = _spec(settings, weights)
    pieces = tokenizer.vocabulary()
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    config = spec.config
    config.bos_token = config.eos_token = config.decoder_start_token = pieces[tokenizer.eos_id]
    config.unk_token = pieces[tokenizer.unk_id]
    config.add_source_eos = True
    if precision == "int8":
        visit_spec(spec, _quantize)
    spec.validate()
    spec.optimize("float16" if precision == "fp16" else None)
    spec.save(str(path))
    exported = replace(folder, vocabulary=with_normalization(folder.vocabulary))
    describe_export(exported, PromptTemplate(), path)


def _spec(settings: ModelSettings, weights: Arrays) -> Any:
    """Return CTranslate2's specification of the model, taking each weight out of `weights`."""
    gated = settings.activation == "swiglu"
    rotary = settings.positions == "rotary"
    options = {
        "pre_norm": settings.norm == "pre",
        "activation": Activation.SWISH if gated else Activation[settings.activation.upper()],
        "ffn_glu": gated,
        "rms_norm": settings.norm_type == "rms",
    }
    if rotary:
        options |= {"rotary_dim": 0, "rotary_interleave": False}  # Here 0 means a whole head.
    spec = TransformerSpec(
        TransformerEncoderSpec(settings.encoder_layers, settings.heads, **options),
        TransformerDecoderSpec(settings.decoder_layers, settings.heads, **options),
    )
    if settings.norm_type == "rms":  # CTranslate2's own default for this norm is another.
        spec.config.layer_norm_epsilon = settings.norm_epsilon
    embedding = weights.pop("embedding.weight")
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = embedding
    spec.decoder.projection.weight = embedding
    if "embedding.bias" in weights:
        spec.decoder.projection.bias = weights.pop("embedding.bias")

    if rotary:  # Its encoder would add sinusoids unless it were given a table.
        shape = settings.max_length, settings.d_model
        spec.encoder.position_encodings.encodings = np.zeros(shape, np.float32)
    else:
        _set_positions(spec, settings, weights)

    for name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        if settings.norm == "pre":
            _set_norm(stack.layer_norm, weights, f"{name}.norm")
        for index, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{index}"
            attention = layer.self_attention
            _set_sublayer(
                attention, attention.linear, weights, f"{prefix}.self_attention", "q k v", "o"
            )
            if name == "decoder":
                cross = layer.attention
                _set_sublayer(
                    cross, cross.linear, weights, f"{prefix}.cross_attention", "q", "k v", "o"
                )
            inner = {"1": layer.ffn.linear_0, "2": layer.ffn.linear_1}
            if gated:
                inner["up"] = layer.ffn.linear_0_noact
            _set_sublayer(layer.ffn, inner.values(), weights, f"{prefix}.feed_forward", *inner)
    refuse_unused(weights, "ctranslate2")
    return spec


def _set_positions(spec: Any, settings: ModelSettings, weights: Arrays) -> None:
    """Give both stacks their positions as a table. CTranslate2's sinusoids are not the paper's."""
    positions = weights.pop("embedding.positions", None)
    if positions is None:
        positions = Embedding(settings, 1).get_buffer("positions").numpy()
    spec.encoder.position_encodings.encodings = positions
    decoder_positions = positions.copy()
    spec.decoder.position_encodings.encodings = decoder_positions
    if "embedding.start" in weights:  # It is only ever added to the first position.
        spec.decoder.start_from_zero_embedding = True
        decoder_positions[0] += weights.pop("embedding.start") * settings.d_model**0.5


def _set_sublayer(spec: Any, linears: Any, weights: Arrays, prefix: str, *groups: str) -> None:
    """Give a sub-layer its norm and its matrices.

    Each of CTranslate2's matrices stacks a group of ours: "k v" is w_k above w_v.
    """
    _set_norm(spec.layer_norm, weights, f"{prefix}.norm")
    for linear, group in zip(linears, groups, strict=True):
        names = [f"{prefix}.sublayer.w_{matrix}" for matrix in group.split()]
        linear.weight = np.concatenate([weights.pop(f"{name}.weight") for name in names])
        linear.bias = np.concatenate([weights.pop(f"{name}.bias") for name in names])


def _set_norm(spec: Any, weights: Arrays, prefix: str) -> None:
    """Give a norm its gain, and its bias if it has one."""
    spec.gamma = weights.pop(f"{prefix}.weight")
    if f"{prefix}.bias" in weights:
        spec.beta = weights.pop(f"{prefix}.bias")


def _quantize(spec: Any, name: str, weight: Any) -> None:
    """Round a matrix of the specification to int8, with a scale for each row."""
    if name.endswith("/weight"):
        largest = np.abs(weight).max(axis=1).clip(min=1e-12)
        spec.weight_scale = INT8_RANGE / largest
        spec.weight = np.rint(weight * spec.weight_scale[:, None]).astype(np.int8)
