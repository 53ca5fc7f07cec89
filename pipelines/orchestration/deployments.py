"""Prefect's deployments of the flow, and their flow runs.

Prefect offers Cancel, Pause and Retry only for a run of a deployment. So each home has one without
a schedule, under which the runs of commands and of Python are made.
"""

import secrets
import shlex
import socket
from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4

from prefect import Task, get_client
from prefect.blocks.system import Secret
from prefect.client.schemas.filters import FlowFilter, FlowFilterName
from prefect.client.schemas.objects import FlowRun, TaskRunResult
from prefect.client.schemas.responses import DeploymentResponse
from prefect.states import Pending

from ...data.sources.address import shown, without_secrets
from ...infra.home import Home
from ...infra.prefect_api import read_flow_run
from ...infra.storage.artifact import digest_of
from ..records.record import Record
from ..reports.presentation import as_markdown

FLOW = "attnflow"
ENTRYPOINT = "attnflow.pipelines.flow.text_to_model"
HIDDEN = "#hidden-"  # ends an address whose secret parts are in a Secret block
FORM = {
    "recipe": "A built-in name such as demo, or a YAML file on the machine that runs it",
    "overrides": "As on the command line, such as: train.steps=80 decode.beam=1",
    "until": "Stop after this stage, such as clean or train",
    "rerun": "Stages to run though they are cached, such as: train evaluate",
}


def tag_of(home: Home) -> str:
    """Return the tag that marks a home's deployments, on a server that several homes may share."""
    return f"home-{home.once('id', lambda: secrets.token_hex(4))}"


def deploy(
    name: str, recipe: dict[str, Any] | None, keep: int | None = None, **options: Any
) -> UUID:
    """Create or replace a deployment, and return its id.

    Its form asks for a recipe only if it has none. The secrets in a recipe's addresses go into a
    Secret block. `keep` is the number of its last runs whose files are kept.
    """
    hidden: dict[str, str] = {}

    def hide(address: str) -> str:
        """Return an address as it is, or if it holds a secret, the mask that stands for it."""
        if shown(address) == address:
            return address
        return hidden.setdefault(address, f"{shown(address)}{HIDDEN}{len(hidden) + 1}")

    parameters = {"recipe": without_secrets(recipe, hide)} if recipe else {}
    if keep:
        parameters["keep"] = keep
    if hidden:
        addresses: Any = {mask: address for address, mask in hidden.items()}
        Secret(value=addresses).save(_secret_block_name(name), overwrite=True)
    fields = {
        key: {"type": "string", "title": key, "description": hint, "position": place}
        for place, (key, hint) in enumerate(FORM.items())
        if key not in parameters
    }
    form = {"type": "object", "title": "Parameters", "properties": fields}
    with get_client(sync_client=True) as client:
        return client.create_deployment(
            client.create_flow_from_name(FLOW),
            name,
            entrypoint=ENTRYPOINT,
            parameters=parameters,
            parameter_openapi_schema=form | {"required": [] if recipe else ["recipe"]},
            enforce_parameter_schema=False,
            **options,
        )


def deploy_for(home: Home) -> UUID:
    """Create or replace the home's deployment without a schedule, and return its id."""
    about = as_markdown(f"Runs in {home.path} on {socket.gethostname()}.")
    tag = tag_of(home)
    return deploy(tag, None, description=about, tags=[tag])


def is_schedule(deployment: DeploymentResponse) -> bool:
    """Return whether a deployment is a schedule, which unlike a home's own has a recipe."""
    return "recipe" in deployment.parameters


def revealed(recipe: Any, deployment: DeploymentResponse) -> Any:
    """Return a deployment's recipe with the secrets of its addresses put back."""
    if HIDDEN not in str(recipe):
        return recipe
    block: Any = Secret.load(_secret_block_name(deployment.name))
    return without_secrets(recipe, lambda mask: block.get().get(mask, mask))


def delete(deployment: DeploymentResponse) -> None:
    """Delete a deployment, and the Secret block that holds its addresses."""
    with get_client(sync_client=True) as client:
        client.delete_deployment(deployment.id)
    with suppress(ValueError):  # Most have no such block.
        Secret.delete(_secret_block_name(deployment.name))


def _secret_block_name(deployment: str) -> str:
    """Return the name of the Secret block that holds the addresses of the named deployment."""
    return f"attnflow-{digest_of(deployment)[:16]}"


def all_deployments() -> list[DeploymentResponse]:
    """Return every deployment of attnflow's flow on the server, whichever home it is of."""
    ours = FlowFilter(name=FlowFilterName(any_=[FLOW]))
    deployments: list[DeploymentResponse] = []
    with get_client(sync_client=True) as client:
        while page := client.read_deployments(flow_filter=ours, offset=len(deployments)):
            deployments += page
    return deployments


def flow_run_of(record: Record) -> FlowRun:
    """Return a record's Prefect flow run, ready to start, and create it if there is none yet.

    A retry is the same flow run as before.
    """
    flow_run = read_flow_run(record.flow_run_id)
    with get_client(sync_client=True) as client:
        if flow_run is None:
            recipe, *overrides = without_secrets(record.command or [record.recipe])
            options = {"overrides": shlex.join(overrides), "until": record.until}
            given = {key: value for key, value in options.items() if value}
            flow_run = client.create_flow_run_from_deployment(
                deploy_for(Home(record.home)),
                name=record.name,
                parameters={"recipe": recipe} | given,
                state=Pending(),
                parent_task_run_id=_create_task_in_caller(record) if record.callers else None,
            )
            record.flow_run_id = str(flow_run.id)
            record.save()
        elif record.starter == "command":
            client.set_flow_run_state(flow_run.id, Pending(), force=True)
            flow_run = client.read_flow_run(flow_run.id)
    return flow_run


def _create_task_in_caller(record: Record) -> UUID:
    """Create the task run that ties this run to the flow that called it, and return its id."""
    within: Any = [TaskRunResult(id=UUID(record.calling_task))] if record.calling_task else []
    with get_client(sync_client=True) as client:
        task = Task(lambda: None, name=FLOW)
        caller = UUID(record.callers[0])
        inputs = {"__parents__": within} if within else {}
        task_run = client.create_task_run(
            task, caller, uuid4().hex, name=record.name, task_inputs=inputs
        )
    return task_run.id
