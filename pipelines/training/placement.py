"""The workers' decision, at their start, on sharding and on the size of a micro-batch."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

import torch

from ... import RunError
from ...infra.cluster.workers import ComputeSettings
from ...model.planning import placement
from ...model.planning.advice import Adapt
from ...model.planning.devices import group_devices
from ...model.planning.outline import Lengths, outline_of
from ...model.planning.placement import Placement
from ...model.planning.workload import Workload
from ...model.tokens import Example
from ..planning.refusal import refusal
from ..planning.workloads import workload_of
from ..recipe.inheritance import frozen
from .job import Job


def place(job: Job, device: torch.device, vocab_size: int, trial: Sequence[Example]) -> Placement:
    """Return the job's layout on the running workers, or raise RunError if it cannot fit them.

    Every worker calls this alike, and gets the same answer. `trial` holds some typical examples.
    """
    freeze = partial(frozen, parts=job.freeze)
    count = partial(outline_of, job.backend, vocab_size, len(job.task.labels), freeze)
    given = fmean([len(example[0]) for example in trial] or [1])
    predicted = fmean([len(example[1]) for example in trial] or [1])
    workload = workload_of(count(job.lora), Lengths(given, predicted), job.settings, job.compute)
    return place_on_workers(workload, job.compute, device, count if job.parent else None)


def place_on_workers(
    workload: Workload, compute: ComputeSettings, device: torch.device, adapt: Adapt | None
) -> Placement:
    """Return a workload's layout on the running workers, or raise RunError if it cannot fit."""
    devices = group_devices(device, compute.precision, workload.outline.network.settings)
    chosen = placement.place(workload, devices)
    if chosen.cannot_fit:
        raise RunError(refusal(workload, chosen, adapt))
    return chosen
