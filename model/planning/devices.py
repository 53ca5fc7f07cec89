"""Describing the devices that workers have, or those that a user names."""

import socket
from dataclasses import replace

import torch

from ..host import memory_limit
from ..shape import NetworkShape
from ..training.distributed import ProcessGroup
from ..training.hardware import DTYPES, choose_dtype
from .cards import Card
from .memory import RUNTIME_BYTES
from .workload import Devices

# Ray, Prefect, MLflow and the flow's process, beside workers on a CPU.
ENGINE_BYTES = 1_500_000_000


def named_devices(card: Card, workers: int, precision: str) -> Devices:
    """Return the devices of so many workers, each with a card of this model."""
    dtype = DTYPES.get(precision, torch.bfloat16)  # Every known card multiplies in 16 bits.
    memory = round(card.gigabytes * 1e9)
    return Devices(
        name=card.name, kind="cuda", workers=workers, memory=memory, value_bytes=dtype.itemsize
    )


def local_devices(
    device: torch.device, workers: int, precision: str, shape: NetworkShape
) -> Devices:
    """Return the devices of so many workers on this machine. On its CPU, they share its memory."""
    value_bytes = choose_dtype(precision, device, shape).itemsize
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)  # This takes no memory on the card.
        return Devices(
            name=card.name,
            kind="cuda",
            workers=workers,
            memory=card.total_memory,
            value_bytes=value_bytes,
        )
    return Devices(
        name="CPU",
        kind="cpu",
        workers=workers,
        memory=memory_limit() // workers,
        taken=ENGINE_BYTES // workers,
        value_bytes=value_bytes,
    )


def group_devices(device: torch.device, precision: str, shape: NetworkShape) -> Devices:
    """Return the devices of the running workers. Every worker calls this, and gets the same."""
    group = ProcessGroup()
    host = socket.gethostname()
    own = local_devices(device, group.gather(host).count(host), precision, shape)
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        own = replace(own, taken=max(0, total - free - RUNTIME_BYTES["cuda"]))
    everyones = group.gather(own)
    smallest = min(everyones, key=lambda devices: devices.free)
    value_bytes = max(devices.value_bytes for devices in everyones)
    return replace(smallest, workers=group.world_size, value_bytes=value_bytes)
