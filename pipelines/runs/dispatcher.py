"""Starts the runs that Prefect asks for: by a schedule, or by its UI's buttons and form."""

import os
import re
import shlex
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

import httpx
from prefect import State, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse, SetStateStatus
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Failed, Late, Pending

from ... import InputError, RunError, Stopped
from ...data.sources.address import without_secrets
from ...infra.home import Home
from ...infra.prefect_api import end_flow_run, log_to, read_flow_run, shown_as_queued
from ...infra.storage.lease import lease_in_order
from ..console.terminal import Terminal
from ..orchestration.deployments import is_schedule, revealed
from ..orchestration.events import (
    announce_missed,
    announce_overdue,
    announce_planned,
    announce_unstarted,
)
from ..records.naming import LONGEST_LABEL
from ..records.record import Record, Starter, all_records
from ..records.result import failure_of
from ..records.services import with_services
from . import alerts
from .launcher import Signals, launch, listening
from .requests import new_record, next_attempt
from .session import final_state

POLL_SECONDS = 3
ALERT_SECONDS = 10  # between looks for alerts that have not arrived
MISSED = "Skipped: nothing was serving the schedule when this run was due."
BUSY = "the schedule's last run has not ended"
SKIPPED = f"Skipped: {BUSY}."
WAITING = f"Waiting: {BUSY}."


class Skipped(Stopped):
    """A run has fallen due while its schedule's last one is still running."""


def serve(
    home: Home, wanted: Callable[[], list[DeploymentResponse] | None], signals: Signals
) -> None:
    """Start the due runs of the `wanted` deployments, until that is None or a signal comes.

    Then wait for the runs, which the signal stops too.
    """
    since = datetime.now(UTC) - timedelta(minutes=1)
    next_look = time.monotonic()
    with ThreadPoolExecutor(64) as pool, get_client(sync_client=True) as client:
        while not signals:
            try:
                deployments = wanted()
                if deployments is None:
                    return
                names = {deployment.id: deployment.name for deployment in deployments}
                now = datetime.now(UTC)
                for due in client.get_scheduled_flow_runs_for_deployments([*names], now):
                    if due.deployment_id in names and not signals and _claim(due, since):
                        pool.submit(_start, home, due, names[due.deployment_id], signals)
                if time.monotonic() >= next_look:
                    next_look = time.monotonic() + ALERT_SECONDS
                    announce_overdue(home)
                    for schedule in filter(is_schedule, deployments):
                        alerts.follow_up(schedule)
            except httpx.HTTPError as error:
                Terminal().warn(f"Prefect does not answer: {error}")
            time.sleep(POLL_SECONDS)


def _claim(flow_run: Any, since: datetime) -> bool:
    """Try to take a due flow run for this process, and return whether it is ours to start.

    A run that the clock made due before `since` is cancelled and announced as missed.
    """
    by_clock = flow_run.auto_scheduled and flow_run.state.name in ("Scheduled", "Late")
    missed = by_clock and flow_run.expected_start_time < since
    with get_client(sync_client=True) as client:
        if missed:  # Late notifies people. Prefect refuses that state if it has set it itself.
            client.set_flow_run_state(
                flow_run.id, Late(scheduled_time=flow_run.expected_start_time)
            )
        state: State[Any] = Cancelled(message=MISSED) if missed else Pending()
        answer = client.set_flow_run_state(flow_run.id, state)
    if missed:
        _tell(flow_run, MISSED)
        announce_planned(flow_run)
        announce_missed(flow_run.id, MISSED, is_late=True)
    return not missed and answer.status == SetStateStatus.ACCEPT


def _tell(flow_run: FlowRun, message: str) -> None:
    """Write a message about a flow run to its log in Prefect and to the terminal."""
    log_to(flow_run.id, message)
    Terminal().say((f"{flow_run.name}  {message}", "dim"))


@contextmanager
def _holding_schedule(flow_run: FlowRun, record: Record, signals: Signals | None) -> Iterator[None]:
    """Wait until no other run of this run's schedule is going, and keep others out in the block.

    It raises Stopped for a run that is cancelled meanwhile, or that the clock started and so is not
    to wait. Prefect's own limit would cancel the running one if its server were restarted.
    """
    looks = count(1)

    def waiting(_: object) -> None:
        """Give up the wait if the run is not to go on waiting, or else say once that it waits."""
        current = read_flow_run(str(flow_run.id))
        if signals or not (current and current.state_type in ("PENDING", "RUNNING")):
            raise Stopped("Cancelled before its turn came.")
        if next(looks) == 3:  # Two that come at once may each see the other at first.
            if flow_run.auto_scheduled and record.attempt == 1:
                _tell(flow_run, SKIPPED)
                raise Skipped(SKIPPED)
            _tell(flow_run, WAITING)
            show(WAITING)

    with get_client(sync_client=True) as client:
        deployment = flow_run.deployment_id and client.read_deployment(flow_run.deployment_id)
    folder = record.store() / "leases" / f"schedule-{flow_run.deployment_id}"
    with ExitStack() as held:
        if deployment and is_schedule(deployment):
            with shown_as_queued(str(flow_run.id)) as show:
                held.enter_context(lease_in_order(folder, record.asked, waiting))
        yield


def _start(home: Home, flow_run: Any, deployment: str, signals: Signals) -> None:
    """Launch a claimed flow run of the named deployment, wait for it, and print how it ended."""
    terminal = Terminal()
    try:
        record = _record_of(flow_run, home, "dispatcher")
        environment = with_services(home.schedules / deployment, os.environ, only=True)
        with _holding_schedule(flow_run, record, signals):
            # Several runs may share this terminal, so none draws a bar on it.
            record = launch(record, signals, environment | {"TTY_COMPATIBLE": "0"})
        if record.state == "finished":
            terminal.say((f"{record.name} has finished.", "green"))
        else:
            terminal.say((f"{record.name} {record.state}: ", "yellow"), str(failure_of(record)))
    except Stopped as stop:
        end_flow_run(flow_run.id, _announce_not_started(flow_run, stop))
    except Exception as error:
        terminal.say((f"{flow_run.name} could not start: ", "red"), str(error))
        log_to(flow_run.id, str(error))
        end_flow_run(flow_run.id, _announce_not_started(flow_run, error))


def _announce_not_started(flow_run: FlowRun, error: BaseException) -> State[Any]:
    """Announce the end of a run that did not start, and return the state that it is to end in."""
    cause = str(error)
    stopped = isinstance(error, Stopped)
    if isinstance(error, Skipped):
        announce_missed(flow_run.id, cause, is_late=False)
    else:
        announce_unstarted(flow_run.id, "cancelled" if stopped else "failed", cause)
    return Cancelled(message=cause) if stopped else Failed(message=cause)


def host(home: Home) -> State[Any]:
    """Launch the flow run that a Prefect engine has begun in this process, and return its state."""
    flow_run: Any = getattr(FlowRunContext.get(), "flow_run", None)
    with listening() if flow_run.deployment_id else nullcontext() as signals:
        try:
            record = _record_of(flow_run, home, "engine")
            with _holding_schedule(flow_run, record, signals):
                state = final_state(launch(record, signals))
        except (Stopped, InputError, RunError, OSError) as error:
            state = _announce_not_started(flow_run, error)
        if signals is not None:
            alerts.wait_for_delivery(flow_run.deployment_id, signals)
    return state


def _record_of(flow_run: FlowRun, home: Home, starter: Starter) -> Record:
    """Return the record for a flow run's next attempt, which is a new one at its first.

    Retry and Resume start the same flow run again, and that goes on with its record.
    """
    for record in all_records(home):
        if record.flow_run_id == str(flow_run.id):
            return next_attempt(record, starter=starter)
    return _new_record_of(flow_run, home, starter)


def _new_record_of(flow_run: FlowRun, home: Home, starter: Starter) -> Record:
    """Make a record from a flow run's parameters, hide their secrets, and name the flow run."""
    parameters = flow_run.parameters
    recipe = parameters.get("recipe")
    fields: dict[str, Any] = {"starter": starter, "flow_run_id": str(flow_run.id)}
    with get_client(sync_client=True) as client:
        if flow_run.deployment_id:
            client.update_flow_run(flow_run.id, parameters=without_secrets(parameters))
            deployment = client.read_deployment(flow_run.deployment_id)
            recipe = revealed(recipe, deployment)
            if is_schedule(deployment):
                fields["schedule"] = str(deployment.id)
                fields["keep"] = deployment.parameters.get("keep")
        if flow_run.expected_start_time:
            fields["asked"] = min(flow_run.expected_start_time.timestamp(), time.time())
        if not recipe or not isinstance(recipe, str | dict):
            raise InputError("Give a recipe: a built-in name such as demo, or a YAML file.")
        try:
            overrides = shlex.split(parameters.get("overrides") or "")
            rerun = shlex.split(parameters.get("rerun") or "")
        except ValueError as error:
            raise InputError(f"The overrides cannot be read: {error}.") from None
        alias = None if flow_run.auto_scheduled else flow_run.name
        label = re.sub(r"[^\w.]+", "-", alias or "")[:LONGEST_LABEL].strip("-")
        fields |= {"until": parameters.get("until") or None, "rerun": rerun, "alias": alias}
        record = new_record(home, recipe, overrides, label, **fields)
        client.update_flow_run(flow_run.id, name=alias or record.name)
    return record
