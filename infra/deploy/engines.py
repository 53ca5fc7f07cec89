"""MLflow, Prefect and Ray as servers on loopback."""

import sys
from pathlib import Path

import httpx

from .. import servers
from .seaweedfs import S3
from .service import LOOPBACK, Service

PYTHON = (sys.executable, "-P", "-m")
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on Linux too


def mlflow(folder: Path, port: int, database: str, s3: S3, host: str = LOOPBACK) -> Service:
    """Return an unstarted MLflow server, with its records in PostgreSQL and artifacts in S3."""
    command = [*PYTHON, "mlflow", "server", f"--host={host}", f"--port={port}", "--workers=1"]
    environment = s3.environment | {
        "MLFLOW_BACKEND_STORE_URI": f"postgresql+psycopg://{database}/mlflow",
        "MLFLOW_ARTIFACTS_DESTINATION": f"s3://{s3.bucket}/mlflow",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # or it starts 14 more processes
    }
    return Service(folder, command, environment, lambda: _answers(f"http://{host}:{port}/health"))


def prefect(folder: Path, port: int, database: str, host: str = LOOPBACK) -> Service:
    """Return an unstarted Prefect server, with its records in PostgreSQL."""
    command = [*PYTHON, "prefect", "server", "start", f"--host={host}", f"--port={port}"]
    environment = {
        "PREFECT_API_URL": f"http://{host}:{port}/api",
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"postgresql+asyncpg://{database}/prefect",
        "PREFECT__SERVER_FINAL": "1",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://localhost:{port}",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
    }
    return Service(
        folder, command, environment, lambda: _answers(f"http://{host}:{port}/api/health")
    )


def for_its_owner(server: Service, app: str, port: int) -> Service:
    """Change a server's command to `mlflow_app` or `prefect_app`, which answer no other user.

    The same server is returned.
    """
    server.command = [*PYTHON, f"{servers.__name__}.{app}", f"--port={port}"]
    return server


def ray_head(folder: Path, port: int, environment: dict[str, str]) -> Service:
    """Return an unstarted Ray head node with one CPU, on loopback."""
    # Ray asks three clouds' metadata services where it is, unless it finds this file at home.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    command = [
        *(*PYTHON, "ray.scripts.scripts", "start", "--block", "--head", f"--port={port}"),
        *("--num-cpus=1", "--num-gpus=0", f"--object-store-memory={256 << 20}"),
        *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        *("--include-dashboard=false", f"--temp-dir={folder / 'ray'}"),  # Ray opens it to all
    ]
    return _ray_service(folder, command, environment)


def ray_node(folder: Path, head: str, environment: dict[str, str]) -> Service:
    """Return an unstarted Ray worker node with one CPU, which joins the address `head`."""
    return _ray_service(folder, [*PYTHON, f"{__package__}.ray_node", head], environment)


def _ray_service(folder: Path, command: list[str], environment: dict[str, str]) -> Service:
    """Return the service for a Ray command, which is ready when its log says that it started."""

    def ready() -> bool:
        return b"Ray runtime started" in service.log.read_bytes()

    settings = {"RAY_worker_niceness": "0", "PYTHONUNBUFFERED": "1"}
    service = Service(folder, command, environment | ON_LOOPBACK | settings, ready)
    return service


def _answers(url: str) -> bool:
    """Return whether a GET of this URL succeeds, with no proxy."""
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
