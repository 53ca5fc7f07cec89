"""A schedule's automation, by which the Prefect server itself tells people how its runs end."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import BlockDocumentUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.utilities.templating import find_placeholders

from ... import InputError
from ...data.sources.address import shown
from ...infra.prefect_api import page_of
from .events import ENDED, MISSED, announce_planned

Json = dict[str, Any]

AGAIN = "attnflow.alert.again"  # the event that repeats an alert which has not arrived
# Only the server can know of these, since no process of ours is running.
LATE, CRASHED = "prefect.flow-run.Late", "prefect.flow-run.Crashed"
NOT_STARTED = "The run that was due has not started. Nothing may be serving the schedule."
SUBJECT = """{% if event.event.endswith("Late") %}missed\
{% else %}{{ event.payload.outcome or "failed" }}{% endif %}"""
# A cause may quote a corpus, and mail would take its tags for HTML.
BODY = """{% if event.event.endswith("Late") %}NOT_STARTED\
{% else %}{{ (event.payload.cause or event.resource["prefect.state-message"])\
| replace("<", "\u2039") }}{% endif %}
{% if event.payload.summary %}Scores: {{ event.payload.summary }}
{% endif %}{% if event.payload.mlflow %}MLflow: {{ event.payload.mlflow }}
{% endif %}Prefect: """.replace("NOT_STARTED", NOT_STARTED)
# What a Custom Webhook sends if it was given only a URL. Chat servers show `text`.
MESSAGE = {"subject": "{{subject}}", "body": "{{body}}", "text": "{{subject}}\n{{body}}"}


def find_block(given: str) -> UUID:
    """A block that can notify, by its name or as `type/name`."""
    asked = {"block_schemas": {"block_capabilities": {"all_": ["notify"]}}}
    with get_client(sync_client=True) as client:
        documents = client.request("POST", "/block_documents/filter", json=asked).json()
    blocks = {f"{each['block_type']['slug']}/{each['name']}": each["id"] for each in documents}
    found = [slug for slug in blocks if given in (slug, slug.partition("/")[2])]
    if len(found) == 1:
        return UUID(blocks[found[0]])
    problem = "several notification blocks are" if found else "no notification block is"
    choice = f"Name one of {', '.join(found or blocks)}, or make" if blocks else "Make"
    raise InputError(f"--notify: {problem} called {given}. {choice} one in Prefect, under Blocks.")


def check_block(block: UUID) -> None:
    """Refuse a Custom Webhook whose own message has no place for the cause."""
    webhook = _webhook_without_body(block)
    if webhook and _has_message(webhook):
        raise InputError(
            "--notify: this Custom Webhook would send no cause, since its JSON Data or Form Data "
            "has no {{body}}. Put that where the cause belongs, or leave both fields empty."
        )


def _give_message(block: UUID) -> None:
    """Prefect calls a Custom Webhook that has only a URL with an empty request."""
    webhook = _webhook_without_body(block)
    if webhook is None or _has_message(webhook):
        return
    change: Json = {"json_data": MESSAGE, "form_data": None}
    if webhook.get("method") == "GET":
        change = {"params": MESSAGE | (webhook.get("params") or {})}
    with get_client(sync_client=True) as client:
        client.update_block_document(block, BlockDocumentUpdate(data=change))


def _webhook_without_body(block: UUID) -> Json | None:
    """The fields of a Custom Webhook in none of which the alert's text would stand."""
    try:
        with get_client(sync_client=True) as client:
            document = client.read_block_document(block, include_secrets=False)
    except ObjectNotFound:
        return None
    if not document.block_type or document.block_type.slug != "custom-webhook":
        return None
    has_body = any(each.name == "body" for each in find_placeholders(document.data))
    return None if has_body else document.data


def _has_message(webhook: Json) -> bool:
    return bool(webhook.get("json_data") or webhook.get("form_data"))


def set_up(schedule: DeploymentResponse, block: UUID, outcomes: Collection[str]) -> None:
    _give_message(block)
    events = {AGAIN, *(ENDED + each for each in outcomes if each != "missed")}
    events |= {LATE, MISSED} if "missed" in outcomes else set()
    events |= {CRASHED} if "failed" in outcomes and schedule.work_pool_name else set()
    its: Any = {"prefect.resource.id": resource_of(schedule), "prefect.resource.role": "deployment"}
    link = shown(page_of("")) + '{{ event.resource.id.split(".")[-1] }}'
    subject = f"attnflow {schedule.name}: {SUBJECT}"
    automation = AutomationCore(
        name=_name(schedule),
        description="`attnflow schedule` replaces this. Copy it to change it.",
        trigger=EventTrigger(expect=events, match_related=its),
        actions=[SendNotification(block_document_id=block, subject=subject, body=BODY + link)],
        owner_resource=resource_of(schedule),
    )
    take_down(schedule)
    with get_client(sync_client=True) as client:
        client.create_automation(automation)
    _plan_first_runs(schedule)


def automation_of(schedule: DeploymentResponse) -> Json | None:
    """The automation that `set_up` made, as the server has it."""
    with get_client(sync_client=True) as client:
        where: Json = {"path_params": {"resource_id": resource_of(schedule)}}
        related = client.request("GET", "/automations/related-to/{resource_id}", **where).json()
    return next((each for each in related if each["name"] == _name(schedule)), None)


def bring_up_to_date(schedule: DeploymentResponse) -> None:
    """Have the alerts of a schedule that exists carry their cause, and be tried again."""
    if (automation := automation_of(schedule)) is None:
        return
    for action in automation["actions"]:
        if action["type"] == "send-notification":
            _give_message(UUID(action["block_document_id"]))
    expected = automation["trigger"].get("expect")
    if expected and AGAIN not in expected:
        expected.append(AGAIN)
        changed = AutomationCore.model_validate(automation)
        with get_client(sync_client=True) as client:
            client.update_automation(automation["id"], changed)


def take_down(schedule: DeploymentResponse) -> None:
    """The automations that people have made stay."""
    with get_client(sync_client=True) as client:
        client.delete_resource_owned_automations(resource_of(schedule))


def _name(schedule: DeploymentResponse) -> str:
    return f"attnflow: {schedule.name}"


def resource_of(schedule: DeploymentResponse) -> str:
    return f"prefect.deployment.{schedule.id}"


def _plan_first_runs(schedule: DeploymentResponse) -> None:
    """So that a run that is due soon, and is missed, is told of at once."""
    soon: Any = {
        "deployment_id": {"any_": [schedule.id]},
        "state": {"name": {"any_": ["Scheduled"]}},
        "expected_start_time": {"before_": datetime.now(UTC) + timedelta(minutes=6)},
    }
    with get_client(sync_client=True) as client:
        client.request("POST", "/deployments/{id}/schedule", path_params={"id": schedule.id})
        for flow_run in client.read_flow_runs(flow_run_filter=FlowRunFilter(**soon)):
            announce_planned(flow_run)
