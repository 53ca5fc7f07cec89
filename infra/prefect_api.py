"""What we ask of the Prefect server beside running the flow."""

import time
from uuid import UUID

from prefect import get_client
from prefect.artifacts import create_link_artifact
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import TaskRun
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, temporary_settings
from prefect.states import Crashed


def _task_runs(client: SyncPrefectClient, flow_run_id: UUID) -> list[TaskRun]:
    of_this_run = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run_id]))
    return client.read_task_runs(flow_run_filter=of_this_run)


def _is_final(task: TaskRun) -> bool:
    return bool(task.state and task.state.is_final())


def wait_for_history(flow_run_id: UUID, tasks: int, seconds: float = 8) -> None:
    """Tasks report in the background, and a server stopped too early never hears of them."""
    deadline = time.monotonic() + seconds
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            if sum(map(_is_final, _task_runs(client, flow_run_id))) >= tasks:
                return
            time.sleep(0.2)


def send_logs() -> None:
    APILogWorker.drain_all(timeout=5)


def mark_crashed(url: str, flow_run_id: UUID, cause: str) -> None:
    """Prefect shows a run that was killed as running for ever."""
    with temporary_settings({PREFECT_API_URL: url}), get_client(sync_client=True) as client:
        for task in _task_runs(client, flow_run_id):
            if not _is_final(task):
                client.set_task_run_state(task.id, Crashed(message=cause), force=True)
        state = client.read_flow_run(flow_run_id).state
        if state and (state.is_running() or state.is_pending() or state.is_cancelling()):
            client.set_flow_run_state(flow_run_id, Crashed(message=cause), force=True)


def rename(flow_run_id: UUID, name: str) -> None:
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run_id, name=name)


def page_of(flow_run_id: str) -> str:
    """A flow run's address in Prefect's UI."""
    return f"{str(PREFECT_UI_URL.value()).rstrip('/')}/runs/flow-run/{flow_run_id}"


def add_link(link: str, words: str) -> None:
    """Among the artifacts of the flow run that calls this."""
    create_link_artifact(link, words, description=words)
