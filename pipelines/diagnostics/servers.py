"""The doctor's checks of MLflow and Prefect. Each returns what it found, or raises."""

from ...data.sources.address import shown
from ...infra.home import Home
from ...infra.servers.prefect_server import PrefectServer
from ..checks.preflight import check_servers


def probe_mlflow(home: Home) -> str:
    """Send the home's MLflow a query, and return a line that says that it answers."""
    from ...infra.tracking.client import connect
    from ...infra.tracking.errors import plain_errors

    uri = home.tracking_uri
    check_servers({"MLFLOW_TRACKING_URI": uri})
    with plain_errors():
        connect(home).search_experiments(max_results=1)
    return f"{shown(uri)} answers"


def probe_prefect(server: PrefectServer) -> str:
    """Wait for the Prefect server, send it a query, and return a line that says that it answers."""
    url = server.url()
    server.wait(url)
    check_servers({"PREFECT_API_URL": url})
    from prefect import get_client  # only now, as it reads the environment once

    with get_client(sync_client=True) as client:
        client.read_flow_runs(limit=1)
    return f"{shown(url)} answers"
