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
from ...model.metrics.names import METRICS, brief
from ..records.record import Record
from ..reports.presentation import link_of, shorten

OUTCOMES = ("promoted", "unchanged", "rejected", "out-of-time", "cancelled", "failed")
ENDED = "attnflow.run."  # and the outcome
MISSED = "attnflow.schedule.missed"
MISSED_TAG = "missed"  # beside the outcome, on a run that its schedule skipped
UNANNOUNCED = "unannounced"  # a file in the folder of a run whose event Prefect has not taken
LONGEST_CAUSE = 2000


def outcome_of(record: Record) -> str:
    if record.state == "stopped":
        return "out-of-time" if record.stopped_by == "time-limit" else "cancelled"
    if record.state == "finished":
        return record.verdict or "unchanged"
    return "rejected" if record.verdict == "rejected" else "failed"


def announce(record: Record) -> None:
    """Say how an attempt has ended. Prefect knows a repeat by its id. A pause is no end."""
    if record.stopped_by == "pause" or not (flow_run := read_flow_run(record.flow_run_id)):
        return
    scores = {
        name: {key: value for key, value in each.items() if key in METRICS}
        for name, each in record.scores.items()
    }
    facts = {"scores": scores, "registered": record.registered, "name": record.recipe["name"]}
    facts["mlflow"] = link_of(record) if record.run_id else None
    id = uuid5(flow_run.id, f"attempt {record.attempt}")
    _ended(flow_run, outcome_of(record), record.ending, id, facts)


def announce_later(record: Record) -> None:
    """Leave a run's event to whichever command next serves its home."""
    (record.folder / UNANNOUNCED).touch()


def announce_overdue(home: Home) -> None:
    for marker in home.runs.glob(f"*/{UNANNOUNCED}"):
        with suppress(FileNotFoundError, ValidationError):
            record = Record.load(marker.parent)
            if record.state != "running":
                announce(record)
        marker.unlink(missing_ok=True)


def announce_unstarted(flow_run_id: UUID, outcome: str, cause: str) -> None:
    """For a flow run that ends before it has a process."""
    if flow_run := read_flow_run(str(flow_run_id)):
        _ended(flow_run, outcome, cause, uuid4(), {})


def announce_missed(flow_run_id: UUID, cause: str, is_late: bool) -> None:
    """For a run that its schedule skips. Prefect has an event of its own for one that is Late."""
    if flow_run := read_flow_run(str(flow_run_id)):
        payload = _ended(flow_run, "cancelled", cause, uuid4(), {}, missed=True)
        if not is_late:
            _emit(flow_run, MISSED, uuid4(), payload | {"outcome": "missed"})


def announce_planned(flow_run: FlowRun) -> None:
    """Send the event of a run's first state, which Prefect's scheduler leaves out.

    If the run is Late within five minutes of being planned, automations wait 15 for that event.
    """
    with get_client(sync_client=True) as client:
        first = min(client.read_flow_run_states(flow_run.id), key=lambda state: state.timestamp)
    _emit(flow_run, f"prefect.flow-run.{first.name}", first.id, {})


def _ended(
    flow_run: FlowRun,
    outcome: str,
    cause: str,
    id: UUID,
    facts: dict[str, Any],
    missed: bool = False,
) -> dict[str, Any]:
    cause = shorten(without_secrets(cause), LONGEST_CAUSE)
    payload: dict[str, Any] = {"outcome": outcome, "run": flow_run.name, "cause": cause}
    payload |= {"name": None, "scores": {}, "registered": None, "mlflow": None, **facts}
    payload["prefect"] = shown(page_of(flow_run.id))
    payload["summary"] = ", ".join(f"{n} {brief(each)}" for n, each in payload["scores"].items())
    _emit(flow_run, ENDED + outcome, id, payload)
    with get_client(sync_client=True) as client:  # events expire, and a list of runs shows tags
        others = [tag for tag in flow_run.tags if tag not in (*OUTCOMES, MISSED_TAG)]
        ours = [outcome, MISSED_TAG] if missed else [outcome]
        client.update_flow_run(flow_run.id, tags=[*others, *ours])
    return payload


def _emit(flow_run: FlowRun, name: str, id: UUID, payload: dict[str, Any]) -> None:
    about: Any = {
        "prefect.resource.id": f"prefect.flow-run.{flow_run.id}",
        "prefect.resource.name": flow_run.name,
    }
    related: Any = [
        {"prefect.resource.id": f"prefect.{role}.{its}", "prefect.resource.role": role}
        for role, its in {"flow": flow_run.flow_id, "deployment": flow_run.deployment_id}.items()
        if its
    ]
    send(Event(event=name, resource=about, related=related, payload=payload, id=id))


def send(event: Event) -> None:
    """Not by `emit_event`, which sends in the background, while this process is about to end."""
    with get_client(sync_client=True) as client:
        client.request("POST", "/events", json=[event.model_dump(mode="json")])
