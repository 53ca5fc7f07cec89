"""MLflow's server, for its owner alone. `mlflow server` has no place for such a guard.

The variables MLFLOW_BACKEND_STORE_URI and MLFLOW_ARTIFACTS_DESTINATION say what it serves.
"""

import os
import uuid
from functools import partial
from pathlib import Path
from typing import cast

from starlette.types import ASGIApp

from ..storage.sqlite_hosts import one_host, sqlite_file
from .guard import listener_of_command, serve

PROXIED_ARTIFACTS = "mlflow-artifacts:/"
# A new browser would open MLflow's chat panel, which on a laptop pushes a run's description off the
# screen and hides the scores in its table. MLflow has no setting for that.
PANEL_CLOSED = (
    "<script>localStorage['mlflow.assistant.fab.autoOpenedOnFirstLoad_v1'] = true</script>"
)


def create(database: str, artifacts: str) -> ASGIApp:
    """Return MLflow's ASGI application for this database and this place for artifacts.

    It is set up as `mlflow server` sets it up for its workers.
    """
    from mlflow.environment_variables import _MLFLOW_SERVER_BOOT_ID, _MLFLOW_SGI_NAME
    from mlflow.server import constants, handlers

    from ..tracking.client import making_tables

    os.environ.update(
        {
            constants.BACKEND_STORE_URI_ENV_VAR: database,
            constants.REGISTRY_STORE_URI_ENV_VAR: database,
            constants.ARTIFACT_ROOT_ENV_VAR: PROXIED_ARTIFACTS,
            constants.SERVE_ARTIFACTS_ENV_VAR: "true",
            constants.ARTIFACTS_DESTINATION_ENV_VAR: artifacts,
            _MLFLOW_SERVER_BOOT_ID.name: uuid.uuid4().hex,
            _MLFLOW_SGI_NAME.name: "uvicorn",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
    )
    with making_tables(database):
        handlers.initialize_backend_stores(database, database, PROXIED_ARTIFACTS)
    from mlflow import MlflowClient
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app

    from .mlflow_edits import follow_edit

    flask_app.after_request(partial(follow_edit, MlflowClient(database, database)))
    index = Path(str(flask_app.static_folder), "index.html").read_text()
    flask_app.view_functions["serve"] = lambda: index.replace("</head>", f"{PANEL_CLOSED}</head>")
    return cast(ASGIApp, app)


def main() -> None:
    """Run MLflow's server for its owner alone, on the socket that the command line names."""
    listener = listener_of_command()
    database = os.environ["MLFLOW_BACKEND_STORE_URI"]
    with one_host(sqlite_file(database)):
        serve(create(database, os.environ["MLFLOW_ARTIFACTS_DESTINATION"]), listener)


if __name__ == "__main__":
    main()
