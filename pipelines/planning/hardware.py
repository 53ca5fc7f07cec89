"""The hardware that a plan is for: GPUs that the user names, or this machine."""

import os
from dataclasses import dataclass, replace

import torch

from ... import InputError
from ...infra.cluster.connection import cluster_address
from ...infra.cluster.workers import ComputeSettings, plan_workers
from ...model.planning.cards import parse_gpus
from ...model.planning.devices import local_devices, named_devices
from ...model.planning.outline import FP32
from ...model.planning.workload import Devices
from ...model.shape import NetworkShape
from ..console.terminal import plural
from .timing import Machine

STAND_IN = "H100"  # for the GPUs of a recipe that asks for some, on a machine that has none
ELSEWHERE = "The workers would not run here. Name their GPUs with `attnflow plan --gpus`."


@dataclass(frozen=True)
class Hardware:
    """The workers' devices, and the words for them."""

    devices: Devices
    title: str
    is_here: bool  # whether a run that is started now would use these very devices
    card_flops: float | None = None  # the peak speed of a card that is only named
    caveat: str = ""

    def machine(self) -> Machine:
        """Return the peak speed of all the workers together. This machine's is measured."""
        workers = self.devices.workers
        if self.card_flops:
            return Machine(0, workers, workers * self.card_flops)
        here = Machine.here(on_gpu=self.devices.kind == "cuda")
        if here.gpus:
            return Machine(here.cores, workers, workers * here.flops / here.gpus)
        return here if self.is_here else here._replace(flops=workers * here.flops)


def named_hardware(gpus: str, compute: ComputeSettings) -> Hardware:
    """Return the GPUs that a text such as `8xH100` names, or as many of them as `compute` takes."""
    count, card = parse_gpus(gpus)
    least, most = compute.worker_range(default=count)
    if least > count:
        raise InputError(
            f"compute.workers asks for {least} GPUs, and --gpus names {count}. Change one of them."
        )
    devices = named_devices(card, min(most, count), compute.precision)
    teraflops = card.fp32_teraflops if devices.value_bytes == FP32 else card.teraflops
    caveat = ""
    if most < count:
        caveat = f"compute.workers lets the run use only {most} of the {count} GPUs."
    return Hardware(devices, f"{devices.workers} x {card.name}", False, teraflops * 1e12, caveat)


def local_hardware(compute: ComputeSettings, shape: NetworkShape) -> Hardware:
    """Return this machine, or else a stand-in for the workers that it cannot hold."""
    resources = local_resources()
    is_here = cluster_address() is None
    try:
        workers = plan_workers(compute, [resources], can_grow=not is_here)
    except InputError:
        workers = plan_workers(compute, [resources], can_grow=True)
        is_here = False
    device = torch.device("cuda" if workers.on_gpu else "cpu")
    if is_here:
        devices = local_devices(device, workers.most, compute.precision, shape)
        title = f"{plural(workers.most, 'worker')} on this machine's {devices.name}"
        return Hardware(devices, title, is_here=True)

    if workers.on_gpu and not resources["GPU"]:
        stand_in = named_hardware(f"{workers.most}x{STAND_IN}", compute)
        return replace(stand_in, title=f"{stand_in.title}, for example", caveat=ELSEWHERE)
    devices = replace(local_devices(device, 1, compute.precision, shape), workers=workers.most)
    title = f"{plural(workers.most, 'worker')}, each with a {devices.name} like this machine's"
    return Hardware(devices, title, is_here=False, caveat=ELSEWHERE)


def local_resources() -> dict[str, float]:
    """Return this machine's cores and GPUs, under Ray's names for them."""
    return {"CPU": os.cpu_count() or 1.0, "GPU": torch.cuda.device_count()}
