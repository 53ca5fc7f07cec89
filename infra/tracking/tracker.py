"""One MLflow run, written to from a queue, so that an outage holds nothing up and loses nothing."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

from .descriptions import OUR_TEXT, describe_run

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOG = logging.getLogger(__name__)
LONGEST_VALUE = 6000  # MLflow's limit for a parameter or a tag
RETRY_SECONDS = 3
TRIES = 3  # for a request that fails as in an outage, although MLflow answers others
OUTAGE_SECONDS = 600  # how long a run that has nothing else to do waits for MLflow to come back
Request = Callable[["MlflowClient"], object]


class Point(NamedTuple):
    """One value of a metric at a step. Without a time, it gets the time at which it is queued."""

    name: str
    value: float
    step: int = 0
    time: float | None = None


class Tracker:
    """A logger for one MLflow run, whose requests a background thread sends in order.

    Without a client it accepts everything and logs nothing, for a dry run.
    """

    def __init__(
        self,
        client: "MlflowClient | None" = None,
        run_id: str = "",
        warn: Callable[[str], None] = LOG.warning,
    ) -> None:
        self.run_id = run_id
        self._warn = warn
        self._warned: set[object] = set()  # the kinds of warning that were given
        self.deleted = False  # whether somebody has deleted the run in MLflow
        self.set_aside: list[tuple[Request, str]] = []  # what MLflow would not take, and why
        self._queue: deque[Request] = deque(maxlen=None if client else 0)
        self._filled = threading.Semaphore(0)
        self._waiting_since: float | None = None
        self._steps: dict[str, set[int]] = {}  # the steps that MLflow has, for each metric
        self._files: dict[str, bytes] = {}  # the latest of each, so that a late request undoes none
        if client:
            threading.Thread(target=self._deliver, args=[client], daemon=True).start()

    def call(self, request: Request) -> None:
        """Queue a function to be called with the MLflow client. It must be safe to repeat."""
        self._queue.append(request)
        self._filled.release()

    def parameters(self, values: Mapping[str, object], attempt: int = 1) -> None:
        """Log these values as the run's parameters.

        A parameter can never change, so a later attempt's new value gets a key of its own.
        """

        def log(client: "MlflowClient") -> None:
            from mlflow.entities import Param

            logged = client.get_run(self.run_id).data.params
            params = []
            for key, value in values.items():
                text = _as_value(value)
                changed = logged.get(key, text) != text
                params.append(Param(f"attempt_{attempt}.{key}" if changed else key, text))
            client.log_batch(self.run_id, params=params)

        self.call(log)

    def tags(self, values: Mapping[str, object]) -> None:
        """Set these values as tags of the run."""

        def log(client: "MlflowClient") -> None:
            from mlflow.entities import RunTag

            tags = [RunTag(key, _as_value(value)) for key, value in values.items()]
            client.log_batch(self.run_id, tags=tags)

        self.call(log)

    def points(self, points: Iterable[Point]) -> None:
        """Log these metric values, except at the steps that MLflow already has.

        MLflow would keep both points of a repeated step.
        """
        # With its time fixed now, MLflow also recognises a point whose delivery is repeated.
        stamped = {}
        for point in points:
            seconds = point.time or time.time()
            stamped[point.name, point.step] = point.value, int(seconds * 1000)

        def log(client: "MlflowClient") -> None:
            from mlflow.entities import Metric

            for name in {name for name, _ in stamped} - self._steps.keys():
                history = client.get_metric_history(self.run_id, name)
                self._steps[name] = {metric.step for metric in history}
            new = [(name, step) for name, step in stamped if step not in self._steps[name]]
            metrics = [Metric(name, *stamped[name, step], step) for name, step in new]
            client.log_batch(self.run_id, metrics)
            for name, step in new:
                self._steps[name].add(step)

        if stamped:
            self.call(log)

    def text(self, name: str, text: str) -> None:
        """Log a text as the run's artifact file `name`, replacing any earlier one."""
        self.file(name, text.encode(errors="replace"))

    def file(self, name: str, content: bytes) -> None:
        """Log these bytes as the run's artifact file `name`, unless it was last given the same."""

        def log(client: "MlflowClient") -> None:
            with TemporaryDirectory() as folder:
                path = Path(folder, PurePosixPath(name).name)
                path.write_bytes(self._files[name])
                client.log_artifact(self.run_id, str(path), name.rpartition("/")[0] or None)

        if self._files.get(name) != content:
            self._files[name] = content
            self.call(log)

    def describe(self, text: str) -> None:
        """Replace attnflow's part of the run's description, unless people's text leaves no room."""

        def log(client: "MlflowClient") -> None:
            client.set_tag(self.run_id, OUR_TEXT, text)
            describe_run(client, self.run_id, client.get_run(self.run_id).data.tags)

        self.call(log)

    def dataset(self, name: str, digest: str, location: str, pairs: int) -> None:
        """Log a dataset as an input of the run, with its digest, location and number of pairs."""

        def log(client: "MlflowClient") -> None:
            from mlflow.entities import Dataset, DatasetInput, InputTag

            source = json.dumps({"uri": location})
            profile = json.dumps({"num_rows": pairs})
            dataset = Dataset(name, digest, "local", source, profile=profile)
            context = InputTag("mlflow.data.context", name)
            client.log_inputs(self.run_id, [DatasetInput(dataset, [context])])

        self.call(log)

    def finish(self, status: str) -> None:
        """Mark the run as ended in MLflow, with this status."""
        self.call(lambda client: client.set_terminated(self.run_id, status))

    def try_again(self) -> None:
        """Queue again the requests that MLflow refused, which were set aside.

        A token may have been renewed since, or a store repaired.
        """
        for _ in range(len(self.set_aside)):
            request, _reason = self.set_aside.pop(0)
            self.call(request)

    def wait(self, seconds: float, give_up: Callable[[], object] = lambda: False) -> bool:
        """Wait for the queued requests to be sent, and return whether all of them were.

        The wait ends early when `give_up` returns true, or one request has taken over `seconds`.
        Several waits for the same request share those seconds.
        """
        while self._queue and not give_up():
            since = self._waiting_since or time.monotonic()
            self._waiting_since = since
            if time.monotonic() - since > seconds:
                break
            time.sleep(0.05)
        return not self._queue

    def _deliver(self, client: "MlflowClient") -> None:
        """Send the queued requests one after another, for ever. The background thread runs this."""
        while self._filled.acquire():
            self._send(self._queue[0], client)
            self._queue.popleft()
            self._waiting_since = None

    def _send(self, request: Request, client: "MlflowClient") -> None:
        """Send one request, retrying through an outage. Set it aside if it alone keeps failing."""
        from .errors import is_outage, reason, status_of

        failures = 0  # in a row, while MLflow answered other requests
        while True:
            try:
                request(client)
                return
            except Exception as error:
                cause = reason(error)
                is_transient = is_outage(error)
                kind = status_of(error), type(error)
            LOG.warning("MLflow: %s", cause)
            if self._answers(client):
                failures += 1
            else:
                failures = 0
                message = f"MLflow does not answer. It is sent everything later. {cause}"
                self._warn_once("outage", message)
            # A second try also resolves the clash of two runs that log one new dataset at once.
            if failures >= (TRIES if is_transient else 2):
                break
            if is_transient or not failures:
                time.sleep(RETRY_SECONDS)
        self.set_aside.append((request, cause))
        if self.deleted:
            message = "This run was deleted in MLflow. It goes on without its record."
            self._warn_once("deleted", message)
        else:
            self._warn_once(kind, f"MLflow refused part of the record. The run goes on. {cause}")

    def _answers(self, client: "MlflowClient") -> bool:
        """Return whether MLflow is reachable, and note in `deleted` whether the run was deleted."""
        from .client import is_active
        from .errors import is_outage

        try:
            self.deleted = not is_active(client, self.run_id)
        except Exception as error:
            return not is_outage(error)
        return True

    def _warn_once(self, kind: object, message: str) -> None:
        """Give the warning, unless one of this kind was given before."""
        if kind not in self._warned:
            self._warned.add(kind)
            self._warn(message)


def _as_value(value: object) -> str:
    """Return a parameter's or a tag's value as text or JSON, cut to the length MLflow allows."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 1] + "…"
