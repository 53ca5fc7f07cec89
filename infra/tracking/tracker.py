"""One MLflow run, written to from a queue, so that an outage holds nothing up and loses nothing."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from .notes import rewritten

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOG = logging.getLogger(__name__)
LONGEST_VALUE, LONGEST_NOTE = 6000, 8000  # MLflow's limits
NOTE = "mlflow.note.content"
RETRY_SECONDS, TRIES = 3, 3
OUTAGE_SECONDS = 600  # how long a run that has nothing else to do waits for MLflow to come back
Request = Callable[["MlflowClient"], object]


class Point(NamedTuple):
    name: str
    value: float
    step: int = 0
    time: float | None = None


class Tracker:
    """Without a client it takes everything and logs nothing, for a dry run."""

    def __init__(
        self,
        client: "MlflowClient | None" = None,
        run_id: str = "",
        warn: Callable[[str], None] = LOG.warning,
    ) -> None:
        self.run_id, self._warn, self._said = run_id, warn, set[object]()
        self.deleted = False  # by somebody, in MLflow
        self.set_aside: list[tuple[Request, str]] = []  # what MLflow would not take, and why
        self._queue: deque[Request] = deque(maxlen=None if client else 0)
        self._filled = threading.Semaphore(0)
        self._waiting_since: float | None = None
        self._steps: dict[str, set[int]] = {}  # those that MLflow has, for each metric
        self._texts: dict[str, str] = {}  # the latest of each, so that a late request undoes none
        if client:
            threading.Thread(target=self._deliver, args=[client], daemon=True).start()

    def call(self, request: Request) -> None:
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
        self._texts[name] = text
        self.call(lambda client: client.log_text(self.run_id, self._texts[name], name))

    def describe(self, text: str) -> None:
        """Replace our part of the run's description, unless people's own leaves no room."""

        def log(client: "MlflowClient") -> None:
            note = rewritten(client.get_run(self.run_id).data.tags.get(NOTE, ""), text)
            if len(note) <= LONGEST_NOTE:
                client.set_tag(self.run_id, NOTE, note)

        self.call(log)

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

    def try_again(self) -> None:
        """Queue what was set aside, since a token may have been renewed or a store mended."""
        for _ in range(len(self.set_aside)):
            self.call(self.set_aside.pop(0)[0])

    def wait(self, seconds: float, give_up: Callable[[], object] = bool) -> bool:
        """Whether the queue has emptied. Several waits for one request share their seconds."""
        while self._queue and not give_up():
            since = self._waiting_since = self._waiting_since or time.monotonic()
            if time.monotonic() - since > seconds:
                break
            time.sleep(0.05)
        return not self._queue

    def _deliver(self, client: "MlflowClient") -> None:
        while self._filled.acquire():
            self._send(self._queue[0], client)
            self._queue.popleft()
            self._waiting_since = None

    def _send(self, request: Request, client: "MlflowClient") -> None:
        """Wait out an outage. Set the request aside if it alone keeps failing."""
        from .errors import is_outage, reason, status_of

        failures = 0
        while True:
            try:
                request(client)
                return
            except Exception as error:
                why, passing = reason(error), is_outage(error)
                kind = status_of(error), type(error)
            LOG.warning("MLflow: %s", why)
            if self._answers(client):
                failures += 1
            else:
                failures = 0
                self._say("outage", f"MLflow does not answer. It is sent everything later. {why}")
            # A second try also mends the clash of two runs that log one new dataset at once.
            if failures >= (TRIES if passing else 2):
                break
            time.sleep(RETRY_SECONDS * (passing or not failures))
        self.set_aside.append((request, why))
        if self.deleted:
            self._say("deleted", "This run was deleted in MLflow. It goes on without its record.")
        else:
            self._say(kind, f"MLflow refused part of the record. The run goes on. {why}")

    def _answers(self, client: "MlflowClient") -> bool:
        from .client import is_active
        from .errors import is_outage

        try:
            self.deleted = not is_active(client, self.run_id)
        except Exception as error:
            return not is_outage(error)
        return True

    def _say(self, kind: object, words: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            self._warn(words)


def _short(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 1] + "…"
