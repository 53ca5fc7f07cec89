"""A schedule's automation, by which the Prefect server itself tells people how its runs end."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger

from .. import InputError
from ..data.sources.address import shown
from ..infra.prefect_api import page_of
from .events import ENDED, MISSED, announce_planned

# Only the server can know of these, since no process of ours is running.
LATE, CRASHED = "prefect.flow-run.Late", "prefect.flow-run.Crashed"
SUBJECT = """{% if event.event.endswith("Late") %}missed\
{% else %}{{ event.payload.outcome or "failed" }}{% endif %}"""
# A cause may quote a corpus, and mail would take its tags for HTML.
BODY = """{% if event.event.endswith("Late") %}\
The run that was due has not started. Nothing may be serving the schedule.\
{% else %}{{ (event.payload.cause or event.resource["prefect.state-message"])\
| replace("<", "\u2039") }}{% endif %}
{% if event.payload.summary %}Scores: {{ event.payload.summary }}
{% endif %}{% if event.payload.mlflow %}MLflow: {{ event.payload.mlflow }}
{% endif %}Prefect: """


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


def set_up(schedule: DeploymentResponse, block: UUID, outcomes: Collection[str]) -> None:
    events = {ENDED + each for each in outcomes if each != "missed"}
    events |= {LATE, MISSED} if "missed" in outcomes else set()
    events |= {CRASHED} if "failed" in outcomes and schedule.work_pool_name else set()
    its: Any = {"prefect.resource.id": _resource(schedule), "prefect.resource.role": "deployment"}
    link = shown(page_of("")) + '{{ event.resource.id.split(".")[-1] }}'
    subject = f"attnflow {schedule.name}: {SUBJECT}"
    automation = AutomationCore(
        name=f"attnflow: {schedule.name}",
        description="`attnflow schedule` replaces this. Copy it to change it.",
        trigger=EventTrigger(expect=events, match_related=its),
        actions=[SendNotification(block_document_id=block, subject=subject, body=BODY + link)],
        owner_resource=_resource(schedule),
    )
    take_down(schedule)
    with get_client(sync_client=True) as client:
        client.create_automation(automation)
    _plan_first_runs(schedule)


def take_down(schedule: DeploymentResponse) -> None:
    """The automations that people have made stay."""
    with get_client(sync_client=True) as client:
        client.delete_resource_owned_automations(_resource(schedule))


def _resource(schedule: DeploymentResponse) -> str:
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
