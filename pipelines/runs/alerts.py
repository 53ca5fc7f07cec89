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
    """One try to tell people of an event, such as the end of a run."""

    event: Event

    @property
    def id(self) -> str:
        """The id of the event that is told of, which all tries of one alert share."""
        return str(self.event.payload.get("alert", self.event.id))

    @property
    def tries(self) -> int:
        """How many times the alert has been sent, counting this try."""
        return int(self.event.payload.get("tries", 1))

    @property
    def flow_run_id(self) -> str:
        """The id of the flow run that the alert is about."""
        return self.event.resource.id.removeprefix("prefect.flow-run.")

    @property
    def age(self) -> timedelta:
        """The time since this try was made."""
        return datetime.now(UTC) - self.event.occurred

    @property
    def is_due(self) -> bool:
        """Whether it is time for another try. The wait doubles with each, up to an hour."""
        doublings = min(self.tries - 1, 10)
        return bool(self.age >= min(FIRST_WAIT * 2**doublings, LONGEST_WAIT))


def follow_up(schedule: DeploymentResponse) -> list[Alert]:
    """Return a schedule's undelivered alerts, after marking their runs and resending those due."""
    undelivered = mark_untold(schedule)
    for alert in undelivered:
        if alert.is_due:
            _send_again(alert)
    return undelivered


def wait_for_delivery(deployment_id: UUID, signals: Signals) -> None:
    """Keep resending a schedule's undelivered alerts, for a few minutes at most.

    This is for a work pool's run, which no process of ours outlasts.
    """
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
    """Return a schedule's undelivered alerts, and tag the runs that nobody has been told of.

    A run gets the tag once its alert is as old as `patience`, and loses it on delivery.
    """
    automation = automation_of(schedule)
    if not (automation and automation["enabled"] and automation["trigger"].get("expect")):
        return []
    event_filter = {
        "event": {"name": automation["trigger"]["expect"]},
        "related": {"id": [resource_of(schedule)]},
    }
    tries = [Alert(event) for event in reversed(_newest_events(event_filter, NEWEST_EVENTS))]
    if not tries:
        return []
    delivered = _delivered(automation, tries)
    marked = _marked_runs(schedule)
    created = datetime.fromisoformat(automation["created"])
    latest_tries = {alert.id: alert for alert in tries}.values()
    undelivered = [
        alert
        for alert in latest_tries
        if alert.id not in delivered
        and (alert.event.occurred >= created or alert.flow_run_id in marked)
    ]
    overdue = {alert.flow_run_id for alert in undelivered if alert.age >= patience}
    for run in overdue - marked:
        _mark(run, is_untold=True)
    told = {alert.flow_run_id for alert in tries} - {alert.flow_run_id for alert in undelivered}
    for run in told & marked:
        _mark(run, is_untold=False)
    return undelivered


def _delivered(automation: Json, tries: list[Alert]) -> set[str]:
    """Return the ids of the alerts of which some try has been delivered."""
    event_filter = {
        "event": {"name": [DELIVERED]},
        "resource": {"labels": {"prefect.resource.name": automation["name"]}},
        "occurred": {"since": (tries[0].event.occurred - LONGEST_WAIT).isoformat()},
    }
    alert_of = {f"prefect.event.{alert.event.id}": alert.id for alert in tries}
    delivered = set()
    for delivery in _newest_events(event_filter, 2 * NEWEST_EVENTS):
        causes = [other.id for other in delivery.related if other.role == "triggering-event"]
        delivered |= {alert_of[cause] for cause in causes if cause in alert_of}
        if not causes:  # An older server does not say which alert it was.
            delivered |= {alert.id for alert in tries if alert.event.occurred <= delivery.occurred}
    return delivered


def _newest_events(event_filter: Json, most: int) -> list[Event]:
    """Return about `most` of the Prefect events that match a filter, newest first."""
    with get_client(sync_client=True) as client:
        page = client.request("POST", "/events/filter", json={"filter": event_filter}).json()
        events = page["events"]
        while page["next_page"] and len(events) < most:
            token = dict(httpx.URL(page["next_page"]).params)
            page = client.request("GET", "/events/filter/next", params=token).json()
            events += page["events"]
    return [Event.model_validate(event) for event in events]


def _marked_runs(schedule: DeploymentResponse) -> set[str]:
    """Return the ids of a schedule's flow runs that are tagged as told to nobody."""
    conditions: Any = {"deployment_id": {"any_": [schedule.id]}, "tags": {"all_": [UNTOLD]}}
    marked: set[str] = set()
    with get_client(sync_client=True) as client:
        wanted = FlowRunFilter(**conditions)
        while page := client.read_flow_runs(flow_run_filter=wanted, offset=len(marked)):
            marked |= {str(run.id) for run in page}
    return marked


def _mark(flow_run_id: str, is_untold: bool) -> None:
    """Add or remove a flow run's tag `nobody-told`, and say so in its log and on the terminal."""
    run = read_flow_run(flow_run_id)
    if run is None:
        return
    tags = [tag for tag in run.tags if tag != UNTOLD]
    message = "The alert about this run has now been delivered."
    if is_untold:
        tags.append(UNTOLD)
        message = (
            "Nobody was told of this run: the notification block has not delivered its alert. "
            "It will be tried again. The log of Prefect's server has the reason."
        )
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.update_flow_run(run.id, tags=tags)
        log_to(run.id, message)
    Terminal().say((f"{run.name}  {message}", "yellow"))


def _send_again(alert: Alert) -> None:
    """Send the event that makes the automation try an alert once more.

    The event has a name of its own, so that no other automation acts twice on the run's end.
    """
    event = alert.event
    payload = dict(event.payload)
    if event.event == LATE:
        payload = {"outcome": "missed", "cause": NOT_STARTED}
    payload |= {"alert": alert.id, "tries": alert.tries + 1}
    # By this id Prefect recognises the same try from another process.
    try_id = uuid5(UUID(alert.id), str(payload["tries"]))
    send(
        Event(
            event=AGAIN, resource=event.resource, related=event.related, payload=payload, id=try_id
        )
    )
