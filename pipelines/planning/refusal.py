"""The message with which a training is refused that cannot fit its workers' memory."""

from ...model.planning.advice import Adapt, remedies
from ...model.planning.placement import Placement
from ...model.planning.workload import Workload
from ..console.terminal import quantity, size


def refusal(workload: Workload, placement: Placement, adapt: Adapt | None) -> str:
    """Return the sentences that say what a training needs, what there is, and what would fit."""
    devices = placement.devices
    if devices.kind == "cuda":
        supply = f"one {devices.name} has {size(devices.memory)}"
    elif devices.workers == 1:
        supply = f"its machine or container has {size(devices.memory)}"
    else:
        supply = f"its share of its machine or container is {size(devices.memory)}"
    changes = [remedy.change for remedy in remedies(workload, devices, adapt)]
    advice = "Choose a smaller model, or other hardware."
    if changes:
        advice = f"It would fit with {', or with '.join(changes)}."
    return (
        f"To train this model of {quantity(workload.outline.parameters)} parameters, a worker "
        f"needs at least {size(placement.memory.certain)} of memory, and {supply}. {advice} "
        "`attnflow plan RECIPE --gpus 8xH100` shows what other hardware would hold."
    )
