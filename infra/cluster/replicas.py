"""Replicas of an object on Ray Serve, which places them, routes calls and replaces one that dies.

Serve's own HTTP proxy is not started. It would be one more hop for each request, and could not
tell which user is asking.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from ... import InputError, RunError

MOST_THREADS = 8  # of a replica on a cluster, since a search gains little from more
CHUNK_BYTES = 32 << 20  # of a file on its way through Ray's object store
START_SECONDS = 300  # for the replicas to get their place and start
NAMESPACE = "attnflow-serve"
CONTROLLER_ENVIRONMENT = {
    "PYTHONWARNINGS": "ignore::DeprecationWarning"
}  # It warns of its own code.
REPLICA_ENVIRONMENT = {
    "GOMP_SPINCOUNT": "5000",  # or a busy machine slows PyTorch tenfold
    "MALLOC_ARENA_MAX": "1",  # or each version that a new thread loads takes memory of its own
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",  # `_Host` has its own threads.
}


class ReplicaLost(Exception):
    """The process of a replica died, or none could be reached, before a call was answered."""


@dataclass(frozen=True)
class Placement:
    """How many replicas there are, and what each one takes."""

    count: int
    threads: int
    cpus: float
    gpus: float
    is_local: bool

    @classmethod
    def on(cls, nodes: Sequence[dict[str, float]], count: int | None, is_local: bool) -> Self:
        """Spread replicas over the nodes' GPUs if they have any, and else over their CPUs.

        Without a count, there is one for each GPU, or else for each node.
        """
        gpus = int(sum(node.get("GPU", 0) for node in nodes))
        cores = [int(node.get("CPU", 0)) for node in nodes if node.get("GPU" if gpus else "CPU")]
        if not cores:
            raise InputError("The Ray cluster has no node with a CPU or a GPU for a replica.")
        count = count or gpus or len(cores)
        cpus = min(cores) / math.ceil(count / len(cores))
        if not is_local:
            cpus = min(cpus, MOST_THREADS)
        threads = max(1, int(cpus))
        if gpus:  # The GPUs decide where replicas go, and a node's CPUs may be few.
            return cls(count, threads, 0, _rounded_down(1 / math.ceil(count / gpus)), is_local)
        return cls(count, threads, min(threads, _rounded_down(cpus)), 0, is_local)


def _rounded_down(share: float) -> float:
    """Return a share of a resource in hundredths, so that the shares add up to no more than all."""
    return math.floor(100 * share) / 100


class ServeReplicas:
    """The caller's side of a deployment."""

    def __init__(self, name: str, handle: Any, count: int) -> None:
        self.name = name
        self.handle = handle
        self.count = count

    async def call_one(self, method: str, *arguments: Any) -> Any:
        """Call a method of one replica, once that has finished its earlier such calls."""
        with _noticing_loss():
            return await self.handle.remote(method, *arguments)

    async def call_all(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of every running replica, beside whatever else it is doing."""
        with _noticing_loss():
            return list(await self.handle.broadcast("beside", method, *arguments).results_async())

    async def running(self) -> int:
        """Return how many replicas are running now."""
        return await asyncio.to_thread(_running, self.name)


@contextmanager
def _noticing_loss() -> Iterator[None]:
    """Turn Ray's errors for a replica that is gone into ReplicaLost."""
    from ray.exceptions import RayActorError
    from ray.serve.exceptions import RayServeException

    try:
        yield
    except (RayActorError, RayServeException) as error:
        raise ReplicaLost(str(error)) from error


def _running(name: str) -> int:
    """Ask Serve's controller how many replicas of an application are running."""
    from ray import serve

    application = serve.status().applications.get(name)
    deployments: Any = application.deployments.values() if application else ()
    return sum(deployment.replica_states.get("RUNNING", 0) for deployment in deployments)


@contextmanager
def deployed(make: Callable[[], object], placement: Placement) -> Iterator[ServeReplicas]:
    """Run replicas of what `make` returns, on the Ray that is connected, for the block."""
    import ray
    from ray import serve

    name = f"attnflow-{secrets.token_hex(4)}"
    quiet = {"log_level": "ERROR", "enable_access_log": False}
    # Serve outlives its caller on a cluster. This actor does not, and the replicas watch it.
    lifeline = None
    if not placement.is_local:
        actor: Any = ray.remote(num_cpus=0, max_restarts=-1)(_Lifeline)
        lifeline = actor.options(name=name, namespace=NAMESPACE).remote()
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    controller = {"runtime_env": {"env_vars": CONTROLLER_ENVIRONMENT}}
    serve.start(proxy_location="Disabled", logging_config=quiet, controller_options=controller)
    variables = REPLICA_ENVIRONMENT | {"OMP_NUM_THREADS": str(placement.threads)}
    deployment = serve.deployment(
        _Host,
        name="model",
        num_replicas=placement.count,
        max_ongoing_requests=2,  # a call in its turn, and one beside it
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=0.1,
        ray_actor_options={
            "num_cpus": placement.cpus,
            "num_gpus": placement.gpus,
            "runtime_env": {"env_vars": variables},
        },
        logging_config=quiet,
    )
    target = serve.RunTarget(deployment.bind(make, name if lifeline else None), name, None)
    try:
        (handle,) = serve.run_many([target], wait_for_applications_running=False)
        _wait_for_replicas(name, placement.count)
        yield ServeReplicas(name, handle, placement.count)
    finally:
        if not placement.is_local:  # A local Ray ends as a whole.
            serve.delete(name)
            if not serve.status().applications:
                serve.shutdown()  # type: ignore[no-untyped-call]


def _wait_for_replicas(name: str, count: int) -> None:
    """Wait until all of an application's replicas run. Raise RunError if they fail or never do."""
    from ray import serve

    deadline = time.monotonic() + START_SECONDS
    while _running(name) < count:
        application = serve.status().applications[name]
        if application.status == "DEPLOY_FAILED" or time.monotonic() > deadline:
            causes = " ".join(deployment.message for deployment in application.deployments.values())
            raise RunError(f"Ray Serve could not start the replicas. {causes}")
        time.sleep(0.2)


class _Lifeline:
    """An idle actor, which Ray ends with the process that made it."""


class _Host:
    """One replica, as Serve runs it."""

    def __init__(self, make: Callable[[], object], lifeline: str | None) -> None:
        _keep_grpc_on_loopback()
        self._hosted = make()
        self._lifeline = lifeline
        self._thread = ThreadPoolExecutor(1)  # always the same, which keeps its OpenMP threads

    async def __call__(self, method: str, *arguments: Any) -> Any:
        """Call a method of the hosted object, after any earlier such call."""
        call = partial(getattr(self._hosted, method), *arguments)
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)

    async def beside(self, method: str, *arguments: Any) -> Any:
        """Call a method of the hosted object at once, on another thread."""
        return await asyncio.to_thread(getattr(self._hosted, method), *arguments)

    async def check_health(self) -> None:
        """Delete the application if its caller has been killed. Serve calls this now and then."""
        if self._lifeline:
            await asyncio.to_thread(_delete_if_abandoned, self._lifeline)


def _delete_if_abandoned(name: str) -> None:
    """Have Serve delete an application, if the actor of the same name is gone."""
    import ray
    from ray import serve

    try:
        ray.get_actor(name, NAMESPACE)
    except ValueError:
        serve.delete(name, _blocking=False)


def _keep_grpc_on_loopback() -> None:
    """Make this replica's gRPC server listen on loopback alone.

    Serve starts one on every address of the machine, and has no setting for that. We never call it.
    """
    from ray.serve._private import replica

    module: Any = replica
    add_port = module.add_port_to_grpc_server
    module.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


def share_files(files: Sequence[Path]) -> Callable[[Path], None]:
    """Put files into Ray's object store, and return a function that writes them into a folder.

    That function works on any node. The store holds the files for as long as the function is kept.
    """
    import ray

    chunks = {}
    for file in files:
        with file.open("rb") as content:
            blocks = iter(partial(content.read, CHUNK_BYTES), b"")
            chunks[file.name] = [ray.put(block) for block in blocks]
    return partial(_write_shared, chunks)


def _write_shared(chunks: dict[str, list[Any]], folder: Path) -> None:
    """Write files into a folder from their chunks in the object store, one chunk at a time."""
    import ray

    for name, references in chunks.items():
        with (folder / name).open("wb") as file:
            for reference in references:
                file.write(ray.get(reference))
