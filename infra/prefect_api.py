"""Calls to the Prefect server beside running the flow: states, logs and artifacts."""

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
    """Fetch a flow run from Prefect. Return None if it was deleted, or is of another server."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        return client.read_flow_run(UUID(flow_run_id)) if flow_run_id else None
    return None


def page_of(flow_run_id: object) -> str:
    """Return the URL of a flow run's page in Prefect's UI."""
    return f"{str(PREFECT_UI_URL.value()).rstrip('/')}/runs/flow-run/{flow_run_id}"


def _task_runs(flow_run_id: UUID) -> list[TaskRun]:
    """Fetch the task runs of a flow run from Prefect."""
    with get_client(sync_client=True) as client:
        of_this_run = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
        return client.read_task_runs(flow_run_filter=of_this_run)


def _is_final(task: TaskRun) -> bool:
    """Return whether a task run has reached a final state, such as Completed or Failed."""
    return bool(task.state and task.state.is_final())


def wait_for_task(flow_run_id: UUID, task_run_id: UUID, seconds: float = 8) -> None:
    """Wait up to `seconds` until the Prefect server shows a task run in a final state.

    Tasks report in the background, and a server that is stopped too early never hears of them.
    """
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if any(task.id == task_run_id and _is_final(task) for task in _task_runs(flow_run_id)):
            return
        time.sleep(0.05)


def end_flow_run(flow_run_id: UUID, state: State[Any]) -> None:
    """Force a flow run and its task runs into `state`, unless they have already ended.

    This is for a run whose flow cannot end it, which Prefect would show as running for ever.
    """
    with get_client(sync_client=True) as client:
        for task in _task_runs(flow_run_id):
            if not _is_final(task):
                client.set_task_run_state(task.id, state.fresh_copy(), force=True)
        current = client.read_flow_run(flow_run_id).state
        if current and (current.is_running() or current.is_pending() or current.is_cancelling()):
            client.set_flow_run_state(flow_run_id, state, force=True)


@contextmanager
def shown_as_queued(flow_run_id: str | None) -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a flow run as Queued, with a reason, until the block ends."""
    original: State[Any] | None = None  # the state before the run was first shown as Queued

    def change(state: State[Any]) -> None:
        """Set the run's state, unless a person has changed it in the UI. Ignore an outage."""
        nonlocal original
        with suppress(httpx.HTTPError, ObjectNotFound):
            run = read_flow_run(flow_run_id) if flow_run_id else None
            current = run.state if run else None
            if not current:
                return
            is_first_change = original is None and current.type in ("PENDING", "RUNNING")
            if current.name == QUEUED or is_first_change:
                if original is None:
                    original = current
                with get_client(sync_client=True) as client:
                    client.set_flow_run_state(UUID(flow_run_id), state, force=True)

    try:
        yield lambda reason: change(Pending(name=QUEUED, message=reason))
    finally:
        if original is not None:
            change(State(type=original.type))


def log_to(flow_run_id: UUID, message: str) -> None:
    """Add a warning to the Prefect log of a flow run that is not running."""
    entry: dict[str, Any] = {"name": "attnflow", "level": logging.WARNING, "message": message}
    with get_client(sync_client=True) as client:
        now: Any = datetime.now(UTC)
        client.create_logs([LogCreate(**entry, timestamp=now, flow_run_id=flow_run_id)])


class Artifacts:
    """A background sender of a run's Prefect artifacts, so that an outage holds no stage up."""

    def __init__(self) -> None:
        self._sender = ThreadPoolExecutor(1)
        self._last: list[Future[Any]] = []  # the newest request, if there is one
        self._bars: dict[str, Any] = {}

    def send(self, create: Callable[..., object], *args: object, **kwargs: object) -> None:
        """Call `create` with these arguments in the background, as the calling flow or task run."""
        request = partial(create, *args, **kwargs)
        self._last = [self._sender.submit(copy_context().run, request)]

    def progress(self, name: str, percent: float, description: str) -> None:
        """Create or update the progress bar of this name in Prefect's UI, in the background."""

        def move() -> None:
            if name in self._bars:
                update_progress_artifact(self._bars[name], percent, description)
            else:
                self._bars[name] = create_progress_artifact(percent, description=description)

        self.send(move)

    def close(self, seconds: float = 5) -> None:
        """Wait up to `seconds` for the artifacts to be sent, and drop those that are left."""
        wait(self._last, seconds)
        self._sender.shutdown(wait=False, cancel_futures=True)
