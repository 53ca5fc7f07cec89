"""Checks of a machine or a cluster. Each says what it found, or what to do."""

import os
import platform
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ... import InputError, RunError
from ...data.sources.address import shown, without_secrets
from ...infra.cluster import checks
from ...infra.cluster.autoscaler import autoscaler
from ...infra.cluster.connection import Cluster, cluster_address
from ...infra.cluster.gpus import TO_THE_CPU, require_cuda
from ...infra.cluster.workers import ComputeSettings, plan_workers
from ...infra.home import Home
from ...infra.servers.prefect_server import PrefectServer
from ...infra.storage.folder import Folder
from ...model.devices import gpu_problem
from ..checks.preflight import check_servers, check_store
from ..console.terminal import near, plural, size
from ..training.job import trainer_options

if TYPE_CHECKING:
    from ...model.training.throughput import TrainingSpeed

ON_NODES = ("torch", "ray", "pyarrow", "sentencepiece", "safetensors", "sacrebleu")


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def _checked(name: str, look: Callable[[], str]) -> Check:
    try:
        return Check(name, True, look())
    except Exception as error:  # whatever it is, the other checks are still worth having
        plain = isinstance(error, InputError | RunError | OSError)
        words = str(error) if plain else f"{type(error).__name__}: {error}"
        return Check(name, False, without_secrets(" ".join(words.split())))


@dataclass
class Doctor:
    home: Home
    compute: ComputeSettings
    scratch: Path
    measured: "TrainingSpeed | None" = field(default=None, init=False)

    def checks(self) -> Iterator[Check]:
        """A check that needs an earlier one to pass is left out if that has failed."""
        self.cluster = Cluster(self.scratch, None, replace(self.compute, device="cpu"))
        server = PrefectServer(self.home)
        with ExitStack() as stack:  # the home's Prefect server starts meanwhile
            os.environ.update(stack.enter_context(server.use(os.environ.get("PREFECT_API_URL"))))
            stack.callback(self.cluster.close)
            yield _checked("MLflow", self._mlflow)
            yield (ray := _checked("Ray", self._ray))
            yield _checked("Prefect", partial(self._prefect, server))
            yield _checked("versions", partial(self._versions, ray.ok))
            yield (store := _checked("store", partial(self._store, ray.ok)))
            if not ray.ok:
                return
            yield (devices := _checked("devices", self._devices))
            if not store.ok and not self.cluster.is_local:
                return
            self.compute = self.compute if devices.ok else replace(self.compute, device="cpu")
            yield _checked("workers", self._workers)
            yield from _findings(self.measured) if self.measured else ()

    def _mlflow(self) -> str:
        from ...infra.tracking.client import connect
        from ...infra.tracking.errors import plain_errors

        check_servers({"MLFLOW_TRACKING_URI": (uri := self.home.tracking_uri)})
        with plain_errors():
            connect(self.home).search_experiments(max_results=1)
        return f"{shown(uri)} answers"

    def _prefect(self, server: PrefectServer) -> str:
        server.wait(url := server.url())
        check_servers({"PREFECT_API_URL": url})
        from prefect import get_client  # only now, as it reads the environment once

        with get_client(sync_client=True) as client:
            client.read_flow_runs(limit=1)
        return f"{shown(url)} answers"

    def _ray(self) -> str:
        self.cluster.connect()
        nodes, total = plural(len(checks.working_nodes()), "node"), self.cluster.total
        where = f"at {cluster_address()}" if cluster_address() else "on this machine"
        return (
            f"{nodes} {where}, with {plural(total('CPU'), 'CPU')} and {plural(total('GPU'), 'GPU')}"
        )

    def _versions(self, on_nodes: bool) -> str:
        for node, theirs in checks.on_each_node(_node_versions) if on_nodes else ():
            if isinstance(theirs, Exception):
                raise RunError(f"{node}: {theirs}. Install attnflow's dependencies there.")
            for name, ours in _node_versions().items():
                if theirs[name] != ours:
                    raise RunError(
                        f"{node} has {name} {theirs[name]}, and this machine {ours}. Install the "
                        "same version on every node."
                    )
        libraries = (f"{name} {version(name)}" for name in (*ON_NODES, "prefect", "mlflow"))
        return ", ".join([f"Python {platform.python_version()}", *libraries])

    def _store(self, on_nodes: bool) -> str:
        check_store(store := self.home.store(self.compute.storage))
        if on_nodes:
            checks.check_store(store)
        return f"{near(store)} can be written{', and every node sees it' * on_nodes}"

    def _devices(self) -> str:
        if self.compute.device == "cpu":
            return "compute.device is cpu, so no GPU was tried"
        if self.compute.device == "cuda" and self.cluster.is_local:
            require_cuda()
        if self.cluster.is_local and (problem := gpu_problem()):
            raise InputError(f"{problem} {TO_THE_CPU}")
        found = [
            f"{node}: {', '.join(gpu.name for gpu in gpus)}"
            for node, gpus in checks.check_gpus(self.compute.probe_seconds).items()
        ]
        if not found and not self.cluster.is_local and autoscaler().manages_nodes:
            return "no GPU node is up, so a run asks the autoscaler for one"
        return "; ".join(found) or "no GPU, so training uses the CPU"

    def _workers(self) -> str:
        """One on each GPU, or else on each node, unless the recipe says how many."""
        from ...infra.cluster import training

        compute, nodes = self.compute, [n["Resources"] for n in checks.working_nodes().values()]
        if not plan_workers(compute, nodes, can_grow=True).on_gpu:
            compute = replace(compute, workers=compute.workers or len(nodes))
        workers = plan_workers(compute, nodes, can_grow=not self.cluster.is_local)
        store = Folder.at(self.scratch)
        if not self.cluster.is_local:
            store = self.home.store(compute.storage)
            patience = partial(_give_up_at, time.monotonic() + compute.wait_seconds)
            checks.check_resources(workers, compute.wait_seconds, patience)
        work, once = partial(_measure, trainer_options(compute)), replace(compute, restarts=0)
        scratch = store / "probes" / uuid.uuid4().hex
        self.measured = found = training.fit(
            self.cluster, work, workers, once, scratch, lambda: None
        )
        devices = "; ".join(dict.fromkeys(found.devices))
        return f"{plural(len(found.devices), 'worker')} in {found.precision} on {devices}"


def _give_up_at(deadline: float, why: str) -> None:
    if time.monotonic() > deadline:
        raise RunError(f"{why} A run would wait for them; raise compute.wait_seconds to do so too.")


def _node_versions(*_: object) -> dict[str, str]:
    """A head without GPUs may have PyTorch's CPU build."""
    return {name: version(name).partition("+")[0] for name in ON_NODES}


def _measure(options: dict[str, Any], device: Any) -> "TrainingSpeed":
    from ...model.training.throughput import measure

    return measure(device, **options)


def _findings(found: "TrainingSpeed") -> Iterator[Check]:
    passed = f"loss and gradients with {found.fast_path} are those of the plain path"
    said = found.warnings or [passed if found.fast_path else "no fast path is in use", *found.notes]
    advice = ". Runs fall back in the same way; compute.compile=false skips the trial"
    yield Check("self-check", not found.warnings, "; ".join(said) + advice * bool(found.warnings))
    rate = found.bytes_per_second
    summed = f"{size(rate)}/s for each worker" if rate else "one worker has nothing to sum"
    yield Check("all-reduce", True, summed)
    rates = (
        f"{found.tokens_per_second:,.0f} tokens/s ({found.target_tokens_per_second:,.0f} target)"
    )
    yield Check("speed", True, f"the paper's base model trains at {rates}")
