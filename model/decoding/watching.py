"""Attention weights. The network never holds them, so they are worked out from what it is fed."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import InputError
from ..attention_maps import END, KINDS, AttentionMaps, Weights
from ..network.attention import MultiHeadAttention
from ..network.transformer import Transformer
from ..tokens import Tokens


def attention_maps(translator: Any, text: str, translation: str | None) -> AttentionMaps:
    vocabulary = translator.vocabulary
    source = _tokens(translator, text, target=False)
    if translation is None:  # the tokens that it chose, which its text may not give again
        ((best,),) = translator._search([source], translator.decode, 1)
        target = np.array([*best.tokens, vocabulary.end])
    else:
        target = _tokens(translator, translation, target=True)
    left, right = (
        [*vocabulary.pieces.id_to_piece(side[:-1].tolist()), END] for side in (source, target)
    )
    weights = watch(translator.model, source, target)
    return AttentionMaps(left, right, vocabulary.decode(target[:-1].tolist()), **weights)


@torch.inference_mode()
def watch(model: Transformer, source: Tokens, target: Tokens) -> dict[str, list[Weights]]:
    """The weights of every layer, by kind, for one example."""
    sides = model.pack([(source, target)])
    memory = model.encode(sides.source).states
    found: dict[str, list[Weights]] = {kind: [] for kind in KINDS}

    def note(kind: str, attention: MultiHeadAttention, inputs: tuple[Any, ...]) -> None:
        x = inputs[0]
        weights = _weights(attention, x, memory if kind == "cross" else x, kind == "decoder")
        found[kind].append(weights.float().cpu().numpy())

    hooks = [
        module.register_forward_pre_hook(partial(note, "cross" if "cross" in name else stack))
        for stack in ("encoder", "decoder")
        for name, module in model.get_submodule(stack).named_modules()
        if isinstance(module, MultiHeadAttention)
    ]
    try:
        model(sides.source, sides.target)
    finally:
        for hook in hooks:
            hook.remove()
    return found


def _weights(attention: MultiHeadAttention, x: Tensor, seen: Tensor, causal: bool) -> Tensor:
    """Equation 1 without its V: softmax(Q K^T / sqrt(d_k)), as (H, T, S)."""
    q = attention.w_q(x).view(len(x), attention.heads, -1).transpose(0, 1)
    k = attention.w_k(seen).view(len(seen), attention.heads, -1).transpose(0, 1)
    scores: Tensor = q @ k.mT / math.sqrt(q.shape[2])
    if causal:
        scores += scores.new_full(scores.shape[1:], -math.inf).triu(1)
    return scores.softmax(dim=2)


def _tokens(translator: Any, text: str, target: bool) -> Tokens:
    (tokens,) = translator.vocabulary.encode([text], target=target)
    what, limit = "translation" if target else "sentence", translator.model.settings.max_length
    if len(tokens) == 1:
        raise InputError(f"The {what} is blank.")
    if len(tokens) > limit:
        raise InputError(f"The {what} has {len(tokens)} tokens, but the model reads {limit}.")
    return np.asarray(tokens)
