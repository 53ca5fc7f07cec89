"""Scoring the model of any task but translation on held-out text."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from ..scoring import Measurement, measure
from .answering import TextModel


def score(
    model: TextModel, sources: list[str], references: Sequence[list[str]]
) -> tuple[list[str], dict[str, Measurement]]:
    """Each item's answer, which is empty where the text is its own, and the items' counts."""
    items, metrics = model.examples.items(sources), model.task.traits.metrics
    losses, hits, predictions = _likelihoods(model, sources, references[0], len(items))
    signature = _signature(model)

    def ratio(key: str, above: np.ndarray, below: np.ndarray, signature: str) -> Measurement:
        return Measurement(key, np.stack([above, below], axis=1).round(5).tolist(), signature)

    found = {"loss": ratio("loss", losses, predictions, signature)}
    if metrics:
        answers = model.predict(sources)
        return answers, measure(metrics, answers, references) | found
    if model.examples.window:
        sizes = np.array([len(item.encode()) + 1 for item in items])  # with its line break
        bits = ratio("bits_per_byte", losses / math.log(2), sizes, "nrefs:1|bytes:utf-8")
        found |= {bits.key: bits, "perplexity": ratio("perplexity", losses, predictions, signature)}
    else:
        found["accuracy"] = ratio("accuracy", hits, predictions, signature)
    return [""] * len(items), found


def _likelihoods(
    model: TextModel, sources: list[str], targets: list[str], items: int
) -> list[np.ndarray]:
    """For each item: its summed loss, its right predictions, and all its predictions."""
    examples, owners = model.examples.held_out(sources, targets)
    losses, hits = [], []
    for (_, predicted), logits in zip(examples, model.logits(examples), strict=True):
        gold = torch.tensor(predicted.reshape(len(predicted), -1)[:, -1], device=logits.device)
        losses += F.cross_entropy(logits, gold, reduction="none").tolist()
        hits += (logits.argmax(1) == gold).tolist()
    return [np.bincount(owners, weights, items) for weights in (losses, hits, None)]


def _signature(model: TextModel) -> str:
    """What must be the same for two losses to be of the same predictions."""
    if model.task.labels:
        return "nrefs:1|per:text"
    pieces = model.vocabulary.pieces.id_to_piece(list(range(model.vocabulary.size)))
    words = f"nrefs:1|per:token|vocab:{zlib.crc32(' '.join(pieces).encode()):08x}"
    if noise := model.task.noise:
        words += f"|{model.task.name}:{noise.kind},{noise.rate},{noise.span},{model.max_length}"
    return words
