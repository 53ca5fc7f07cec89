"""Reading a Marian model as `transformers` stores it, such as one of OPUS-MT."""

import io
import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from .... import InputError
from ....data.text.languages import UNKNOWN, is_one_language
from ...folder import CONFIG, WEIGHTS, ModelFolder
from ...settings import DecodeSettings, ModelSettings
from ...vocabulary.directions import target_codes
from ...vocabulary.files import PAIRED_FILES, pack
from ...vocabulary.tokenizer import PAD, load_tokenizer

OLD_WEIGHTS = "pytorch_model.bin"
TOKENIZER, GENERATION = "tokenizer_config.json", "generation_config.json"
FILES = (CONFIG, *PAIRED_FILES, TOKENIZER, GENERATION)  # besides the weights

SHAPE = {  # our settings, and theirs that must equal them
    "d_model": ["d_model"],
    "heads": ["encoder_attention_heads", "decoder_attention_heads"],
    "d_ff": ["encoder_ffn_dim", "decoder_ffn_dim"],
    "encoder_layers": ["encoder_layers"],
    "decoder_layers": ["decoder_layers"],
    "dropout": ["dropout"],
    "max_length": ["max_position_embeddings"],
}
ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "swish": "swish", "silu": "swish"}
NEEDED = ("scale_embedding", "share_encoder_decoder_embeddings", "tie_word_embeddings")
EMBEDDINGS = ("model.shared.weight", "model.encoder.embed_tokens.weight", "lm_head.weight")


def layer_names(settings: ModelSettings) -> dict[str, str]:
    """Their name for each weight of our layers."""
    own = {"self_attention": "self_attn"}
    stacks = (
        ("encoder", settings.encoder_layers, own),
        ("decoder", settings.decoder_layers, own | {"cross_attention": "encoder_attn"}),
    )
    names: dict[str, str] = {}
    for stack, count, attentions in stacks:
        layer = {"feed_forward.norm": "final_layer_norm"}
        layer |= {f"feed_forward.sublayer.w_{n}": f"fc{n}" for n in "12"}
        for ours, theirs in attentions.items():
            layer[f"{ours}.norm"] = f"{theirs}_layer_norm"
            for matrix in ("q", "k", "v", "out"):
                layer[f"{ours}.sublayer.w_{matrix[0]}"] = f"{theirs}.{matrix}_proj"
        for kind in ("weight", "bias") if settings.norm == "pre" else ():
            names[f"{stack}.norm.{kind}"] = f"model.{stack}.layer_norm.{kind}"
        names |= {
            f"{stack}.layers.{n}.{ours}.{kind}": f"model.{stack}.layers.{n}.{theirs}.{kind}"
            for n in range(count)
            for ours, theirs in layer.items()
            for kind in ("weight", "bias")
        }
    return names


def read_files(path: Path) -> dict[str, bytes]:
    weights = next((name for name in (WEIGHTS, OLD_WEIGHTS) if (path / name).exists()), WEIGHTS)
    names = [
        n for n in (*FILES, weights) if n not in (TOKENIZER, GENERATION) or (path / n).exists()
    ]
    try:
        return {name: (path / name).read_bytes() for name in names}
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from None


def convert(files: Mapping[str, bytes], where: str) -> tuple[ModelFolder, DecodeSettings]:
    """The same model on our own layers, and the search that it asks for."""
    try:
        return _convert(files)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except KeyError as error:
        raise InputError(f"{where}: this Marian model lacks {error}.") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{where}: this Marian model is damaged: {error}") from None


def _convert(files: Mapping[str, bytes]) -> tuple[ModelFolder, DecodeSettings]:
    import torch
    from safetensors.torch import save

    from .building import new_network

    config, table, tokenizer, generation = (
        _json(files, name) for name in (CONFIG, "vocab.json", TOKENIZER, GENERATION)
    )
    generation = config | generation  # an older model keeps these in its config
    _refuse_what_our_layers_lack(config | tokenizer)
    theirs = _tensors(files)
    embedding = theirs[next((name for name in EMBEDDINGS if name in theirs), EMBEDDINGS[0])]
    if any(not embedding.equal(theirs[name]) for name in EMBEDDINGS if name in theirs):
        raise InputError("its output layer is not its embedding, as attnflow's layers need.")
    if sorted(table.values()) != list(range(len(embedding))):
        raise InputError(f"vocab.json does not number the model's {len(embedding):,} tokens.")

    # Marian itself has no <pad>. `transformers` appends one, to start the decoder from its zeros.
    if table.get(PAD) == len(table) - 1:
        del table[PAD]
    vocabulary = pack({**files, "vocab.json": json.dumps(table).encode()})
    weights = {"embedding.weight": embedding[: len(table)]}
    if (start := generation["decoder_start_token_id"]) != load_tokenizer(vocabulary).eos_id:
        weights["embedding.start"] = embedding[start]
    bias = theirs.get("final_logits_bias")
    if bias is not None and (bias := bias[0, : len(table)]).any():
        weights["embedding.bias"] = bias

    shape = {ours: config[names[0]] for ours, names in SHAPE.items()}
    settings = ModelSettings(
        **shape,
        positions="sinusoidal_halves",
        activation=ACTIVATIONS[config["activation_function"]],  # type: ignore[arg-type]
        output_bias="embedding.bias" in weights,
        start_vector="embedding.start" in weights,
    )
    weights |= {ours: theirs[name] for ours, name in layer_names(settings).items()}
    weights = {name: tensor.float().contiguous().clone() for name, tensor in weights.items()}
    with torch.device("meta"):  # only to check every shape, now and not on some worker
        new_network(settings, len(table)).load_state_dict(weights, assign=True)
    source = _language(tokenizer.get("source_lang"))
    target = _language(tokenizer.get("target_lang"))
    if len(target_codes(load_tokenizer(vocabulary))) > 1:
        target = UNKNOWN  # until one of its tokens chooses
    penalty = generation.get("length_penalty")
    decode = DecodeSettings(
        beam=generation.get("num_beams") or 1,
        length_penalty=1.0 if penalty is None else float(penalty),
        penalty_form="fairseq",
    )
    return ModelFolder(settings, source, target, save(weights), vocabulary), decode


def _language(stated: str | None) -> str:
    """The language that a Marian model states, unless that is a whole family such as `ROMANCE`."""
    return stated if stated and is_one_language(stated) else UNKNOWN


def _refuse_what_our_layers_lack(config: dict[str, Any]) -> None:
    config = {"scale_embedding": False} | config  # the one that is off unless stated
    refused = [name for name in NEEDED if not config.get(name, True)]
    refused += ["separate_vocabs"] * bool(config.get("separate_vocabs"))
    refused += ["activation_function"] * (config["activation_function"] not in ACTIVATIONS)
    refused += [names[-1] for names in SHAPE.values() if config[names[0]] != config[names[-1]]]
    if refused:
        settings = " or ".join(f"{name}={json.dumps(config[name])}" for name in refused)
        raise InputError(f"attnflow's layers cannot express {settings}.")


def _json(files: Mapping[str, bytes], name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(files.get(name, b"{}")))
    except (ValueError, TypeError):
        raise InputError(f"{name} is not a JSON object.") from None


def _tensors(files: Mapping[str, bytes]) -> dict[str, Any]:
    import torch
    from safetensors.torch import load

    try:
        if WEIGHTS in files:
            return load(files[WEIGHTS])
        return dict(torch.load(io.BytesIO(files[OLD_WEIGHTS]), "cpu", weights_only=True))
    except SafetensorError:
        raise InputError(f"{WEIGHTS} is damaged.") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise InputError(f"{OLD_WEIGHTS} is damaged, or holds more than tensors.") from None
