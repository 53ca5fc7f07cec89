"""The connection to Ray. It is made on first use, so a cached run starts no Ray at all."""

import logging
import os
import secrets
import signal
import site
import socket
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from ... import InputError, RunError, Stopped
from .. import SWITCHES
from ..processes import STOP_SIGNALS, Process, collect_rarely, end, shielded
from ..shipping import stage_modules
from ..storage.folder import Folder
from .gpus import Gpu
from .local_queue import Claim, claim_gpus
from .workers import ComputeSettings

T = TypeVar("T")
R = TypeVar("R")
Advance = Callable[[float, float | None, str], None]  # done, total, a few words; it may raise

LOCAL_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps every listener on loopback
    "RAY_worker_niceness": "0",
    "RAY_AUTH_MODE": "token",
}


def cluster_address() -> str | None:
    """Return the address of the Ray cluster in RAY_ADDRESS, or None if Ray is to start locally."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def check_address() -> None:
    """Raise InputError if RAY_ADDRESS is malformed or nothing answers there.

    Ray itself would keep trying for minutes.
    """
    address = cluster_address()
    if address is None or address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdigit():
        raise InputError(
            f"RAY_ADDRESS is {address}, but must be `auto` or the head's host:port. Ray Data and "
            "Ray Train do not work through a ray:// client: run attnflow on a node of the cluster."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise InputError(f"RAY_ADDRESS: nothing answers at {address}: {error}.") from None


class Cluster:
    """A run's handle on Ray, which starts a local Ray or joins a cluster when first used."""

    def __init__(
        self,
        scratch: Path,
        store: Folder | None,
        compute: ComputeSettings,
        poll: Callable[[], None] = lambda: None,
    ) -> None:
        """Prepare the handle, but do not connect yet.

        Without a store, the cluster only maps functions, and is not checked for a run. `poll` is
        called while a slow GPU is probed, and may raise.
        """
        self.scratch = scratch
        self.store = store
        self.compute = compute
        self.is_local = cluster_address() is None
        self.poll = poll
        self.claim: Claim | None = None  # this run's share of a single machine's GPUs
        self._connected = False
        self._checked = False
        self._checked_nodes: set[str] = set()
        self._gpus: list[Gpu] = []
        self._ray_processes: list[Process] = []

    def connect(self) -> None:
        """Start or join Ray, and refuse a cluster on which the run could not go on."""
        if not self._connected:
            os.environ.update(SWITCHES | dict(os.environ))
            handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
            try:
                if self.is_local:
                    self._start_locally()
                else:
                    self._join()
            finally:
                for number, handler in handlers.items():  # Ray installs its own, which exit at once
                    signal.signal(number, handler)
            self._connected = True
        if not self._checked:
            from .checks import check_size

            self.check_new_nodes()
            if self.store and not self.is_local:
                check_size(self.compute, self._nodes())
            self._checked = True

    def check_new_nodes(self) -> None:
        """Check that each node not seen before has working GPUs, and can see the store."""
        from .checks import check_store, working_nodes

        present = working_nodes().keys()
        if present <= self._checked_nodes:
            return
        if self.compute.device != "cpu":
            self._probe_gpus(besides=self._checked_nodes)
        if self.store and not self.is_local:
            check_store(self.store, self._checked_nodes)
        self._checked_nodes |= present

    def _probe_gpus(self, besides: Collection[str] = ()) -> None:
        """Try the GPUs of all nodes but those whose ids are in `besides`, and remember them."""
        from .checks import check_gpus

        for gpus in check_gpus(self.compute.probe_seconds, besides, self.poll).values():
            self._gpus += gpus

    def nodes(self) -> list[dict[str, float]]:
        """Connect, and return the resources of each node, as far as the run may count on them.

        A single machine has only the GPUs that the run has claimed, once it has. An autoscaling
        cluster with no GPU node up counts as having one, so that no work goes to CPUs meanwhile.
        """
        self.connect()
        return self._nodes()

    def _nodes(self) -> list[dict[str, float]]:
        """Return the resources of each node as `nodes` does, on a cluster that is connected."""
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        if self.claim:
            return [node | {"GPU": len(self.claim.gpus)} for node in nodes]
        if self.is_local or self.compute.device == "cpu" or any("GPU" in node for node in nodes):
            return nodes
        from .autoscaler import autoscaler

        return [*nodes, {"GPU": 1}] if autoscaler().manages_nodes else nodes

    @contextmanager
    def claiming_gpus(
        self, least: int, most: int, arrival: float, waiting: Callable[[str], None]
    ) -> Iterator[None]:
        """Wait for `least` to `most` local GPUs, and keep Ray to those for the block."""
        self.connect()
        from .fence import keeping_ray_off

        if not self._gpus:  # a sweep on CPUs has not probed them, and a variant may want them
            self._probe_gpus()
        uuids = [gpu.uuid for gpu in self._gpus]
        with claim_gpus(uuids, least, most, arrival, waiting) as claim:
            others = {gpu.ray_id for gpu in self._gpus if gpu.uuid not in claim.gpus}
            with keeping_ray_off(others, len(uuids)):
                self.claim = claim
                try:
                    yield
                finally:
                    self.claim = None

    def total(self, resource: str) -> int:
        """Return how much of a resource, "CPU" or "GPU", the run may count on over all nodes."""
        return int(sum(node.get(resource, 0) for node in self.nodes()))

    def map(
        self, function: Callable[[T], R], items: Sequence[T], advance: Advance, gpus: float = 0
    ) -> list[R]:
        """Call `function` on each item in a Ray task of its own, and return the results in order.

        This is for work that cannot be divided into rows. `advance` is told of the progress.
        """
        self.connect()
        import ray

        remote = ray.remote(num_gpus=gpus, max_retries=self.compute.restarts)
        task: Any = remote(lambda item: function(item))
        results: list[Any] = [task.remote(item) for item in items]

        def poll() -> None:
            done, _ = ray.wait(results, num_returns=len(results), timeout=0)
            advance(len(done), len(results), "")

        try:
            return self.run_while_polling(lambda: list(ray.get(results)), poll)
        except (Exception, Stopped):
            if self.is_alive:
                for result in results:
                    ray.cancel(result)
            raise

    @property
    def is_alive(self) -> bool:
        """Whether the Ray processes that this run started, if any, are all still running."""
        return all(process.alive() for process in self._ray_processes)

    def run_while_polling(self, work: Callable[[], R], poll: Callable[[], None]) -> R:
        """Run `work` in a helper thread and return its result, calling `poll` twice a second.

        The calling thread thus stays free to notice a signal, or the death of Ray. An error of our
        code on a worker is raised as itself.
        """
        from ray.exceptions import RayError, RayTaskError

        future: Future[R] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except RayTaskError as error:  # our own code raised it, on a worker
                logging.getLogger("ray").error("%s", error)
                future.set_exception(error.cause)
            except RayError as error:  # Ray has already restarted it as often as it may
                future.set_exception(RunError(f"Ray kept losing a worker or a node: {error}"))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        while not wait([future], timeout=0.5).done:
            if not self.is_alive:
                raise RunError("Ray's own processes were killed, perhaps for lack of memory.")
            poll()
        return future.result()

    def _start_locally(self) -> None:
        """Start a Ray for this run alone, on loopback, with a token and without a dashboard."""
        os.environ.update(LOCAL_ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32))
        os.environ["RAY_TMPDIR"] = str(self.scratch)
        os.environ["PYTHONUSERBASE"] = site.getuserbase()  # or it would follow HOME, below
        import joblib  # type: ignore[import-untyped]
        import psutil
        import ray

        # Ray asks three clouds' metadata services where it is, unless it finds this file at home.
        (self.scratch / "ray_bootstrap_config.yaml").write_text("{}")
        runtime_env = {
            "env_vars": {"HOME": str(Path.home())},  # they may need the real one's keys
            "worker_process_setup_hook": _prepare_worker,
        }
        with _home_at(self.scratch), shielded():
            ray.init(
                address="local",
                num_cpus=joblib.cpu_count(),  # Ray would count the node's, not a batch job's
                include_dashboard=False,
                object_store_memory=256 << 20,  # only a few shards are in it at a time
                runtime_env=runtime_env,
            )
        children = psutil.Process().children()
        self._ray_processes = [
            Process.of(child.pid) for child in children if child.name() in ("raylet", "gcs_server")
        ]

    def _join(self) -> None:
        """Connect to the cluster at RAY_ADDRESS, and send attnflow's code to its workers."""
        import ray

        check_address()
        code = stage_modules(self.scratch, ("data", "infra", "model", "pipelines"))
        runtime_env = {"py_modules": [str(code)], "worker_process_setup_hook": _prepare_worker}
        try:
            ray.init(address=cluster_address(), runtime_env=runtime_env)
        except Exception as error:
            raise RunError(
                f"Cannot join the Ray cluster at {cluster_address()}: {error}"
            ) from error

    def close(self) -> None:
        """Disconnect from Ray, and end the Ray processes that this run started."""
        if self._connected:
            import ray

            started = []
            for process in self._ray_processes:
                started += [process, *process.descendants()]
            ray.shutdown()
            end(started)  # Ray's agents would linger


def _prepare_worker() -> None:
    """Set up a new Ray worker process: its garbage collection, cluster address and logging."""
    import ray

    collect_rarely()
    # Ray Train would look for the machine's one cluster, and fail where there are several.
    os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    # Without the dashboard, it complains every second.
    cleaner = "ray.train.v2._internal.execution.controller.placement_group_cleaner"
    logging.getLogger(cleaner).disabled = True


@contextmanager
def _home_at(folder: Path) -> Iterator[None]:
    """Set the variable HOME to `folder` for the block."""
    before = os.environ.get("HOME", str(Path.home()))
    os.environ["HOME"] = str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = before
