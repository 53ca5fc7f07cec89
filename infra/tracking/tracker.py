"""One MLflow run, written to from a queue, so that an outage holds nothing up and loses nothing."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mlflow import MlflowClient

LONGEST_VALUE = 6000  # MLflow's limit
RETRY_SECONDS = 3


class Point(NamedTuple):
    name: str
    value: float
    step: int = 0
    time: float | None = None


class Tracker:
    """Without a client it takes everything and logs nothing, for a dry run."""

    def __init__(self, client: "MlflowClient | None" = None, run_id: str = "") -> None:
        self.run_id = run_id
        self.refused: list[str] = []  # what MLflow would not take, and why
        self._queue: deque[Callable[[MlflowClient], object]] = deque(maxlen=None if client else 0)
        self._filled = threading.Semaphore(0)
        self._steps: dict[str, set[int]] = {}  # those that MLflow has, for each metric
        if client:
            threading.Thread(target=self._deliver, args=[client], daemon=True).start()

    def call(self, request: Callable[["MlflowClient"], object]) -> None:
        """Queue a request, which must be safe to repeat."""
        self._queue.append(request)
        self._filled.release()

    def parameters(self, values: Mapping[str, object], attempt: int = 1) -> None:
        """A parameter can never change, so a later attempt's new value gets a key of its own."""

        def log(client: "MlflowClient") -> None:
            from mlflow.entities import Param

            logged, new = client.get_run(self.run_id).data.params, []
            for key, value in values.items():
                text = _short(value)
                changed = logged.get(key, text) != text
                new.append(Param(f"attempt_{attempt}.{key}" if changed else key, text))
            client.log_batch(self.run_id, params=new)

        self.call(log)

    def tags(self, values: Mapping[str, object]) -> None:
        def log(client: "MlflowClient") -> None:
            from mlflow.entities import RunTag

            tags = [RunTag(key, _short(value)) for key, value in values.items()]
            client.log_batch(self.run_id, tags=tags)

        self.call(log)

    def points(self, points: Iterable[Point]) -> None:
        """Log those that MLflow lacks. It would keep both points of a repeated step."""
        # With its time fixed now, MLflow also recognises a point whose delivery is repeated.
        stamped = {(p.name, p.step): (p.value, int((p.time or time.time()) * 1000)) for p in points}

        def log(client: "MlflowClient") -> None:
            from mlflow.entities import Metric

            for name in {name for name, _ in stamped} - self._steps.keys():
                self._steps[name] = {m.step for m in client.get_metric_history(self.run_id, name)}
            new = [(name, step) for name, step in stamped if step not in self._steps[name]]
            metrics = [Metric(name, *stamped[name, step], step) for name, step in new]
            client.log_batch(self.run_id, metrics)
            for name, step in new:
                self._steps[name].add(step)

        if stamped:
            self.call(log)

    def text(self, name: str, text: str) -> None:
        self.call(lambda client: client.log_text(self.run_id, text, name))

    def dataset(self, name: str, digest: str, location: str, pairs: int) -> None:
        def log(client: "MlflowClient") -> None:
            from mlflow.entities import Dataset, DatasetInput, InputTag

            source, profile = json.dumps({"uri": location}), json.dumps({"num_rows": pairs})
            dataset = Dataset(name, digest, "local", source, profile=profile)
            context = InputTag("mlflow.data.context", name)
            client.log_inputs(self.run_id, [DatasetInput(dataset, [context])])

        self.call(log)

    def finish(self, status: str) -> None:
        self.call(lambda client: client.set_terminated(self.run_id, status))

    @property
    def pending(self) -> int:
        return len(self._queue)

    def _deliver(self, client: "MlflowClient") -> None:
        from .client import is_outage

        while self._filled.acquire():
            try:
                self._queue[0](client)
            except Exception as error:
                logging.getLogger(__name__).warning("MLflow: %s", error)
                if is_outage(error):
                    time.sleep(RETRY_SECONDS)
                    self._filled.release()
                    continue
                self.refused.append(str(error))
            self._queue.popleft()


def _short(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 1] + "…"
