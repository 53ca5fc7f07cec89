"""Sees to it that a schedule's alerts arrive. Prefect drops one that is refused, and tells nobody.

Prefect's server records an event for each notification that it has delivered. An alert without such
an event is marked on its run and sent again. All that is known of it is in Prefect, so any process
can carry on where another has stopped.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID, uuid5

import httpx
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.events import Event
from prefect.exceptions import ObjectNotFound

from ...infra.prefect_api import log_to, read_flow_run
from ..console.terminal import Terminal
from ..orchestration.events import send
from ..orchestration.notifications import AGAIN, LATE, NOT_STARTED, Json, automation_of, resource_of
from .launcher import Signals

UNTOLD = "nobody-told"  # a flow run's tag
DELIVERED = "prefect.automation.action.executed"
STORING = timedelta(seconds=8)  # Prefect stores its events every five seconds
PATIENCE = timedelta(seconds=15)  # after which an alert counts as not delivered
# Longer than Prefect's own four tries take if each of them times out.
FIRST_WAIT = timedelta(seconds=45)
LONGEST_WAIT = timedelta(hours=1)
WORKERS_WAIT = timedelta(minutes=3)
NEWEST_EVENTS = 200


@dataclass(frozen=True)
class Alert:
    """The latest try to tell people of one event."""

    event: Event

    @property
    def id(self) -> str:
        return str(self.event.payload.get("alert", self.event.id))

    @property
    def tries(self) -> int:
        return int(self.event.payload.get("tries", 1))

    @property
    def flow_run_id(self) -> str:
        return self.event.resource.id.removeprefix("prefect.flow-run.")

    @property
    def age(self) -> timedelta:
        return datetime.now(UTC) - self.event.occurred

    @property
    def is_due(self) -> bool:
        doublings = min(self.tries - 1, 10)
        return bool(self.age >= min(FIRST_WAIT * 2**doublings, LONGEST_WAIT))


def follow_up(schedule: DeploymentResponse) -> list[Alert]:
    """Mark the runs that nobody was told of, and send their alerts again when that is due."""
    undelivered = mark_untold(schedule)
    for alert in undelivered:
        if alert.is_due:
            _send_again(alert)
    return undelivered


def see_through(deployment_id: UUID, signals: Signals) -> None:
    """For a pool's run, which no process outlasts: stay a while if an alert has not arrived."""
    with suppress(httpx.HTTPError, ObjectNotFound):
        with get_client(sync_client=True) as client:
            schedule = client.read_deployment(deployment_id)
        if signals or automation_of(schedule) is None:
            return
        deadline = datetime.now(UTC) + WORKERS_WAIT
        time.sleep(STORING.total_seconds())
        while follow_up(schedule) and not signals and datetime.now(UTC) < deadline:
            time.sleep(STORING.total_seconds())


def mark_untold(schedule: DeploymentResponse, patience: timedelta = PATIENCE) -> list[Alert]:
    """Bring the runs' tags and logs up to date, and return the alerts that have not arrived."""
    automation = automation_of(schedule)
    if not (automation and automation["enabled"] and automation["trigger"].get("expect")):
        return []
    asked = {
        "event": {"name": automation["trigger"]["expect"]},
        "related": {"id": [resource_of(schedule)]},
    }
    tries = [Alert(event) for event in reversed(_newest_events(asked, NEWEST_EVENTS))]
    if not tries:
        return []
    delivered = _delivered(automation, tries)
    marked = _marked_runs(schedule)
    created = datetime.fromisoformat(automation["created"])
    undelivered = [
        alert
        for alert in {each.id: each for each in tries}.values()
        if alert.id not in delivered
        and (alert.event.occurred >= created or alert.flow_run_id in marked)
    ]
    for run in {each.flow_run_id for each in undelivered if each.age >= patience} - marked:
        _mark(run, is_untold=True)
    told = {each.flow_run_id for each in tries} - {each.flow_run_id for each in undelivered}
    for run in told & marked:
        _mark(run, is_untold=False)
    return undelivered


def _delivered(automation: Json, tries: list[Alert]) -> set[str]:
    """The ids of the alerts of which some try has arrived."""
    asked = {
        "event": {"name": [DELIVERED]},
        "resource": {"labels": {"prefect.resource.name": automation["name"]}},
        "occurred": {"since": (tries[0].event.occurred - LONGEST_WAIT).isoformat()},
    }
    alert_of = {f"prefect.event.{each.event.id}": each.id for each in tries}
    found = set()
    for delivery in _newest_events(asked, 2 * NEWEST_EVENTS):
        causes = [each.id for each in delivery.related if each.role == "triggering-event"]
        found |= {alert_of[cause] for cause in causes if cause in alert_of}
        if not causes:  # an older server does not say which alert it was
            found |= {each.id for each in tries if each.event.occurred <= delivery.occurred}
    return found


def _newest_events(asked: Json, most: int) -> list[Event]:
    with get_client(sync_client=True) as client:
        page = client.request("POST", "/events/filter", json={"filter": asked}).json()
        found = page["events"]
        while page["next_page"] and len(found) < most:
            token = dict(httpx.URL(page["next_page"]).params)
            page = client.request("GET", "/events/filter/next", params=token).json()
            found += page["events"]
    return [Event.model_validate(each) for each in found]


def _marked_runs(schedule: DeploymentResponse) -> set[str]:
    asked: Any = {"deployment_id": {"any_": [schedule.id]}, "tags": {"all_": [UNTOLD]}}
    found: set[str] = set()
    with get_client(sync_client=True) as client:
        wanted = FlowRunFilter(**asked)
        while page := client.read_flow_runs(flow_run_filter=wanted, offset=len(found)):
            found |= {str(run.id) for run in page}
    return found


def _mark(flow_run_id: str, is_untold: bool) -> None:
    if (run := read_flow_run(flow_run_id)) is None:
        return
    tags = [tag for tag in run.tags if tag != UNTOLD]
    words = "The alert about this run has now been delivered."
    if is_untold:
        tags.append(UNTOLD)
        words = (
            "Nobody was told of this run: the notification block has not delivered its alert. "
            "It will be tried again. The log of Prefect's server has the reason."
        )
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.update_flow_run(run.id, tags=tags)
        log_to(run.id, words)
    Terminal().say((f"{run.name}  {words}", "yellow"))


def _send_again(alert: Alert) -> None:
    """Under a name of its own, so that no other automation acts twice on the run's end."""
    event = alert.event
    payload = dict(event.payload)
    if event.event == LATE:
        payload = {"outcome": "missed", "cause": NOT_STARTED}
    payload |= {"alert": alert.id, "tries": alert.tries + 1}
    id = uuid5(UUID(alert.id), str(payload["tries"]))  # by which Prefect knows another's repeat
    send(Event(event=AGAIN, resource=event.resource, related=event.related, payload=payload, id=id))
