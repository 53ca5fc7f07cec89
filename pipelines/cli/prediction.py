"""The work of `translate` and its like: lines in batches, here or on Ray, and always in order."""

import queue
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ...data.text.limits import TextRefused
from ...model.predictor import Answer, TextWarning
from ...model.tasks.translate import Translator

LINES_AT_ONCE = 1000
LINES_FOR_A_TASK = 2000


class Predictions(NamedTuple):
    """The answers to a batch of lines. Lines are numbered within the batch, from 1."""

    n_best: list[list[Answer]]
    remarks: list[tuple[int, str]]  # each with the number of its line
    refusal: str = ""  # why the line after the last answered one cannot be answered


def predict_batch(translator: Translator, n: int, lines: list[str]) -> Predictions:
    """The n best answers to each line, up to the first line that is past a limit."""
    try:
        with warnings.catch_warnings(record=True, action="always", category=TextWarning) as caught:
            n_best = translator.n_best(lines, n)
    except TextRefused as refused:
        before = predict_batch(translator, n, lines[: refused.number - 1])
        return before._replace(refusal=before.refusal or refused.cause)
    remarks = (each.message for each in caught if isinstance(each.message, TextWarning))
    return Predictions(n_best, sorted({(each.number, each.cause) for each in remarks}))


def predict_locally(translator: Translator, n: int, lines: Iterator[str]) -> Iterator[Predictions]:
    """Answer the lines in this process, as they arrive."""
    return map(partial(predict_batch, translator, n), stream_batches(lines))


def stream_batches(lines: Iterator[str]) -> Iterator[list[str]]:
    """Batches of whatever has been read, so a person or a program that waits gets an answer."""
    waiting: queue.Queue[str | Exception | None] = queue.Queue(2 * LINES_AT_ONCE)

    def read() -> None:
        try:
            for line in lines:
                waiting.put(line)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    most = 1  # at first, so that output begins at once
    while True:
        items = [waiting.get(), *(waiting.get() for _ in range(min(most - 1, waiting.qsize())))]
        if batch := [item for item in items if isinstance(item, str)]:
            yield batch
        if isinstance(items[-1], Exception):
            raise items[-1]
        if items[-1] is None:
            return
        most = min(32 * most, LINES_AT_ONCE)


def predict_on_ray(translator: Translator, n: int, lines: Iterator[str]) -> Iterator[Predictions]:
    """A window of batches at a time, so that memory stays bounded. The model goes with them."""
    from ...infra.cluster.connection import Cluster
    from ...infra.cluster.workers import ComputeSettings

    batches = iter(lambda: list(islice(lines, LINES_FOR_A_TASK)), [])
    # Ray prints its news on standard output, which would put lines among the translations.
    with TemporaryDirectory(prefix="attnflow-", dir="/tmp") as scratch, redirect_stdout(sys.stderr):
        cluster = Cluster(Path(scratch), None, ComputeSettings())
        try:
            gpus = int(cluster.total("GPU") > 0)
            places = max(1, cluster.total("GPU" if gpus else "CPU"))
            work = partial(_on_a_worker, translator, "cuda" if gpus else "cpu", n)
            while window := list(islice(batches, 8 * places)):
                yield from cluster.map(work, window, lambda *_: None, gpus)
        finally:
            cluster.close()


def _on_a_worker(translator: Translator, device: str, n: int, lines: list[str]) -> Predictions:
    return predict_batch(translator.on(device), n, lines)
