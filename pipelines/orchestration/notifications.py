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
LATE = "prefect.flow-run.Late"
CRASHED = "prefect.flow-run.Crashed"
NOT_STARTED = "The run that was due has not started. Nothing may be serving the schedule."
SUBJECT = """{% if event.event.endswith("Late") %}missed\
{% else %}{{ event.payload.outcome or "failed" }}{% endif %}"""
# A cause may quote a corpus. Mail would take its tags for HTML, and Slack `!here>` for a mention.
BODY = """{% if event.event.endswith("Late") %}NOT_STARTED\
{% else %}{{ (event.payload.cause or event.resource["prefect.state-message"])\
| replace("<", "\u2039") | replace(">", "\u203a") }}{% endif %}
{% if event.payload.summary %}Scores: {{ event.payload.summary }}
{% endif %}{% if event.payload.mlflow %}MLflow: {{ event.payload.mlflow }}
{% endif %}Prefect: """.replace("NOT_STARTED", NOT_STARTED)
# What a Custom Webhook sends if it was given only a URL. Chat servers show `text`.
MESSAGE = {"subject": "{{subject}}", "body": "{{body}}", "text": "{{subject}}\n{{body}}"}


def find_block(given: str) -> UUID:
    """Return the id of the notification block with this name, or this `type/name`."""
    can_notify = {"block_schemas": {"block_capabilities": {"all_": ["notify"]}}}
    with get_client(sync_client=True) as client:
        documents = client.request("POST", "/block_documents/filter", json=can_notify).json()
    blocks = {f"{block['block_type']['slug']}/{block['name']}": block["id"] for block in documents}
    matches = [slug for slug in blocks if given in (slug, slug.partition("/")[2])]
    if len(matches) == 1:
        return UUID(blocks[matches[0]])
    problem = "several notification blocks are" if matches else "no notification block is"
    choice = f"Name one of {', '.join(matches or blocks)}, or make" if blocks else "Make"
    raise InputError(f"--notify: {problem} called {given}. {choice} one in Prefect, under Blocks.")


def check_block(block: UUID) -> None:
    """Refuse a Custom Webhook whose own message has no place for the cause."""
    webhook = _webhook_without_body(block)
    if webhook and _has_message(webhook):
        raise InputError(
            "--notify: this Custom Webhook would send no cause, since its JSON Data or Form Data "
            "has no {{body}}. Put that where the cause belongs, or leave both fields empty."
        )


def give_default_message(block: UUID) -> None:
    """Give a Custom Webhook that has only a URL a message, or Prefect would send it nothing."""
    webhook = _webhook_without_body(block)
    if webhook is None or _has_message(webhook):
        return
    change: Json = {"json_data": MESSAGE, "form_data": None}
    if webhook.get("method") == "GET":
        change = {"params": MESSAGE | (webhook.get("params") or {})}
    with get_client(sync_client=True) as client:
        client.update_block_document(block, BlockDocumentUpdate(data=change))


def _webhook_without_body(block: UUID) -> Json | None:
    """Return a block's fields if it is a Custom Webhook without `{{body}}`, or else None."""
    try:
        with get_client(sync_client=True) as client:
            document = client.read_block_document(block, include_secrets=False)
    except ObjectNotFound:
        return None
    if not document.block_type or document.block_type.slug != "custom-webhook":
        return None
    has_body = any(slot.name == "body" for slot in find_placeholders(document.data))
    return None if has_body else document.data


def _type_of(block: UUID) -> str | None:
    """Return the slug of a block's type, such as `slack-webhook`."""
    with get_client(sync_client=True) as client:
        block_type = client.read_block_document(block, include_secrets=False).block_type
    return block_type.slug if block_type else None


def _has_message(webhook: Json) -> bool:
    """Return whether a Custom Webhook has JSON Data or Form Data of its own."""
    return bool(webhook.get("json_data") or webhook.get("form_data"))


def set_up(schedule: DeploymentResponse, block: UUID, outcomes: Collection[str]) -> None:
    """Create or replace the automation that notifies a block of these outcomes of a schedule."""
    give_default_message(block)
    events = {AGAIN, *(ENDED + outcome for outcome in outcomes if outcome != "missed")}
    if "missed" in outcomes:
        events |= {LATE, MISSED}
    if "failed" in outcomes and schedule.work_pool_name:
        events.add(CRASHED)
    related: Any = {
        "prefect.resource.id": resource_of(schedule),
        "prefect.resource.role": "deployment",
    }
    link = shown(page_of("")) + '{{ event.resource.id.split(".")[-1] }}'
    subject = f"attnflow {schedule.name}: {SUBJECT}"
    body = BODY + link
    if _type_of(block) == "sendgrid-email":  # It sends HTML, in which lines would run together.
        body = body.replace("\n", "<br>\n")
    automation = AutomationCore(
        name=_automation_name(schedule),
        description="`attnflow schedule` replaces this. Copy it to change it.",
        trigger=EventTrigger(expect=events, match_related=related),
        actions=[SendNotification(block_document_id=block, subject=subject, body=body)],
        owner_resource=resource_of(schedule),
    )
    take_down(schedule)
    with get_client(sync_client=True) as client:
        client.create_automation(automation)
    _plan_first_runs(schedule)


def automation_of(schedule: DeploymentResponse) -> Json | None:
    """Return the automation that `set_up` made for a schedule, as the server has it, or None."""
    with get_client(sync_client=True) as client:
        where: Json = {"path_params": {"resource_id": resource_of(schedule)}}
        related = client.request("GET", "/automations/related-to/{resource_id}", **where).json()
    name = _automation_name(schedule)
    return next((automation for automation in related if automation["name"] == name), None)


def take_down(schedule: DeploymentResponse) -> None:
    """Delete the automation that `set_up` made for a schedule. Those of people stay."""
    with get_client(sync_client=True) as client:
        client.delete_resource_owned_automations(resource_of(schedule))


def _automation_name(schedule: DeploymentResponse) -> str:
    """Return the name of a schedule's automation in Prefect."""
    return f"attnflow: {schedule.name}"


def resource_of(schedule: DeploymentResponse) -> str:
    """Return the id by which Prefect's events refer to a schedule's deployment."""
    return f"prefect.deployment.{schedule.id}"


def _plan_first_runs(schedule: DeploymentResponse) -> None:
    """Have Prefect plan a schedule's runs now, and announce those due in the next minutes.

    If such a run is then missed, people are told at once.
    """
    soon: Any = {
        "deployment_id": {"any_": [schedule.id]},
        "state": {"name": {"any_": ["Scheduled"]}},
        "expected_start_time": {"before_": datetime.now(UTC) + timedelta(minutes=6)},
    }
    with get_client(sync_client=True) as client:
        client.request("POST", "/deployments/{id}/schedule", path_params={"id": schedule.id})
        for flow_run in client.read_flow_runs(flow_run_filter=FlowRunFilter(**soon)):
            announce_planned(flow_run)
