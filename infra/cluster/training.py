"""Ray Train: it starts, restarts and resizes the workers.

Checkpoints are not left to it, since its manager resumes silently by name and fails once one is
deleted. Nor is the process group, which `rendezvous.py` sets up.
"""

import logging
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from ... import RunError
from ..storage.folder import Folder
from .connection import Cluster
from .rendezvous import process_group
from .workers import ComputeSettings, Workers

if TYPE_CHECKING:
    import torch

R = TypeVar("R")
WORKER_ENVIRONMENT = {
    # OpenMP's threads would spin for so long that one busy neighbour makes a step 10 times slower.
    "GOMP_SPINCOUNT": "5000",
    # glibc would give large blocks back to the kernel after each step, and ask for them again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_ARENA_MAX": "1",
}


def fit(
    cluster: Cluster,
    function: Callable[["torch.device"], R],
    workers: Workers,
    settings: ComputeSettings,
    scratch: Folder,
    poll: Callable[[], None],
) -> R:
    """Run `function` on every worker, within a process group, and return the first one's result.

    Workers that are lost or stall are restarted. An error that one raises is raised here at once.
    """
    elastic = workers.least < workers.most
    # Elastic training asks only for what is there, except just after the loss of a node: then it
    # waits this long for the old number, in vain.
    start_seconds = 20 if elastic else max(settings.wait_seconds, 120)
    os.environ.update(
        RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="1",
        RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S=str(settings.stall_seconds),
        RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S=str(start_seconds),
        RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",
        RAY_CHDIR_TO_TRIAL_DIR="0",
    )
    rendezvous = cluster.scratch if cluster.is_local else None

    def in_worker() -> R:
        with process_group(workers, rendezvous, settings.stall_seconds) as device:
            try:
                return function(device)
            except Exception as error:
                if _is_lost_peer(error):
                    raise
                raise _WorkerError(error) from error

    def run() -> R:
        trainer = DataParallelTrainer(
            in_worker,
            backend_config=_SharedGpus(),
            scaling_config=ScalingConfig(
                num_workers=(workers.least, workers.most) if elastic else workers.most,
                use_gpu=workers.on_gpu,
                resources_per_worker=workers.resources,
                elastic_resize_monitor_interval_s=15,
            ),
            run_config=RunConfig(  # type: ignore[arg-type]
                name=uuid.uuid4().hex,
                storage_path=scratch.path,
                storage_filesystem=scratch.filesystem,
                failure_config=FailureConfig(
                    max_failures=settings.restarts, controller_failure_limit=settings.restarts
                ),
                callbacks=[_FailOnWorkerErrors()],
                worker_runtime_env={"env_vars": WORKER_ENVIRONMENT},
            ),
        )
        try:
            return cast(R, trainer.fit().return_value)  # type: ignore[attr-defined]
        except ray.train.TrainingFailedError as error:
            logging.getLogger(__name__).exception("Ray Train gave up")
            failure = getattr(error, "controller_failure", None)
            if isinstance(failure, _WorkerError):
                raise failure.args[0] from None
            cause = str(error).strip().splitlines()[-1]
            raise RunError(f"The workers were lost again and again: {cause}") from None

    try:
        return cluster.run_while_polling(run, poll)
    finally:
        with suppress(OSError):
            scratch.delete()


class _WorkerError(Exception):
    """A wrapper for an error of our code on a worker, which a restart would only repeat."""


class _FailOnWorkerErrors(ray.train.UserCallback):
    """A Ray Train callback that ends training at once when our code raises on a worker.

    Ray Train restarts whatever raises, unless its controller fails too. Then it kills all the
    workers at once, even those that wait in a collective.
    """

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        """Raise a worker's `_WorkerError` in Ray Train's controller, so that nothing restarts."""
        for error in worker_exceptions.values():
            if isinstance(error, _WorkerError):
                raise error


def _is_lost_peer(error: Exception) -> bool:
    """Return whether an error comes from the process group, as when another worker has died.

    Gloo has no class of errors, but each of its messages names its source file.
    """
    import torch.distributed as dist

    return isinstance(error, dist.DistError) or "/gloo/" in str(error)


class _SharedGpusBackend(Backend):
    """A Ray Train backend that only lets each worker see all the group's GPUs on its node."""

    share_cuda_visible_devices = True  # NCCL has to see the node's other GPUs


@dataclass
class _SharedGpus(BackendConfig):
    """The Ray Train configuration that selects `_SharedGpusBackend`."""

    @property
    def backend_cls(self) -> Any:
        """The backend class that Ray Train is to instantiate."""
        return _SharedGpusBackend
