"""The doctor's short training run, which times the workers and checks their fast paths."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ... import RunError
from ...infra.cluster import checks
from ...infra.cluster.connection import Cluster
from ...infra.cluster.workers import ComputeSettings, plan_workers
from ...infra.home import Home
from ...infra.storage.folder import Folder
from ..console.terminal import plural, size
from .check import Check

if TYPE_CHECKING:
    from ...model.training.throughput import TrainingSpeed
    from .rehearsal import Rehearsal


def measure_training(
    rehearsal: "Rehearsal", cluster: Cluster, compute: ComputeSettings, home: Home, scratch: Path
) -> "TrainingSpeed":
    """Train a model for a few steps on the cluster, and return its speed.

    There is a worker on each GPU, or else on each node, unless the recipe says how many.
    """
    from ...infra.cluster import training
    from .rehearsal import rehearse

    nodes = [node["Resources"] for node in checks.working_nodes().values()]
    if not plan_workers(compute, nodes, can_grow=True).on_gpu:
        compute = replace(compute, workers=compute.workers or len(nodes))
    workers = plan_workers(compute, nodes, can_grow=not cluster.is_local)
    store = Folder.at(scratch)
    if not cluster.is_local:
        store = home.store(compute.storage)
        waiting = partial(_give_up_at, time.monotonic() + compute.wait_seconds)
        checks.check_resources(workers, compute.wait_seconds, waiting)
    work = partial(rehearse, rehearsal, compute)
    without_restarts = replace(compute, restarts=0)
    folder = store / "probes" / uuid.uuid4().hex
    return training.fit(cluster, work, workers, without_restarts, folder, lambda: None)


def _give_up_at(deadline: float, reason: str) -> None:
    """Raise RunError with the reason for waiting, once the monotonic clock is past `deadline`."""
    if time.monotonic() > deadline:
        raise RunError(
            f"{reason} A run would wait for them; raise compute.wait_seconds to do so too."
        )


def describe_workers(speed: "TrainingSpeed") -> str:
    """Return a line that says how many workers trained, in which precision, on which devices."""
    devices = "; ".join(dict.fromkeys(speed.devices))
    kind = "sharded worker" if speed.is_sharded else "worker"
    return f"{plural(len(speed.devices), kind)} in {speed.precision} on {devices}"


def speed_checks(speed: "TrainingSpeed", model: str) -> Iterator[Check]:
    """Yield a model's measurement as three checks: the self-check, all-reduce and speed."""
    if speed.warnings:
        advice = "Runs fall back in the same way; compute.compile=false skips the trial"
        yield Check("self-check", False, f"{'; '.join(speed.warnings)}. {advice}")
    else:
        verdict = "no fast path is in use"
        if speed.fast_path:
            verdict = f"loss and gradients with {speed.fast_path} are those of the plain path"
        yield Check("self-check", True, "; ".join([verdict, *speed.notes]))

    if speed.bytes_per_second:
        yield Check("all-reduce", True, f"{size(speed.bytes_per_second)}/s for each worker")
    else:
        yield Check("all-reduce", True, "one worker has nothing to sum")

    rates = (
        f"{speed.tokens_per_second:,.0f} tokens/s ({speed.target_tokens_per_second:,.0f} target)"
    )
    yield Check("speed", True, f"{model} trains at {rates}")
