"""`evaluate`, which scores a model of any task on held-out text, and the metrics of each task."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from ...data.text.limits import TextRefused
from ..metrics import METRICS, Measurement, Measurements, Outputs, metric_keys, pooled
from ..metrics.base import Likelihoods
from ..metrics.comet import Comet
from ..metrics.names import LIKELIHOOD_METRICS
from ..metrics.references import References
from ..metrics.ter_cost import usual_metrics
from ..prediction import Grounds, Prediction, Problem
from ..settings import EvaluateSettings
from .base import Task
from .predictor import NetworkPredictor

# Every caller answers a set in batches of this size, and so gets the very same scores.
BATCH_SENTENCES = 512


class System(Protocol):
    """Whatever `evaluate` can score: a predictor, or anything else that answers a task's texts."""

    @property
    def task(self) -> Task:
        """The task that the system does."""

    def predict_with_details(self, texts: list[str], /) -> list[Prediction]:
        """Return the best answer to each text, with its problems."""


class Evaluated(NamedTuple):
    """A system's answers to a set, their measurements, and each text's problems."""

    answers: list[str]  # for each item of the set; empty where only likelihoods were measured
    measurements: Measurements
    problems: list[Sequence[Problem]]  # for each text
    grounds: list[Grounds]  # of the confidence in each answer that was searched for


def evaluate(
    system: System,
    sources: list[str],
    references: References,
    metrics: Sequence[str],
    language: str | None = None,
    before_batch: Callable[[int], object] = lambda done: None,
) -> Evaluated:
    """Have a system answer the sources, and measure that with the metrics of these keys.

    `language` is that of the answers. `before_batch` is told how many texts are done.
    """
    batches = []
    for start in range(0, len(sources), BATCH_SENTENCES):
        before_batch(start)
        rows = slice(start, start + BATCH_SENTENCES)
        streams = [stream[rows] for stream in references]
        try:
            batches.append(_evaluate_batch(system, sources[rows], streams, metrics, language))
        except TextRefused as refused:
            raise TextRefused(start + refused.number, refused.cause) from None
    return Evaluated(
        [answer for batch in batches for answer in batch.answers],
        pooled([batch.measurements for batch in batches], metrics),
        [problems for batch in batches for problems in batch.problems],
        [grounds for batch in batches for grounds in batch.grounds],
    )


def _evaluate_batch(
    system: System,
    sources: list[str],
    references: References,
    metrics: Sequence[str],
    language: str | None,
) -> Evaluated:
    """Answer and measure one batch. No answer is searched for if only likelihoods are wanted."""
    task = system.task
    items = task.examples.items(sources)
    by_likelihood = [key for key in metrics if key in task.likelihood_metrics]
    likelihoods = None
    if by_likelihood:  # Only a network is ever the model of such a task.
        likelihoods = _likelihoods(cast(NetworkPredictor, system), sources, references[0])
    answers = [""] * len(items)
    problems: list[Sequence[Problem]] = [() for _ in sources]
    grounds = []
    if not by_likelihood or len(by_likelihood) < len(metrics):
        results = system.predict_with_details(sources)
        answers = [result.text for result in results]
        problems = [result.problems for result in results]
        grounds = [result.grounds for result in results]
    outputs = Outputs(answers, references, language, items, likelihoods)
    measurements = {}
    for key in metrics:
        metric = LIKELIHOOD_METRICS[key] if key in by_likelihood else METRICS[key]
        measurements[key] = Measurement.of(metric, outputs)
    return Evaluated(answers, measurements, problems, grounds)


def _likelihoods(
    model: NetworkPredictor, sources: list[str], targets: Sequence[str]
) -> Likelihoods:
    """Run the network on the right answers, and sum up its predictions for each item of the set."""
    examples, item_numbers = model.examples.held_out(sources, targets)
    losses: list[float] = []
    hits: list[bool] = []
    for (_, predicted), logits in zip(examples, model.logits(examples), strict=True):
        # A masked model predicts rows of a place and a token, and any other just tokens.
        gold = predicted.reshape(len(predicted), -1)[:, -1].tolist()
        losses += (-logits.log_softmax(1)[list(range(len(gold))), gold]).tolist()
        hits += np.equal(logits.argmax(1).tolist(), gold).tolist()
    items = len(model.examples.items(sources))

    def sum_by_item(values: Sequence[float] | None) -> Any:
        return np.bincount(item_numbers, values, items)

    return Likelihoods(sum_by_item(losses), sum_by_item(hits), sum_by_item(None), _signature(model))


def _signature(model: NetworkPredictor) -> str:
    """Return what must be the same for two models' losses to be of the same predictions."""
    task = model.task
    if task.labels:
        return "nrefs:1|per:text"
    pieces = " ".join(model.tokenizer.vocabulary())
    signature = f"nrefs:1|per:token|vocab:{zlib.crc32(pieces.encode()):08x}"
    if noise := task.noise:
        signature += f"|{task.name}:{noise.kind},{noise.rate},{noise.span},{model.max_length}"
    return signature


def metrics_for(
    task: Task,
    sets: Iterable[tuple[References, str | None]] = (),
    settings: EvaluateSettings | None = None,
    needs_ter: bool = False,
) -> list[str]:
    """Return the keys of the metrics that a task's model is scored with.

    They are the task's own and what `settings` ask for. TER is left out unless it is needed or is
    quick on all the `sets`, each of which is its references and their language.
    """
    settings = settings or EvaluateSettings()
    usual = list(task.metrics)
    may_skip_ter = "ter" in usual and not needs_ter
    if may_skip_ter and not all("ter" in usual_metrics(*test_set) for test_set in sets):
        usual.remove("ter")
    keys = metric_keys(settings.paper_bleu, settings.tokenized_bleu, usual)
    if settings.comet:
        keys.append(Comet.key)
    return [*keys, *task.likelihood_metrics, *settings.metrics]
