"""Scoring the model of any task on held-out text."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from ..metrics import Measurement, measure
from .predictor import NetworkPredictor


def score(
    model: NetworkPredictor,
    sources: list[str],
    references: Sequence[list[str]],
    metrics: Sequence[str] = (),
    language: str | None = None,
) -> tuple[list[str], dict[str, Measurement]]:
    """Each item's answer, which is empty where the text is its own, and the items' counts."""
    task, items = model.task, model.examples.items(sources)
    if not task.translates:  # which alone has a choice of metrics, and a language
        metrics, language = task.metrics, None
    answers = model.predict(sources) if task.metrics else [""] * len(items)
    found = measure(metrics or task.metrics, answers, references, language)
    if task.likelihood_metrics:
        losses, hits, predictions = _likelihoods(model, sources, references[0], len(items))
        sizes, signature = np.array([len(item.encode()) + 1 for item in items]), _signature(model)
        ratios = {
            "loss": ((losses, predictions), signature),
            "perplexity": ((losses, predictions), signature),
            "accuracy": ((hits, predictions), signature),
            "bits_per_byte": ((losses / math.log(2), sizes), "nrefs:1|bytes:utf-8"),  # with breaks
        }
        for key in task.likelihood_metrics:
            columns, signature = ratios[key]
            found[key] = Measurement(key, np.stack(columns, axis=1).round(5).tolist(), signature)
    return answers, found


def _likelihoods(
    model: NetworkPredictor, sources: list[str], targets: list[str], items: int
) -> list[np.ndarray]:
    """For each item: its summed loss, its right predictions, and all its predictions."""
    examples, owners = model.examples.held_out(sources, targets)
    losses, hits = [], []
    for (_, predicted), logits in zip(examples, model.logits(examples), strict=True):
        gold = predicted.reshape(len(predicted), -1)[:, -1].tolist()
        losses += (-logits.log_softmax(1)[list(range(len(gold))), gold]).tolist()
        hits += list(np.equal(logits.argmax(1).tolist(), gold))
    return [np.bincount(owners, weights, items) for weights in (losses, hits, None)]


def _signature(model: NetworkPredictor) -> str:
    """What must be the same for two losses to be of the same predictions."""
    if model.task.labels:
        return "nrefs:1|per:text"
    pieces = " ".join(model.tokenizer.vocabulary())
    words = f"nrefs:1|per:token|vocab:{zlib.crc32(pieces.encode()):08x}"
    if noise := model.task.noise:
        words += f"|{model.task.name}:{noise.kind},{noise.rate},{noise.span},{model.max_length}"
    return words
