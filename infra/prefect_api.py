"""What we ask of the Prefect server beside running the flow."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import UTC, datetime
from functools import partial
from typing import Any
from uuid import UUID

from . import offline  # noqa: F401

# isort: split
import httpx
from prefect import State, get_client
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.client.schemas.actions import LogCreate
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import FlowRun, TaskRun
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_UI_URL
from prefect.states import Pending

QUEUED = "Queued"  # the name of a Pending state


def read_flow_run(flow_run_id: str | None) -> FlowRun | None:
    """None if it has been deleted, or is of another server."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        return client.read_flow_run(UUID(flow_run_id)) if flow_run_id else None
    return None


def page_of(flow_run_id: object) -> str:
    return f"{str(PREFECT_UI_URL.value()).rstrip('/')}/runs/flow-run/{flow_run_id}"


def _task_runs(flow_run_id: UUID) -> list[TaskRun]:
    with get_client(sync_client=True) as client:
        of_this_run = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
        return client.read_task_runs(flow_run_filter=of_this_run)


def _is_final(task: TaskRun) -> bool:
    return bool(task.state and task.state.is_final())


def wait_for_task(flow_run_id: UUID, task_run_id: UUID, seconds: float = 8) -> None:
    """Tasks report in the background, and a server stopped too early never hears of them."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if any(task.id == task_run_id and _is_final(task) for task in _task_runs(flow_run_id)):
            return
        time.sleep(0.2)


def end_flow_run(flow_run_id: UUID, state: State[Any]) -> None:
    """End a run whose flow cannot: Prefect would show it as running for ever."""
    with get_client(sync_client=True) as client:
        for task in _task_runs(flow_run_id):
            if not _is_final(task):
                client.set_task_run_state(task.id, state.fresh_copy(), force=True)
        now = client.read_flow_run(flow_run_id).state
        if now and (now.is_running() or now.is_pending() or now.is_cancelling()):
            client.set_flow_run_state(flow_run_id, state, force=True)


@contextmanager
def shown_as_queued(flow_run_id: str | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a flow run as Queued, with a reason, until the block ends."""
    before: list[State[Any]] = []

    def change(state: State[Any]) -> None:
        """Never from what a button has set. An outage stops nothing."""
        with suppress(httpx.HTTPError, ObjectNotFound):
            now = run.state if flow_run_id and (run := read_flow_run(flow_run_id)) else None
            if now and (now.name == QUEUED or (not before and now.type in ("PENDING", "RUNNING"))):
                before.append(now)
                with get_client(sync_client=True) as client:
                    client.set_flow_run_state(UUID(flow_run_id), state, force=True)

    try:
        yield lambda why: change(Pending(name=QUEUED, message=why))
    finally:
        if before:
            change(State(type=before[0].type))


def log_to(flow_run_id: UUID, message: str) -> None:
    """Add to the log of a run that is not running."""
    entry: dict[str, Any] = {"name": "attnflow", "level": logging.WARNING, "message": message}
    with get_client(sync_client=True) as client:
        now: Any = datetime.now(UTC)
        client.create_logs([LogCreate(**entry, timestamp=now, flow_run_id=flow_run_id)])


class Artifacts:
    """A run's artifacts. They are sent in the background, so that an outage holds no stage up."""

    def __init__(self) -> None:
        self._sender, self._last = ThreadPoolExecutor(1), list[Future[Any]]()
        self._bars: dict[str, Any] = {}

    def send(self, create: Callable[..., object], *given: object, **named: object) -> None:
        """It belongs to the flow run or the task run that calls this."""
        self._last = [self._sender.submit(copy_context().run, partial(create, *given, **named))]

    def progress(self, name: str, percent: float, description: str) -> None:
        def move() -> None:
            if name in self._bars:
                update_progress_artifact(self._bars[name], percent, description)
            else:
                self._bars[name] = create_progress_artifact(percent, description=description)

        self.send(move)

    def close(self, seconds: float = 5) -> None:
        wait(self._last, seconds)
        self._sender.shutdown(wait=False, cancel_futures=True)
