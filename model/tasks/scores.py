"""Scoring the model of any task on held-out text."""

import zlib
from collections.abc import Sequence

import numpy as np

from ..metrics import Measurement, measure
from ..metrics.base import Likelihoods, Outputs
from ..metrics.names import LIKELIHOOD_METRICS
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
        likelihoods = Likelihoods(losses, hits, predictions, _signature(model))
        outputs = Outputs(answers, references, sources=items, likelihoods=likelihoods)
        for key in task.likelihood_metrics:
            found[key] = Measurement.of(LIKELIHOOD_METRICS[key], outputs)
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
