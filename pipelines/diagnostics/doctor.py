"""The order in which `attnflow doctor` checks a machine or a cluster."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...infra.cluster.connection import Cluster
from ...infra.cluster.workers import ComputeSettings
from ...infra.home import Home
from ...infra.servers.prefect_server import PrefectServer
from ..recipe.schema import Recipe
from .check import Check, run_check
from .nodes import probe_devices, probe_ray, probe_store, probe_versions
from .servers import probe_mlflow, probe_prefect
from .speed import describe_workers, measure_training, speed_checks

if TYPE_CHECKING:
    from ...model.training.throughput import TrainingSpeed


@dataclass
class Doctor:
    """One examination of the engines, the store and the devices that a run would use."""

    home: Home
    compute: ComputeSettings
    scratch: Path
    recipe: Recipe | None = None  # whose model is timed, in place of the paper's
    model_title: str = field(default="", init=False)
    measured: "TrainingSpeed | None" = field(default=None, init=False)

    def checks(self) -> Iterator[Check]:
        """Run each check and yield its outcome, but skip those that need one which has failed."""
        compute = self.compute
        on_cpu = replace(compute, device="cpu")
        cluster = Cluster(self.scratch, None, on_cpu)
        server = PrefectServer(self.home)
        with ExitStack() as stack:  # the home's Prefect server starts meanwhile
            environment = stack.enter_context(server.use(os.environ.get("PREFECT_API_URL")))
            os.environ.update(environment)
            stack.callback(cluster.close)
            yield run_check("MLflow", partial(probe_mlflow, self.home))
            ray = run_check("Ray", partial(probe_ray, cluster))
            yield ray
            yield run_check("Prefect", partial(probe_prefect, server))
            yield run_check("versions", partial(probe_versions, on_nodes=ray.ok))
            store = run_check("store", partial(probe_store, self.home, compute, on_nodes=ray.ok))
            yield store
            if not ray.ok:
                return
            devices = run_check("devices", partial(probe_devices, cluster, compute))
            yield devices
            if not store.ok and not cluster.is_local:
                return
            usable = compute if devices.ok else on_cpu
            yield run_check("workers", partial(self._probe_workers, cluster, usable))
            if self.measured:
                yield from speed_checks(self.measured, self.model_title)

    def _probe_workers(self, cluster: Cluster, compute: ComputeSettings) -> str:
        """Time a short training run, keep its speed in `measured`, and describe its workers."""
        from .rehearsal import rehearsal_of  # This imports PyTorch.

        rehearsal = rehearsal_of(self.recipe, self.home)
        self.model_title = rehearsal.title
        self.measured = measure_training(rehearsal, cluster, compute, self.home, self.scratch)
        return describe_workers(self.measured)
