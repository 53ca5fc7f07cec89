"""What the home's MLflow server does when a person edits there: it keeps our descriptions true."""

import logging

from flask import Response, request
from mlflow import MlflowClient

from ..tracking.descriptions import NOTE, describe_run
from ..tracking.registry import Registry
from ..tracking.standings import refresh_pages

# The ends of the routes by which a version's standing, or the text that tells it, can change.
REGISTRY_EDITS = (
    "/registered-models/alias",
    "/registered-models/delete",
    "/registered-models/delete-tag",
    "/model-versions/delete",
    "/model-versions/update",
)


def follow_edit(client: MlflowClient, response: Response) -> Response:
    """Rewrite the descriptions that the request at hand has outdated, before it is answered.

    So the page that MLflow's UI then loads is already right.
    """
    if response.status_code != 200 or request.method == "GET":
        return response
    try:
        if request.path.endswith(REGISTRY_EDITS):
            refresh_pages(Registry(client, _argument("name")))
        elif request.path.endswith("/runs/set-tag") and _argument("key") == NOTE:
            run_id = _argument("run_id") or _argument("run_uuid")
            describe_run(client, run_id, client.get_run(run_id).data.tags)
    except Exception:  # The person's own edit is saved, and must not be reported as failed.
        logging.getLogger(__name__).exception("The descriptions were not brought up to date.")
    return response


def _argument(name: str) -> str:
    """Return a field of the request at hand, from its JSON or its query, or else ""."""
    body = request.get_json(force=True, silent=True) or {}
    return str(body.get(name) or request.args.get(name, ""))
