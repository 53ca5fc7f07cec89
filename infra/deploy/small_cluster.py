"""Start a real small cluster on this machine, run a recipe on it, and take it down again.

It has two Ray nodes of one CPU each, PostgreSQL, an S3 server, MLflow and Prefect. No two of them
share a folder, and all that they hold is deleted at the end.
"""

import argparse
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ... import RunError
from ..processes import catching_signals, free_port
from ..servers.starting import without_proxy
from . import engines
from .postgres import postgres
from .seaweedfs import S3, seaweedfs
from .service import Service, clean_environment

PROGRAMS = ("initdb", "postgres", "createdb", "weed")
MODULES = ("boto3", "psycopg")  # for MLflow's server


@dataclass(frozen=True)
class SmallCluster:
    """The running services of a small cluster, and the variables that reach them."""

    folder: Path
    variables: dict[str, str]  # what points `attnflow` at it
    s3: S3
    mlflow: Service
    prefect: Service
    head: Service
    node: Service

    @property
    def storage(self) -> str:
        """The S3 URI of the cluster's store."""
        return f"s3://{self.s3.bucket}/store"

    def command(self, recipe: str, *arguments: str) -> list[str]:
        """Return the `attnflow run` command that runs a recipe on this cluster."""
        compute = [f"compute.storage={self.storage}", "compute.workers=[1,2]"]
        return [*engines.PYTHON, "attnflow", "run", recipe, *compute, *arguments]

    @property
    def environment(self) -> dict[str, str]:
        """The whole environment for a command that is to use this cluster."""
        return clean_environment() | self.variables


def missing() -> list[str]:
    """Return the programs and Python modules that the cluster needs and this machine lacks."""
    programs = [name for name in PROGRAMS if not shutil.which(name)]
    return programs + [name for name in MODULES if not find_spec(name)]


@contextmanager
def small_cluster() -> Iterator[SmallCluster]:
    """Run a small cluster on this machine for the block, and then delete all that it holds."""
    with ExitStack() as stack:
        # Not under TMPDIR, which may be long: Ray's sockets have 107 bytes for their whole path.
        root = Path(stack.enter_context(TemporaryDirectory(prefix="attnflow-", dir="/tmp")))
        root.chmod(0o711)  # PostgreSQL may run as another user

        def folder(name: str) -> Path:
            (root / name).mkdir(mode=0o700)
            return root / name

        def started(service: Service) -> Service:
            service.start()
            stack.callback(service.kill)
            return service

        weed, s3 = stack.enter_context(seaweedfs(folder("seaweedfs")))
        database = stack.enter_context(postgres(folder("postgres"), ["mlflow", "prefect"]))
        mlflow_port = free_port()
        mlflow = engines.mlflow(folder("mlflow"), mlflow_port, database, s3)
        started(engines.for_its_owner(mlflow, "mlflow_app", mlflow_port))
        prefect_port = free_port()
        prefect = engines.prefect(folder("prefect"), prefect_port, database)
        started(engines.for_its_owner(prefect, "prefect_app", prefect_port))
        # The nodes are told of the store, but not of MLflow or Prefect.
        node_variables = s3.environment | without_proxy()
        node_variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        ray_port = free_port()
        ray_address = f"127.0.0.1:{ray_port}"
        head = started(engines.ray_head(folder("head"), ray_port, node_variables))
        head.wait()
        node = started(engines.ray_node(folder("node"), ray_address, node_variables))
        for service in (weed, mlflow, prefect, node):
            service.wait()
        home = folder("home")
        addresses = {
            "ATTNFLOW_HOME": str(home),
            "PREFECT_HOME": str(home / "prefect"),
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{mlflow_port}",
            "PREFECT_API_URL": f"http://127.0.0.1:{prefect_port}/api",
            "RAY_ADDRESS": ray_address,
        }
        variables = node_variables | addresses | engines.ON_LOOPBACK
        yield SmallCluster(root, variables, s3, mlflow, prefect, head, node)


def main() -> int:
    """Start the cluster, run a recipe on it, take it down, and return the exit status."""
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="stay up after the run, until Ctrl-C")
    parser.add_argument("run", nargs=argparse.REMAINDER, help="as for `attnflow run`; else demo")
    arguments = parser.parse_args()
    if lacking := missing():
        parser.error(f"cannot find {', '.join(lacking)}. docs/clusters.md says where to get them.")
    _say("Starting PostgreSQL, SeaweedFS, MLflow, Prefect and two Ray nodes.")
    try:
        with catching_signals(_interrupt), small_cluster() as cluster:
            _say(f"MLflow:   {cluster.variables['MLFLOW_TRACKING_URI']}")
            _say(f"Prefect:  {cluster.variables['PREFECT_API_URL'].removesuffix('/api')}\n")
            status = _run(cluster, arguments.run or ["demo"])
            if arguments.keep:
                _stay_up(cluster)
            _say("\nTaking the cluster down, with its store and its records.")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except RunError as error:
        _say(f"error: {error}")
        return 1
    return status


def _run(cluster: SmallCluster, arguments: list[str]) -> int:
    """Run a recipe on the cluster, passing signals on to it, and return its exit status."""
    run = subprocess.Popen(cluster.command(*arguments), env=cluster.environment)
    with catching_signals(run.send_signal):  # the cluster has to outlive it
        return run.wait()


def _stay_up(cluster: SmallCluster) -> None:
    """Print how to use the cluster from another terminal, and wait for Ctrl-C."""
    exports = cluster.folder / "home" / "variables.sh"
    exports.write_text(
        "".join(f"export {name}={shlex.quote(text)}\n" for name, text in cluster.variables.items())
    )
    _say(f"\nThe cluster stays up until Ctrl-C. In another terminal:\n  source {exports}")
    _say(f"  attnflow run RECIPE compute.storage={cluster.storage}")
    with suppress(KeyboardInterrupt):
        signal.pause()


def _interrupt(_: int) -> None:
    """Handle a signal by raising KeyboardInterrupt."""
    raise KeyboardInterrupt


def _say(message: str) -> None:
    """Print a message to standard error."""
    print(message, file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
