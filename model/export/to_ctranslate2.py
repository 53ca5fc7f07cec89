"""A model as CTranslate2 reads it."""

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
from safetensors.numpy import load

from ..backends.ctranslate2.translator import describe
from ..folder import ModelFolder
from ..network.transformer import Embedding
from ..settings import DecodeSettings, ModelSettings
from ..vocabulary.tokenizer import load_tokenizer
from .formats import refuse_unused
from .normalizer import tokenizer_files

Weights = dict[str, NDArray[Any]]
# A CPU without VNNI adds two products of 8 bits in 16, and CTranslate2's own range of 127 overflows
# that. With 64 nothing can, which gains more than the lost bit costs.
INT8_RANGE = 64


def write(folder: ModelFolder, decode: DecodeSettings, precision: str, path: Path) -> None:
    tokenizer = load_tokenizer(folder.vocabulary)
    spec = _spec(folder)
    pieces = tokenizer.vocabulary()
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    config, end = spec.config, pieces[tokenizer.eos_id]
    config.bos_token = config.eos_token = config.decoder_start_token = end
    config.unk_token = pieces[tokenizer.unk_id]
    config.add_source_eos = True
    if precision == "int8":
        visit_spec(spec, _quantize)
    spec.validate()
    spec.optimize("float16" if precision == "fp16" else None)
    spec.save(str(path))
    for name, content in tokenizer_files(folder.vocabulary).items():
        (path / name).write_bytes(content)
    describe(folder, decode, path)


def _spec(folder: ModelFolder) -> Any:
    settings, weights = folder.settings, load(folder.weights)
    gated, rotary = settings.activation == "swiglu", settings.positions == "rotary"
    options = {
        "pre_norm": settings.norm == "pre",
        "activation": Activation.SWISH if gated else Activation[settings.activation.upper()],
        "ffn_glu": gated,
        "rms_norm": settings.norm_type == "rms",
        **({"rotary_dim": 0, "rotary_interleave": False} if rotary else {}),  # 0 is a whole head
    }
    spec = TransformerSpec(
        TransformerEncoderSpec(settings.encoder_layers, settings.heads, **options),
        TransformerDecoderSpec(settings.decoder_layers, settings.heads, **options),
    )
    if settings.norm_type == "rms":  # for which its own default is another
        spec.config.layer_norm_epsilon = settings.norm_epsilon
    embedding = weights.pop("embedding.weight")
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = embedding
    spec.decoder.projection.weight = embedding
    if "embedding.bias" in weights:
        spec.decoder.projection.bias = weights.pop("embedding.bias")

    if rotary:  # its encoder would add sinusoids unless given a table
        shape = settings.max_length, settings.d_model
        spec.encoder.position_encodings.encodings = np.zeros(shape, np.float32)
    else:
        _positions(spec, settings, weights)

    for name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        if settings.norm == "pre":
            _norm(stack.layer_norm, weights, f"{name}.norm")
        for index, layer in enumerate(stack.layer):
            at = f"{name}.layers.{index}"
            own = layer.self_attention
            _residual(own, own.linear, weights, f"{at}.self_attention", "q k v", "o")
            if name == "decoder":
                cross = layer.attention
                _residual(cross, cross.linear, weights, f"{at}.cross_attention", "q", "k v", "o")
            inner = {"1": layer.ffn.linear_0, "2": layer.ffn.linear_1}
            inner |= {"up": layer.ffn.linear_0_noact} if gated else {}
            _residual(layer.ffn, inner.values(), weights, f"{at}.feed_forward", *inner)
    refuse_unused(weights, "ctranslate2")
    return spec


def _positions(spec: Any, settings: ModelSettings, weights: Weights) -> None:
    """Always as a table, since CTranslate2's own sinusoids are not the paper's."""
    positions = weights.pop("embedding.positions", None)
    if positions is None:
        positions = Embedding(settings, 1).get_buffer("positions").numpy()
    spec.encoder.position_encodings.encodings = positions
    spec.decoder.position_encodings.encodings = positions = positions.copy()
    if "embedding.start" in weights:  # it is only ever added to the first position
        spec.decoder.start_from_zero_embedding = True
        positions[0] += weights.pop("embedding.start") * settings.d_model**0.5


def _residual(spec: Any, linears: Any, weights: Weights, at: str, *groups: str) -> None:
    """Each of CTranslate2's matrices stacks a group of ours: "k v" is w_k above w_v."""
    _norm(spec.layer_norm, weights, f"{at}.norm")
    for linear, group in zip(linears, groups, strict=True):
        linear.weight, linear.bias = (
            np.concatenate(
                [weights.pop(f"{at}.sublayer.w_{each}.{kind}") for each in group.split()]
            )
            for kind in ("weight", "bias")
        )


def _norm(spec: Any, weights: Weights, at: str) -> None:
    spec.gamma = weights.pop(f"{at}.weight")
    if f"{at}.bias" in weights:
        spec.beta = weights.pop(f"{at}.bias")


def _quantize(spec: Any, name: str, weight: Any) -> None:
    """Give each row of a matrix a scale of its own."""
    if name.endswith("/weight"):
        largest = np.abs(weight).max(axis=1).clip(min=1e-12)
        spec.weight_scale = INT8_RANGE / largest
        spec.weight = np.rint(weight * spec.weight_scale[:, None]).astype(np.int8)
