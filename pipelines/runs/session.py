"""An attempt at a run, inside the flow: it heeds Prefect's buttons, and records how it ended."""

import errno
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

from prefect import Flow, State, get_client, get_run_logger
from prefect.artifacts import create_link_artifact
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import Pause
from prefect.results import get_result_store
from prefect.settings import PREFECT_API_URL
from prefect.states import Cancelled, Completed, Failed

from ... import InputError, RunError
from ...data.sources.address import shown
from ...infra.home import Home
from ...infra.prefect_api import QUEUED, page_of, read_flow_run
from ...infra.servers.prefect_server import PrefectServer
from ..checks.preflight import check_servers, check_store, preflight
from ..console.terminal import near, size
from ..orchestration.events import announce, announce_later
from ..recipe.schema import Recipe
from ..records.garbage_collection import trim
from ..records.record import DONE, FAILED, STOPPED, WRONG_INPUT, Record
from ..records.result import result_of
from ..registry.gates import Rejected
from ..reports.presentation import how_to_review, link_of, needs_ui
from ..runner.runner import StageRunner
from ..runner.stop import PAUSED, StopRequest
from .recovery import RESERVE
from .tracking import finish_tracking, start_tracking

POLL_SECONDS = 2
RESERVED_BYTES = 4 << 20


def attempt(runner: StageRunner, work: Callable[[], None]) -> None:
    """Check the servers, open the MLflow run, call `work`, and record and announce how it ended.

    Whatever the checks or the work raise ends up in the record, and goes no further.
    """
    record = runner.record
    stop = runner.stop
    recipe = Recipe.model_validate(record.recipe)
    page = shown(page_of(record.flow_run_id))
    stop.make_after(recipe.compute.time_limit_minutes)
    try:
        with _reserved_disk_space(record), _watching_prefect(record, stop), runner.queue_slot:
            check_servers()
            runner.tracker = start_tracking(record, page, runner.terminal)
            runner.hand_over()
            _show_links(runner, page)
            check_store(record.store())
            if record.starter != "command" and record.inputs is None:  # A command has checked.
                preflight(recipe)
            work()
        record.state = "finished"
        record.exit_status = DONE
    except BaseException as error:
        _record_failure(record, stop, error)
    finish_tracking(runner.tracker, record, page, runner.terminal, stop)
    record.save()
    with suppress(OSError):
        record.share()
    _announce_and_trim(runner)
    runner.close()


def _announce_and_trim(runner: StageRunner) -> None:
    """Send the run's Prefect event, and free the files of its schedule's older runs.

    A failure of either gives only a warning, since it must not change how the run has ended.
    """
    try:
        announce(runner.record)
    except Exception as error:
        with suppress(OSError):
            announce_later(runner.record)
        runner.terminal.warn(
            f"Prefect has not taken this run's event: {error}. `attnflow schedule` or "
            "`attnflow ui` sends it, and any alert, once Prefect answers."
        )
    try:
        freed = trim(runner.record) if runner.record.keep else 0
        if freed:
            get_run_logger().info("Freed %s of this schedule's older runs.", size(freed))
    except (OSError, InputError) as error:
        get_run_logger().warning("The files of older runs are not freed: %s", error)


def final_state(record: Record) -> State[Any]:
    """Return the Prefect state that the flow is to end in, given the run's record.

    For a run that was paused it raises `Pause`, so that the run keeps the state that it has.
    """
    flow_run = read_flow_run(record.flow_run_id)
    current = flow_run.state if flow_run else None
    if _was_paused(current):
        raise Pause(state=current)
    if record.state == "stopped" or (current and current.is_cancelling()):
        return Cancelled(message=record.cause)
    if record.state == "finished":
        return Completed(message=record.ending or None, data=result_of(record))
    return Failed(message=record.cause)


def _was_paused(state: State[Any] | None) -> bool:
    """Return whether a running flow's state shows a pause, even one that has been resumed since."""
    return bool(state and state.type in ("PAUSED", "SCHEDULED", "PENDING") and state.name != QUEUED)


@contextmanager
def within_flow_run(flow: Flow[..., Any], flow_run: FlowRun) -> Iterator[None]:
    """Make the tasks that are called in this block belong to a flow run of another process."""
    parts: dict[str, Any] = {"task_runner": flow.task_runner, "result_store": get_result_store()}
    with (
        get_client(sync_client=True) as client,
        FlowRunContext(flow=flow, flow_run=flow_run, client=client, detached=True, **parts),
    ):
        yield


@contextmanager
def _watching_prefect(record: Record, stop: StopRequest) -> Iterator[None]:
    """Turn Cancel and Pause in Prefect into a request to stop, within the block.

    Prefect itself would notice Pause only between tasks, and answer Cancel with a kill.
    """
    done = threading.Event()

    def heed_buttons() -> None:
        """Stop the run if it is cancelled or paused, or a flow that called it is cancelled."""
        with suppress(Exception):  # An outage stops nothing.
            flow_run, *callers = map(read_flow_run, [record.flow_run_id, *record.callers])
            if any(run and run.state_type in ("CANCELLING", "CANCELLED") for run in callers):
                stop.make("Cancelled in Prefect, with the flow that called it.", overriding=True)
            elif flow_run and flow_run.state_type in ("CANCELLING", "CANCELLED"):
                stop.make("Cancelled in Prefect.", overriding=True)
            elif flow_run and _was_paused(flow_run.state):
                stop.make(PAUSED, "pause", overriding=True)

    def watch() -> None:
        """Poll Prefect until the run is asked to stop or the block ends."""
        while not stop.made.wait(POLL_SECONDS) and not done.is_set():
            heed_buttons()
        if not done.is_set():
            heed_buttons()  # A signal may be a worker's way to cancel.

    threading.Thread(target=copy_context().run, args=[watch], daemon=True).start()
    try:
        yield
    except Pause:
        stop.make(PAUSED, "pause")
        raise
    finally:
        done.set()


@contextmanager
def _reserved_disk_space(record: Record) -> Iterator[None]:
    """Hold some space back, so that even on a full disk the run can record how it ended."""
    reserve = record.folder / RESERVE
    try:
        reserve.write_bytes(bytes(RESERVED_BYTES))
        yield
    finally:
        reserve.unlink(missing_ok=True)


def _show_links(runner: StageRunner, page: str) -> None:
    """Show where the run is in MLflow and in Prefect, on the terminal and on Prefect's `page`."""
    link = link_of(runner.record)
    label = "This run in MLflow"
    if needs_ui(runner.record):
        label += ", while `attnflow ui` runs"
    get_run_logger().info("%s: %s", label, link)
    runner.artifacts.send(create_link_artifact, link, label, description=label)
    server = PrefectServer(Home(runner.record.home))
    is_own = server.is_at(PREFECT_API_URL.value())
    password = f"  (password in {near(server.password_file)})" if is_own else ""
    runner.terminal.say(("  MLflow:    ", "dim"), *how_to_review(runner.record))
    runner.terminal.say((f"  Prefect:   {page}{password}", "dim"))


def _record_failure(record: Record, stop: StopRequest, error: BaseException) -> None:
    """End the record as failed or stopped, with the cause and exit status that fit the error."""
    if isinstance(error, InputError):
        record.end("failed", str(error), WRONG_INPUT)
    elif isinstance(error, Rejected):
        record.end("failed", str(error), FAILED)
        record.verdict = "rejected"
    elif reason := stop.reason:
        record.end("stopped", f"{reason.message} {stop.saved}".strip(), STOPPED)
        record.stopped_by = reason.kind
        record.saved = stop.saved
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause = (
            f"The disk is full: could not write {error.filename}. All that was saved before is "
            "intact. `attnflow gc` frees space."
        )
        record.end("failed", cause, FAILED)
    else:
        explains_itself = isinstance(error, RunError | OSError)
        cause = str(error) if explains_itself else f"{type(error).__name__}: {error}"
        record.end("failed", cause, FAILED)
    logger = get_run_logger()
    if record.exit_status == FAILED and record.verdict != "rejected":
        logger.error("%s", record.cause, exc_info=error)
    else:
        logger.warning("%s", record.cause)
    logger.info("Retry and Resume need the run's pool, or `attnflow ui` for %s", record.home)
