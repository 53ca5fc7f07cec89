"""Finding what would make a training fit, by trying each change in the same arithmetic."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from ..settings import LoraSettings
from .outline import Outline
from .placement import Placement, place
from .workload import Devices, Workload

MOST_WORKERS = 1024
Adapt = Callable[[LoraSettings | None], Outline]  # counts the same network with these adapters


class Remedy(NamedTuple):
    """A change to a recipe or its hardware, and the bytes that each worker needs with it."""

    change: str
    bytes_per_worker: int


class _Change(NamedTuple):
    """An override of a recipe, and the fields of the workload that it sets."""

    override: str
    fields: dict[str, object]


def remedies(workload: Workload, devices: Devices, adapt: Adapt | None) -> list[Remedy]:
    """Return the smallest sets of changes with which a training fits. Each suffices by itself.

    `adapt` is None for a new model, which cannot take LoRA.
    """
    changes = list(_changes(workload, devices, adapt))
    sufficient: list[tuple[_Change, ...]] = []
    found = []
    for count in range(1, len(changes) + 1):
        for chosen in combinations(changes, count):
            fields = {name: value for change in chosen for name, value in change.fields.items()}
            is_redundant = any(all(change in chosen for change in fewer) for fewer in sufficient)
            if is_redundant or len(fields) < count:  # No two may set the same field.
                continue
            placement = place(replace(workload, **fields), devices)  # type: ignore[arg-type]
            if placement.fits:
                sufficient.append(chosen)
                overrides = " ".join(change.override for change in chosen)
                found.append(Remedy(overrides, placement.memory.total))
    if devices.kind == "cuda" and (enough := _with_more_gpus(workload, devices)):
        change = f"{enough.devices.workers} of these GPUs, sharded"
        found.append(Remedy(change, enough.memory.total))
    return found


def _changes(workload: Workload, devices: Devices, adapt: Adapt | None) -> Iterator[_Change]:
    """Yield each override that could save memory. Those that change no result come first."""
    if workload.sharding == "none" and devices.workers > 1:
        yield _Change("compute.sharding=auto", {"sharding": "auto"})
    if workload.micro_batch_tokens:
        yield _Change("compute.micro_batch_tokens=null", {"micro_batch_tokens": None})
    if not workload.activation_checkpointing:
        yield _Change("compute.activation_checkpointing=true", {"activation_checkpointing": True})
    if adapt is None:
        return
    lora = workload.outline.lora or LoraSettings()
    if workload.outline.lora is None:
        yield _Change(f"finetune.lora.rank={lora.rank}", {"outline": adapt(lora)})
    if lora.base is None and workload.outline.can_quantize:
        yield _Change("finetune.lora.base=int4", {"outline": adapt(replace(lora, base="int4"))})


def _with_more_gpus(workload: Workload, devices: Devices) -> Placement | None:
    """Return the training's placement on the least power of two of such GPUs that it fits."""
    sharded = replace(workload, sharding="full")
    workers = 1 << devices.workers.bit_length()
    while workers <= MOST_WORKERS:
        placement = place(sharded, replace(devices, workers=workers))
        if placement.fits:
            return placement
        workers *= 2
    return None
