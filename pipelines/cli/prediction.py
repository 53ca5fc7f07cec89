"""The work of `translate` and its like: lines in batches, here or on Ray, and always in order."""

import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ...data.text.limits import TextRefused
from ...model.prediction import Prediction
from ...model.predictor import Predictor
from ...model.translation.translator import Translator

LINES_AT_ONCE = 1000
LINES_FOR_A_TASK = 2000
TASKS_FOR_A_WORKER = 8  # that are handed to Ray at once


class BatchResult(NamedTuple):
    """The predictions for a batch of lines, up to the first line that is refused, if one is."""

    predictions: list[Prediction]
    refusal: str = ""  # why the line after the last answered one cannot be answered


def predict_batch(model: Predictor, n: int, lines: list[str]) -> BatchResult:
    """Return the n best answers to each line, up to the first line that is past a limit."""
    try:
        return BatchResult(model.predict_with_details(lines, n))
    except TextRefused as refused:
        before = predict_batch(model, n, lines[: refused.number - 1])
        return before._replace(refusal=before.refusal or refused.cause)


def predict_locally(model: Predictor, n: int, lines: Iterator[str]) -> Iterator[BatchResult]:
    """Answer the lines in this process, as they arrive."""
    return map(partial(predict_batch, model, n), stream_batches(lines))


def stream_batches(lines: Iterator[str]) -> Iterator[list[str]]:
    """Yield batches of whatever has been read, so that someone who waits gets an answer."""
    waiting: queue.Queue[str | Exception | None] = queue.Queue(2 * LINES_AT_ONCE)

    def read() -> None:
        try:
            for line in lines:
                waiting.put(line)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    batch_size = 1  # at first, so that output begins at once
    while True:
        items = [waiting.get()]
        for _ in range(min(batch_size - 1, waiting.qsize())):
            items.append(waiting.get())
        if batch := [item for item in items if isinstance(item, str)]:
            yield batch
        if isinstance(items[-1], Exception):
            raise items[-1]
        if items[-1] is None:
            return
        batch_size = min(32 * batch_size, LINES_AT_ONCE)


def predict_on_ray(translator: Translator, n: int, lines: Iterator[str]) -> Iterator[BatchResult]:
    """Answer the lines on Ray's workers, to which the model travels with them.

    Only a window of batches is under way at a time, so that memory stays bounded.
    """
    from ...infra.cluster.connection import Cluster
    from ...infra.cluster.workers import ComputeSettings

    batches = iter(lambda: list(islice(lines, LINES_FOR_A_TASK)), [])
    # Ray prints its news on standard output, which would put lines among the translations.
    with TemporaryDirectory(prefix="attnflow-", dir="/tmp") as scratch, redirect_stdout(sys.stderr):
        cluster = Cluster(Path(scratch), None, ComputeSettings())
        try:
            has_gpus = cluster.total("GPU") > 0
            workers = max(1, cluster.total("GPU" if has_gpus else "CPU"))
            work = partial(_predict_on_worker, translator, "cuda" if has_gpus else "cpu", n)
            while window := list(islice(batches, TASKS_FOR_A_WORKER * workers)):
                yield from cluster.map(work, window, lambda *_: None, int(has_gpus))
        finally:
            cluster.close()


def _predict_on_worker(
    translator: Translator, device: str, n: int, lines: list[str]
) -> BatchResult:
    """Move a model to a Ray worker's device, and answer one batch of lines with it."""
    return predict_batch(translator.on(device), n, lines)
