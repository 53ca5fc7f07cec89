"""The one Prefect event with which each run ends, and the tag that repeats it on the flow run."""

from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4, uuid5

from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.events import Event
from pydantic import ValidationError

from ...data.sources.address import shown, without_secrets
from ...infra.home import Home
from ...infra.prefect_api import page_of, read_flow_run
from ...model.metrics.names import MAIN, brief, metrics_in
from ..records.record import Record
from ..reports.presentation import link_of, shorten

OUTCOMES = ("promoted", "unchanged", "rejected", "out-of-time", "cancelled", "failed")
ENDED = "attnflow.run."  # and the outcome
MISSED = "attnflow.schedule.missed"
MISSED_TAG = "missed"  # beside the outcome, on a run that its schedule skipped
UNANNOUNCED = "unannounced"  # a file in the folder of a run whose event Prefect has not taken
LONGEST_CAUSE = 2000


def outcome_of(record: Record) -> str:
    """Return the word among OUTCOMES for how a run has ended."""
    if record.state == "stopped":
        return "out-of-time" if record.stopped_by == "time-limit" else "cancelled"
    if record.state == "finished":
        return record.verdict or "unchanged"
    return "rejected" if record.verdict == "rejected" else "failed"


def announce(record: Record) -> None:
    """Send the Prefect event that says how an attempt has ended, unless it was only paused.

    Prefect recognises a repeat by the event's id.
    """
    if record.stopped_by == "pause":
        return
    flow_run = read_flow_run(record.flow_run_id)
    if not flow_run:
        return
    scores = {
        name: {key: of_set[key] for key in (*metrics_in(of_set), MAIN) if key in of_set}
        for name, of_set in record.scores.items()
    }
    facts = {
        "scores": scores,
        "registered": record.registered,
        "name": record.recipe["name"],
        "mlflow": link_of(record) if record.run_id else None,
    }
    event_id = uuid5(flow_run.id, f"attempt {record.attempt}")
    _announce_end(flow_run, outcome_of(record), record.ending, event_id, facts)


def announce_later(record: Record) -> None:
    """Mark a run's event as unsent, so that whichever command next serves its home sends it."""
    (record.folder / UNANNOUNCED).touch()


def announce_overdue(home: Home) -> None:
    """Send the events of a home's runs that were marked as unsent, and remove the marks."""
    for marker in home.runs.glob(f"*/{UNANNOUNCED}"):
        with suppress(FileNotFoundError, ValidationError):
            record = Record.load(marker.parent)
            if record.state != "running":
                announce(record)
        marker.unlink(missing_ok=True)


def announce_unstarted(flow_run_id: UUID, outcome: str, cause: str) -> None:
    """Send the event for a flow run that has ended before it had a process."""
    if flow_run := read_flow_run(str(flow_run_id)):
        _announce_end(flow_run, outcome, cause, uuid4(), {})


def announce_missed(flow_run_id: UUID, cause: str, is_late: bool) -> None:
    """Send the events for a run that its schedule skips.

    For one that is Late, Prefect has an event of its own that says it was missed.
    """
    if flow_run := read_flow_run(str(flow_run_id)):
        payload = _announce_end(flow_run, "cancelled", cause, uuid4(), {}, missed=True)
        if not is_late:
            _emit(flow_run, MISSED, uuid4(), payload | {"outcome": "missed"})


def announce_planned(flow_run: FlowRun) -> None:
    """Send the event of a run's first state, which Prefect's scheduler leaves out.

    If the run is Late within five minutes of being planned, automations wait 15 for that event.
    """
    with get_client(sync_client=True) as client:
        first = min(client.read_flow_run_states(flow_run.id), key=lambda state: state.timestamp)
    _emit(flow_run, f"prefect.flow-run.{first.name}", first.id, {})


def _announce_end(
    flow_run: FlowRun,
    outcome: str,
    cause: str,
    event_id: UUID,
    facts: dict[str, Any],
    missed: bool = False,
) -> dict[str, Any]:
    """Send a run's last event, tag the flow run with the outcome, and return the payload."""
    cause = shorten(without_secrets(cause), LONGEST_CAUSE)
    payload: dict[str, Any] = {"outcome": outcome, "run": flow_run.name, "cause": cause}
    payload |= {"name": None, "scores": {}, "registered": None, "mlflow": None, **facts}
    payload["prefect"] = shown(page_of(flow_run.id))
    figures = (f"{name} {brief(scores)}" for name, scores in payload["scores"].items())
    payload["summary"] = ", ".join(figures)
    _emit(flow_run, ENDED + outcome, event_id, payload)
    with get_client(sync_client=True) as client:  # Events expire, and a list of runs shows tags.
        ours = [outcome, MISSED_TAG] if missed else [outcome]
        client.update_flow_run(flow_run.id, tags=[*_other_tags(flow_run), *ours])
    return payload


def clear_outcome(flow_run: FlowRun) -> None:
    """Take the tag of an earlier attempt's outcome off a flow run that is to run again."""
    if _other_tags(flow_run) != flow_run.tags:
        flow_run.tags = _other_tags(flow_run)
        with get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, tags=flow_run.tags)


def _other_tags(flow_run: FlowRun) -> list[str]:
    """Return those of a flow run's tags that do not say how it ended."""
    return [tag for tag in flow_run.tags if tag not in (*OUTCOMES, MISSED_TAG)]


def _emit(flow_run: FlowRun, name: str, event_id: UUID, payload: dict[str, Any]) -> None:
    """Send an event of this name about a flow run, related to its flow and its deployment."""
    about: Any = {
        "prefect.resource.id": f"prefect.flow-run.{flow_run.id}",
        "prefect.resource.name": flow_run.name,
    }
    owners = {"flow": flow_run.flow_id, "deployment": flow_run.deployment_id}
    related: Any = [
        {"prefect.resource.id": f"prefect.{role}.{owner}", "prefect.resource.role": role}
        for role, owner in owners.items()
        if owner
    ]
    send(Event(event=name, resource=about, related=related, payload=payload, id=event_id))


def send(event: Event) -> None:
    """Post an event to Prefect, and wait for the answer.

    Prefect's `emit_event` would send it in the background, while this process is about to end.
    """
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=[event.model_dump(mode="json")])
